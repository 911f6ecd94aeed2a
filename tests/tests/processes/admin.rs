//! `muster cert`, `muster link` and `muster status`.

use muster_tests::cluster::Cluster;
use muster_tests::shell::Shell;
use serde_json::Value;

#[test]
fn cert_issues_private_identities_and_overwrites_nothing() {
    let shell = Shell::default();
    shell.ok("muster cert init ca --cluster lab && muster cert issue node 'n[1-2]' --ca ca --out ids");
    assert_eq!(shell.ok("stat -c %a ca/ca-key.pem ids/node-n[12]/key.pem"), "600\n600\n600");
    let shown: Value = serde_json::from_str(&shell.ok("muster cert show --json ids/node-n2")).unwrap();
    assert_eq!([&shown[0]["role"], &shown[0]["name"], &shown[0]["issuer"]], ["node", "n2", "Muster CA of lab"]);

    shell.fails("muster cert init ca", "already exists");
    shell.fails("muster cert issue node n3,n2 --ca ca --out ids", "ids/node-n2 already exists");
    shell.fails("muster cert issue node n3 ../n4 --ca ca --out ids", "../n4");
    shell.fails("muster cert issue root n3 --ca ca --out ids", "is not a role");
    assert_eq!(shell.ok("ls ids"), "node-n1\nnode-n2");

    shell.ok("muster cert init other && cp other/ca.pem ids/node-n1/ && cp other/ca-key.pem ca/");
    shell.fails("muster cert show ids/node-n1", "another CA signed it");
    shell.fails("muster cert issue login front --ca ca", "its key is not that of its certificate");
}

#[test]
fn link_leaves_other_programs_alone_unless_forced() {
    let shell = Shell::default();
    shell.write("bin/squeue", "Slurm's");
    shell.fails("muster link bin", "bin/squeue already exists");
    assert_eq!(shell.ok("ls bin"), "squeue");
    shell.ok("muster link --force bin && muster link bin");
    assert_eq!(shell.ok("bin/scontrol show hostnames 'a[1-2]'"), "a1\na2");
}

#[test]
fn status_fails_without_a_leader_and_still_shows_the_replicas() {
    let cluster = Cluster::up("--nodes 1");
    let leader = cluster.leader();
    assert_eq!(cluster.ok("muster status | awk '$2 == \"leader\" { print $1 }'"), leader);
    assert!(cluster.status()["replicas"][0]["http"].as_str().unwrap().starts_with("http://127.0.0.1:"));

    cluster.kill(&leader);
    cluster.kill(if leader == "controller-1" { "controller-2" } else { "controller-1" });
    cluster.wait_for_output("muster status >table; echo $? $(grep -c unreachable table)", "1 2");
    assert!(cluster.status()["leader"].is_null());
    cluster.start(&leader);
    cluster.wait_for_output("muster status | grep -c unreachable", "1");
    cluster.leader();
}
