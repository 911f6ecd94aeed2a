//! `scontrol`'s words for reservations.

use pb::reservation_change::Action::{Create, Delete, Update};
use pb::{NameList, NamesChange, Repetition, ReservationFlag, ReservationRequest};

use super::*;

fn change_in(context: Context, line: &str) -> (String, pb::reservation_change::Action) {
    match scontrol::parse(&words(line), context).unwrap().1 {
        Command::Update(ref update) if let Change::Reservation(change) = &**update => {
            (change.name.clone(), change.action.clone().unwrap())
        }
        other => panic!("{line} is {other:?}"),
    }
}

fn change(line: &str) -> (String, pb::reservation_change::Action) {
    change_in(context(&[]), line)
}

fn list(names: &str) -> Vec<String> {
    names.split_whitespace().map_into().collect()
}

#[test]
fn a_reservation_is_made_with_abbreviated_keys() {
    let expected = ReservationRequest {
        start: Some(3600),
        duration: Some(120),
        nodes: Some(NameList { names: list("n1 n2") }),
        core_counts: vec![3],
        licenses: Some(pb::LicenseList { licenses: vec![pb::LicenseCount { name: "Sim".into(), count: 2 }] }),
        users: Some(NamesChange { replace: Some(NameList { names: list("ann Bo") }), ..Default::default() }),
        accounts: Some(NamesChange { remove: list("chem"), ..Default::default() }),
        set_flags: vec![ReservationFlag::Maint.into(), ReservationFlag::AnyNodes.into()],
        ..Default::default()
    };
    let keys = "st=now+1hour d=1:30 NODES=n[1-2] t=cpu=3,License/Sim=2 u=ann,Bo a=-Chem fl=maint,license_only";
    assert_eq!(change(&format!("cr res {keys}")), (String::new(), Create(expected.clone())));
    assert_eq!(change(&format!("create {keys} ReservationName=x")), ("x".into(), Create(expected)));
    let (_, Create(whole)) = change("create res start=now end=noon user=ann part=p") else { panic!() };
    assert_eq!((whole.nodes.unwrap().names, whole.end), (list("ALL"), Some(43_200)));
}

#[test]
fn an_update_adds_and_removes() {
    let expected = ReservationRequest {
        duration_change: Some(-300),
        repetition: Some(Repetition::None.into()),
        partition: Some("p".into()),
        licenses: Some(pb::LicenseList::default()),
        users: Some(NamesChange { replace: None, add: list("a b c"), remove: list("d e") }),
        set_flags: vec![ReservationFlag::Flex.into()],
        clear_flags: vec![ReservationFlag::Overlap.into()],
        ..Default::default()
    };
    let keys = "dur-=5 lic= users+=a,b users=+c,-d users-=e flags=flex,-daily flags-=overlap";
    assert_eq!(change(&format!("update part=p res=r {keys}")), ("r".into(), Update(expected.clone())));
    assert_eq!(change(&format!("update reservation r part=p {keys}")), ("r".into(), Update(expected)));
    for line in ["delete ReservationName=r", "del res r"] {
        assert_eq!(change(line), ("r".into(), Delete(pb::Empty {})));
    }
}

#[test]
fn with_a_job_the_reservation_is_the_jobs() {
    let Ok(Command::Jobs(_, action)) = control("update Reservation=r job=7") else { panic!() };
    let Action::Update(update) = *action else { panic!() };
    assert_eq!(update.request.unwrap().reservation(), "r");
    assert_eq!(cancel("-R r").unwrap().query().unwrap().reservations, ["r"]);
}

#[test]
fn one_that_repeats_brings_fifty_years_of_its_zone() {
    let now = || {
        let zone = jiff::tz::TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap();
        jiff::civil::date(2030, 1, 15).at(9, 0, 0, 0).to_zoned_datetime(zone).unwrap()
    };
    let line = "create res start=now dur=60 users=ann nodes=n1 flags=daily";
    let (_, Create(request)) = change_in(Context { variables: &[], now }, line) else { panic!() };
    assert_eq!(request.offsets.len(), 101);
    // 2030-03-31T01:00:00Z.
    assert_eq!(
        (request.offsets[0].seconds, request.offsets[1]),
        (3600, pb::UtcOffset { from: 1_901_149_200, seconds: 7200 })
    );
}

#[test]
fn mistakes_and_what_is_not_supported_are_named() {
    for (line, cause) in [
        ("create res", "A start time must be given.  No reservation created."),
        ("create res start=now", "An end time or duration must be given"),
        ("create res start=now dur=1 users=a", "must be specified"),
        ("create res start=now dur=1 nodes=n1", "Either Users and/or Accounts"),
        ("create res start=now dur=1 end=noon", "StartTime + Duration does not equal EndTime"),
        ("create res start=x", "Invalid start time start=x"),
        ("create res dur=x", "Invalid duration dur=x"),
        ("create res corecnt=1,x", "Invalid core count 1,x"),
        ("create res node=n1", "Unknown parameter node=n1"),
        ("create res dur=1 maint", "Misformatted parameter 'maint'"),
        ("create res flags=maint,x", "Error parsing flags maint,x"),
        ("create res flags=magnetic", "The flag MAGNETIC is not supported"),
        ("create res flags=purge_comp=5:00", "The flag PURGE_COMP is not supported"),
        ("create res flags=daily,weekly", "Only one of"),
        ("create res groups=staff", "Groups is not supported"),
        ("create res tres=gres/gpu=1", "TRES type 'gres/gpu' not supported"),
        ("create res features=a|b", "features=a|b is not supported"),
        ("create res licenses=a|b", "a choice"),
        ("create PartitionName=p", "edit slurm.conf"),
        ("create x", "Invalid creation entity: x"),
        ("update res=r nodes+=n1", "not supported when updating nodes.  No reservation update."),
        ("update res dur=1", "Reservation must be given"),
        ("delete res", "Proper format"),
        ("delete x=1", "Invalid deletion entity: x=1"),
    ] {
        let report = control(line).unwrap_err().report("scontrol");
        assert!(report.contains(cause), "{line}: {report}");
    }
}
