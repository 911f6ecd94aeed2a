//! `dump`, `load`, and the import of usage.

use itertools::Itertools;

use super::{check_failure, dump, faculty, load, new_world, ok, rows, sshare};
use crate::world::submission;

/// As Slurm writes it.
const DUMP: &str = "\
Cluster - 'test':Fairshare=1:QOS='normal'
Parent - 'root'
User - 'root':DefaultAccount='root':AdminLevel='Administrator':Fairshare=1
Account - 'sci':Description='science: it`s #1':Organization='a b':DefaultQOS='high':Fairshare=2147483647:GrpTRESMins=cpu=5000:GrpTRES=cpu=4,gres/gpu:a100=2,mem=1.50G:GrpJobs=1:GrpWall=1440:MaxTRESPerJob=cpu=2,node=3:MaxWallDurationPerJob=90:Priority=7:QOS='high,normal'
Parent - 'sci'
User - 'ann':DefaultAccount='bio':AdminLevel='Operator':Coordinator='bio':Fairshare=2147483647
Account - 'bio':Description='bio':Organization='sci':Fairshare=0:QOS='+low,-normal'
Parent - 'bio'
User - 'ann':Partition='p':DefaultAccount='bio':AdminLevel='Operator':Coordinator='bio':Fairshare=3:MaxJobs=2
User - 'ann':Partition='q':DefaultAccount='bio':AdminLevel='Operator':Coordinator='bio':Fairshare=4
";

fn loaded(text: &str) -> String {
    let world = &mut new_world("");
    load(world, "", Some(text), None).unwrap();
    dump(world)
}

#[test]
fn slurms_dump_comes_across() {
    let world = &mut new_world("");
    let said = load(world, "", Some(DUMP), None).unwrap();
    assert!(said.contains("QOS high is named but not defined") && said.contains("QOS low is"), "{said}");
    assert_eq!(rows(world, "account sci"), "sci|science: it`s #1|a b");
    assert_eq!(rows(world, "user ann withcoord"), "ann|bio|Operator|bio");
    assert_eq!(
        rows(world, "assoc account=sci withsub format=user,part,share,grptres,maxwall,qos"),
        "||parent|cpu=4,gres/gpu:a100=2,mem=1.50G|01:30:00|high,normal ann||parent||01:30:00|high,normal \
         ||0||01:30:00|high,low ann|p|3||01:30:00|high,low ann|q|4||01:30:00|high,low"
    );
    let ours = dump(world);
    // Slurm cannot read these three as it writes them.
    let mended =
        DUMP.replace("cpu=4,gres/gpu:a100=2,mem=1.50G", "'cpu=4,gres/gpu:a100=2,mem=1536M'").replace('#', "\\#");
    assert_eq!(ours[ours.find("Cluster - ").unwrap()..], mended);
    assert_eq!(load(world, "clean", Some(&ours), None).unwrap(), " Nothing new added.\n");
}

#[test]
fn a_dump_with_qos_keeps_all_their_settings() {
    let world = &mut faculty();
    ok(world, "add qos z Priority=3 Flags=NoDecay GraceTime=70 PreemptMode=requeue UsageFactor=0.25 LimitFactor=2");
    ok(world, "modify qos high set Preempt=z PreemptExemptTime=5 MaxWall=1-0 MaxTRESPU=mem=1536 MaxJobsPA=2");
    let copy = &mut new_world("");
    assert!(load(copy, "", Some(&dump(world)), None).unwrap().starts_with(" For cluster"));
    for what in ["qos", "qos format=descr,limitfactor", "assoc", "user withcoord", "account"] {
        assert_eq!(rows(copy, what), rows(world, what));
    }
}

