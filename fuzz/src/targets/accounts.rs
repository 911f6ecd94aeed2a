//! sacctmgr's commands, and the files that it loads.

use std::collections::BTreeSet;

use muster_proto::pb;
use muster_slurm::sacctmgr::{Command, Failure, Log, Manager, split};
use prost::Message;

use super::{FILE_MARK, Target};
use crate::corpus::Shared;
use crate::world::{self, SITE};

pub const SACCTMGR: Target = Target {
    name: "sacctmgr",
    run: |input| {
        let mut records = loaded(ACCOUNTS, None).unwrap();
        // Each command costs as much as the directory is large.
        for line in String::from_utf8_lossy(input).lines().take(4) {
            _ = carry_out(&mut records, line.trim_start_matches("sacctmgr ").trim_start_matches("-i "));
        }
    },
    samples: &[
        "add account a,b parent=physics desc='x y' GrpTRES=cpu=1,mem=1.5G\nshow assoc tree format=acct%-9,qos",
        "add user a,b account=physics,root partition=p,q qos+=high,normal\nadd coord names=a,b acct=physics",
        "add qos a,b flags=NoDecay preempt=high\nmodify qos a,b set MaxWall=1-0 UsageFactor=.5\ndelete qos a,b",
        "modify user alice where acct=physics set share=parent RawUsage=5\ndelete account physics",
        "show event nodes=n[1-2] nodes=m start=0101",
    ],
    shared: Shared::Commands(&["sacctmgr"]),
    sources: &["sacctmgr/*"],
    frame: (" ", "="),
};

pub const DUMP: Target = Target {
    name: "dump",
    run: |input| {
        let text = String::from_utf8_lossy(input);
        let (accounts, usage) = text.split_once(FILE_MARK).map_or((&*text, None), |(first, rest)| (first, Some(rest)));
        if let Ok(records) = loaded(accounts, usage) {
            dumped(&records);
        }
    },
    samples: &[ACCOUNTS, "Cluster - demo\n--- Account|User|RawUsage\nroot||5\nroot|root|3\n"],
    shared: Shared::Nothing,
    sources: &["sacctmgr/*"],
    frame: (":", "="),
};

const ACCOUNTS: &str = "QOS - high:Preempt=low,normal\nCluster - demo\nParent - root\n\
    Account - 'physics':Description='a\\#':GrpTRES= gres/gpu:a100=1,cpu=2:MaxWall=1:00 # c\n\
    Parent - physics\nUser - alice:QOS=+high,-low:Coordinator=physics\n";

/// Makes the edits without the controller's checks, so the parsers also meet directories that are unsound.
fn apply(records: &mut Vec<pb::AccountingRecord>, change: pb::AccountsChange) {
    let gone: BTreeSet<_> =
        change.edits.iter().filter_map(|edit| Some(edit.before.as_ref()?.encode_to_vec())).collect();
    records.retain(|record| !gone.contains(&record.encode_to_vec()));
    records.extend(change.edits.into_iter().filter_map(|edit| edit.after));
}

pub fn carry_out(records: &mut Vec<pb::AccountingRecord>, line: &str) -> Result<(), Failure> {
    match Command::parse(&split(line)?)? {
        Command::Directory(line) => {
            let plan = Manager::new(records.clone(), &SITE).plan(&line)?;
            apply(records, plan.change);
        }
        Command::Log(line) => drop(Log::new(&line, Default::default(), &world::now())?),
        _ => {}
    }
    Ok(())
}

/// A new cluster's directory after `sacctmgr load`.
pub fn loaded(accounts: &str, usage: Option<&str>) -> Result<Vec<pb::AccountingRecord>, Failure> {
    let Command::Load(load) = Command::parse(&["load", "file"])? else { unreachable!() };
    let mut records = world::directory();
    let plan = load.plan(&Manager::new(records.clone(), &SITE), Some(accounts), usage)?;
    apply(&mut records, plan.change);
    Ok(records)
}

pub fn dumped(records: &[pb::AccountingRecord]) -> String {
    let Ok(Command::Dump(dump)) = Command::parse(&["dump", "WithQOS"]) else { unreachable!() };
    dump.text(&Manager::new(records.iter().cloned(), &SITE)).unwrap()
}
