//! Runs the files in `tests/scenarios`. Each unindented line is a step, and the indented lines under
//! it are all that it must print, or the content of the file that it names. The cluster comes to rest
//! and is audited after every step.
//!
//! | Step | Does |
//! | --- | --- |
//! | `slurm.conf`, `gres.conf`, `topology.conf` | Writes the file. The first `slurm.conf` starts a new cluster at the next step. |
//! | `reconfigure [--force] [--without-power]` | Commits the files. |
//! | `pause REASON`, `resume` | As `muster cluster` does. |
//! | `sacctmgr`, `charged`, `breach`, `usage` | See `accounting.rs`. |
//! | `signal IDS NUMBER` | As `scancel -s` does. |
//! | `new cluster` | Forgets everything. |
//! | `[USER$] [COUNTx] sbatch`, `scancel`, `scontrol` | As in Slurm; root by default, `USER@NODE$` from a compute node. `{}` is the repetition's number. |
//! | `squeue [all] [--start] [IDS]`, `tally`, `sprio`, `sinfo`, `licenses`, `shares ID`, `short ID`, `obstacles ID` | Show the state. |
//! | `advance TIME`, `exit ID [CODE]` | Time passes; a script exits. Otherwise scripts run to their limit. |
//! | `stubborn`, `unkillable` | From now on, scripts last until SIGKILL, or for ever. |
//! | `hold planner`, `release planner` | Steps in between arrive before the same pass. |
//! | `isolate`, `lose`, `reconnect`, `reboot`, `break NODE` | It goes silent, is declared down, returns, reboots, or fails every launch. |
//! | `wipe NODE`, `late-report NODE` | Its agent loses its spool; its first agent's report arrives. |
//! | `leases over [on NODE]`, `brake`, `orders NODE` | The leader has waited every lease out; show the brake, and what a node is told. |
//! | `late-exit ID RUN NODE`, `failover` | An old run's report arrives; a new leader starts from the store. |
//!
//! `execution.rs`, `reserving.rs`, `power.rs` and `tokens.rs` have more.

use std::collections::BTreeMap;
use std::path::Path;

use itertools::Itertools;
use muster_proto::JobId;
use muster_proto::pb::change_request::Change;
use muster_proto::pb::cluster_change::Action::{Pause, Resume};
use muster_proto::pb::job_change::Action;
use muster_proto::pb::{self, command, user_command::Kind};
use muster_scheduler::Job;
use muster_slurm::options::scontrol;
use muster_slurm::{conf, hostlist, request};

use crate::world::{CONTEXT, START, World, configuration, done, submission, words};
use crate::{execution, power, reserving, tokens};

#[test]
fn scenarios() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/scenarios");
    let only = std::env::var("SCENARIO").unwrap_or_default();
    let paths = folder.read_dir().unwrap().map(|entry| entry.unwrap().path()).sorted();
    let paths = paths.filter(|path| path.to_string_lossy().contains(&only)).collect_vec();
    assert!(!paths.is_empty(), "no scenario matches {only:?}");
    let passes = |path: &&std::path::PathBuf| std::panic::catch_unwind(|| run(path)).unwrap_or(false);
    let failed = paths.iter().filter(|path| !passes(path)).collect_vec();
    assert!(failed.is_empty(), "these failed (SCENARIO=NAME runs one): {failed:#?}");
}

fn run(path: &Path) -> bool {
    let text = std::fs::read_to_string(path).unwrap();
    let mut lines = text.lines().zip(1..).filter(|(line, _)| !line.is_empty() && !line.starts_with('#')).peekable();
    let (mut scenario, mut passed) = (Scenario::default(), true);
    while let Some((step, number)) = lines.next() {
        let block =
            lines.peeking_take_while(|(line, _)| line.starts_with(' ')).map(|(line, _)| line.trim()).collect_vec();
        let place = format!("{}:{number}: {step}", path.file_name().unwrap().display());
        if step.ends_with(".conf") {
            scenario.files.insert(step.into(), block.join("\n") + "\n");
            continue;
        }
        let printed = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| scenario.step(step)))
            .unwrap_or_else(|_| panic!("at {place}"));
        if printed != block {
            println!("{place}\n  expected:\n    {}\n  printed:\n    {}", block.join("\n    "), printed.join("\n    "));
            passed = false;
        }
    }
    passed
}

