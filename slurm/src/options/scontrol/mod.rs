//! scontrol's command line. Keywords may be abbreviated, in any case, and options stand anywhere.

mod reboot;
mod reservation;
mod token;

use std::ffi::OsString;

use itertools::Itertools;
use muster_proto::Seconds;
use muster_proto::pb::change_request::Change;
use muster_proto::pb::job_change::Action;
use muster_proto::pb::{Empty, Hold, JobTarget, NodeChange, Requeue};

use super::{Context, Error, Setter, abbreviates, update};
use crate::getopt::{NO_SHORT as __, Opt};
use crate::manual::Manual;
use crate::request::parse_targets;

#[derive(Debug, Default)]
pub struct Flags {
    pub all: bool,
    pub details: bool,
    pub oneliner: bool,
    pub stale: bool,
    pub force: bool,
    pub quiet: bool,
    pub future: bool,
    pub json: bool,
    pub cluster: Option<String>,
    help: bool,
    version: bool,
}

#[derive(Debug, PartialEq)]
pub enum Command {
    Help,
    Version,
    /// No command was given, so they come from standard input.
    FromInput,
    Completing,
    ErrorText(i32),
    Ping,
    Reboot(NodeChange),
    Reconfigure,
    Show(Entity, Option<String>),
    Jobs(Jobs, Box<Action>),
    Top(Vec<JobTarget>),
    /// For this user or else the caller, and for so many seconds.
    Token(Option<String>, Seconds),
    WaitForJob(JobTarget),
    /// Of nodes, a partition, a license or a reservation.
    Update(Box<Change>),
    WriteScript(JobTarget, Option<String>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Entity {
    Aliases,
    Config,
    Hostlist { sorted: bool },
    Hostnames,
    Jobs,
    Licenses,
    Nodes,
    Partitions,
    Reservations,
    Steps,
    Topology,
}

#[derive(Debug, PartialEq)]
pub enum Jobs {
    Ids(Vec<JobTarget>),
    Named(String),
}

#[rustfmt::skip]
static OPTIONS: &[Opt<Setter<Flags>>] = &[
    Opt::flag('a', "all", Ok(|flags, _| flags.all = true), "show hidden partitions and their jobs"),
    Opt::value(__, "cluster", "NAME", Ok(|flags, name| flags.cluster = Some(name)), ""),
    Opt::value('M', "clusters", "NAME", Ok(|flags, name| flags.cluster = Some(name)), "act only if this is the cluster"),
    Opt::flag('d', "details", Ok(|flags, _| flags.details = true), "show more"),
    Opt::flag(__, "federation", Ok(|_, _| {}), "no effect: this cluster is in no federation"),
    Opt::flag(__, "force", Ok(|flags, _| flags.force = true), "reconfigure even if that ends jobs"),
    Opt::flag('F', "future", Ok(|flags, _| flags.future = true), "show FUTURE nodes too"),
    Opt::flag('h', "help", Ok(|flags, _| flags.help = true), "print this help"),
    Opt::flag(__, "hide", Ok(|flags, _| flags.all = false), "undo --all"),
    Opt::flag(__, "json", Ok(|flags, _| flags.json = true), "with show or ping: print JSON"),
    Opt::flag(__, "local", Ok(|_, _| {}), "show only this cluster, as always"),
    Opt::flag('o', "oneliner", Ok(|flags, _| flags.oneliner = true), "show each record on one line"),
    Opt::flag('Q', "quiet", Ok(|flags, _| flags.quiet = true), "print no notes"),
    Opt::flag(__, "sibling", Ok(|_, _| {}), "no effect: this cluster is in no federation"),
    Opt::flag(__, "stale", Ok(|flags, _| flags.stale = true), "show what a replica has, even without a quorum"),
    Opt::value('u', "uid", "USER", Err("a command acts as the user who runs it"), ""),
    Opt::flag(__, "usage", Ok(|flags, _| flags.help = true), ""),
    Opt::flag('v', "verbose", Ok(|flags, _| flags.quiet = false), "undo --quiet"),
    Opt::flag('V', "version", Ok(|flags, _| flags.version = true), "print the version"),
    Opt::flag(__, "yaml", Err("use --json, which YAML readers accept"), ""),
];

const VARIABLES: &[(&str, &str)] = &[("SCONTROL_ALL", "all"), ("SLURM_CLUSTERS", "clusters")];

type Reader = fn(&[String], Context) -> Result<Command, Error>;

/// Each keyword, its shortest abbreviation, and what reads the words after it.
const KEYWORDS: &[(&str, usize, Reader)] = &[
    ("cancel_reboot", 3, |words, _| reboot::cancel(words)),
    ("completing", 2, |words, _| alone(words, "completing", Command::Completing)),
    ("create", 2, reservation::create),
    ("delete", 3, |words, _| reservation::delete(words)),
    ("errnumstr", 2, |words, _| {
        let number = only(words, "errnumstr")?.parse().map(Command::ErrorText);
        number.map_err(|_| Error::Plain("numeric arguments required for keyword:errnumstr".into()))
    }),
    ("help", 2, |_, _| Ok(Command::Help)),
    ("hold", 4, |words, _| jobs(words, Action::Hold(Hold::Admin.into()))),
    ("holdu", 5, |words, _| jobs(words, Action::Hold(Hold::User.into()))),
    ("ping", 3, |words, _| alone(words, "ping", Command::Ping)),
    ("reboot_nodes", 3, |words, _| reboot::request(words)),
    ("reconfigure", 3, |words, _| alone(words, "reconfigure", Command::Reconfigure)),
    ("release", 3, |words, _| jobs(words, Action::Release(Empty {}))),
    ("requeue", 3, |words, _| jobs(words, Action::Requeue(Requeue { hold: false }))),
    ("requeuehold", 8, |words, _| jobs(words, Action::Requeue(Requeue { hold: true }))),
    ("resume", 3, |words, _| jobs(words, Action::Resume(Empty {}))),
    ("show", 3, |words, _| show(words)),
    ("suspend", 2, |words, _| jobs(words, Action::Suspend(Empty {}))),
    ("token", 3, |words, _| token::parse(words)),
    ("top", 3, |words, _| ids(&words.join(" ")).map(Command::Top)),
    ("uhold", 2, |words, _| jobs(words, Action::Hold(Hold::User.into()))),
    ("update", 1, |words, context| match reservation::is_subject(words) {
        true => reservation::update(words, context),
        false => update::parse(words, context),
    }),
    ("version", 4, |_, _| Ok(Command::Version)),
    ("wait_job", 2, |words, _| {
        let job = ids(only(words, "wait_job")?)?.into_iter().exactly_one();
        job.map(Command::WaitForJob).map_err(|_| too("many", "wait_job"))
    }),
    ("write", 5, |words, _| write(words)),
];

/// These need no further word, or have their own way to ask for one.
const MAY_STAND_ALONE: [&str; 8] =
    ["cancel_reboot", "completing", "help", "ping", "reboot_nodes", "reconfigure", "token", "version"];

/// Slurm's other keywords.
const UNSUPPORTED: &str = "abort fsdampeningfactor getaddrs listpids notify pidinfo schedloglevel setdebug \
    setdebugflags shutdown takeover";

/// What `show` takes, with the shortest abbreviation of each.
const ENTITIES: &[(&str, usize, Entity)] = &[
    ("aliases", 2, Entity::Aliases),
    ("config", 1, Entity::Config),
    ("hostlist", 5, Entity::Hostlist { sorted: false }),
    ("hostlistsorted", 9, Entity::Hostlist { sorted: true }),
    ("hostnames", 5, Entity::Hostnames),
    ("jobid", 1, Entity::Jobs),
    ("jobs", 1, Entity::Jobs),
    ("licenses", 2, Entity::Licenses),
    ("nodename", 1, Entity::Nodes),
    ("nodes", 1, Entity::Nodes),
    ("partitionname", 2, Entity::Partitions),
    ("partitions", 2, Entity::Partitions),
    ("reservationname", 1, Entity::Reservations),
    ("reservations", 1, Entity::Reservations),
    ("steps", 2, Entity::Steps),
    ("topology", 1, Entity::Topology),
];

const UNSUPPORTED_ENTITIES: &str = "assoc_mgr bbstat burstbuffer daemons dwstat federation frontend slurmd";

pub fn parse(args: &[OsString], context: Context) -> Result<(Flags, Command), Error> {
    let (flags, words) = context.read(OPTIONS, VARIABLES, args)?;
    let command = match words.split_first() {
        _ if flags.help => Command::Help,
        _ if flags.version => Command::Version,
        None => Command::FromInput,
        Some((word, rest)) => {
            match KEYWORDS.iter().find(|(keyword, shortest, _)| abbreviates(word, keyword, *shortest)) {
                Some(("update", ..)) if rest.is_empty() => {
                    return Err(Error::Plain(format!("too few arguments for {word} keyword")));
                }
                Some((keyword, ..)) if rest.is_empty() && !MAY_STAND_ALONE.contains(keyword) => {
                    return Err(too("few", word));
                }
                Some((.., read)) => read(rest, context)?,
                None => return Err(unknown(word)),
            }
        }
    };
    let has_json = match command {
        Command::Show(entity, _) => !matches!(entity, Entity::Aliases | Entity::Hostlist { .. }),
        _ => matches!(command, Command::Help | Command::Version | Command::FromInput | Command::Ping),
    };
    if flags.json && !has_json {
        return Err(Error::unsupported("json", "this command prints no records"));
    }
    Ok((flags, command))
}

fn unknown(word: &str) -> Error {
    match UNSUPPORTED.split(' ').find(|keyword| abbreviates(word, keyword, 3)) {
        Some(keyword) => Error::Failed(format!("{keyword} is not supported")),
        None => Error::Plain(format!("invalid keyword: {word}")),
    }
}

fn too(many_or_few: &str, keyword: &str) -> Error {
    Error::Plain(format!("too {many_or_few} arguments for keyword:{keyword}"))
}

fn alone(words: &[String], keyword: &str, command: Command) -> Result<Command, Error> {
    if words.is_empty() { Ok(command) } else { Err(too("many", keyword)) }
}

fn only<'a>(words: &'a [String], keyword: &str) -> Result<&'a str, Error> {
    words.iter().map(String::as_str).exactly_one().map_err(|_| too("many", keyword))
}

