//! `muster init`, `muster join` and `muster token`.

use std::net::TcpListener;
use std::process::{Child, Stdio};

use muster_tests::cluster::Cluster;
use muster_tests::shell::{Shell, is_root};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

/// Stopped when it is dropped.
struct Daemon(Child);

impl Daemon {
    fn start(shell: &Shell, line: &str) -> Self {
        Self(shell.command(&format!("exec {line}")).stdin(Stdio::null()).spawn().unwrap())
    }

    /// Of a host that has joined in `dir`, and has nothing else.
    fn agent(shell: &Shell, dir: &str) -> Self {
        let files = format!("--conf {dir}/slurm.conf --identity {dir}/identity --socket {dir}/agent.sock");
        Self::start(shell, &format!("muster-agent {files} --spool {dir}/spool --listen 127.0.0.1:0 2>{dir}/agent.log"))
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        kill(Pid::from_raw(self.0.id() as i32), Signal::SIGTERM).ok();
        self.0.wait().ok();
    }
}

fn token(cluster: &Cluster, arguments: &str) -> (String, String) {
    let made: serde_json::Value =
        serde_json::from_str(&cluster.ok(&format!("muster token create --json {arguments}"))).unwrap();
    (made["id"].as_str().unwrap().into(), made["token"].as_str().unwrap().into())
}

#[test]
fn a_node_that_is_not_listed_joins_runs_a_job_and_is_deleted() {
    let conf = "NodeName=n1 CPUs=4\nNodeSet=quick Feature=fast\nPartitionName=all Nodes=ALL Default=YES\n\
                PartitionName=fast Nodes=quick\nPartitionName=listed Nodes=n1";
    let cluster = Cluster::with_conf(conf);
    let (_, token) = token(&cluster, "node 'x[1-2]'");
    assert_eq!(cluster.ok(&format!("muster join {token} --name x1 --dir x1 --features fast")), "Joined as node x1.");
    assert_eq!(cluster.ok("stat -c %a x1/identity/key.pem; ls x1"), "600\nidentity\njoined.conf");
    let _agent = Daemon::agent(&cluster, "x1");
    assert_eq!(cluster.ok("srun -C fast --mem=1 printenv SLURMD_NODENAME"), "x1");

    cluster.ok("scontrol reconfigure");
    let cpus = cluster.ok("nproc");
    assert_eq!(cluster.ok("sinfo -hN -n x1 -o '%R %c %f'"), format!("all {cpus} fast\nfast {cpus} fast"));
    assert!(cluster.ok("scontrol show node x1").contains("+DYNAMIC_NORM"));
    cluster.fails(&format!("muster join {token} --name x1 --dir x1"), "part of a cluster already");

    let job = cluster.submit("-w x1 --mem=1 --wrap 'sleep 600'");
    cluster.wait_for_state(job, "RUNNING");
    cluster.fails("scontrol delete NodeName=x1", &format!("still has job {job}"));
    cluster.fails("scontrol delete NodeName=n1", "is listed in slurm.conf");
    cluster.ok(&format!("scancel {job}"));
    cluster.wait_for_state(job, "CANCELLED");
    cluster.ok("scontrol delete NodeName=x1");
    assert_eq!(cluster.ok("sinfo -hN -o %N | sort -u"), "n1");
}

