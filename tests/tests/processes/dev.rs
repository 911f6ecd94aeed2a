//! `muster dev` itself.

use muster_tests::cluster::Cluster;
use muster_tests::shell::{Shell, binaries, is_root};

/// Prints those of the pids in the named files that are alive.
const ALIVE: &str =
    "alive() { for pid in $(cat \"$@\"); do grep -s '^State:.[^Z]' /proc/$pid/status; done; true; }; alive";

#[test]
fn up_returns_with_the_default_nodes_idle() {
    let cluster = Cluster::up("");
    assert_eq!(cluster.ok("sinfo -h -N -o '%N %P %c %m %t'"), "n1 debug* 4 8000 idle\nn2 debug* 4 8000 idle");
    assert_eq!(cluster.ok("echo $(ls c/pid)"), "agent-login agent-n1 agent-n2 controller-1 controller-2 controller-3");
    cluster.ok("sbatch --wait -o out --wrap 'squeue -h -o %T'");
    assert_eq!(cluster.read("out"), "RUNNING\n");
    cluster.fails("muster dev up c", "not an empty directory");
    cluster.fails("muster dev start c controller-1", "already running");
    cluster.fails("muster dev start c controller-5", "no daemon \"controller-5\"");
}

#[test]
fn a_sites_file_overrides_the_defaults_but_stays_inside() {
    let conf = "\u{feff}SlurmctldHost=localhost(127.0.0.9)\r\nStateSaveLocation=../outside\r\nslurmdspooldir=../outside/%n\r\n\
        KillWait=7\r\nDefMemPerNode=50\r\nGresTypes=gpu\r\nInclude ../shared/*.conf\r\n";
    let nodes = "NodeName=g[1-2] NodeAddr=127.0.0.[8-9] CPUs=64 \\\n RealMemory=900000 Gres=gpu:2\nPartitionName=big Nodes=g[1-2] Default=YES\n";
    let files = [
        ("site/my.conf", conf),
        ("shared/nodes.conf", nodes),
        ("site/gres.conf", "Name=gpu Count=2 Flags=CountOnly\n"),
    ];
    let cluster = Cluster::with_files("--replicas 1 --conf site/my.conf", &files);
    assert_eq!(cluster.ok("sinfo -h -o '%N %P %c %G %t'"), "g[1-2] big* 64 gpu:2 idle");
    assert_eq!(cluster.ok("sinfo -h -N -o %o | sort -u"), "127.0.0.1");
    assert_eq!(cluster.ok("scontrol show config | awk '/^KillWait/ { print $3 }'"), "7");
    assert_eq!(cluster.ok("echo $(ls . c/spool)"), ".: c shared site c/spool: g1 g2");

    cluster.ok("echo NodeName=extra >>$SLURM_CONF && scontrol reconfigure");
    cluster.start("agent-extra");
    cluster.wait_for_output("scontrol show node extra | grep -o 'State=[^ ]*'", "State=IDLE");
}

#[test]
fn bad_input_names_its_cause_and_creates_nothing() {
    let shell = Shell::default();
    shell.write("bad.conf", "# ours\nSlurmctldHost=localhost\nKillWait=soon\n");
    shell.write("outer.conf", "Include bad.conf\n");
    let place = format!("{}/bad.conf:3: ", shell.dir().display());
    shell.fails("muster dev up c --conf bad.conf", &place);
    shell.fails("muster dev up c --conf outer.conf", &place);
    shell.fails("muster dev up c --conf absent.conf", "absent.conf");
    shell.fails("muster dev up c --replicas 2", "1, 3, 5");
    shell.fails(&format!("muster dev up {}", "c".repeat(100)), "too long for a Unix socket");
    shell.fails("muster dev down .", "no cluster");
    assert_eq!(shell.ok("ls"), "bad.conf\nouter.conf");
}

