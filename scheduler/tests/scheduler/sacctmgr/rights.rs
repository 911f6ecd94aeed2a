//! Who may change what.

use super::{check_failure, faculty, ok, run};

/// Each line gets a directory of its own.
fn check(who: &str, allowed: &[&str], denied: &[&str]) {
    for line in allowed {
        let world = &mut faculty();
        let before = super::dump(world);
        assert_eq!(run(world, who, line).err(), None, "{who}$ {line}");
        assert!(super::dump(world) != before || line.contains("RawUsage"), "{line} changed nothing");
    }
    for line in denied {
        println!("{who}$ {line}");
        check_failure(run(&mut faculty(), who, line), "AccessDenied");
    }
}

#[test]
fn a_user_changes_only_their_own_default_account() {
    let denied = [
        "add account mine",
        "add user alice Account=chem",
        "add coordinator Account=physics Names=alice",
        "modify user alice set Fairshare=100",
        "modify user alice set QOS+=high",
        "modify user alice set AdminLevel=Operator",
        "modify user alice set RawUsage=0",
        "modify user bob set DefaultWCKey=x",
        "delete user alice",
        "delete user bob",
    ];
    check("alice", &["modify user alice set DefaultAccount=theory"], &denied);
}

#[test]
fn a_coordinator_manages_what_is_below_and_gives_no_more_than_it_has() {
    let allowed = [
        "add user dave Account=theory",
        "add user carol Account=physics",
        "add account optics Parent=theory",
        "add coordinator Account=theory Names=alice",
        "modify user alice set Fairshare=5 MaxJobs=10",
        "modify account theory set GrpJobs=2",
        "delete user alice",
        "delete account theory",
    ];
    let denied = [
        "add user dave Account=chem",
        "add user dave Account=physics,chem",
        "add user dave Account=physics AdminLevel=Operator",
        "add account mine",
        "add coordinator Account=chem Names=bob",
        "add qos mine",
        "modify account physics set Fairshare=100",
        "modify account physics set MaxJobs=-1",
        "modify account theory set Parent=chem",
        "modify account chem set Parent=physics",
        "modify user alice set MaxJobs=11",
        "modify user alice set Priority=1",
        "modify user alice set QOS+=high",
        "modify user alice set RawUsage=0",
        "modify user bob set AdminLevel=Operator",
        "delete user carol",
        "delete account physics",
    ];
    check("bob", &allowed, &denied);
}

#[test]
fn an_operator_manages_all_but_qos_and_administrators() {
    let allowed = [
        "add account bio",
        "modify account physics set MaxJobs=99 QOS+=high",
        "modify user alice set AdminLevel=Operator",
        "modify user alice set RawUsage=0",
        "delete account physics",
    ];
    let denied = [
        "add qos mine",
        "modify qos high set Priority=9",
        "delete qos high",
        "modify user olga set AdminLevel=Administrator",
        "add user dave Account=chem AdminLevel=Administrator",
    ];
    check("olga", &allowed, &denied);
}

#[test]
fn an_administrator_is_one_until_demoted() {
    let world = &mut faculty();
    ok(world, "modify user carol set AdminLevel=Administrator");
    check_failure(run(world, "olga", "modify user carol set AdminLevel=None"), "AccessDenied");
    check_failure(run(world, "olga", "delete user carol"), "AccessDenied");
    run(world, "carol", "add qos hers").unwrap();
    run(world, "carol", "modify user carol set AdminLevel=None").unwrap();
    check_failure(run(world, "carol", "delete qos hers"), "AccessDenied");
}

#[test]
fn root_on_a_compute_node_changes_nothing() {
    check("root@n1", &[], &["add account mine", "modify user alice set AdminLevel=Operator"]);
}
