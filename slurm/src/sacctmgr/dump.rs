//! `sacctmgr dump`: the directory in Slurm's flat-file format.

use std::collections::HashMap;

use itertools::Itertools;
use muster_proto::pb::{self, AdminLevel, Association, LimitKind::*};

use super::line::Term;
use super::settings::{PARENT_SHARES, level_name, qos_list};
use super::{Manager, Result, limits, qos};
use crate::tres;

const PREAMBLE: &str = "\
# Accounts and users, for `sacctmgr load`. After the Cluster line, a Parent line names an account
# that is defined above it, and the Account and User lines that follow go under that account.
";

/// In the order and with the keys of Slurm's dumps.
const LIMITS: [(&str, pb::LimitKind); 15] = [
    ("GrpTRESMins", GrpTresMins),
    ("GrpTRESRunMins", GrpTresRunMins),
    ("GrpTRES", GrpTres),
    ("GrpJobs", GrpJobs),
    ("GrpJobsAccrue", GrpJobsAccrue),
    ("GrpSubmitJobs", GrpSubmitJobs),
    ("GrpWall", GrpWall),
    ("MaxTRESMinsPerJob", MaxTresMins),
    ("MaxTRESPerJob", MaxTres),
    ("MaxTRESPerNode", MaxTresPerNode),
    ("MaxJobs", MaxJobs),
    ("MaxJobsAccrue", MaxJobsAccrue),
    ("MaxSubmitJobs", MaxSubmitJobs),
    ("MaxWallDurationPerJob", MaxWall),
    ("MinPrioThresh", MinPrioThreshold),
];

#[derive(Debug, Default)]
pub struct Dump {
    cluster: Option<String>,
    file: Option<String>,
    /// Slurm 22.05 cannot read the lines that define QOS.
    with_qos: bool,
}

impl Dump {
    pub(super) fn parse(terms: impl Iterator<Item = Term>) -> Result<Self> {
        let mut dump = Self::default();
        for term in terms {
            match () {
                () if term.is_word("WithQOS", 5) => dump.with_qos = true,
                () if term.is("File", 1) => dump.file = Some(term.value),
                () if dump.cluster.is_none() && (term.is_name() || term.is("Cluster", 1)) => {
                    dump.cluster = Some(term.value);
                }
                () => return Err(term.unknown()),
            }
        }
        Ok(dump)
    }

    pub fn file(&self, site: &pb::SiteConfig) -> String {
        self.file.clone().unwrap_or_else(|| format!("./{}.cfg", site.cluster_name))
    }

    pub fn text(&self, Manager { book, site, .. }: &Manager) -> Result<String> {
        if let Some(other) = self.cluster.as_ref().filter(|name| !name.eq_ignore_ascii_case(&site.cluster_name)) {
            return Err(format!(" Cluster {other} doesn't exist.").into());
        }
        let pairs = book.accounts.values().flat_map(|it| it.coordinators.iter().map(|user| (user, &it.name)));
        let coordinated: HashMap<&String, Vec<&String>> = pairs.into_group_map();
        let mut text = PREAMBLE.to_owned();
        for each in book.qos.values().filter(|_| self.with_qos) {
            let settings = [("Description", each.description.clone())].into_iter().chain(qos::listed(each));
            text += &line("QOS", &each.name, settings.map(|(key, value)| quoted(key, &value)).collect());
        }
        let children = book.children();
        for place in book.tree().into_iter().filter(|each| each.user.is_empty()) {
            if place.parent.is_empty() {
                text += &line("Cluster", &site.cluster_name, settings(place));
            }
            let Some(below) = children.get(place.account.as_str()) else { continue };
            text += &line("Parent", &place.account, String::new());
            for each in below {
                if let Some(user) = book.users.get(&each.user) {
                    let accounts = coordinated.get(&user.name).into_iter().flatten().join(",");
                    text += &line("User", &user.name, user_settings(user, each, &accounts) + &settings(each));
                } else if let Some(account) = book.accounts.get(&each.account) {
                    let own =
                        quoted("Description", &account.description) + &quoted("Organization", &account.organization);
                    text += &line("Account", &account.name, own + &settings(each));
                }
            }
        }
        Ok(text)
    }
}

fn line(title: &str, name: &str, settings: String) -> String {
    format!("{title} - {}{settings}\n", quote(name))
}

/// The format cannot escape a quote, and Slurm sees a comment even within quotes.
fn quote(text: &str) -> String {
    format!("'{}'", text.replace(['\'', '"'], "`").replace('#', "\\#"))
}

fn quoted(key: &str, value: &str) -> String {
    if value.is_empty() { String::new() } else { format!(":{key}={}", quote(value)) }
}

fn user_settings(user: &pb::AccountUser, association: &Association, coordinated: &str) -> String {
    let level = Some(user.admin_level()).filter(|&level| level != AdminLevel::None).map_or("", level_name);
    let all = [
        ("Partition", association.partition.as_str()),
        ("DefaultAccount", &user.default_account),
        ("DefaultWCKey", &user.default_wckey),
        ("AdminLevel", level),
        ("Coordinator", coordinated),
    ];
    all.iter().map(|(key, value)| quoted(key, value)).collect()
}

fn settings(association: &Association) -> String {
    let shares = if association.shares_parent { PARENT_SHARES } else { association.shares };
    let mut text = format!("{}:Fairshare={shares}", quoted("DefaultQOS", &association.default_qos));
    for (key, kind) in LIMITS {
        let value = |pb::Limit { tres, value, .. }: &pb::Limit| match tres::amount(tres, *value) {
            _ if limits::is_time(kind) => value.div_ceil(60).to_string(),
            amount if tres.is_empty() => amount,
            // Slurm cannot read its own 1.50G.
            amount if amount.contains('.') => format!("{tres}={value}M"),
            amount => format!("{tres}={amount}"),
        };
        match association.limits.iter().filter(|limit| limit.kind() == kind).map(value).join(",") {
            values if values.is_empty() => {}
            // Nor its own gres/gpu:a100, which it leaves unquoted.
            values if values.contains([':', '#']) => text += &quoted(key, &values),
            values => text += &format!(":{key}={values}"),
        }
    }
    text.extend(association.priority.map(|priority| format!(":Priority={priority}")));
    text + &quoted("QOS", &qos_list(association))
}
