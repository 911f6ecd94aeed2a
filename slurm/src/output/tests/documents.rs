//! `--json` and `sdiag`.

use serde_json::{Value, json};

use super::*;
use crate::output::statistics::{Order, Report};

fn document(key: &str, items: impl IntoIterator<Item = Value>) -> Value {
    let mut out = Vec::new();
    json::write_list(&mut out, key, items).unwrap();
    serde_json::from_slice(&out).unwrap()
}

#[test]
fn jobs_are_one_document_whatever_their_names() {
    let (views, style) = ([running(1, "\"a\n"), in_array(waiting(5, "b", 7), 5, [3, 4])], style());
    let read = document("jobs", views.iter().map(|view| json::job(&Job::new(view, &style))));
    for (pointer, expected) in [
        ("/meta/plugin/type", json!("openapi/v0.0.38")),
        ("/errors", json!([])),
        ("/jobs/0/name", json!("\"a\n")),
        ("/jobs/0/job_state", json!("RUNNING")),
        ("/jobs/0/time_limit", json!(90)),
        ("/jobs/0/end_time", json!(NOW - 75 + 5400)),
        ("/jobs/0/job_resources/allocated_nodes/1/nodename", json!("n2")),
        ("/jobs/0/array_task_id", Value::Null),
        ("/jobs/0/dependency", json!("")),
        ("/jobs/1/array_task_string", json!("3-4%2")),
        ("/jobs/1/state_reason", json!("Priority")),
        ("/jobs/1/tres_req_str", json!("cpu=2,node=1")),
        ("/jobs/1/tres_alloc_str", json!("")),
    ] {
        assert_eq!(read.pointer(pointer), Some(&expected), "{pointer}");
    }
    assert_eq!(document("jobs", [])["jobs"], json!([]));
}

#[test]
fn records_have_the_keys_that_slurm_gives_them() {
    let read = |name| std::fs::read_to_string(format!("../../shared/slurm-transcripts/{name}.txt"));
    let (Ok(squeue), Ok(rest)) = (read("squeue"), read("slurmrestd")) else {
        return println!("skipped: there is no ../shared/slurm-transcripts");
    };
    let lines = squeue.lines().chain(rest.lines()).filter_map(|line| line.strip_prefix("1|"));
    let slurm: Vec<Value> = lines.filter_map(|line| serde_json::from_str(line).ok()).collect();
    let keys = |object: &Value| object.as_object().unwrap().keys().cloned().collect_vec();
    for (ours, container, mark) in [
        (json::job(&Job::new(&running(1, "a"), &style())), "", "/job_state"),
        (json::node(node::Node::blank(), &[]), "/nodes/0", "/nodes/0"),
        (json::license(&Default::default()), "/licenses/0", "/licenses/0"),
    ] {
        let theirs = slurm.iter().find(|value| value.pointer(mark).is_some()).unwrap();
        assert_eq!(keys(&ours), keys(theirs.pointer(container).unwrap()), "{mark}");
    }
}

#[test]
fn sdiag_gives_means_and_orders_the_calls() {
    let tally = |count, microseconds| pb::CallTally { count, microseconds, name: "ann\n".into() };
    let scheduling = pb::Scheduling {
        since: NOW - 120,
        submitted: 19,
        passes: 6,
        all_passes: Some(pb::PassEffort { microseconds: 600, queued: 12, ..Default::default() }),
        ..Default::default()
    };
    let statistics = pb::Statistics {
        scheduling: Some(scheduling),
        calls_by_kind: [(2003, tally(2, 900)), (2009, tally(33, 990)), (4003, tally(1, 500))].into(),
        calls_by_uid: [(1000, tally(36, 2390))].into(),
        ..Default::default()
    };
    let style = style();
    let text = Report::new(&statistics, Order::Count, &style).text();
    for part in [
        "\nData since      Fri Jan 15 07:58:00 2027 (1799999880)\n",
        "\nJobs submitted: 19\n",
        "\n\tMean cycle:   100\n\tMean depth cycle:  0\n\tCycles per minute: 3\n",
        "type\n\tREQUEST_PARTITION_INFO                  ( 2009) count:33     ave_time:30     total_time:990\n",
        "user\n\tann?            (    1000) count:36     ave_time:66     total_time:2390\n\nPending",
    ] {
        assert!(text.contains(part), "{part:?} is not in {text}");
    }
    for (order, kinds) in
        [(Order::Id, [2003, 2009, 4003]), (Order::TotalTime, [2009, 2003, 4003]), (Order::MeanTime, [4003, 2003, 2009])]
    {
        let calls = Report::new(&statistics, order, &style).json()["rpcs_by_message_type"].take();
        assert_eq!([0, 1, 2].map(|at| calls[at]["type_id"].clone()), kinds);
    }
}