#[derive(Default)]
pub struct Scenario {
    pub files: BTreeMap<String, String>,
    pub world: Option<World>,
    planner_held: bool,
}

impl Scenario {
    pub fn step(&mut self, step: &str) -> Vec<String> {
        if step == "new cluster" {
            *self = Self::default();
            return Vec::new();
        }
        let files = self.files.iter().map(|(path, text)| (path.as_str(), text.as_str()));
        let files = files.sorted_by_key(|(path, _)| *path != "slurm.conf").collect_vec();
        let world = self.world.get_or_insert_with(|| World::new(&files));
        let (who, step) = step.split_once("$ ").unwrap_or(("root", step));
        let repeated = step.split_once("x ").and_then(|(count, rest)| Some((count.parse().ok()?, rest)));
        let (count, step) = repeated.unwrap_or((1, step));
        let mut printed = Vec::new();
        for repetition in 1..=count {
            let step = step.replace("{}", &repetition.to_string());
            let (verb, rest) = step.split_once(' ').unwrap_or((&step, ""));
            match verb {
                "sacctmgr" | "charged" | "breach" | "usage" => {
                    printed.extend(crate::accounting::step(world, verb, rest))
                }
                "hold" | "release" => self.planner_held = verb == "hold",
                "reconfigure" => {
                    let mut next = pb::Configure { force: rest == "--force", ..configuration(&files) };
                    next.site.get_or_insert_default().power.take_if(|_| rest == "--without-power");
                    printed.extend(refusals(world.ask(who, Kind::Configure(next))));
                    world.register_new_nodes();
                }
                "sbatch" if rest.starts_with("--test-only") => printed.extend(trial(world, who, rest)),
                "sbatch" => printed.extend(refusals(world.ask(who, submission(rest)))),
                "scancel" => printed.extend(refusals(world.ask(who, job_change(rest, Action::Cancel(pb::Empty {}))))),
                "signal" => {
                    let (targets, number) = rest.split_once(' ').unwrap();
                    let signal = pb::Signal { number: number.parse().unwrap(), ..Default::default() };
                    printed.extend(refusals(world.ask(who, job_change(targets, Action::Signal(signal)))));
                }
                "pause" | "resume" => {
                    let action = if verb == "pause" { Pause(rest.into()) } else { Resume(pb::Empty {}) };
                    printed.extend(refusals(world.ask(who, Kind::Cluster(pb::ClusterChange { action: Some(action) }))));
                }
                "scontrol" => printed.extend(refusals(world.ask(who, control(world, rest)))),
                "srun" => printed.extend(refusals(world.ask(who, execution::without_script(rest)))),
                _ => {
                    let known = show(world, verb, rest).or_else(|| execution::step(world, verb, rest));
                    let known = known.or_else(|| reserving::step(world, verb, rest));
                    let known = known.or_else(|| power::step(world, verb, rest));
                    let known = known.or_else(|| tokens::step(world, who, verb, rest));
                    printed.extend(known.unwrap_or_else(|| happen(world, verb, rest)));
                }
            }
        }
        if !self.planner_held {
            world.settle();
        }
        printed
    }
}

pub fn refusals(outcome: pb::Outcome) -> Vec<String> {
    let all = outcome.refusal.into_iter().chain(outcome.job_refusals.into_iter().flat_map(|job| job.refusal));
    all.flat_map(|refusal| [format!("refused: {:?}", refusal.cause())].into_iter().chain(refusal.details)).collect()
}

fn trial(world: &mut World, who: &str, options: &str) -> Vec<String> {
    match world.trial(who, options) {
        Ok(trial) => vec![format!("{} on {}", clock(trial.start), nodes_of(&trial.placement.unwrap()))],
        Err(refusal) => refusals(refusal.into()),
    }
}

