//! `--export`: which of the submitter's variables a job gets.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use muster_proto::limits;
use muster_proto::pb::{Environment, JobKind, NameList};
use nix::sys::resource::Resource;

use super::{Error, JobOptions};

/// The resource limits that a job can take from its submitter, by their names in Slurm.
pub const RESOURCE_LIMITS: [(&str, Resource); 10] = [
    ("AS", Resource::RLIMIT_AS),
    ("CORE", Resource::RLIMIT_CORE),
    ("CPU", Resource::RLIMIT_CPU),
    ("DATA", Resource::RLIMIT_DATA),
    ("FSIZE", Resource::RLIMIT_FSIZE),
    ("MEMLOCK", Resource::RLIMIT_MEMLOCK),
    ("NOFILE", Resource::RLIMIT_NOFILE),
    ("NPROC", Resource::RLIMIT_NPROC),
    ("RSS", Resource::RLIMIT_RSS),
    ("STACK", Resource::RLIMIT_STACK),
];

/// `file` is the content of an `--export-file`, which replaces the submitter's own variables.
/// Where those are left behind, the request is marked as needing its owner's login variables.
pub fn select(
    options: &mut JobOptions,
    file: Option<&[u8]>,
    variables: &[(OsString, OsString)],
) -> Result<Environment, Error> {
    let own: BTreeMap<_, _> = variables.iter().map(|(name, value)| (name.as_bytes(), value.as_bytes())).collect();
    let list = options.export.as_deref().map(OsStr::as_bytes);
    let mut quote = None;
    let items = list.unwrap_or_default().split(|&byte| {
        if quote == Some(byte) {
            quote = None;
        } else if quote.is_none() && matches!(byte, b'"' | b'\'') {
            quote = Some(byte);
        }
        byte == b',' && quote.is_none()
    });
    let items: Vec<_> = items.collect();
    let is_all = |item: &[u8]| item.eq_ignore_ascii_case(b"ALL");
    let all = items.iter().any(|item| is_all(item)) || (list.is_none() && file.is_none());

    let mut chosen = own.clone();
    chosen.retain(|name, _| all || name.starts_with(b"SLURM_"));
    // A token would end up in the log, and with root on the job's nodes. It goes along only if it is named.
    chosen.remove(&b"SLURM_JWT"[..]);
    for item in file.unwrap_or_default().split(|&byte| byte == 0).chain(items) {
        match item.iter().position(|&byte| byte == b'=') {
            Some(0) => {
                return Err(Error::Invalid("Invalid --export specification\na variable has no name".into()));
            }
            Some(equals) => chosen.extend([(&item[..equals], &item[equals + 1..])]),
            None => chosen.extend(own.get_key_value(item)),
        }
    }
    if let Some(list) = list.filter(|list| !is_all(list)) {
        chosen.insert(b"SLURM_EXPORT_ENV", list);
    }
    for (name, value) in &options.for_steps {
        match value {
            Some(value) => chosen.insert(name.as_bytes(), value.as_bytes()),
            None => chosen.remove(name.as_bytes()),
        };
    }
    if !all && options.request.kind() == JobKind::Batch && !list.is_some_and(|list| list.eq_ignore_ascii_case(b"NIL")) {
        options.request.login_environment = Some(true);
        options.request.runs_login_shell = options.request.runs_login_shell.or(list.map(|_| true));
    }

    let size: usize = chosen.iter().map(|(name, value)| name.len() + value.len() + 1).sum();
    if size > limits::ENVIRONMENT_BYTES {
        let limit = limits::ENVIRONMENT_BYTES >> 20;
        return Err(Error::Failed(format!("The job's environment is over the limit of {limit} MiB")));
    }
    let variables = chosen.into_iter().map(|(name, value)| [name, b"=", value].concat().into()).collect();
    let propagated_limits = options.propagate.clone().map(|names| NameList { names });
    Ok(Environment { variables, propagated_limits, limits: Vec::new() })
}
