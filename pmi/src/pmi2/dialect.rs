//! Gives the commands of PMI-1 and PMI-2 one meaning, and words each answer as its client expects.

use super::table::{MAX_KEY, MAX_VALUE};
use super::wire::{Command, Version, number};
use crate::Layout;
use crate::exchange::message::NameVerb;

/// PMI-1 clients size their buffers by these, which count a closing NUL.
const MAX_JOB_NAME: usize = 256;
const MAX_PMI1_KEY: usize = 64;

pub enum Request<'a> {
    /// Answered from the layout alone.
    Settled(Command),
    /// One part of a command whose last part gets the answer.
    Unfinished,
    Put {
        key: &'a [u8],
        value: &'a [u8],
    },
    Get {
        key: &'a [u8],
    },
    Fence,
    PutNodeAttribute {
        key: &'a [u8],
        value: &'a [u8],
    },
    GetNodeAttribute {
        key: &'a [u8],
        wait: bool,
    },
    GetJobAttribute {
        key: &'a [u8],
    },
    Name {
        verb: NameVerb,
        name: &'a [u8],
        port: &'a [u8],
    },
    Abort {
        code: i32,
        message: String,
    },
}

/// What a command asks for, or why it is refused.
pub fn interpret<'a>(command: &'a Command, layout: &Layout, rank: u32) -> Result<Request<'a>, String> {
    use Version::{One, Two};
    let field = |key: &str, limit: usize| match command.field(key) {
        None => Err(format!("{key} is missing")),
        Some(value) if value.len() > limit => Err(format!("{key} is over {limit} bytes")),
        Some(value) => Ok(value),
    };
    let (key, value) = (field("key", MAX_KEY), field("value", MAX_VALUE));
    let name = field(if command.version == One { "service" } else { "name" }, MAX_VALUE);
    let text = |key| String::from_utf8_lossy(command.field(key).unwrap_or_default()).into_owned();
    let settled = |fields: &[(&str, &dyn ToString)]| {
        Request::Settled(fields.iter().fold(done(command), |reply, (key, value)| reply.with(key, value.to_string())))
    };

    Ok(match (command.version, command.name.as_str()) {
        (One, "init") => match command.field("pmi_version").and_then(number) {
            Some(1) => settled(&[("pmi_version", &1), ("pmi_subversion", &1)]),
            Some(2) => settled(&[("pmi_version", &2), ("pmi_subversion", &0)]),
            _ => return Err("only versions 1 and 2 are supported".into()),
        },
        (One, "get_maxes") => {
            settled(&[("kvsname_max", &MAX_JOB_NAME), ("keylen_max", &MAX_PMI1_KEY), ("vallen_max", &MAX_VALUE)])
        }
        (One, "get_appnum") => settled(&[("appnum", &layout.program_of(rank))]),
        (One, "get_universe_size") => settled(&[("size", &layout.size())]),
        (One, "get_my_kvsname") => settled(&[("kvsname", &layout.name())]),
        (Two, "fullinit") => settled(&[
            ("pmi-version", &2),
            ("pmi-subversion", &0),
            ("rank", &rank),
            ("size", &layout.size()),
            ("appnum", &layout.program_of(rank)),
            ("debugged", &"FALSE"),
            ("pmiverbose", &"FALSE"),
        ]),
        (Two, "job-getid") => settled(&[("jobid", &layout.name())]),
        (_, "finalize") => settled(&[]),

        (One, "put") | (Two, "kvs-put") => Request::Put { key: key?, value: value? },
        (One, "get") | (Two, "kvs-get") => Request::Get { key: key? },
        (One, "barrier_in") if command.field("group").is_some_and(|group| group != b"WORLD") => {
            return Err("a barrier must take in every rank".into());
        }
        (One, "barrier_in") | (Two, "kvs-fence") => Request::Fence,
        (Two, "info-putnodeattr") => Request::PutNodeAttribute { key: key?, value: value? },
        (Two, "info-getnodeattr") => {
            Request::GetNodeAttribute { key: key?, wait: text("wait").eq_ignore_ascii_case("true") }
        }
        (Two, "info-getjobattr") => Request::GetJobAttribute { key: key? },

        (One, "publish_name") | (Two, "name-publish") => {
            Request::Name { verb: NameVerb::Publish, name: name?, port: field("port", MAX_VALUE)? }
        }
        (One, "unpublish_name") | (Two, "name-unpublish") => {
            Request::Name { verb: NameVerb::Unpublish, name: name?, port: b"" }
        }
        (One, "lookup_name") | (Two, "name-lookup") => Request::Name { verb: NameVerb::Lookup, name: name?, port: b"" },

        (version, "abort") => Request::Abort {
            code: command.field("exitcode").and_then(number).unwrap_or(1),
            message: text(if version == One { "message" } else { "msg" }),
        },
        (One, "spawn") if command.field("spawnssofar") != command.field("totspawns") => Request::Unfinished,
        _ => return Err("not supported by Muster".into()),
    })
}

/// The answer to a command that succeeded with nothing to report.
pub fn done(command: &Command) -> Command {
    reply_to(command).with("rc", "0")
}

pub fn refused(command: &Command, reason: &str) -> Command {
    let reply = reply_to(command).with("rc", "-1");
    match command.version {
        Version::One => reply.with("msg", reason.replace(' ', "_")),
        Version::Two => reply.with("errmsg", reason),
    }
}

/// The answer to a get, or to the look-up of a name.
pub fn found(command: &Command, value: Option<&[u8]>) -> Command {
    match (command.version, value) {
        (Version::One, None) => refused(command, "not found"),
        (Version::One, Some(port)) if command.name == "lookup_name" => done(command).with("port", port),
        (Version::One, Some(value)) => done(command).with("value", value),
        (Version::Two, None) => done(command).with("found", "FALSE"),
        // Clients disagree on which field holds the port.
        (Version::Two, Some(port)) if command.name == "name-lookup" => {
            done(command).with("found", "TRUE").with("port", port).with("value", port)
        }
        (Version::Two, Some(value)) => done(command).with("found", "TRUE").with("value", value),
    }
}

fn reply_to(command: &Command) -> Command {
    let name = match (command.version, command.name.as_str()) {
        (Version::Two, name) => format!("{name}-response"),
        (_, "init") => "response_to_init".into(),
        (_, "barrier_in") => "barrier_out".into(),
        (_, "finalize") => "finalize_ack".into(),
        (_, name) => match name.strip_prefix("get_") {
            Some(subject) => subject.into(),
            None => format!("{}_result", name.trim_end_matches("_name")),
        },
    };
    let reply = Command::new(command.version, name);
    // A threaded client finds the thread that asked by this.
    match command.field("thrid") {
        Some(thread) => reply.with("thrid", thread),
        None => reply,
    }
}
