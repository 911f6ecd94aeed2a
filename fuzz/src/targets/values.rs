//! The small languages that stand in options' values and in files.

use muster_proto::{UNLIMITED, limits, pb};
use muster_slurm::file_pattern::{self, Destination, StepPlace};
use muster_slurm::options::{StepTarget, node_file};
use muster_slurm::output::text;
use muster_slurm::{hostlist, multi_prog, request, size, time};
use prost::Message;

use super::Target;
use crate::corpus::Shared;
use crate::world;

pub const HOSTLIST: Target = Target {
    name: "hostlist",
    run: hostlists,
    samples: &["login,r[1-2]n[01-16,20]-ib", "n[9-10] n099 # c\r\nm1\n"],
    shared: Shared::Nothing,
    sources: &["hostlist"],
    frame: ("", ""),
};

pub const TIMES: Target = Target {
    name: "times",
    run: times,
    samples: &["1-12:30:05", "90", "now+2hours", "2031-01-02T03:04:05", "07/04/31-4:00 pm", "teatime tomorrow", "15GB"],
    shared: Shared::Nothing,
    sources: &["time", "size"],
    frame: ("", ""),
};

pub const REQUESTS: Target = Target {
    name: "requests",
    run: requests,
    samples: &[
        "x&[(a|b)*2|c],d",
        "1,3,5-99:2,8-40:3%4",
        "afterok:1:2_3,after:4+5,singleton",
        "gres/gpu:a100:2,disk:4T",
        "a@db:2|b*3",
        "3,4_[1-9:2,2] 6_2",
        "12_3.batch",
    ],
    shared: Shared::Nothing,
    sources: &["request/*"],
    frame: ("", ":"),
};

pub const LAUNCHING: Target = Target {
    name: "launching",
    run: launching,
    samples: &["d/%x-%A_%3a.%J.%s-%N-%t%%", "# c\n0,2-3 a %t '%o b' \\\\\\\n \"c\"\r\n* d\n"],
    shared: Shared::Nothing,
    sources: &["file_pattern", "multi_prog"],
    frame: ("", ""),
};

/// Longer lists are expanded, but would slow the further checks down for nothing.
const CHECKED_NAMES: usize = 2000;

fn hostlists(input: &[u8]) {
    let list = String::from_utf8_lossy(input);
    node_file::nodes_in(&list);
    let expanded = hostlist::expand(&list);
    assert_eq!(
        hostlist::count_within(&list, limits::HOSTLIST_BYTES),
        expanded.as_ref().map(Vec::len).map_err(Clone::clone)
    );
    let Some(mut names) = expanded.ok().filter(|names| names.len() <= CHECKED_NAMES) else { return };
    assert_eq!(hostlist::first(&list).as_ref(), names.first());
    for _ in ["as given", "sorted"] {
        assert_eq!(hostlist::expand(&hostlist::compress(&names)).as_ref(), Ok(&names));
        hostlist::sort(&mut names);
    }
}

fn times(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    if let Some(seconds) = time::parse_duration(&text) {
        for shown in [text::long_duration(seconds), text::short_duration(seconds)] {
            assert_eq!(time::parse_duration(&shown), Some(seconds));
        }
        assert!(
            time::parse_limit(&text)
                .is_none_or(|limit| limit - seconds < 60 && (limit % 60 == 0 || limit == UNLIMITED))
        );
    }
    let now = world::now();
    if let (Ok(past), Ok(ahead)) = (time::parse_past_instant(&text, &now), time::parse_instant(&text, &now)) {
        assert!(past <= ahead);
        world::style().instant(ahead, "");
    }
    if let Some(bytes) = size::parse_count(&text).filter(|_| text.contains(char::is_alphabetic)) {
        assert_eq!(size::parse_mebibytes(&text), Some(bytes.div_ceil(1 << 20)));
    }
}

fn requests(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    let fields: [fn(&mut pb::JobRequest) -> &mut Option<String>; 6] = [
        |request| &mut request.array,
        |request| &mut request.constraint,
        |request| &mut request.dependency,
        |request| &mut request.gres_per_node,
        |request| &mut request.licenses,
        |request| &mut request.partitions,
    ];
    for field in fields {
        let mut asked = pb::JobRequest::default();
        *field(&mut asked) = Some(text.to_string());
        check_request(&asked);
    }
    for target in request::parse_targets(&text).unwrap_or_default() {
        assert!(target.id > 0 && target.tasks.is_none_or(|tasks| tasks.is_valid(limits::ARRAY_INDEX)));
    }
    if let Some(step) = StepTarget::parse(&text) {
        assert_eq!(StepTarget::parse(&step.to_string()), Some(step));
    }
}

/// What a replica parses goes into the log, and every replica must be able to read it back.
pub(super) fn check_request(asked: &pb::JobRequest) {
    match request::parse(asked) {
        Ok(parsed) => {
            assert_eq!(pb::ParsedRequest::decode(&*parsed.encode_to_vec()).as_ref(), Ok(&parsed));
            assert!(parsed.array.and_then(|array| array.tasks).is_none_or(|tasks| tasks.is_valid(limits::ARRAY_INDEX)));
        }
        Err(refusal) => {
            let is_plain = |line: &String| line.len() < 2000 && !line.contains(char::is_control);
            assert!(refusal.details.iter().all(is_plain), "{refusal:?}");
        }
    }
}

fn launching(input: &[u8]) {
    let (pattern, [job, _]) = (String::from_utf8_lossy(input), world::jobs());
    let places = [(0, "a"), (1, "b")].map(|(rank, host)| StepPlace { step: 3, rank, node: rank, host });
    let [first, second] = places.map(|place| file_pattern::step_path(&pattern, &job, &place));
    // Nothing is expanded past the longest path.
    if first.as_os_str().len() < 4096 {
        assert_eq!(matches!(file_pattern::destination(Some(&pattern)), Destination::TaskFiles(_)), first != second);
    }

    let tasks = multi_prog::task_count(input).unwrap_or(1);
    let Ok(programs) = multi_prog::parse(input, &["extra".into()], tasks) else { return };
    let positions = multi_prog::positions(&programs, tasks.min(8));
    for (rank, position) in (0..).zip(positions) {
        assert_eq!(multi_prog::arguments(&programs, rank).unwrap().0, position as usize);
    }
    assert_eq!(multi_prog::arguments(&programs, tasks - 1).unwrap().1.last().unwrap(), b"extra");
}
