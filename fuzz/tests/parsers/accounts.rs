//! `sacctmgr dump` and `load`.

use itertools::Itertools;
use muster_fuzz::targets::accounts::{carry_out, dumped, loaded};
use muster_fuzz::world;
use muster_proto::pb;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, subsequence};
use prost::Message;

use crate::spelling::speller;

const SETTINGS: &[&str] = &[
    "Fairshare=parent",
    "Priority=7",
    "GrpTRES=cpu=8,mem=1536M,gres/gpu:a100=2",
    "MaxTRESMins=license/ansys=90",
    "MaxWall=1-2:03",
    "MaxJobs=0",
    "QOS+=high",
];

/// A directory as commands make it: a tree of accounts, with a user in each.
fn directory() -> impl Strategy<Value = Vec<pb::AccountingRecord>> {
    let settings = || subsequence(SETTINGS, 0..4).prop_map(|settings| settings.join(" "));
    vec((any::<Index>(), "a[a:#=,' é\\\\-]{0,6}a", settings(), 0..3, settings()), 1..4).prop_map(|accounts| {
        let mut lines = vec!["add qos high Priority=5 Preempt=normal MaxTRESPerUser=cpu=4".to_owned()];
        for (at, (parent, description, settings, user, own)) in accounts.into_iter().enumerate() {
            let parent = parent.index(at + 1).checked_sub(1).map_or("root".into(), |parent| format!("a{parent}"));
            lines.push(format!("add account a{at} Parent={parent} Description=\"{description}\" {settings}"));
            lines.push(format!("add user u{user} Account=a{at} {own}"));
        }
        lines.push("add coordinator Account=a0 Names=root".into());
        let mut records = world::directory();
        lines.iter().for_each(|line| carry_out(&mut records, line).unwrap());
        records
    })
}

fn sorted(records: Vec<pb::AccountingRecord>) -> Vec<pb::AccountingRecord> {
    records.into_iter().sorted_by_cached_key(Message::encode_to_vec).collect()
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(ProptestConfig::default().cases / 2))]

    #[test]
    fn a_dump_loads_as_the_same_directory_however_it_is_typed(records in directory(), mut speller in speller()) {
        let end = speller.line_end();
        let mut text = speller.byte_order_mark().to_owned();
        for (title, rest) in dumped(&records).lines().filter_map(|line| line.split_once(" - ")) {
            text += &format!("{}{}{}-{}{rest}", speller.blanks(), speller.case(title), speller.blanks(), speller.blanks());
            text += &speller.pick(&["\n", " \n", " # it's: x\n", "\n\n# x\n"]).replace('\n', end);
        }
        prop_assert_eq!(sorted(loaded(&text, None)?), sorted(records), "{}", text);
    }
}
