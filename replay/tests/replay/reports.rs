use muster_replay::{Policy, Report};

use crate::{one_node, run, trace};

fn report() -> Report {
    let text = "User|Submit|ElapsedRaw|NCPUS\n<b>\u{1b}[31m|1000|600|2\nann|1000|600|2\nbroken\n";
    let under = |name: &str, cpus| run(text, &Policy { name: name.into(), ..one_node(cpus, "") });
    let (unused_rows, alternatives) = (trace(text).unused_rows, vec![under("large", 4)]);
    Report { trace: "jobs".into(), usable_rows: 2, unused_rows, baseline: under("small", 2), alternatives }
}

#[test]
fn the_text_sets_each_configuration_against_the_first() {
    let text = report().text();
    let lines: Vec<_> = text.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect();
    for expected in [
        "jobs: 2 jobs, and 1 rows left out",
        "1 left out: the row has too few or too many fields (first on line 4: 1, not 4)",
        "small large",
        "Mean wait 5.0 min 0 s (-100.0%)",
        "Bounded slowdown 1.50 1.00 (-33.3%)",
        "ann small 1 0 50.0% 10.0 min 10.0 min 10.0 min 10.0 min 2.00",
    ] {
        assert!(lines.iter().any(|line| line == expected), "no {expected:?} in\n{text}");
    }
    assert!(!text.contains('\u{1b}'));
}

#[test]
fn the_page_needs_nothing_else_and_keeps_names_as_text() {
    let page = report().page();
    assert_eq!((page.matches("<svg").count(), page.matches("<polyline").count()), (4, 4));
    assert!(page.contains("&lt;b&gt;"));
    for unwanted in ["<b>", "<script", "src=", "href=", "NaN"] {
        assert!(!page.contains(unwanted), "{unwanted}");
    }
}
