//! Steps need neither a replica nor, once started, an agent.

use muster_tests::cluster::Cluster;

use super::latest;
use super::terminal::Terminal;

const REPLICAS: [&str; 3] = ["controller-1", "controller-2", "controller-3"];

#[test]
fn steps_outlive_the_controllers_and_the_agents() {
    let cluster = Cluster::up("");
    let mut terminal = Terminal::open(&cluster, "salloc -N2 --ntasks-per-node=1 srun -N1 -n1 --overlap --pty sh");
    let mut check_shell = |round: u32| {
        terminal.press(&format!(
            "echo round $(({round})) $(srun --overlap -N2 -n2 printenv SLURMD_NODENAME </dev/null | sort)\r"
        ));
        terminal.see(&format!("round {round} n1 n2"));
    };
    check_shell(1);
    let shell = latest(&cluster);
    let steps = "for round in 1 2; do read x <turn; srun -l printenv SLURMD_NODENAME | sort | xargs; done";
    cluster.ok("mkfifo turn");
    let script = cluster.submit(&format!("-N2 -o out --wrap 'echo up; {steps}'"));
    cluster.wait_for_lines("out", 1);

    let leader = cluster.leader();
    cluster.kill(&leader);
    cluster.wait_for_output(&format!("squeue -h -j {shell} -o %T"), "RUNNING");
    check_shell(2);
    REPLICAS.into_iter().filter(|name| *name != leader).for_each(|name| cluster.kill(name));
    check_shell(3);
    cluster.ok("echo >turn");
    cluster.wait_for_lines("out", 2);

    // The step waits for the agents, which have only their spools to go by.
    let agents = ["agent-n1", "agent-n2", "agent-login"];
    agents.into_iter().for_each(|agent| cluster.kill(agent));
    cluster.ok("echo >turn");
    agents.into_iter().for_each(|agent| cluster.start(agent));
    cluster.wait_for_output("cat out", "up\n0: n1 1: n2\n0: n1 1: n2");
    check_shell(4);
    terminal.press("exit 0\r");
    terminal.close(0);

    REPLICAS.into_iter().for_each(|name| cluster.start(name));
    [shell, script].into_iter().for_each(|job| cluster.wait_for_state(job, "COMPLETED"));
}
