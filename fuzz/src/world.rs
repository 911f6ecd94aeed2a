//! The cluster that inputs are read against, and printed for.

use std::ffi::OsString;
use std::sync::LazyLock;

use jiff::tz::TimeZone;
use muster_proto::pb::{self, accounting_record::Kind};
use muster_proto::{NORMAL_QOS, ROOT_ACCOUNT, Timestamp};
use muster_slurm::options::Context;
use muster_slurm::output::text::Style;

use crate::targets::conf;

/// 2027-01-15T09:00:00 in [`ZONE`].
pub const NOW: Timestamp = 1_800_000_000;

/// With summer time, so that some times of day are missing and some come twice.
pub static ZONE: LazyLock<TimeZone> = LazyLock::new(|| TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap());

pub static SITE: LazyLock<pb::SiteConfig> = LazyLock::new(|| {
    let text = "ClusterName=demo\nSlurmctldHost=head\nGresTypes=gpu\nLicenses=ansys:4\n\
        NodeName=n[1-3] CPUs=4 RealMemory=8192 Gres=gpu:a100:2 Features=ib\nPartitionName=cpu Nodes=ALL Default=YES";
    conf::read(text).unwrap()
});

pub fn now() -> jiff::ZonedDateTime {
    jiff::Timestamp::from_second(NOW).unwrap().to_zoned_datetime(ZONE.clone())
}

pub fn style() -> Style {
    Style::new(NOW, ZONE.clone())
}

pub fn context(variables: &[(OsString, OsString)]) -> Context<'_> {
    Context { variables, now }
}

pub fn uid_of(name: Option<&str>) -> Option<u32> {
    name.map_or(Some(1000), |name| name.parse().ok().or((name == "alice").then_some(1000)))
}

/// A running job, and an array that waits.
pub fn jobs() -> [pb::JobView; 2] {
    let owner = pb::User { uid: 1000, gid: 100, name: "alice".into(), group: "lab".into() };
    let request = pb::JobRequest { name: Some("naïve".into()), work_dir: Some("/work".into()), ..Default::default() };
    let spec = pb::JobSpec { owner: Some(owner), request: Some(request), ..Default::default() };
    let job = |record| pb::JobView { record: Some(record), spec: Some(spec.clone()), ..Default::default() };
    let shares = vec![pb::Share { node: "n1".into(), cpus: 2, ..Default::default() }];
    let placement = Some(pb::Placement { partition: "cpu".into(), time_limit: 600, shares, ..Default::default() });
    let run = Some(Box::new(pb::Run { placement, started: NOW - 75, ..Default::default() }));
    let tasks = Some(pb::TaskSet::from_ascending([1, 2, 5]));
    [
        job(pb::JobRecord { id: 27, state: pb::JobState::Running.into(), run, ..Default::default() }),
        job(pb::JobRecord { id: 28, array_id: 28, tasks, submitted: NOW - 600, ..Default::default() }),
    ]
}

pub fn nodes() -> Vec<pb::NodeView> {
    SITE.nodes.iter().map(|config| pb::NodeView { config: Some(config.clone()), ..Default::default() }).collect()
}

/// The accounts of a new cluster.
pub fn directory() -> Vec<pb::AccountingRecord> {
    let root = || ROOT_ACCOUNT.to_owned();
    let association = |user| pb::Association { account: root(), user, shares: 1, ..Default::default() };
    let qos = Some(pb::NameList { names: vec![NORMAL_QOS.into()] });
    let kinds = [
        Kind::Qos(pb::Qos { name: NORMAL_QOS.into(), description: NORMAL_QOS.into(), ..Default::default() }),
        Kind::Account(pb::Account { name: root(), ..Default::default() }),
        Kind::User(pb::AccountUser { name: root(), default_account: root(), ..Default::default() }),
        Kind::Association(pb::Association { qos, ..association(String::new()) }),
        Kind::Association(association(root())),
    ];
    kinds.into_iter().map(|kind| pb::AccountingRecord { kind: Some(kind) }).collect()
}
