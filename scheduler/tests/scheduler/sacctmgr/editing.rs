//! What add, modify and delete do, and what they refuse.

use muster_proto::pb::accounting_record::Kind;

use super::{check_failure, commit, faculty, ok, part_of, plan, rows, run, sshare};
use crate::world::submission;

#[test]
fn limits_are_inherited_one_tres_at_a_time_and_cleared_with_minus_one() {
    let world = &mut faculty();
    ok(world, "mod acc physics set maxtres=CPU=8,mem=1536,gres/gpu:a100=2 grpj=3 maxwall=1:00:30 pri=5");
    ok(world, "update user where name=alice account=theory set MaxCPUs=2 MaxJobs=1");
    let theory = "assoc account=theory format=user,maxtres,grpjobs,maxjobs,maxwall,priority";
    let limits = "gres/gpu:a100=2,mem=1.50G|";
    assert_eq!(rows(world, theory), format!("|cpu=8,{limits}|10|01:01:00|5 alice|cpu=2,{limits}|1|01:01:00|5"));
    assert_eq!(rows(world, &format!("{theory} woplimits")), "||||| alice|cpu=2||1||");
    ok(world, "modify account physics set MaxTRES=mem=-1,gres/gpu:a100=-1 MaxWall=-1 Priority=-1");
    ok(world, "modify user alice set MaxTRES=cpu=-1 MaxJobs=-1");
    assert_eq!(rows(world, theory), "|cpu=8||10|| alice|cpu=8||10||");
    assert!(ok(world, "modify account chem set MaxJobsAccrue=2").contains("has no effect"));
}

#[test]
fn a_new_account_repeats_its_association_only_if_something_was_set_on_it() {
    let world = &mut faculty();
    assert!(!ok(world, "add account plain Description=x").contains("Parent        = root"));
    assert!(ok(world, "add account limited MaxJobs=1").ends_with("MaxJobs       = 1\n  Parent        = root\n"));
}

#[test]
fn changes_to_a_list_of_qos_follow_the_list_above() {
    let world = &mut faculty();
    ok(world, "add qos low,debug");
    ok(world, "modify account theory set qos+=high qos-=normal");
    ok(world, "modify account physics set qos+=low");
    ok(world, "modify user bob set qos=debug,low");
    let lists = "assoc account=physics withsubaccounts format=qos";
    assert_eq!(rows(world, lists), "low,normal low,normal debug,low high,low high,low");
    ok(world, "modify qos high set preempt=low,debug flags=nodecay,denyonlimit");
    ok(world, "modify qos high set flags-=NoDecay flags+=NoDamping");
    ok(world, "delete qos low");
    assert_eq!(rows(world, lists), "normal normal debug high high");
    assert_eq!(rows(world, "qos high format=preempt,flags"), "debug|DenyOnLimit,NoDamping");
    ok(world, "modify user bob set qos=''");
    assert_eq!(rows(world, "user bob withassoc format=qos"), "normal");
}

#[test]
fn deleting_takes_along_what_depends_on_it() {
    let world = &mut faculty();
    ok(world, "add user dave Account=theory");
    ok(world, "add coordinator Account=chem Names=dave,bob");
    assert_eq!(rows(world, "user bob withcoord format=coord"), "chem,physics,theory");
    assert!(ok(world, "delete account physics").ends_with("(No Associations)...\n  alice\n  bob\n  dave\n"));
    assert_eq!(rows(world, "assoc tree format=account,user"), "root|  root|root  chem|   chem|carol   chem|olga");
    assert_eq!(rows(world, "account withcoord format=account,coord"), "chem| root|");
}

