//! The site's programs that the leader runs: `PrologSlurmctld`, `EpilogSlurmctld` and `MailProg`.

mod local;

use std::collections::BTreeMap;

use futures_util::future::BoxFuture;
use muster_proto::pb;

pub use self::local::LocalPrograms;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Purpose {
    Prolog(pb::RunId),
    Epilog(pb::RunId),
    /// With the mail's number.
    Mail(u64),
}

#[derive(Clone, Debug)]
pub struct Call {
    pub purpose: Purpose,
    /// Paths or glob patterns, to be run in turn until one fails.
    pub programs: Vec<String>,
    pub arguments: Vec<String>,
    /// The whole environment.
    pub variables: BTreeMap<&'static str, String>,
}

pub trait Programs: Send + Sync {
    /// Says what went wrong, if anything. Dropping the future ends whatever it has started.
    fn run(&self, call: Call) -> BoxFuture<'static, Result<(), String>>;
}

impl<F: Fn(Call) -> BoxFuture<'static, Result<(), String>> + Send + Sync> Programs for F {
    fn run(&self, call: Call) -> BoxFuture<'static, Result<(), String>> {
        self(call)
    }
}