pub(super) fn ids(text: &str) -> Result<Vec<JobTarget>, Error> {
    parse_targets(text).map_err(|_| Error::Plain(format!("Invalid job id specified for job {text}")))
}

fn jobs(words: &[String], action: Action) -> Result<Command, Error> {
    let text = words.join(" ");
    let jobs = match text.split_once('=') {
        Some((key, list)) if abbreviates(key, "JobId", 3) => Jobs::Ids(ids(list)?),
        Some((key, name)) if abbreviates(key, "JobName", 4) || abbreviates(key, "Name", 4) => Jobs::Named(name.into()),
        Some(_) => {
            return Err(Error::Failed(format!("{text} is not supported: give job ids or Name=NAME")));
        }
        None => Jobs::Ids(ids(&text)?),
    };
    Ok(Command::Jobs(jobs, Box::new(action)))
}

fn show(words: &[String]) -> Result<Command, Error> {
    // `show job=5` is `show job 5`.
    let (word, glued) = words[0].split_once('=').map_or((&*words[0], None), |(word, name)| (word, Some(name)));
    let Some(&(.., entity)) = ENTITIES.iter().find(|(keyword, shortest, _)| abbreviates(word, keyword, *shortest))
    else {
        return Err(match UNSUPPORTED_ENTITIES.split(' ').find(|keyword| abbreviates(word, keyword, 2)) {
            Some(keyword) => Error::Failed(format!("show {keyword} is not supported")),
            None => Error::Plain(format!("invalid entity:{word} for keyword:show ")),
        });
    };
    let name = glued.into_iter().chain(words[1..].iter().map(String::as_str)).at_most_one();
    match name {
        Ok(name) if name.is_none() || entity != Entity::Config => Ok(Command::Show(entity, name.map(str::to_owned))),
        _ => Err(too("many", "show")),
    }
}

