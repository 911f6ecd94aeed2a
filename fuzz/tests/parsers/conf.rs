use itertools::Itertools;
use muster_fuzz::targets::FILE_MARK;
use muster_fuzz::targets::conf::read;
use proptest::collection::vec;
use proptest::prelude::*;

use crate::spelling::{Speller, speller};

type Line = Vec<(&'static str, String)>;

/// One `NodeName` line, and a partition of its nodes.
#[derive(Clone, Debug)]
struct Rack {
    nodes: u32,
    /// Sockets, cores and threads.
    shape: [u32; 3],
    memory: u64,
    minutes: u32,
}

fn racks() -> impl Strategy<Value = Vec<Rack>> {
    let rack = (1..4u32, prop::array::uniform3(1..4u32), 1..3000u64, 1..3000u32);
    vec(rack.prop_map(|(nodes, shape, memory, minutes)| Rack { nodes, shape, memory, minutes }), 1..4)
}

fn lines(racks: &[Rack]) -> Vec<Line> {
    let mut lines = vec![vec![("ClusterName", "demo".into())], vec![("SlurmctldHost", "head".into())]];
    for (at, Rack { nodes, shape, memory, minutes }) in racks.iter().enumerate() {
        let names = format!("r{at}n[01-{nodes:02}]");
        let shape =
            ["Sockets", "CoresPerSocket", "ThreadsPerCore"].into_iter().zip(shape.map(|count| count.to_string()));
        lines
            .push([("NodeName", names.clone()), ("RealMemory", memory.to_string())].into_iter().chain(shape).collect());
        lines.push(vec![("PartitionName", format!("p{at}")), ("Nodes", names), ("MaxTime", minutes.to_string())]);
    }
    lines
}

fn plain(lines: &[Line]) -> String {
    lines.iter().map(|line| line.iter().map(|(key, value)| format!("{key}={value}")).join(" ") + "\n").collect()
}

/// The same line as someone else would type it. Its last pair may move to a `DEFAULT` line before it.
fn respell(line: &Line, speller: &mut Speller) -> String {
    let mut parts = vec![line.clone()];
    if line.len() > 2 && speller.pick(&[false, true]) {
        let default = vec![(line[0].0, speller.case("DEFAULT")), parts[0].pop().unwrap()];
        parts.insert(0, default);
    }
    let mut text = speller.pick(&["", "\n", "# a=b\n", " \t\n"]).to_owned();
    for part in parts {
        text += speller.blanks();
        for (at, (key, value)) in part.iter().enumerate() {
            let gap = if at == 0 { "" } else { speller.pick(&[" ", "\t", " \\\n", " \\ # c\n  "]) };
            let quote = speller.pick(&["", "\""]);
            text +=
                &format!("{gap}{}{}={}{quote}{value}{quote}", speller.case(key), speller.blanks(), speller.blanks());
        }
        text += speller.pick(&["\n", "  \n", " # State=DOWN\n", "#\n"]);
    }
    text
}

fn file(text: &str, speller: &mut Speller) -> String {
    speller.byte_order_mark().to_owned() + &text.replace('\n', speller.line_end())
}

proptest! {
    // Each case reads the tables of keys anew.
    #![proptest_config(ProptestConfig::with_cases(ProptestConfig::default().cases / 2))]

    #[test]
    fn nodes_and_partitions_are_as_declared(racks in racks()) {
        let site = read(&plain(&lines(&racks)))?;
        let mut nodes = site.nodes.iter();
        prop_assert_eq!(site.partitions.len(), racks.len());
        for (at, (rack, partition)) in racks.iter().zip(&site.partitions).enumerate() {
            let names = (1..=rack.nodes).map(|number| format!("r{at}n0{number}")).collect_vec();
            prop_assert_eq!((&partition.nodes, partition.max_time), (&names, 60 * rack.minutes));
            for name in &names {
                let node = nodes.next().unwrap();
                prop_assert_eq!((&node.name, node.cpus, node.memory), (name, rack.shape.iter().product(), rack.memory));
            }
        }
        prop_assert_eq!(nodes.next(), None);
    }

    #[test]
    fn spelling_and_includes_make_no_difference(racks in racks(), mut speller in speller()) {
        let lines = lines(&racks);
        let (start, end) = [0, 0].map(|_| 1 + speller.below(lines.len())).into_iter().minmax().into_option().unwrap();
        let [before, included, after] = [&lines[..start], &lines[start..end], &lines[end..]]
            .map(|part| part.iter().map(|line| respell(line, &mut speller)).join(""));
        let target = speller.pick(&["demo/a.conf", "/etc/demo/a.conf", "%c/a.conf", "demo/*.conf"]);
        let main = format!("{before}{} {target}\n{after}", speller.case("Include"));
        let text = format!("{}{FILE_MARK}demo/a.conf\n{}", file(&main, &mut speller), file(&included, &mut speller));
        prop_assert_eq!(read(&text)?, read(&plain(&lines))?, "{}", text);
    }

    #[test]
    fn a_mistake_is_reported_at_its_line(racks in racks(), mut speller in speller()) {
        let mut lines = lines(&racks).iter().map(|line| respell(line, &mut speller)).collect_vec();
        let at = speller.below(lines.len() + 1);
        let (mistake, cause) = speller.pick(&[
            ("MaxJobCont=1\n", "MaxJobCount"),
            ("KillWait=soon\n", "KillWait"),
            ("NodeName=x[2-1]\n", "2-1"),
            ("PartitionName=q Nodes=stranger\n", "stranger"),
            ("just words\n", "just words"),
        ]);
        lines.insert(at, mistake.into());
        let error = read(&file(&lines.concat(), &mut speller)).unwrap_err();
        prop_assert_eq!(error.line, 1 + lines[..at].concat().matches('\n').count());
        prop_assert!(error.file == "/etc/slurm.conf" && error.cause.contains(cause), "{}", error);
    }
}
