//! Conversations with the pure core. A PMI-2 command is written here without its length.

use std::sync::Arc;

use super::node::Node;
use super::wire::MAX_COMMAND;
use crate::{Event, Layout};

struct Step {
    layout: Layout,
    nodes: Vec<Node>,
    aborts: Vec<(u32, i32, String)>,
}

impl Step {
    fn new(rank_nodes: &[u32]) -> Step {
        let layout = Layout { rank_programs: (0..rank_nodes.len() as u32).collect(), ..Layout::example(rank_nodes, 0) };
        let node = |this_node| Node::new(Arc::new(Layout { this_node, ..layout.clone() }));
        Step { nodes: (0..layout.nodes.len() as u32).map(node).collect(), layout, aborts: Vec::new() }
    }

    fn place(&mut self, rank: usize) -> (&mut Node, usize) {
        let node = self.layout.rank_nodes[rank];
        let task = self.layout.rank_nodes[..rank].iter().filter(|&&other| other == node).count();
        (&mut self.nodes[node as usize], task)
    }

    fn write(&mut self, rank: usize, bytes: &[u8]) {
        let (node, task) = self.place(rank);
        node.receive(task, bytes);
        self.relay();
    }

    fn relay(&mut self) {
        for from in 0..self.nodes.len() {
            for event in self.nodes[from].take_events() {
                match event {
                    Event::Abort { rank, code, message } => self.aborts.push((rank, code, message)),
                    Event::Send { to, body } => {
                        to.iter().for_each(|&node| self.nodes[node as usize].deliver(from as u32, &body));
                        self.relay();
                    }
                }
            }
        }
    }

    #[track_caller]
    fn hears(&mut self, rank: usize, reply: &str) {
        let (node, task) = self.place(rank);
        assert_eq!(String::from_utf8(std::mem::take(node.output(task))).unwrap(), framed(reply));
    }

    #[track_caller]
    fn ask(&mut self, rank: usize, command: &str, reply: &str) {
        self.write(rank, framed(command).as_bytes());
        self.hears(rank, reply);
    }
}

fn framed(command: &str) -> String {
    match command {
        "" => String::new(),
        _ if command.ends_with(';') => format!("{:<6}{command}", command.len()),
        _ => format!("{command}\n"),
    }
}

#[test]
fn a_pmi1_client_learns_its_place() {
    let mut step = Step::new(&[0, 0, 1]);
    for (command, reply) in [
        ("cmd=init pmi_version=3", "cmd=response_to_init rc=-1 msg=only_versions_1_and_2_are_supported"),
        ("cmd=init pmi_version=1 pmi_subversion=1", "cmd=response_to_init rc=0 pmi_version=1 pmi_subversion=1"),
        ("cmd=get_maxes", "cmd=maxes rc=0 kvsname_max=256 keylen_max=64 vallen_max=1024"),
        ("cmd=get_appnum", "cmd=appnum rc=0 appnum=2"),
        ("cmd=get_universe_size", "cmd=universe_size rc=0 size=3"),
        ("cmd=get_my_kvsname", "cmd=my_kvsname rc=0 kvsname=muster.7.2"),
        ("cmd=get kvsname=muster.7.2 key=PMI_process_mapping", "cmd=get_result rc=0 value=(vector,(0,1,2),(1,1,1))"),
        ("cmd=finalize", "cmd=finalize_ack rc=0"),
    ] {
        step.ask(2, command, reply);
    }
}