#[test]
fn a_failed_up_shows_the_daemons_error_and_leaves_nothing_running() {
    let shell = Shell::default();
    shell.write(
        "bin/muster-agent",
        "#!/bin/sh\n[ $1 = end-runs ] && exit\ncat pid/controller-* >../pids\necho out of luck >&2\nexit 1\n",
    );
    let built = binaries().display().to_string();
    shell.ok(&format!("chmod +x bin/* && cp '{built}/muster' bin/ && ln -s '{built}/muster-controller' bin/"));
    shell.fails("bin/muster dev up c", "out of luck");
    assert_eq!(shell.read("pids").lines().count(), 3);
    assert_eq!(shell.ok(&format!("{ALIVE} pids")), "");
}

#[test]
fn down_ends_jobs_without_a_quorum_and_spares_a_reused_pid() {
    let cluster = Cluster::up("--nodes 1");
    cluster.submit("--wrap 'trap \"\" TERM; sleep 600 & echo $$ $! $PPID >job; wait'");
    cluster.wait_for_output("wc -w <job", "3");
    cluster.ok("cat c/pid/* >daemons");
    for daemon in ["controller-1", "controller-2", "agent-n1"] {
        cluster.kill(daemon);
    }
    assert_eq!(cluster.ok(&format!("{ALIVE} job")).lines().count(), 3);
    cluster.ok("sleep 60 & echo $! >c/pid/controller-1; muster dev down c && kill $! && { wait $!; [ $? = 143 ]; } && ! ls c/pid/*");
    assert_eq!(cluster.ok(&format!("{ALIVE} job daemons")), "");
}

#[test]
fn run_passes_on_the_exit_status_and_cleans_up() {
    let shell = Shell::default();
    let run = "muster dev run --replicas 1 --nodes 1 --";
    let note = "dir=${SLURM_CONF%/etc/*}; cat $dir/pid/* >pids; echo $dir >dir";
    let check = format!("{ALIVE} pids; test ! -e $(<dir)");

    let ran = shell.run(&format!("{run} sh -c '{note}; sinfo -h -o %t; exit 7'"));
    assert_eq!((ran.code, ran.stdout.as_str()), (Some(7), "idle\n"), "{ran:?}");
    assert_eq!(shell.ok(&check), "");

    let ran = shell.run(&format!("{run} sh -c '{note}; kill -TERM $PPID; exec sleep 600'"));
    assert_eq!(ran.code, Some(143), "{ran:?}");
    assert_eq!(shell.ok(&check), "");
}

#[test]
fn a_directory_with_blanks_and_quotes_works() {
    let shell = Shell::default();
    let line = r#"d="it's a \$dir"; muster dev up "$d" --replicas 1 --nodes 1 && eval "$(muster dev env "$d")" &&
        sbatch -Q --wait -o out --wrap 'echo ran'; muster dev down "$d""#;
    shell.ok(line);
    assert_eq!(shell.read("out"), "ran\n");
}

#[test]
fn roots_cluster_serves_everyone_and_a_users_only_that_user() {
    if !is_root("development clusters of several users") {
        return;
    }
    let cluster = Cluster::up("--replicas 1 --nodes 1");
    let ran = cluster.run_as("nobody", "sbatch --wait -o out --wrap 'id -un'");
    assert_eq!(cluster.read("out"), "nobody\n", "{ran:?}");

    let built = binaries().display().to_string();
    cluster.ok(&format!("mkdir bin && install '{built}'/muster{{,-agent,-controller}} bin/"));
    // RocksDB is in root's cache, where nobody else can read it.
    cluster
        .ok(r"mkdir lib && ldd bin/muster-controller | sed -n 's/.* => \(.*\) (.*/\1/p' | xargs -d'\n' install -t lib");
    let up = cluster.run_as("daemon", "LD_LIBRARY_PATH=$PWD/lib bin/muster dev up own --replicas 1 --nodes 1");
    let own = "export MUSTER_SOCKET=$PWD/own/run/login.sock;";
    let owner = cluster.run_as("daemon", &format!("{own} sbatch --wait -o own.out --wrap 'id -un'"));
    let other = cluster.run_as("nobody", &format!("{own} squeue"));
    cluster.ok("muster dev down own");
    assert_eq!(cluster.read("own.out"), "daemon\n", "{up:?} {owner:?}");
    assert!(other.stderr.contains("Permission denied"), "{other:?}");
}
