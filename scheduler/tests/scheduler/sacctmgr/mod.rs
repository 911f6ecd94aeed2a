//! `sacctmgr`'s commands, planned as the command plans them and then applied.

mod editing;
mod loading;
mod rights;

use itertools::Itertools;
use muster_proto::pb::{self, user_command::Kind};
use muster_slurm::options;
use muster_slurm::sacctmgr::{Command, Failure, Manager, Plan, split};

use crate::world::{CONTEXT, World, caller, words};

pub fn new_world(lines: &str) -> World {
    let site = "NodeName=n1 CPUs=4 RealMemory=8000\nPartitionName=p Nodes=n1 Default=YES\nGresTypes=gpu\n";
    World::new(&[("slurm.conf", &format!("{site}{lines}\n"))])
}

/// physics has theory below it. bob coordinates physics, and olga is an operator.
fn faculty() -> World {
    let mut world = new_world("");
    for line in [
        "add qos high",
        "add account physics,chem MaxJobs=10",
        "add account theory Parent=physics",
        "add user alice,bob Account=physics",
        "add user alice Account=theory",
        "add user carol,olga Account=chem",
        "add coordinator Account=physics Names=bob",
        "modify user olga set AdminLevel=Operator",
    ] {
        ok(&mut world, line);
    }
    world
}

fn with_manager<T>(world: &World, who: &str, work: impl FnOnce(Manager) -> T) -> T {
    let state = world.state();
    work(Manager::new(state.accounting_records(&state.authorize(&caller(who)).unwrap()), state.site().config()))
}

fn plan(world: &World, who: &str, line: &str) -> Result<Plan, Failure> {
    let args = split(line)?.into_iter().map(Into::into).collect_vec();
    let (options, words) = options::sacctmgr::parse(&args, CONTEXT).unwrap();
    let Command::Directory(line) = Command::parse(&words)? else { panic!("`{line}` needs more than the directory") };
    with_manager(world, who, |mut manager| {
        manager.layout = options.layout;
        manager.plan(&line)
    })
}

/// The warnings and the output, or why not. A refusal must have changed nothing.
fn commit(world: &mut World, who: &str, plan: Result<Plan, Failure>) -> Result<String, String> {
    let Plan { change, output, warnings, .. } = plan.map_err(|failure| failure.to_string())?;
    let accounts = |world: &World| {
        let kept = world.store.iter().filter(|(key, _)| [&b"ld"[..], b"lu", b"t"].iter().any(|it| key.starts_with(it)));
        kept.map(|(key, value)| (key.clone(), value.clone())).collect_vec()
    };
    let before = accounts(world);
    match world.ask(who, Kind::Accounts(change)).refusal {
        None => Ok(warnings.into_iter().map(|warning| warning + "\n").chain([output]).collect()),
        Some(refusal) => {
            assert_eq!(accounts(world), before);
            Err(format!("{:?}: {}", refusal.cause(), refusal.details.join("\n")))
        }
    }
}

fn run(world: &mut World, who: &str, line: &str) -> Result<String, String> {
    let plan = plan(world, who, line);
    commit(world, who, plan)
}

#[track_caller]
fn ok(world: &mut World, line: &str) -> String {
    run(world, "root", line).map_err(|why| format!("`{line}`: {why}")).unwrap()
}

#[track_caller]
fn check_failure(result: Result<String, String>, cause: &str) {
    assert!(result.as_ref().is_err_and(|why| why.contains(cause)), "expected {cause:?}, and got {result:?}");
}

/// The rows, with a blank after each.
#[track_caller]
fn rows(world: &World, what: &str) -> String {
    plan(world, "root", &format!("-nP show {what}")).unwrap().output.lines().join(" ")
}

pub fn load(world: &mut World, options: &str, accounts: Option<&str>, usage: Option<&str>) -> Result<String, String> {
    let Ok(Command::Load(load)) = Command::parse(&split(&format!("load file {options}")).unwrap()) else { panic!() };
    let plan = with_manager(world, "root", |manager| load.plan(&manager, accounts, usage));
    commit(world, "root", plan)
}

fn dump(world: &World) -> String {
    let Ok(Command::Dump(dump)) = Command::parse(&["dump", "withqos"]) else { panic!() };
    with_manager(world, "root", |manager| dump.text(&manager).unwrap())
}

pub fn sshare(world: &World, options: &str) -> String {
    let (state, options) = (world.state(), options::sshare::parse(&words(options), CONTEXT).unwrap());
    let views = state.share_views(&state.authorize(&caller("root")).unwrap(), world.now);
    muster_slurm::sshare::table(&options, &views, state.site().config()).unwrap()
}

/// A change as a caller could send it without `sacctmgr`: only those of the line's edits that `keep` takes.
fn part_of(world: &World, line: &str, keep: fn(&pb::accounting_record::Kind) -> bool) -> Result<Plan, Failure> {
    let mut plan = plan(world, "root", line)?;
    plan.change.edits.retain(|edit| edit.before.iter().chain(&edit.after).flat_map(|side| &side.kind).all(keep));
    Ok(plan)
}
