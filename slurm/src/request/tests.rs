use std::collections::BTreeSet;

use muster_proto::pb::{Constraint, ConstraintKind, TaskRange};
use proptest::prelude::*;

use super::*;

fn shape(constraint: &Constraint) -> String {
    let body = match constraint.kind() {
        ConstraintKind::Feature => constraint.feature.clone(),
        kind => format!("{kind:?}({})", constraint.terms.iter().map(shape).join(" ")),
    };
    if constraint.node_count > 0 { format!("{body}*{}", constraint.node_count) } else { body }
}

/// Each case is the text, and what it means or part of why it is refused.
fn check(cases: &[(&str, &str)], read: impl Fn(&str) -> Result<String, Fault>) {
    for (text, expected) in cases {
        match (read(text), expected.strip_prefix("! ")) {
            (Err(fault), Some(part)) => assert!(fault.contains(part), "{text}: {fault}"),
            (found, _) => assert_eq!(found.as_deref(), Ok(*expected), "{text}"),
        }
    }
}

#[test]
fn constraints() {
    let (deep, alternating) = ("(".repeat(100_000), "a&b|".repeat(100_000));
    let cases = [
        ("a", "a"),
        ("a&b, c", "All(a b c)"),
        ("a|b&c", "All(Any(a b) c)"),
        ("a|(b&c)", "Any(a All(b c))"),
        ("x&[a|b]", "All(x Same(a b))"),
        ("a*2", "a*2"),
        ("[(a|b)*2&c*4]", "All(Any(a b)*2 c*4)"),
        ("a|b|", "Any(a b)"),
        ("a&&", "! name is missing"),
        ("[a|]", "! name is missing"),
        ("|", "! name is missing"),
        ("(a", "! ) is missing"),
        ("a b", "! unexpected"),
        ("a*0", "! count"),
        ("[a|b]&[c|d]", "! only one pair"),
        (&deep, "! limit of 32"),
        (&alternating, "! limit of 32"),
    ];
    check(&cases, |text| constraint::parse(text).map(|constraint| shape(&constraint)));
}

#[test]
fn gres() {
    let cases = [
        ("gpu", "gpu//1"),
        ("gres:gpu:2,gres/fpga", "gpu//2 fpga//1"),
        ("gpu:a100,gpu:2080ti", "gpu/a100/1 gpu/2080ti/1"),
        ("gpu:a100:2,gpu:a100:3", "gpu/a100/3"),
        ("disk:4T", "disk//4398046511104"),
        ("NONE", ""),
        ("gpu:0", ""),
        ("gpu:", "! empty part"),
        ("gpu:-1", "! not a count"),
        ("gpu:a100:x", "! not a count"),
        ("a:b:1:2", "! NAME[:TYPE][:COUNT]"),
    ];
    check(&cases, |text| {
        Ok(counts::gres(text)?.gres.iter().map(|g| format!("{}/{}/{}", g.name, g.model, g.count)).join(" "))
    });
}

#[test]
fn licenses() {
    let cases = [
        ("a:2,b", "a=2,b=1"),
        ("a*2,b,a", "a=3,b=1"),
        ("a|b@db:3", "a=1|b@db=3"),
        ("a,b|c", "! mixes"),
        ("a:x", "! not a count"),
        (":2", "! name is missing"),
    ];
    check(&cases, |text| {
        let request = counts::licenses(text)?;
        Ok(request.licenses.iter().map(|l| format!("{}={}", l.name, l.count)).join(if request.any { "|" } else { "," }))
    });
}

#[test]
fn dependencies() {
    let cases = [
        ("57", "AfterAny 57 None 0"),
        ("after:5+2", "After 5 None 120"),
        ("afterok:1:2_3,singleton", "AfterOk 1 None 0,AfterOk 2 Some(3) 0,Singleton 0 None 0"),
        ("AfterNotOk:1?aftercorr:2_*(unfulfilled)", "AfterNotOk 1 None 0?AfterCorresponding 2 None 0"),
        ("afterok:", "! id is missing"),
        ("afterok:x", "! not a job id"),
        ("sometime:5", "! not a kind"),
        ("afterok:1+5", "! only"),
        ("1,2?3", "! mixes"),
    ];
    check(&cases, |text| {
        let list = dependency::parse(text)?;
        let mut clauses = list.clauses.iter().map(|c| format!("{:?} {} {:?} {}", c.kind(), c.job, c.task, c.delay));
        Ok(clauses.join(if list.any { "?" } else { "," }))
    });
}

