//! `sacctmgr` and `sshare`, as an administrator goes through them.

use muster_tests::cluster::Cluster;
use muster_tests::shell::is_root;

const SITE: &str = "\
ClusterName=demo
AccountingStorageEnforce=associations,limits,qos
PrivateData=users,nodes
";

#[test]
fn accounts_are_managed_moved_and_audited() {
    let cluster = Cluster::with_conf(SITE);
    for chapter in [adding, asking, moving, auditing, being_someone_else] {
        chapter(&cluster);
    }
}

fn adding(cluster: &Cluster) {
    let added = cluster.ok("sacctmgr -i add account physics Description='Physics dept' Fairshare=60");
    assert!(
        added.starts_with(" Adding Account(s)\n  physics\n Settings\n  Description     = physics dept\n"),
        "{added}"
    );
    assert!(added.ends_with("C = demo      \n Settings\n  Fairshare     = 60\n  Parent        = root"), "{added}");
    let again = cluster.run("sacctmgr -i add account physics");
    assert_eq!((again.code, &*again.stdout, &*again.stderr), (Some(1), " Nothing new added.\n", ""));
    cluster.fails("sacctmgr -i add account orphan Parent=nosuch", "Parent account 'nosuch' doesn't exist");
    cluster.fails("sacctmgr -r -i add account chem", "readonly");
    let script = "add account chem Fairshare=40\n\n# People\nadd user daemon,bob Account=physics\n\
                  add user carol Account=chem\nadd qos high Description=\"Two words\" MaxTRESPerUser=cpu=4\n";
    cluster.write("script", script);
    cluster.ok("sacctmgr -i < script");
    let modified = " Modified user associations...\n  C = demo       A = physics              U = bob      ";
    assert_eq!(cluster.ok("sacctmgr -i modify user bob set QOS+=high"), modified);
    assert_eq!(
        cluster.ok("sacctmgr show user bob withassoc format=user,account%-9,qos%5"),
        "      User Account     QOS \n---------- --------- ----- \n       bob physics   high+ "
    );
    // All of them edit the same record, and none may be lost.
    cluster.ok("for u in daemon bob carol root; do sacctmgr -i add coordinator account=chem names=$u & done; wait");
    assert_eq!(cluster.ok("sacctmgr -np show account chem format=coord"), "bob,carol,daemon,root|");
    cluster.ok("sacctmgr -i delete coordinator account=chem");
}

fn asking(cluster: &Cluster) {
    let shares = || cluster.ok("sacctmgr -nP show assoc user=bob format=share");
    let line = "sacctmgr modify user bob set Fairshare=3";
    assert!(cluster.ok(&format!("echo n | {line}")).ends_with("(N/y): \n Changes Discarded"));
    cluster.fails(&format!("{line} < /dev/null"), "-i commits without asking");
    assert_eq!(shares(), "1");
    cluster.ok(&format!("echo y | {line}"));
    assert_eq!(shares(), "3");
}

fn moving(cluster: &Cluster) {
    cluster.ok("sacctmgr -i modify user bob set RawUsage=300 && sacctmgr -i modify user daemon set RawUsage=200");
    let shown = "sacctmgr show assoc && sshare -a -l";
    let before = cluster.ok(shown);
    cluster.ok("sacctmgr dump demo && sshare -a -m -P > usage && sacctmgr -i delete account physics,chem");
    cluster.ok("sacctmgr -i modify account root set RawUsage=0");
    assert_ne!(cluster.ok(shown), before);
    cluster.ok("sacctmgr -i load demo.cfg usage=usage");
    assert_eq!(cluster.ok(shown), before);
    assert_eq!(
        cluster.ok("sshare -A physics -u bob"),
        "Account                    User  RawShares  NormShares    RawUsage  EffectvUsage  FairShare \n\
         -------------------- ---------- ---------- ----------- ----------- ------------- ---------- \n\
         physics                                 60    0.594059         500      1.000000            \n \
         physics                    bob          3    0.750000         300      0.600000   0.500000 "
    );
}

fn auditing(cluster: &Cluster) {
    let trail = "sacctmgr -nP show transaction user=bob action='Modify Associations' format=actor,where,info";
    let me = cluster.ok("id -un");
    let expected = ["QOS='+high'", "Fairshare='3' (was '1')", "RawUsage='300'", "RawUsage='300'"];
    assert_eq!(cluster.ok(trail), expected.map(|info| format!("{me}|acct=physics user=bob|{info}")).join("\n"));
    assert_eq!(cluster.ok("sacctmgr -n show transaction start=now+1hour; sacctmgr -n show txn end=now-1hour"), "");

    cluster.ok("scontrol update NodeName=n1 State=DRAIN Reason='bad fan'");
    let events = "sacctmgr -nP show event nodes=n[1-2] format=nodename,end,state,reason";
    assert_eq!(cluster.ok(events), "n1|Unknown|DRAIN|bad fan");
    assert_eq!(cluster.ok("sacctmgr -n show event nodes=n2; sacctmgr -n show event state=down"), "");
}

fn being_someone_else(cluster: &Cluster) {
    if !is_root("accounts as another user") {
        return;
    }
    cluster.fails_as("daemon", "sacctmgr -i add account mine", " Problem adding accounts: Access/permission denied");
    assert_eq!(cluster.run_as("daemon", "sshare -U -nP -o account,user").stdout, "physics|daemon\n");
    cluster.fails_as("daemon", "sinfo", "nodes are private");
    assert_eq!(cluster.run_as("daemon", "squeue -w n1").code, Some(0));
    let audited = || cluster.run_as("daemon", "sacctmgr -nP show transaction format=account | sort -u").stdout;
    assert_eq!(audited(), "");
    cluster.ok("sacctmgr -i add coordinator Account=physics Names=daemon");
    assert_eq!(audited(), "physics\n");
    assert_eq!(cluster.run_as("daemon", "sacctmgr -i add user erin Account=physics").code, Some(0));
}
