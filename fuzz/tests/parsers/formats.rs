//! `-o`, `-O` and `-S`, on the fields of `squeue`.

use std::cmp::Ordering;

use itertools::Itertools;
use muster_fuzz::world;
use muster_proto::pb;
use muster_slurm::output::format::{Format, Layout, Sort};
use muster_slurm::output::job::Job;
use muster_slurm::output::job_fields;
use proptest::collection::vec;
use proptest::prelude::*;

use crate::spelling::speller;

/// Each field's letter, name and heading. A job here is its values for them.
const FIELDS: [(char, &str, &str); 3] =
    [('j', "Name", "NAME"), ('k', "Comment", "COMMENT"), ('Z', "WorkDir", "WORK_DIR")];

fn listing(format: Format, sort: &str, jobs: &[[String; 3]]) -> String {
    let view = |values: &[String; 3]| {
        let ([name, comment, work_dir], [mut view, _]) = (values.clone().map(Some), world::jobs());
        view.spec.as_mut().unwrap().request = Some(pb::JobRequest { name, comment, work_dir, ..Default::default() });
        view
    };
    let (views, style, mut out) = (jobs.iter().map(view).collect_vec(), world::style(), Vec::new());
    let fields = job_fields::fields();
    let rows = Sort::parse(&fields, sort).apply(views.iter().map(|view| Job::new(view, &style)).collect());
    Layout::parse(&fields, &format).write(&mut out, true, &rows).unwrap();
    String::from_utf8(out).unwrap()
}

proptest! {
    #[test]
    fn columns_are_cut_and_padded_as_by_printf(
        columns in vec((0..FIELDS.len(), any::<bool>(), 1..12usize, "[ |/]{0,2}"), 1..5),
        job in prop::array::uniform3("[aé% \n\x1b]{1,12}"),
        mut speller in speller(),
    ) {
        let line = |values: [String; 3]| {
            let cell = |(at, right, width, suffix): &(usize, bool, usize, String)| match right {
                true => format!("{:>width$.width$}{suffix}", values[*at]),
                false => format!("{:<width$.width$}{suffix}", values[*at]),
            };
            columns.iter().map(cell).join("") + "\n"
        };
        let expected = line(FIELDS.map(|field| field.2.into())) + &line(job.clone().map(|text| text.replace(char::is_control, "?")));
        let (mut letters, mut names) = (String::new(), String::new());
        for (at, right, width, suffix) in &columns {
            let dot = if *right { "." } else { "" };
            letters += &format!("%{dot}{width}{}{suffix}", FIELDS[*at].0);
            names += &format!("{}:{dot}{width}{suffix},", speller.case(FIELDS[*at].1));
        }
        for format in [Format::Letters(letters), Format::Names(names)] {
            prop_assert_eq!(&listing(format, "", std::slice::from_ref(&job)), &expected);
        }
    }

    #[test]
    fn rows_are_sorted_by_each_key_in_turn(
        keys in vec((0..FIELDS.len(), "[+-]?"), 0..4),
        mut jobs in vec(prop::array::uniform3("[ab]"), 0..8),
    ) {
        let sort = keys.iter().map(|(at, sign)| format!("{sign}{}", FIELDS[*at].0)).join(",");
        let printed = listing(Format::Letters("%j%k%Z".into()), &sort, &jobs);
        jobs.sort_by(|a, b| {
            let orders = keys.iter().map(|(at, sign)| if sign == "-" { b[*at].cmp(&a[*at]) } else { a[*at].cmp(&b[*at]) });
            orders.fold(Ordering::Equal, Ordering::then)
        });
        prop_assert_eq!(printed.lines().skip(1).collect_vec(), jobs.iter().map(|job| job.concat()).collect_vec());
    }
}
