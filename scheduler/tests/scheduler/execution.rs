//! Scenario steps for what happens around a run: prologs, mail, the nodes' reports and their health.
//!
//! | Step | Does |
//! | --- | --- |
//! | `srun OPTIONS` | Submits a job without a script. |
//! | `hush NODES` | Their agents say nothing until `reconnect`, but are not found silent. |
//! | `done NODE ID CAUSE [DETAIL]` | The node reports so. `dirty NODE ID REASON` is an exit that drains it. |
//! | `ready NODE ID`, `stuck NODE ID REASON`, `unbegun NODE ID` | Likewise. |
//! | `stall`, `unstall`, `fail-prolog ID` | The leader's programs hang, or finish again; its prolog fails. |
//! | `unhealthy NODE [WHY]`, `detect NODE [TYPE:]COUNT...`, `restart NODE` | It reports its health, its GPUs, or a new agent. |
//! | `told NODE`, `owed`, `mail`, `outcome ID` | Show a node's orders, the programs owed, the mail sent since the last look, and how a job stands. |

use itertools::Itertools;
use muster_proto::JobId;
use muster_proto::pb::{self, EndCause, command, run_report, user_command};
use muster_slurm::hostlist;

use crate::scenario::clock;
use crate::world::{World, submission};

pub fn without_script(options: &str) -> user_command::Kind {
    let mut kind = submission(options);
    if let user_command::Kind::Submit(pb::Submit { submission: Some(submission), .. }) = &mut kind {
        submission.script.clear();
        submission.request.get_or_insert_default().set_kind(pb::JobKind::Interactive);
    }
    kind
}

impl World {
    /// Returns whether any was owed.
    pub fn run_programs(&mut self) -> bool {
        let state = self.state().clone();
        let results = pb::ProgramResults {
            prologs: state.owed_prologs().map(|run| pb::PrologResult { run: Some(run), failure: None }).collect(),
            epilogs: state.owed_epilogs().collect(),
            mails: state.owed_mails().map(|(number, _)| number).collect(),
        };
        if self.stalled || results == pb::ProgramResults::default() {
            return false;
        }
        self.mails.extend(results.mails.iter().map(|&number| state.owed_mail(number).unwrap()));
        self.apply(command::Kind::Programs(results));
        true
    }

    /// The job's run, or else one that does not exist.
    fn run_of(&self, id: &str) -> pb::RunId {
        self.state().job(JobId(id.parse().unwrap())).and_then(|job| job.run_id()).unwrap_or_default()
    }
}

pub fn step(world: &mut World, verb: &str, rest: &str) -> Option<Vec<String>> {
    let args = rest.split(' ').collect_vec();
    let text = |from: usize| args[from..].join(" ");
    let mut report = |kind| world.report(args[0], world.run_of(args[1]), kind);
    match verb {
        "ready" => report(run_report::Kind::Ready(pb::Empty {})),
        "stuck" => report(run_report::Kind::Stuck(text(2))),
        "done" => {
            let cause = EndCause::from_str_name(&format!("END_CAUSE_{}", args[2])).unwrap().into();
            let exit = Some(pb::Exit::default());
            report(run_report::Kind::Done(pb::RunDone { cause, exit, detail: text(3), ..Default::default() }));
        }
        "unbegun" => report(run_report::Kind::Done(pb::RunDone::default())),
        "dirty" => {
            let exit = Some(pb::Exit::default());
            report(run_report::Kind::Done(pb::RunDone { exit, drain_reason: text(2), ..Default::default() }));
        }
        "hush" => world.silent.extend(hostlist::expand(rest).unwrap()),
        "stall" | "unstall" => world.stalled = verb == "stall",
        "fail-prolog" => {
            let prologs = vec![pb::PrologResult { run: Some(world.run_of(rest)), failure: Some("exit 1".into()) }];
            world.apply(command::Kind::Programs(pb::ProgramResults { prologs, ..Default::default() }));
        }
        "unhealthy" => world.register(args[0], |report| report.unhealthy = text(1)),
        "detect" => world.register(args[0], |report| {
            let found = |word: &&str| {
                let (model, count) = word.rsplit_once(':').unwrap_or(("", word));
                pb::GresCount { name: "gpu".into(), model: model.into(), count: count.parse().unwrap() }
            };
            report.detected_gres = args[1..].iter().map(found).collect();
        }),
        "restart" => {
            let now = world.now;
            world.register(rest, |report| report.agent_started = now);
        }
        _ => return show(world, verb, rest),
    }
    Some(Vec::new())
}

fn show(world: &mut World, verb: &str, rest: &str) -> Option<Vec<String>> {
    let state = world.state();
    Some(match verb {
        "told" => {
            let assignment = state.assignment(rest).unwrap();
            let reboot = (assignment.reboot != 0).then(|| format!("reboot {}", clock(assignment.reboot)));
            assignment.runs.iter().map(order_line).chain(reboot).collect()
        }
        "owed" => (state.owed_prologs().map(|run| format!("prolog {}", run.job)))
            .chain(state.owed_epilogs().map(|run| format!("epilog {}", run.job)))
            .chain(state.owed_mails().map(|(_, job)| format!("mail {job}")))
            .collect(),
        "mail" => world.mails.drain(..).map(mail_line).collect(),
        "outcome" => vec![outcome_line(world, JobId(rest.parse().unwrap()))],
        _ => return None,
    })
}

fn order_line(order: &pb::RunOrder) -> String {
    let flags = [
        (order.prolog, "prolog".to_owned()),
        (order.waiting, "waiting".into()),
        (order.suspension != 0, if order.suspension_confirmed { "suspended" } else { "suspend" }.into()),
        (order.stop.is_some(), format!("stop={:?}", order.stop.clone().unwrap_or_default().cause())),
        (order.written_off, "written_off".into()),
        (order.over_time != 0, format!("over_time={}", order.over_time)),
        (!order.lost_nodes.is_empty(), format!("lost={}", order.lost_nodes.join(","))),
    ];
    let flags = flags.into_iter().filter(|(is_set, _)| *is_set).map(|(_, flag)| flag);
    [order.id.unwrap().job.to_string()].into_iter().chain(flags).join(" ")
}

fn mail_line(mail: pb::Mail) -> String {
    let job = mail.job.clone().unwrap();
    let record = job.record.unwrap();
    let who = match &record.tasks {
        Some(_) if mail.whole_array => format!("{}_*", record.array_id),
        Some(tasks) => format!("{}_{}", record.array_id, tasks.first().unwrap()),
        None => record.id.to_string(),
    };
    let codes = job.array.and_then(|array| array.mail).filter(|_| record.state().is_finished());
    let codes = codes.map(|tasks| format!(" codes={}-{}", tasks.lowest_code(), tasks.highest_code));
    format!("{who} {:?} {} {:?}{}", mail.kind(), clock(mail.time), record.state(), codes.unwrap_or_default())
}

fn outcome_line(world: &World, id: JobId) -> String {
    let record = &world.state().job(id).unwrap().record;
    let mut words = vec![format!("{:?}", record.state())];
    if let Some(ending) = record.ending.as_ref().or(record.previous_ending.as_ref()) {
        words.extend([format!("{:?}", ending.cause()), ending.node.clone(), ending.detail.clone()]);
    }
    words.extend((record.hold() != pb::Hold::None).then(|| format!("hold={:?}", record.hold())));
    words.extend(world.state().job_end(id).unwrap().exit.map(|exit| format!("exit={}:{}", exit.code, exit.signal)));
    words.into_iter().filter(|word| !word.is_empty()).join(" ")
}
