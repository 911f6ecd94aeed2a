use itertools::Itertools;
use muster_fuzz::world::{NOW, context};
use muster_proto::pb::change_request::Change;
use muster_proto::pb::reservation_change::Action;
use muster_proto::pb::{self, NameList, ReservationFlag};
use muster_slurm::options::scontrol::{self, Command};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::subsequence;

use crate::spelling::speller;

const FLAGS: &[(&str, ReservationFlag)] = &[
    ("FLEX", ReservationFlag::Flex),
    ("IGNORE_JOBS", ReservationFlag::IgnoreJobs),
    ("MAINT", ReservationFlag::Maint),
    ("OVERLAP", ReservationFlag::Overlap),
];

proptest! {
    #[test]
    fn keys_mean_the_same_in_any_order_case_and_abbreviation(
        (hours, minutes, nodes) in (0..9000i64, 1..9000u32, 1..5u32),
        users in vec("[a-z]{1,3}", 1..4),
        flags in subsequence(FLAGS, 1..=FLAGS.len()),
        order in Just((0..6).collect_vec()).prop_shuffle(),
        mut speller in speller(),
    ) {
        let pairs = [
            ("ReservationName", 3, "Class".to_owned()),
            ("StartTime", 2, format!("now+{hours}hours")),
            ("Duration", 1, speller.pick(&[minutes.to_string(), format!("{}:{}:00", minutes / 60, minutes % 60)])),
            ("Nodes", 5, format!("n[1-{nodes}]")),
            ("Users", 1, users.join(speller.pick(&[",", ", "]))),
            ("Flags", 2, flags.iter().map(|flag| speller.case(flag.0)).join(",")),
        ];
        let word = |at: usize| {
            let key = speller.abbreviation(pairs[at].0, pairs[at].1);
            format!("{}={}", speller.case(key), pairs[at].2).into()
        };
        let words = ["create".into()].into_iter().chain(order.into_iter().map(word)).collect_vec();
        let request = pb::ReservationRequest {
            start: Some(NOW + 3600 * hours),
            duration: Some(60 * minutes),
            nodes: Some(NameList { names: (1..=nodes).map(|number| format!("n{number}")).collect() }),
            users: Some(pb::NamesChange { replace: Some(NameList { names: users }), ..Default::default() }),
            set_flags: flags.iter().map(|flag| flag.1.into()).collect(),
            ..Default::default()
        };
        let change = pb::ReservationChange { name: "Class".into(), action: Some(Action::Create(request)) };
        prop_assert_eq!(scontrol::parse(&words, context(&[])).unwrap().1, Command::Update(Box::new(Change::Reservation(change))));
    }
}
