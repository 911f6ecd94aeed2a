//! Traces as sites and archives write them.

use jiff::tz::TimeZone;
use muster_replay::Trace;
use proptest::prelude::*;

use crate::{causes, one_node, run, swf, trace, wait_of};

const LISTING: &str = "\
JobID|User|Submit|Start|End|Timelimit|State|AllocCPUS|ReqMem
7|ann|2027-01-01T10:00:00|2027-01-01T10:00:00|2027-01-01T11:00:00|1-00:00:00|COMPLETED|4|100Mc
8_1|bob|2027-01-01T10:30:00|2027-01-01T12:00:00|2027-01-01T12:10:00|Partition_Limit|FAILED|2|1G
";

fn error(text: &str) -> String {
    Trace::read(text.as_bytes(), &TimeZone::UTC).unwrap_err().to_string()
}

#[test]
fn a_listing_gives_the_same_however_it_was_saved() {
    let clean = run(LISTING, &one_node(4, "")).overall;
    assert_eq!((clean.jobs, clean.longest_wait_seconds), (2, 1800));
    for saved in [
        LISTING.replace('\n', "\r\n"),
        LISTING.replace('\n', "|\n"),
        LISTING.replace('\n', "\n\n||||||||\n"),
        LISTING.replace('|', " | "),
        LISTING.replace("01T", "01 "),
        LISTING.replace("JobID|User", "jobid|USER"),
        format!("\u{feff}# January\n{}", LISTING.trim_end()),
        LISTING.repeat(2),
    ] {
        assert_eq!(run(&saved, &one_node(4, "")).overall, clean, "{saved}");
    }
}

#[test]
fn rows_of_a_listing_that_are_of_no_use_are_counted_by_cause() {
    let rows = "\
7.batch||2027-01-01T10:00:00|2027-01-01T10:00:00|2027-01-01T11:00:00||COMPLETED|4|
7.0||2027-01-01T10:00:00|2027-01-01T10:00:00|2027-01-01T11:00:00||COMPLETED|4|
9|ann|2027-01-01T10:00:00|None|2027-01-01T11:00:00|10:00|CANCELLED by 5|0|1G
10|ann|2027-01-01T10:00:00|2027-01-01T10:00:00|Unknown|10:00|RUNNING|1|1G
11|ann|01/02/2027 10:00|2027-01-01T10:00:00|2027-01-01T11:00:00|10:00|COMPLETED|1|1G
12|a|b
";
    let trace = trace(&format!("{LISTING}{rows}"));
    let expected = [
        ("the row is a step, which its job's row stands for", 2, 4),
        ("the job never ran", 1, 6),
        ("the job had not ended, or went on in another row", 1, 7),
        ("a value cannot be read", 1, 8),
        ("the row has too few or too many fields", 1, 9),
    ];
    assert_eq!((trace.job_count(), causes(&trace.unused_rows)), (2, expected.into()));
    assert_eq!(trace.unused_rows.iter().nth(3).unwrap().detail, "Submit is \"01/02/2027 10:00\"");
}

#[test]
fn a_job_arrives_when_it_became_eligible_by_the_local_clock() {
    let text = "User|Submit|Eligible|Elapsed|NCPUS\n\
                a|2027-03-28T01:30:00|Unknown|02:00:00|1\nb|2027-03-28T01:00:00|2027-03-28T03:30:00|00:01:00|1\n";
    let zone = TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap();
    let figures = muster_replay::replay(&Trace::read(text.as_bytes(), &zone).unwrap(), &one_node(1, ""), |_| {});
    assert_eq!(wait_of(&figures.unwrap(), "b"), 3600);
}

#[test]
fn a_workload_is_sorted_and_falls_back_on_the_processors_that_were_given() {
    let text = "; MaxProcs: 4\n\
        3 50 -1 10.0 4 -1 -1 -1 -1 -1 1 3 -1 -1 -1 -1 -1 -1\n\
        2\t50\t-1\t20\t1\t-1\t-1\t4\t60\t-1\t1\t2\t-1\t-1\t-1\t-1\t-1\t-1\n\
        4 60 -1 -1 4 -1 -1 4 60 -1 5 4 -1 -1 -1 -1 -1 -1\n\
        5 60 -1 10 -1 -1 -1 -1 60 -1 1 5 -1 -1 -1 -1 -1 -1\n";
    let expected = [("the job never ran", 1, 4), ("the job has no count of processors", 1, 5)];
    assert_eq!(causes(&trace(text).unused_rows), expected);
    assert_eq!(wait_of(&run(text, &one_node(4, "")), "u3"), 20);
}

#[test]
fn what_is_no_trace_is_refused_with_the_cause() {
    assert!(error("").starts_with("it has no job"));
    assert!(error(&LISTING.replace('\n', "\r")).starts_with("line 1: its lines end in a bare carriage return"));
    assert!(error("JobID,User,Submit\n").starts_with("line 1: this is neither"));
    assert!(
        error("JobID|User|Submit\n").starts_with("line 1: sacct's header is missing, or lacks Elapsed, AllocTRES;")
    );
    assert!(
        error("1 2 3\n").ends_with("1 left out: the row has too few or too many fields (first on line 1: 3, not 18)")
    );
    assert_eq!(error(&"1".repeat(2 << 20)), "line 1: it is over the limit of 1 MiB");
    assert!(error(&swf(&[(0, 1, 1, 1), (2_000_000_000, 1, 1, 1)])).starts_with("line 2: this job comes more than 30"));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn each_row_of_any_numbers_is_accounted_for(rows in "((-1|0|[1-9]|2147483646|1e99|NaN)( (-1|0|[1-9]|99999)){17}\n){1,4}") {
        let text = swf(&[(0, 1, 1, 1)]) + &rows;
        let (trace, figures) = (trace(&text), run(&text, &one_node(4, "")));
        let replayed = figures.overall.jobs + figures.refused.total() + figures.never_started.total();
        prop_assert_eq!(replayed + trace.unused_rows.total(), text.lines().count() as u64);
    }
}