#[test]
fn a_diskless_node_joins_at_each_boot_until_it_or_its_token_is_revoked() {
    let cluster = Cluster::up("--nodes 2");
    let (id, text) = token(&cluster, "node 'n[1-2]' --lifespan unlimited");
    let (head, tail) = text.split_at(40);
    cluster.write("token", &format!("\u{feff}{head}\r\n  {tail}\r\n"));
    let join = |node: &str, boot: u32| format!("muster join --token-file token --name {node} --dir {node}-{boot}");
    cluster.kill("agent-n1");
    cluster.kill(&cluster.leader());
    for boot in 1..3 {
        cluster.ok(&join("n1", boot));
        let _agent = Daemon::agent(&cluster, &format!("n1-{boot}"));
        // The node's earlier life is over once this has been logged.
        cluster.wait_for_output(&format!("grep -m1 -c 'attached to' n1-{boot}/agent.log"), "1");
        assert_eq!(
            cluster.ok("srun -w n1 printenv SLURM_CONF"),
            format!("{}/n1-{boot}/slurm.conf", cluster.dir().display())
        );
    }
    assert_eq!(cluster.ok("sinfo -h -n n1 -o %c"), "4", "slurm.conf still says what it has");

    cluster.fails(&join("n3", 1), "the token is for n[1-2]");
    cluster.ok("muster cert revoke node n1");
    cluster.fails(&join("n1", 3), "was revoked after this token was made");
    cluster.ok(&join("n2", 1));
    assert_eq!(
        cluster.ok("muster token list | awk 'NR > 1 { print $1, $2, $3, $5 }'"),
        format!("{id} node never n[1-2]")
    );
    cluster.ok(&format!("muster token revoke {id}"));
    cluster.fails(&join("n2", 2), "expired or been revoked");
    assert_eq!(cluster.ok("ls -d n[1-3]-*"), "n1-1\nn1-2\nn2-1", "a refusal leaves nothing behind");
}

#[test]
fn a_token_is_good_only_for_its_cluster_its_time_and_its_purpose() {
    let (cluster, other) = (Cluster::up("--replicas 1 --nodes 1"), Cluster::up("--replicas 1 --nodes 1"));
    let (_, text) = token(&cluster, "login front");
    let elsewhere = other.status()["replicas"][0]["address"].as_str().unwrap().to_owned();
    cluster.fails(
        &format!("muster join {text} --name front --dir f --wait 1 --controller {elsewhere}"),
        "another CA signed it",
    );
    assert!(!other.read("c/log/controller-1.log").contains("not let in"), "the secret was never sent");
    cluster.fails(&format!("muster join {} --dir f", &text[..60]), "not a whole join token");
    assert_eq!(cluster.ok(&format!("muster join {text} --name front --dir f")), "Joined as login front.");

    let (_, brief) = token(&cluster, "node n1 --lifespan 1s");
    cluster.wait_for_output("muster token list | grep -c ' node ' || true", "0");
    cluster.fails(&format!("muster join {brief} --name n1 --dir n"), "expired or been revoked");
    cluster.fails("muster token revoke --user mispelt", "no token stands for this user");
    cluster.fails("muster token create node ../n1", "is not a host name");
    cluster.fails("muster token create node n1 --lifespan 60", "with its unit");
    cluster.fails("MUSTER_SOCKET=c/run/n1.sock scontrol token", "use a login node");
    if is_root("a user's join token") {
        cluster.fails_as("nobody", "muster token create login mine", "only an administrator");
        cluster.fails_as("nobody", "scontrol token username=root", "only an administrator");
    }
}

#[test]
fn a_job_inherits_a_token_only_if_it_is_named() {
    let cluster = Cluster::up("--replicas 1 --nodes 1");
    let length =
        |options: &str| cluster.ok(&format!("export SLURM_JWT=abc; srun {options} sh -c 'echo ${{#SLURM_JWT}}'"));
    assert_eq!(["", "--export=ALL,SLURM_JWT"].map(length), ["0", "3"]);
}

/// Below those that `muster dev` and the kernel give out.
fn free_ports(count: u16) -> u16 {
    let is_free = |first: &u16| (0..count).all(|offset| TcpListener::bind(("0.0.0.0", first + offset)).is_ok());
    std::iter::repeat_with(|| rand::random_range(2000..7000)).find(is_free).unwrap()
}

