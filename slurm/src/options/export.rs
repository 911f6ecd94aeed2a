//! `--export`: which of the submitter's variables a job gets.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use muster_proto::limits;
use muster_proto::pb::Environment;

use super::Error;

pub struct Export {
    pub environment: Environment,
    /// The submitter's variables were left behind, so the job needs its owner's login ones.
    pub needs_login: bool,
}

/// `file` is the content of an `--export-file`, which replaces the submitter's own variables.
pub fn select(list: Option<&OsStr>, file: Option<&[u8]>, variables: &[(OsString, OsString)]) -> Result<Export, Error> {
    let own: BTreeMap<_, _> = variables.iter().map(|(name, value)| (name.as_bytes(), value.as_bytes())).collect();
    let list = list.map(OsStr::as_bytes);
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

    let size: usize = chosen.iter().map(|(name, value)| name.len() + value.len() + 1).sum();
    if size > limits::ENVIRONMENT_BYTES {
        let limit = limits::ENVIRONMENT_BYTES >> 20;
        return Err(Error::Failed(format!("The job's environment is over the limit of {limit} MiB")));
    }
    let variables = chosen.into_iter().map(|(name, value)| [name, b"=", value].concat().into()).collect();
    Ok(Export { environment: Environment { variables, ..Default::default() }, needs_login: !all })
}
