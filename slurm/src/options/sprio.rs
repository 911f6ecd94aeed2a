//! sprio's options, and the jobs that they pick.

use std::ffi::OsString;

use muster_proto::pb::{JobFilter, JobState, PriorityConfig};

use super::listing::{Listing, Table, describe, list};
use super::{Context, Error, UidOf, values};
use crate::getopt::{NO_SHORT as __, Opt};
use crate::manual::Manual;
use crate::output::format::Format;
use crate::output::priority;

#[derive(Debug, Default)]
pub struct Priorities {
    pub filter: JobFilter,
    pub weights: bool,
    normalized: bool,
    jobs: Option<String>,
    users: Vec<String>,
}

#[rustfmt::skip]
fn options() -> Table<Priorities> {
    vec![
        Opt::value('j', "jobs", "LIST", Ok(|l, ids| l.own.jobs = Some(ids)), "only these jobs"),
        Opt::flag(__, "json", Err("use --format for output that a script reads"), ""),
        Opt::flag('n', "norm", Ok(|l, _| l.own.normalized = true), "show factors from 0 to 1 instead of points"),
        Opt::value('p', "partition", "LIST", Ok(|l, names| l.own.filter.partitions = list(names)), "only these partitions"),
        Opt::value('u', "users", "LIST", Ok(|l, names| l.own.users = list(names)), "only these users' jobs"),
        Opt::flag('w', "weights", Ok(|l, _| l.own.weights = true), "show the weights instead"),
    ]
}

pub fn manual() -> Manual {
    describe("sprio", "Shows what the priorities of waiting jobs are made of.", options())
        .with_variables(&[("SPRIO_SORT", "sort")])
}

pub fn parse(args: &[OsString], context: Context, uid_of: UidOf) -> Result<Listing<Priorities>, Error> {
    let mut listing = Listing::parse(manual(), options(), args, context)?;
    let Priorities { filter, jobs, users, .. } = &mut listing.own;
    filter.targets = jobs.as_deref().map(values::job_ids).transpose()?.unwrap_or_default();
    filter.states = vec![JobState::Pending.into()];
    for user in users {
        filter.uids.push(uid_of(Some(user)).ok_or_else(|| Error::Failed(format!("Invalid user: {user}")))?);
    }
    listing.refuse_operands()?;
    Ok(listing)
}

impl Listing<Priorities> {
    pub fn format(&self, config: &PriorityConfig) -> Format {
        let default = priority::default_format(config, self.long, self.own.normalized, !self.own.users.is_empty());
        self.format_or(&default, self.long)
    }

    pub fn sort(&self) -> &str {
        self.sort.as_deref().unwrap_or("i")
    }
}