#[test]
fn arrays() {
    let cases = [
        ("1,3,5-7", "1,3,5,6,7%0"),
        ("0-15:4%2", "0,4,8,12%2"),
        ("3,1,1", "1,3%0"),
        ("[1-3]", "1,2,3%0"),
        ("5-1", "! backwards"),
        ("1-5:0", "! step"),
        ("-1", "! not a number"),
        ("1%x", "! after %"),
        ("0-4000001", "! limit of 4000000"),
    ];
    check(&cases, |text| array::parse(text).map(|a| format!("{}%{}", a.tasks.unwrap().iter().join(","), a.throttle)));
    let ranges = array::parse("0-4000000").unwrap().tasks.unwrap().ranges;
    assert_eq!(ranges, [TaskRange { first: 0, last: 4_000_000, step: 1 }]);
}

#[test]
fn targets() {
    let targets = parse_targets("3,4_[1,5-6%2] 7_2").unwrap();
    let found = targets.iter().map(|t| (t.id, t.tasks.as_ref().map(|tasks| tasks.iter().collect_vec()))).collect_vec();
    assert_eq!(found, [(3, None), (4, Some(vec![1, 5, 6])), (7, Some(vec![2]))]);
    for text in ["", "0", "abc", "3_", "3.0"] {
        assert_eq!(parse_targets(text).unwrap_err().cause(), Cause::InvalidJobId, "{text}");
    }
}

#[test]
fn a_field_is_set_exactly_when_its_text_is() {
    let request = JobRequest { partitions: Some("a, b,a".into()), licenses: Some(String::new()), ..Default::default() };
    let partitions = Some(NameList { names: vec!["a".into(), "b".into()] });
    assert_eq!(
        parse(&request),
        Ok(ParsedRequest { partitions, licenses: Some(Default::default()), ..Default::default() })
    );
    let refusal = parse(&JobRequest { array: Some("x".into()), ..request }).unwrap_err();
    assert_eq!(refusal, Cause::InvalidArray.because("array \"x\": \"x\" is not a number"));
}

#[test]
fn nothing_expands_far_past_the_limit_of_a_request() {
    let text = |text: String| Some(text);
    let long = |item: &str| text(item.repeat(100_000) + "1");
    let none = JobRequest::default;
    let (wide, nearly_full) = ("n".repeat(249) + "[0-999999]", "n".repeat(94) + "[0-9999]");
    for (request, cause) in [
        (JobRequest { excluded_nodes: text(wide), ..none() }, "more than 1 MiB"),
        (JobRequest { required_nodes: text("n[1-999999]".into()), ..none() }, "more than 1 MiB"),
        (JobRequest { partitions: long("p,"), ..none() }, "more than 1000 items"),
        (JobRequest { gres_per_job: long("g,"), ..none() }, "more than 1000 items"),
        (JobRequest { licenses: long("l|"), ..none() }, "more than 1000 items"),
        (JobRequest { constraint: long("f&"), ..none() }, "more than 1000 features"),
        (JobRequest { dependency: long("1:"), ..none() }, "more than 20000 jobs"),
        (JobRequest { array: text("0-4000000:2,0-4000000:3".into()), ..none() }, "more than 100000"),
        (
            JobRequest {
                required_nodes: text(nearly_full.clone()),
                excluded_nodes: text(nearly_full),
                array: text("0-200000:2,0-200000:3".into()),
                ..none()
            },
            "expand to over 2 MiB",
        ),
    ] {
        let details = parse(&request).unwrap_err().details;
        assert!(details[0].contains(cause) && details[0].len() < 200, "{details:?}");
    }
}

proptest! {
    #[test]
    fn an_array_is_the_union_of_its_ranges(ranges in prop::collection::vec((0..30u32, 0..20u32, 1..5usize), 1..5)) {
        let text = ranges.iter().map(|(first, span, step)| format!("{first}-{}:{step}", first + span)).join(",");
        let expected: BTreeSet<_> = ranges.iter().flat_map(|&(first, span, step)| (first..=first + span).step_by(step)).collect();
        let tasks = array::parse(&text).unwrap().tasks.unwrap();
        prop_assert!(tasks.is_valid(49));
        prop_assert!(tasks.iter().eq(expected));
    }

    #[test]
    fn never_panics(text in r"([0-9]{1,2}|99999999999999999999|after|gpu|[-:,&|*%_+?()\[\] éT]){0,10}") {
        let _ = (constraint::parse(&text), counts::gres(&text), counts::licenses(&text));
        let _ = (dependency::parse(&text), array::parse(&text), parse_targets(&text));
    }
}