fn write(words: &[String]) -> Result<Command, Error> {
    match words {
        [what, ..] if !abbreviates(what, "batch_script", 5) => {
            Err(Error::Failed(format!("write {what} is not supported")))
        }
        [_, job, file @ ..] if file.len() < 2 => match &ids(job)?[..] {
            [target] => Ok(Command::WriteScript(target.clone(), file.first().cloned())),
            _ => Err(too("many", "write")),
        },
        _ => Err(too(if words.len() < 2 { "few" } else { "many" }, "write")),
    }
}

pub fn manual() -> Manual {
    let commands =
        "  show ENTITY [NAME]                job, step, node, partition, reservation, licenses, config or topology
  show hostnames|hostlist NODES     expand or fold a list of nodes
  show aliases [HOST]               the nodes that a host serves
  hold|uhold|release JOBS           keep jobs from starting, or let them
  requeue|requeuehold JOBS          stop jobs and queue them again
  suspend|resume JOBS               stop and continue jobs' processes
  top JOBS                          put jobs ahead of their owners' others
  wait_job JOB                      wait until a job's prologs have passed
  completing                        list the jobs that are ending, with the nodes that they still have
  update JobId=JOBS KEY=VALUE...
  update NodeName=NODES [State=DRAIN|UNDRAIN|DOWN|RESUME] [Reason=TEXT]
  update NodeName=NODES State=POWER_DOWN|POWER_DOWN_ASAP|POWER_DOWN_FORCE|POWER_UP
  delete NodeName=NODES             remove nodes that slurm.conf does not list
  update PartitionName=NAME KEY=VALUE...
  update LicenseName=NAME Total=N
  create reservation KEY=VALUE...   set nodes, cores or licenses aside
  update ReservationName=NAME KEY=VALUE...
  delete ReservationName=NAME
  reboot [ASAP] [nextstate=RESUME|DOWN] [reason=TEXT] ALL|NODES
  cancel_reboot NODES               withdraw a reboot that has not begun
  write batch_script JOB [FILE|-]   save a job's script
  errnumstr NUMBER                  print the text of one of Slurm's errors
  token [lifespan=SECONDS] [username=USER]
                                    print a token for the REST API
  ping                              say which replicas answer
  reconfigure                       commit this host's slurm.conf";
    let summary = "Shows and changes jobs, nodes, partitions and reservations. Without a command, it reads them from standard input.";
    Manual::new("scontrol", "[COMMAND]", summary, OPTIONS)
        .with_variables(VARIABLES)
        .with_section("Commands", commands)
        .with_section("Keys of a job", update::job_keys())
        .with_section("Keys of a reservation", reservation::help())
}

pub fn help() -> String {
    manual().help()
}