#[test]
fn three_replicas_found_a_cluster_with_one_token_and_serve_https() {
    let (mut shell, port) = (Shell::default(), free_ports(9));
    let replica = |n: u16| {
        format!(
            "SlurmctldHost=h{n}(127.0.0.1) Port={} RaftPort={} HttpPort={}\n",
            port + n - 1,
            port + n + 2,
            port + n + 5
        )
    };
    shell.write(
        "h1/slurm.conf",
        &format!("ClusterName=lab\n{}Include more/lines.conf\n", [1, 2, 3].map(replica).concat()),
    );
    shell.write(
        "h1/more/lines.conf",
        &format!("SlurmUser={}\nPartitionName=main Nodes=ALL Default=YES\n", shell.ok("id -un")),
    );
    shell.fails("muster init --dir h1 --name h9", "this host is h9, and the replicas are h[1-3]");
    shell.fails("muster init --dir h1 --name h1 --cluster other", "leave out --cluster");
    let join = shell.ok("muster init --dir h1 --name h1").replace(" --start", "");
    shell.fails("muster init --dir h1 --name h1", "part of a cluster already");
    let start = |shell: &Shell, host: &str| {
        let files = format!("--conf {host}/slurm.conf --identity {host}/controller-identity --state {host}/state");
        Daemon::start(shell, &format!("muster-controller {files} --listen 0.0.0.0 2>{host}/log"))
    };
    let _first = start(&shell, "h1");
    shell.fails(&format!("{join} --name h4 --dir h4"), "the token is for h[2-3]");
    let _others = ["h2", "h3"].map(|host| {
        assert_eq!(shell.ok(&format!("{join} --name {host} --dir {host}")), format!("Joined as controller {host}."));
        start(&shell, host)
    });
    let _agent = Daemon::agent(&shell, "h3");
    shell.preamble = "export MUSTER_SOCKET=h3/agent.sock".into();
    shell.wait_for_output("muster sinfo -h -o %R", "main");
    shell.wait_for_output("muster status --check >/dev/null", "");
    shell
        .fails(&format!("{join} --name h2 --dir again --controller 127.0.0.1:{}", port + 2), "expired or been revoked");
    assert_eq!(shell.ok("stat -c %a h2/controller-identity/{ca-key,https-key,key}.pem | uniq"), "600");

    let url = shell.ok("muster web").replace("h1", "127.0.0.1");
    let (base, token) = url.split_once("/#token=").unwrap();
    assert_eq!(base, format!("https://127.0.0.1:{}", port + 6));
    let get = |n: u16, options: &str| {
        format!("curl -sSf --cacert h1/controller-identity/https-cert.pem {options} https://127.0.0.1:{}", port + n + 5)
    };
    for (n, version) in [(1, "--http1.1"), (2, "--http2"), (3, "--tls-max 1.2")] {
        let asked = get(n, &format!("{version} -H 'Authorization: Bearer {token}'"));
        assert!(shell.ok(&format!("{asked}/api/v1/partitions")).contains("\"main\""));
    }
    assert_ne!(shell.run(&format!("curl -sSf http://127.0.0.1:{}/healthz", port + 6)).code, Some(0));

    // A site's own certificate is taken up without a restart, and a broken one is not.
    shell.write("h2/controller-identity/https-cert.pem", "half a file");
    shell.wait_for_output("grep -c 'keeping the HTTPS certificate' h2/log", "1");
    assert_eq!(shell.ok(&format!("{}/readyz", get(2, ""))), "ready");
    shell.ok("cp h2/controller-identity/cert.pem h2/controller-identity/https-cert.pem");
    shell.ok("cp h2/controller-identity/key.pem h2/controller-identity/https-key.pem");
    shell.wait_for_output(&format!("{}/readyz 2>/dev/null; echo $?", get(2, "")), "60");
}

#[test]
fn the_first_configuration_is_one_that_muster_honours_whole() {
    let shell = Shell::default();
    shell.fails("muster init --dir etc --name a --replicas a,b", "one, three or five");
    let made = shell.run("muster init --dir etc --name head1 --cluster lab --replicas 'head[1-3]'");
    assert!(made.stdout.starts_with("muster join --start mjoin1.") && !made.stderr.contains("warning"), "{made:?}");
    assert_eq!(shell.ok("grep -c ^SlurmctldHost=head etc/slurm.conf"), "3");
    shell.ok("muster cert show etc/identity && muster cert show etc/controller-identity");
}