fn job_change(targets: &str, action: Action) -> Kind {
    Kind::Jobs(pb::JobChange { targets: request::parse_targets(targets).unwrap(), action: Some(action) })
}

/// Does a replica's part: what the command line says becomes what the log takes.
fn control(world: &World, line: &str) -> Kind {
    let site = world.state().site();
    match scontrol::parse(&words(line), CONTEXT).unwrap().1 {
        scontrol::Command::Jobs(scontrol::Jobs::Ids(targets), mut action) => {
            if let Action::Update(update) = &mut *action {
                update.parsed = update.request.as_ref().map(|patch| request::parse(patch).unwrap());
            }
            Kind::Jobs(pb::JobChange { targets, action: Some(*action) })
        }
        scontrol::Command::Reboot(change) => Kind::Nodes(change),
        scontrol::Command::Update(change) => match *change {
            Change::Nodes(change) => Kind::Nodes(change),
            Change::License(license) => Kind::License(license),
            Change::Reservation(change) => Kind::Reservation(change),
            Change::Partition(change) => Kind::Partition(pb::SetPartition {
                partition: Some(conf::update_partition(site.config(), &change).unwrap()),
                assumed_site_revision: site.revision(),
            }),
            other => panic!("no scenario does {other:?}"),
        },
        other => panic!("no scenario does {other:?}"),
    }
}

fn happen(world: &mut World, verb: &str, rest: &str) -> Vec<String> {
    let args = rest.split(' ').collect_vec();
    let number = |at: usize| args.get(at).map_or(0, |word| word.parse::<u32>().unwrap());
    let named = || hostlist::expand(rest).unwrap();
    match verb {
        "advance" => world.advance(rest.parse::<jiff::SignedDuration>().unwrap().as_secs()),
        "exit" => world.exit(JobId(number(0).into()), number(1) as i32),
        "late-exit" => {
            let run = pb::RunId { epoch: world.state().epoch(), job: number(0).into(), number: number(1) };
            world.report(args[2], run, done(pb::EndCause::Exited, Some(pb::Exit::default())));
        }
        "stubborn" => world.stubborn = true,
        "unkillable" => world.unkillable = true,
        "failover" => world.fail_over(),
        "break" => world.broken.extend(named()),
        "isolate" | "lose" => {
            world.silent.extend(named());
            let down = if verb == "lose" { named() } else { Vec::new() };
            world.apply(command::Kind::Liveness(pb::Liveness { silent: named(), down, ..Default::default() }));
        }
        "leases" => {
            let nodes = world.state().nodes().filter(|node| args.get(2).is_none_or(|only| node.name == *only));
            let (expired, expired_on) =
                nodes.flat_map(|node| node.written_off.iter().map(|run| (*run, node.name.clone()))).unzip();
            let earlier_leases_over = world.state().earlier_lease().map(|(_, change)| change);
            world.apply(command::Kind::Liveness(pb::Liveness {
                expired,
                expired_on,
                earlier_leases_over,
                ..Default::default()
            }));
        }
        "wipe" => world.register(rest, |report| {
            report.replaces = Some(report.incarnation.clone());
            report.incarnation.push('2');
        }),
        "late-report" => world.register(rest, |report| {
            (report.incarnation, report.replaces) = ("1".into(), Some(String::new()));
        }),
        "reconnect" => world.register(rest, |_| {}),
        "reboot" => world.reboot(rest),
        _ => panic!("there is no step {verb:?}"),
    }
    Vec::new()
}