#[test]
fn a_pmi2_client_learns_its_place() {
    let mut step = Step::new(&[0, 1, 0]);
    for (command, reply) in [
        ("cmd=init pmi_version=2 pmi_subversion=0", "cmd=response_to_init rc=0 pmi_version=2 pmi_subversion=0"),
        (
            "cmd=fullinit;pmirank=2;threaded=FALSE;",
            "cmd=fullinit-response;rc=0;pmi-version=2;pmi-subversion=0;rank=2;size=3;appnum=2;debugged=FALSE;\
             pmiverbose=FALSE;",
        ),
        ("cmd=job-getid;thrid=0x1;", "cmd=job-getid-response;thrid=0x1;rc=0;jobid=muster.7.2;"),
        ("cmd=info-getjobattr;key=universeSize;", "cmd=info-getjobattr-response;rc=0;found=TRUE;value=3;"),
        ("cmd=info-getjobattr;key=other;", "cmd=info-getjobattr-response;rc=0;found=FALSE;"),
        ("cmd=info-getnodeattr;key=localRanks;", "cmd=info-getnodeattr-response;rc=0;found=TRUE;value=0,2;"),
        ("cmd=finalize;", "cmd=finalize-response;rc=0;"),
    ] {
        step.ask(2, command, reply);
    }
}

#[test]
fn a_fence_waits_for_every_rank_and_shares_their_puts() {
    let mut step = Step::new(&[0, 1, 0]);
    for round in ["first", "second"] {
        step.ask(0, &format!("cmd=put kvsname=k key=a value={round} x=y"), "cmd=put_result rc=0");
        step.ask(1, &format!("cmd=kvs-put;key=b;value={round};;;"), "cmd=kvs-put-response;rc=0;");
        step.ask(0, "cmd=barrier_in", "");
        step.ask(1, "cmd=kvs-fence;", "");
        step.ask(2, "cmd=barrier_in", "cmd=barrier_out rc=0");
        step.hears(0, "cmd=barrier_out rc=0");
        step.hears(1, "cmd=kvs-fence-response;rc=0;");
        step.ask(1, "cmd=get key=a", &format!("cmd=get_result rc=0 value={round} x=y"));
        step.ask(2, "cmd=kvs-get;key=b;", &format!("cmd=kvs-get-response;rc=0;found=TRUE;value={round};;;"));
    }
    step.ask(0, "cmd=get key=c", "cmd=get_result rc=-1 msg=not_found");
    step.ask(0, "cmd=kvs-get;key=c;", "cmd=kvs-get-response;rc=0;found=FALSE;");
}

#[test]
fn a_fence_that_can_never_finish_ends_the_step() {
    let mut step = Step::new(&[0, 1, 1]);
    step.ask(0, "cmd=kvs-fence;", "");
    step.ask(0, "cmd=kvs-fence;", "cmd=kvs-fence-response;rc=-1;errmsg=already in a fence;");
    step.ask(1, "cmd=barrier_in", "");
    step.nodes[1].hang_up(1);
    step.relay();
    assert_eq!(step.aborts, [(2, 1, "ended while other ranks wait for it in a PMI barrier".into())]);
}

#[test]
fn tasks_that_never_speak_cause_no_traffic() {
    let mut step = Step::new(&[0, 1]);
    step.nodes[1].hang_up(0);
    assert_eq!(step.nodes[1].take_events(), []);
}

#[test]
fn a_node_attribute_wakes_its_waiters_and_stays_on_its_node() {
    let mut step = Step::new(&[0, 0, 1]);
    step.ask(1, "cmd=info-getnodeattr;thrid=9;key=shm;wait=TRUE;", "");
    step.ask(0, "cmd=info-putnodeattr;key=other;value=1;", "cmd=info-putnodeattr-response;rc=0;");
    step.hears(1, "");
    step.ask(0, "cmd=info-putnodeattr;key=shm;value=2;", "cmd=info-putnodeattr-response;rc=0;");
    step.hears(1, "cmd=info-getnodeattr-response;thrid=9;rc=0;found=TRUE;value=2;");
    step.ask(2, "cmd=info-getnodeattr;key=shm;wait=FALSE;", "cmd=info-getnodeattr-response;rc=0;found=FALSE;");
}