#[test]
fn a_file_may_be_saved_or_typed_in_other_ways() {
    let variants = [
        format!("\u{feff}{}", DUMP.replace('\n', "\r\n")),
        DUMP.replace('\n', "  # a note\n\n\t"),
        DUMP.replace('\'', "\""),
        DUMP.replace(" - ", "-").replace("Fairshare=", " FAIRSHARE = ").replace("Account-'sci'", "account - Sci"),
        DUMP.replace("2147483647", "parent").replace("=90", "=1:30:00").replace("it`s", "it's"),
    ];
    for text in variants {
        assert_eq!(loaded(&text), loaded(DUMP), "{text}");
    }
}

#[test]
fn a_load_is_all_or_nothing() {
    let world = &mut faculty();
    assert_eq!(world.ask("alice", submission("--hold")).refusal, None);
    let before = dump(world);
    for (last, cause) in [
        ("Parent - 'nosuch'", "line 11: the parent nosuch is not defined"),
        ("User - 'x':Fairshare=many", "line 11: Bad Fairshare value"),
        ("User - 'x':Colour=red", "line 11: Unknown option: Colour=red"),
        ("User - 'x", "line 11: a quote is not closed"),
        ("Person - 'x'", "line 11: expected Cluster"),
        ("Account - 'sci'", "line 11: sci is defined otherwise on line 4"),
        ("Cluster - 'other'", "line 11: other is defined otherwise on line 1"),
        ("QOS - 'low':Preempt=high\nQOS - 'high':Preempt=low", "loop"),
    ] {
        check_failure(load(world, "", Some(&format!("{DUMP}{last}\n")), None), cause);
    }
    check_failure(load(world, "clean", Some(""), None), "no Cluster line");
    check_failure(load(world, "clean", Some(DUMP), None), "AccountInUse");
    check_failure(load(world, "", Some(DUMP), Some("Account|User|RawUsage\nsci||lots\n")), "line 2: RawUsage");
    assert_eq!(dump(world), before);
}

#[test]
fn only_clean_removes_what_the_file_lacks() {
    let world = &mut faculty();
    ok(world, "modify user carol set RawUsage=60");
    let file = "Cluster - test\nParent - root\nAccount - chem:Fairshare=2\nParent - chem\nUser - carol\n";
    load(world, "", Some(file), None).unwrap();
    assert_eq!(rows(world, "assoc user= format=account,share,maxjobs"), "root|1| chem|2|10 physics|1|10 theory|1|10");
    load(world, "clean", Some(file), None).unwrap();
    assert_eq!(rows(world, "assoc format=account,user,share,maxjobs"), "root||1| root|root|1| chem||2| chem|carol|1|");
    assert_eq!(sshare(world, "-U -u carol -nP -o rawusage"), "60\n");
}

#[test]
fn imported_usage_is_just_what_the_file_says() {
    let world = &mut new_world("");
    load(world, "", Some(DUMP), None).unwrap();
    let usage = "Account|User|Partition|RawUsage\nroot|||1000\n root|root||0\n sci|||900\n  sci|ann||5\n  bio|||70\n   \
                 bio|ann|p|10\n   bio|ann|q|20\n";
    for _ in 0..2 {
        let said = load(world, "", None, Some(&format!("{usage}   bio|gone||40\n"))).unwrap();
        assert!(said.contains("left out: 1, from line 9"), "{said}");
        assert_eq!(sshare(world, "-a -P -o account,user,partition,rawusage"), usage);
    }
    check_failure(load(world, "", None, Some(&sshare(world, "-a -P"))), "ann has several partitions in bio");
    check_failure(load(world, "", None, Some(&sshare(world, "-a -m"))), "expected a heading");
}

#[test]
fn a_wide_tree_is_loaded_and_dumped() {
    let account = |number| {
        let users = (0..20).map(|user| format!("User - 'u{number}-{user}'\n")).join("");
        format!("Parent - root\nAccount - a{number}\nParent - a{number}\nUser - everywhere\n{users}")
    };
    let first = loaded(&format!("Cluster - test\n{}", (0..100).map(account).join("")));
    assert_eq!(first.lines().filter(|line| line.starts_with("User")).count(), 2101);
    assert!(loaded(&first) == first);
}
