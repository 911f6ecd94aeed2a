//! Reservations, reserved nodes, and what partitions and jobs are billed.

use muster_proto::MILLION;
use muster_proto::pb::ReservationFlag::{Maint, SpecNodes};

use super::*;
use crate::output::node::Node;

fn class() -> pb::ReservationView {
    let mut reservation = pb::Reservation {
        name: "chemistry-101".into(),
        start: NOW,
        end: NOW + 5400,
        nodes: [("n1", 0), ("n2", 1)].map(|(name, cores)| pb::ReservedNode { name: name.into(), cores }).into(),
        licenses: vec![pb::LicenseCount { name: "sim".into(), count: 2 }],
        users: vec!["ann".into(), "bo".into()],
        flags: vec![SpecNodes.into(), Maint.into()],
        ..Default::default()
    };
    reservation.set_repetition(pb::Repetition::Weekly);
    pb::ReservationView { reservation: Some(reservation), cores: 5, cpus: 10 }
}

#[test]
fn a_reservation_is_shown_as_a_record_and_as_a_line() {
    let record = "\
ReservationName=chemistry-101 StartTime=2027-01-15T08:00:00 EndTime=2027-01-15T09:30:00 Duration=01:30:00
   Nodes=n[1-2] NodeCnt=2 CoreCnt=5 Features=(null) PartitionName=(null) Flags=MAINT,WEEKLY,SPEC_NODES
     NodeName=n2 CoreCnt=1
   TRES=cpu=10,license/sim=2
   Users=ann,bo Groups=(null) Accounts=(null) Licenses=sim:2 State=ACTIVE BurstBuffer=(null) Watts=n/a
   MaxStartDelay=(null)

";
    assert_eq!(reservation::record(&class(), &style()).text(false), record);
    let table = "\
RESV_NAME         STATE           START_TIME             END_TIME     DURATION  NODELIST
chemistry-101  INACTIVE  2027-01-15T08:00:00  2027-01-15T09:30:00     01:30:00  n[1-2]
";
    assert_eq!(reservation::table(&[class()], true, &Style { now: NOW - 1, ..style() }), table);
}

#[test]
fn a_reserved_node_says_so() {
    for (maintenance, allocated_cpus, drain, expected) in [
        (false, 0, false, "resv reserved idle+reserved"),
        (false, 1, false, "mix mixed mixed+reserved"),
        (false, 0, true, "drain drained idle+drain+reserved"),
        (true, 0, false, "maint maint idle+maintenance+reserved"),
        (true, 1, false, "mix$ mixed$ mixed+maintenance+reserved"),
        (true, 0, true, "drain$ drained$ idle+drain+maintenance+reserved"),
    ] {
        let view = pb::NodeView {
            config: Some(pb::NodeConfig { cpus: 4, ..Default::default() }),
            record: Some(pb::NodeRecord { report: Some(Default::default()), drain, ..Default::default() }),
            reservations: vec!["r".into()],
            maintenance,
            allocated_cpus,
            ..Default::default()
        };
        let node = Node::new(&view);
        assert_eq!(format!("{} {} {}", node.state(false), node.state(true), node.full_state()), expected);
    }
}

#[test]
fn a_job_shows_its_reservation_and_what_it_is_billed() {
    let mut jobs = [waiting(1, "a", 1), running(2, "b")];
    jobs[0].spec.as_mut().unwrap().request.as_mut().unwrap().reservation = Some("class".into());
    jobs[0].footprint.as_mut().unwrap().billing = 9 * MILLION / 2;
    jobs[1].record.as_mut().unwrap().run.as_mut().unwrap().billing = 7 * MILLION;
    let expected = "class=cpu=2,node=1,billing=4\n(null)=cpu=2,node=1,billing=7\n";
    assert_eq!(list_jobs("-h -O reservation:=,tres:", &jobs), expected);
    assert!(show::job(&Job::new(&jobs[0], &style()), false).text(true).contains(" Reservation=class OverSubscribe="));
}

#[test]
fn a_partition_shows_who_may_use_it_and_what_it_bills() {
    let content = "SlurmctldHost=h\nNodeName=n[1-3] CPUs=4 RealMemory=8000\nPartitionName=p Nodes=ALL QOS=Long \
        AllowAccounts=physics DenyAccounts=chem DenyQos=low TRESBillingWeights=CPU=2.0,Mem=0.25G\n";
    let files = vec![pb::ConfigFile { path: "slurm.conf".into(), content: content.into() }];
    let site = crate::conf::parse(&pb::ConfigFiles { files }).unwrap().site;
    let partitions = partition::select(&site, |_| true);
    let document = json::partition(&partitions[0]);
    assert!(document["total_cpus"] == 12 && document["denied_qos"] == "low" && document["max_time_limit"].is_null());
    let shown = show::partition(&partitions[0]).text(true);
    assert!(shown.contains(" AllowAccounts=physics DenyQos=low AllocNodes=ALL Default=NO QoS=long "), "{shown}");
    assert!(
        shown.ends_with(" TRES=cpu=12,mem=24000M,node=3,billing=29 TRESBillingWeights=cpu=2,mem=0.25G\n"),
        "{shown}"
    );
}