#[test]
fn a_published_name_is_seen_from_every_node() {
    let mut step = Step::new(&[0, 1, 2]);
    step.ask(1, "cmd=publish_name service=s port=p", "cmd=publish_result rc=0");
    step.ask(2, "cmd=name-publish;name=s;port=q;", "cmd=name-publish-response;rc=-1;errmsg=already published;");
    step.ask(0, "cmd=lookup_name service=s", "cmd=lookup_result rc=0 port=p");
    step.ask(2, "cmd=name-lookup;name=s;", "cmd=name-lookup-response;rc=0;found=TRUE;port=p;value=p;");
    step.ask(1, "cmd=unpublish_name service=s", "cmd=unpublish_result rc=0");
    step.ask(2, "cmd=lookup_name service=s", "cmd=lookup_result rc=-1 msg=not_published");
}

#[test]
fn a_spawn_is_refused_once_after_its_last_part() {
    let mut step = Step::new(&[0]);
    let part = |number| format!("mcmd=spawn\nnprocs=1\nexecname=a b\ntotspawns=2\nspawnssofar={number}\nendcmd");
    step.ask(0, &part(1), "");
    step.ask(0, &part(2), "cmd=spawn_result rc=-1 msg=not_supported_by_Muster");
    step.ask(0, "cmd=spawn;ncmds=1;subcmd=a;", "cmd=spawn-response;rc=-1;errmsg=not supported by Muster;");
}

#[test]
fn an_abort_is_passed_on() {
    let mut step = Step::new(&[0, 1]);
    step.ask(1, "cmd=abort exitcode=42", "");
    step.ask(0, "cmd=abort;isworld=TRUE;msg=no luck;", "");
    assert_eq!(step.aborts, [(1, 42, String::new()), (0, 1, "no luck".into())]);
}

#[test]
fn commands_may_be_split_and_joined_anywhere() {
    let commands = ["cmd=get_appnum", "mcmd=spawn\nendcmd", "cmd=finalize;"].map(framed).concat();
    let replies = [
        "cmd=appnum rc=0 appnum=0",
        "cmd=spawn_result rc=-1 msg=not_supported_by_Muster",
        "cmd=finalize-response;rc=0;",
    ];
    for size in 1..=commands.len() {
        let mut step = Step::new(&[0]);
        commands.as_bytes().chunks(size).for_each(|piece| step.write(0, piece));
        assert_eq!(*step.nodes[0].output(0), replies.map(framed).concat().as_bytes());
    }
}

#[test]
fn a_request_beyond_a_limit_is_refused() {
    let mut step = Step::new(&[0]);
    let value = "v".repeat(1024);
    step.ask(0, "cmd=put key=a", "cmd=put_result rc=-1 msg=value_is_missing");
    step.ask(0, &format!("cmd=put key=a value={value}v"), "cmd=put_result rc=-1 msg=value_is_over_1024_bytes");
    step.ask(0, &format!("cmd=get key={value}"), "cmd=get_result rc=-1 msg=key_is_over_256_bytes");

    let wait = "cmd=info-getnodeattr;key=never;wait=TRUE;";
    (0..64).for_each(|_| step.ask(0, wait, ""));
    step.ask(0, wait, "cmd=info-getnodeattr-response;rc=-1;errmsg=64 requests are waiting already;");

    let put = |key: u32| format!("cmd=info-putnodeattr;key={key:04};value={value};");
    (0..3840).chain([0]).for_each(|key| step.ask(0, &put(key), "cmd=info-putnodeattr-response;rc=0;"));
    step.ask(0, &put(3840), "cmd=info-putnodeattr-response;rc=-1;errmsg=over 4 MiB of keys and values;");
    assert_eq!(step.aborts, []);
}

#[test]
fn what_cannot_be_framed_ends_the_step() {
    for (input, reason) in [
        ("hello\n".to_owned(), "it has no cmd field"),
        ("0     ".to_owned(), "it has no cmd field"),
        ("12x   cmd=".to_owned(), "its length is not a number"),
        ("999999".to_owned(), "it is over 64 KiB"),
        ("c".repeat(2 * MAX_COMMAND), "it is over 64 KiB"),
    ] {
        let mut step = Step::new(&[0, 1]);
        step.write(1, input.as_bytes());
        step.ask(1, "cmd=get_appnum", "");
        assert_eq!(step.aborts, [(1, 1, format!("bad PMI command: {reason}"))]);
    }
}