fn show(world: &World, verb: &str, rest: &str) -> Option<Vec<String>> {
    let state = world.state();
    let flags = rest.split(' ').collect_vec();
    let ids = flags.iter().filter_map(|word| word.parse().ok()).map(JobId).collect_vec();
    let outlook = |job: &Job| world.forecast.as_ref().unwrap().outlook(job.id());
    let jobs = state.jobs().filter(|job| match ids[..] {
        [] => flags.contains(&"all") || !job.state().is_finished(),
        _ => ids.contains(&job.id()),
    });
    Some(match verb {
        "squeue" => jobs.map(|job| queue_line(job, &outlook(job), flags.contains(&"--start"))).collect(),
        "tally" => {
            let partitions = |job: &Job| job.spec().parsed.unwrap().partitions.unwrap().names.join(",");
            let kinds =
                jobs.map(|job| format!("{} {:?} in {}", job.spec().owner.unwrap().name, job.state(), partitions(job)));
            kinds.sorted().dedup_with_count().map(|(count, kind)| format!("{count} {kind}")).collect()
        }
        "sprio" => (jobs.filter(|job| job.state() == pb::JobState::Pending))
            .map(|job| (outlook(job).priority, job))
            .sorted_by_key(|(priority, job)| (std::cmp::Reverse(*priority), job.id()))
            .map(|(priority, job)| format!("{} {} {priority}", job.id(), job.name))
            .collect(),
        "short" => (jobs.flat_map(|job| outlook(job).shortages))
            .map(|short| format!("{}: needs {}, {} of {} free", short.tres, short.needed, short.free, short.total))
            .collect(),
        "obstacles" => jobs.flat_map(|job| outlook(job).obstacles).collect(),
        "shares" => jobs.flat_map(|job| &job.placement().unwrap().shares).map(share_line).collect(),
        "brake" => state.brake().map(|(silent, all)| format!("{silent} of {all} silent")).into_iter().collect(),
        "orders" => (state.assignment(rest).unwrap().runs.iter())
            .map(|order| format!("{} lease={} written_off={}", order.id.unwrap().job, order.lease, order.written_off))
            .collect(),
        "licenses" => {
            state.license_views().iter().map(|l| format!("{}: {} of {} used", l.name, l.used, l.total)).collect()
        }
        "sinfo" => state.site().nodes().map(|(_, node)| node_line(&state.node_view(&node.name).unwrap())).collect(),
        _ => return None,
    })
}

pub fn clock(time: i64) -> String {
    format!("at {:#}", jiff::SignedDuration::from_secs(time - START))
}

fn nodes_of(placement: &pb::Placement) -> String {
    hostlist::compress(placement.shares.iter().map(|share| &share.node))
}

fn queue_line(job: &Job, outlook: &pb::Outlook, with_start: bool) -> String {
    let mut line = match &job.record.tasks {
        Some(tasks) => format!("{}_{}", job.record.array_id, tasks.iter().join(",")),
        None => job.id().to_string(),
    };
    line += &format!(" {:?}", job.record.shown_state());
    if let Some(placement) = job.placement() {
        line += &format!(" {}", nodes_of(placement));
    } else if let Some(breach) = &outlook.breach {
        line += &format!(" ({})", breach.reason());
    } else if job.state() == pb::JobState::Pending {
        line += &format!(" ({:?})", outlook.reason());
    }
    if outlook.held_by_component != 0 {
        line += &format!(" held by {}", outlook.held_by_component);
    }
    if with_start && outlook.expected_start != 0 {
        let place = format!(" {} on {}", clock(outlook.expected_start), hostlist::compress(&outlook.planned_nodes));
        line += place.trim_end_matches(" on ");
    }
    if job.record.restarts > 0 {
        line += &format!(" restarts={}", job.record.restarts);
    }
    line
}

fn share_line(share: &pb::Share) -> String {
    let gres = share.gres.iter().map(|gres| format!(" {}:{}:{}{:?}", gres.name, gres.model, gres.count, gres.devices));
    format!("{} tasks={} cpus={} mem={}{}", share.node, share.tasks, share.cpus, share.memory, gres.format(""))
}

fn node_line(view: &pb::NodeView) -> String {
    let (node, cpus) = (view.record.as_ref().unwrap(), view.config.as_ref().unwrap().cpus);
    let flags = [(node.down() != pb::DownCause::NotDown, " down"), (node.drain, " drain"), (node.silent, " silent")];
    let flags: String = flags.iter().filter(|(set, _)| *set).map(|(_, flag)| *flag).collect();
    format!("{} {}/{cpus}{}{flags} {}", node.name, view.allocated_cpus, power::flags(node), node.reason)
        .trim()
        .to_owned()
}