#[test]
fn what_would_be_unsound_or_is_misspelt_changes_nothing() {
    let world = &mut faculty();
    ok(world, "modify qos high set Preempt=normal");
    ok(world, "modify account chem set QOS=high DefaultQOS=high");
    assert_eq!(world.ask("bob", submission("--hold")).refusal, None);
    for (line, cause) in [
        ("add user dave Account=physics,nosuch", "'nosuch' doesn't exist"),
        ("add user dave Account=physics Cluster=other", "'other' doesn't exist"),
        ("add coordinator Names=alice", "specify an account list"),
        ("add coordinator Account=chem", "specify a user list"),
        ("add account +x", "is no name"),
        ("add account x GrpTRES=gres/fpga=1", "no TRES known by type gres/fpga"),
        ("add account x MaxTRESPerUser=cpu=1", "Unknown option"),
        ("add account x MaxJobs=many", "Bad MaxJobs value: many"),
        ("add account x MaxJobs+=1", "not += or -="),
        ("add qos x UsageThreshold=0.5", "not supported"),
        ("add qos x PreemptMode=within", "not supported"),
        ("modify account physics set Parent=theory", "below itself"),
        ("modify account physics set QOS+=nosuch", "bad qos 'nosuch'"),
        ("modify user carol set QOS=normal", "don't have access to their default qos"),
        ("modify user alice set DefaultAccount=chem", "aren't associated"),
        ("modify user root set AdminLevel=None", "root is always an administrator"),
        ("modify qos normal set Preempt=high", "loop"),
        ("modify user alice Fairshare=2", "Use keyword 'set'"),
        ("modify user name= set Fairshare=2", "Nothing modified"),
        ("delete user", "No conditions"),
        ("delete user cluster=test", "No conditions"),
        ("delete user ''", "Nothing deleted"),
        ("delete user alice Account=physics", "default account"),
        ("delete user bob", "AccountInUse"),
        ("delete account root", "not allowed to remove the root account"),
        ("delete qos normal", "cannot be deleted"),
        ("delete qos high", "Default QOS"),
        ("show user format=nosuch", "Unknown field"),
        ("show wckey", "not supported"),
    ] {
        println!("{line}");
        check_failure(run(world, "root", line), cause);
    }
}

#[test]
fn the_controller_refuses_half_a_change() {
    let world = &mut faculty();
    ok(world, "modify user carol set QOS+=high");
    type Half = fn(&Kind) -> bool;
    let halves: [(&str, Half, &str); 6] = [
        ("add account bio", |it| matches!(it, Kind::Account(_)), "no place in the tree"),
        ("add account bio", |it| matches!(it, Kind::Association(_)), "needs account bio"),
        ("add user dave Account=chem", |it| matches!(it, Kind::Association(_)), "needs user dave"),
        ("delete account theory", |it| matches!(it, Kind::Association(_)), "no place in the tree"),
        ("delete user bob", |it| !matches!(it, Kind::Account(_)), "no user bob to coordinate"),
        ("delete qos high", |it| matches!(it, Kind::Qos(_)), "needs QOS high"),
    ];
    for (line, keep, cause) in halves {
        let half = part_of(world, line, keep);
        check_failure(commit(world, "root", half), cause);
    }
}

#[test]
fn a_change_that_was_planned_on_old_records_is_refused_whole() {
    let world = &mut faculty();
    let (stale, apart) =
        (plan(world, "root", "modify user alice,carol set MaxJobs=1"), plan(world, "root", "add qos x"));
    ok(world, "modify user carol set Fairshare=7");
    check_failure(commit(world, "root", stale), "AccountsChanged");
    commit(world, "root", apart).unwrap();
    assert_eq!(rows(world, "assoc user=carol format=share,maxjobs"), "7|10");
}

#[test]
fn usage_is_set_for_a_user_and_reset_for_all_below_an_account() {
    let world = &mut faculty();
    ok(world, "modify user alice,carol set RawUsage=100");
    ok(world, "modify account theory set RawUsage=150");
    let usage = |world: &_| sshare(world, "-a -nP -o rawusage").replace('\n', " ");
    assert_eq!(usage(world), "350 0 100 100 0 250 100 0 150 100 ");
    ok(world, "modify account physics set RawUsage=0");
    assert_eq!(usage(world), "100 0 100 100 0 0 0 0 0 0 ");
}

#[test]
fn what_a_user_wrote_stays_one_field() {
    let world = &mut faculty();
    ok(world, "modify account chem set Description=\"It's a|b\"");
    assert_eq!(rows(world, "account chem"), "chem|it`s a?b|chem");
    check_failure(run(world, "root", "modify account chem set Description='a\nb'"), "control character");
}
