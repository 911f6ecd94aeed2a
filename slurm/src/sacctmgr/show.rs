//! `sacctmgr show`, of all that is in the directory or the configuration.

use std::collections::HashMap;

use itertools::Itertools;
use muster_proto::pb::{self, Association};
use muster_proto::{MILLION, ROOT_ACCOUNT};

use super::book::{Book, above, indents};
use super::fields::Cell;
use super::filter::{About, Filter, Switch};
use super::line::{Entity, Line};
use super::settings::{level_name, qos_list, shares};
use super::{Manager, Result, limits, qos};
use crate::conf::{enforced, private_data};
use crate::output::text::{long_duration, or};
use crate::tres;

const ASSOCIATIONS: &str = "Cluster,Account,User,Partition,Share,Priority,GrpJobs,GrpTRES,GrpSubmit,GrpWall,\
    GrpTRESMins,MaxJobs,MaxTRES,MaxTRESPerNode,MaxSubmit,MaxWall,MaxTRESMins,QOS,DefaultQOS,GrpTRESRunMins";
const OF_ACCOUNTS: &str = ",Cluster,ParentName,User,Share,Priority,GrpJobs,GrpNodes,GrpCPUs,GrpMem,GrpSubmit,GrpWall,\
    GrpCPUMins,MaxJobs,MaxNodes,MaxCPUs,MaxSubmit,MaxWall,MaxCPUMins,QOS,DefaultQOS";
const OF_USERS: &str =
    ",Cluster,Account,Partition,Share,Priority,MaxJobs,MaxNodes,MaxCPUs,MaxSubmit,MaxWall,MaxCPUMins,QOS,DefaultQOS";
const CLUSTERS: &str = "Cluster,ControlHost,ControlPort,RPC,Share,GrpJobs,GrpTRES,GrpSubmit,MaxJobs,MaxTRES,MaxSubmit,\
    MaxWall,QOS,DefaultQOS";
const QOS: &str = "Name,Priority,GraceTime,Preempt,PreemptExemptTime,PreemptMode,Flags,UsageThres,UsageFactor,GrpTRES,\
    GrpTRESMins,GrpTRESRunMins,GrpJobs,GrpSubmit,GrpWall,MaxTRES,MaxTRESPerNode,MaxTRESMins,MaxWall,MaxTRESPU,\
    MaxJobsPU,MaxSubmitPU,MaxTRESPA,MaxJobsPA,MaxSubmitPA,MinTRES";

#[derive(Clone, Default)]
struct Row<'a> {
    account: Option<&'a pb::Account>,
    user: Option<&'a pb::AccountUser>,
    association: Option<Association>,
    indent: usize,
    /// An account's coordinators, or what a user coordinates.
    coordination: String,
}

pub(super) fn run(manager: &Manager, line: &Line) -> Result<String> {
    let (filter, Manager { book, site, layout, .. }) = (Filter::parse(line)?, manager);
    let is_here = filter.takes(About::Cluster, &site.cluster_name);
    let with_associations = layout.with_associations || filter.is(Switch::WithAssociations);
    let usual = |own: &str, of_associations: &str| {
        let coordinators = if filter.is(Switch::WithCoordinators) { ",Coordinators" } else { "" };
        format!("{own}{}{coordinators}", if with_associations { of_associations } else { "" })
    };
    let (usual, rows) = match line.entity {
        Entity::Account => (usual("Account,Descr,Org", OF_ACCOUNTS), accounts(book, &filter, with_associations)),
        Entity::User => (usual("User,DefaultAccount,Admin", OF_USERS), users(book, &filter, with_associations)),
        Entity::Association => (ASSOCIATIONS.into(), rows(book, &filter, &filter.associations(book), &Row::default())),
        Entity::Cluster => (CLUSTERS.into(), rows(book, &filter, book.place(ROOT_ACCOUNT).as_slice(), &Row::default())),
        Entity::Qos => {
            let chosen = book.qos.values().filter(|each| is_here && filter.takes_qos(each));
            let chosen = chosen.sorted_by_key(|each| each.name != muster_proto::NORMAL_QOS);
            return layout.table(&filter, QOS, chosen, |each, cell| qos_text(each, cell));
        }
        Entity::Tres => return resources(manager, &filter),
        _ => return Ok(configuration(site)),
    };
    layout.table(&filter, &usual, rows.iter().filter(|_| is_here), |row, cell| row.text(manager, cell))
}

/// `shared` has what they have in common.
fn rows<'a>(book: &'a Book, filter: &Filter, chosen: &[&'a Association], shared: &Row<'a>) -> Vec<Row<'a>> {
    let row = |(&each, indent): (&&'a Association, usize)| Row {
        account: book.accounts.get(&each.account),
        user: book.users.get(&each.user),
        association: Some(if filter.is(Switch::OwnLimits) { each.clone() } else { book.effective(each) }),
        indent: if filter.is(Switch::Tree) { indent } else { 0 },
        coordination: shared.coordination.clone(),
    };
    chosen.iter().zip(indents(chosen.iter().copied())).map(row).collect()
}

fn accounts<'a>(book: &'a Book, filter: &Filter, with_associations: bool) -> Vec<Row<'a>> {
    let chosen = filter.associations(book);
    let mut all = rows(book, filter, &chosen, &Row::default());
    if !filter.is(Switch::Tree) {
        all.sort_by_key(|row| row.account.map(|account| &account.name));
    }
    if !with_associations {
        all = all.into_iter().unique_by(|row| row.account.map(|account| &account.name)).collect();
        all.iter_mut().for_each(|row| (row.user, row.association) = (None, None));
    }
    for row in &mut all {
        row.coordination = row.account.iter().flat_map(|account| book.coordinators_of(&account.name)).join(",");
    }
    all
}

fn users<'a>(book: &'a Book, filter: &Filter, with_associations: bool) -> Vec<Row<'a>> {
    let pairs =
        book.accounts.keys().flat_map(|name| book.coordinators_of(name).into_iter().map(move |who| (who, name)));
    let coordinated: HashMap<&str, Vec<&String>> = pairs.into_group_map();
    let of_user = |(user, own): (&'a pb::AccountUser, Vec<&'a Association>)| {
        let coordination = coordinated.get(user.name.as_str()).into_iter().flatten().join(",");
        let alone = Row { user: Some(user), coordination, ..Row::default() };
        if with_associations && !own.is_empty() { rows(book, filter, &own, &alone) } else { vec![alone] }
    };
    filter.users(book).into_iter().flat_map(of_user).collect()
}

impl Row<'_> {
    fn text(&self, Manager { book, site, .. }: &Manager, cell: Cell) -> String {
        let (account, user, association) = (self.account, self.user, self.association.as_ref());
        let controller = site.controllers.first();
        let text = match cell {
            Cell::Account => account.map(|it| format!("{}{}", " ".repeat(self.indent), it.name)),
            Cell::Description => account.map(|it| it.description.clone()),
            Cell::Organization => account.map(|it| it.organization.clone()),
            Cell::Coordinators => Some(self.coordination.clone()),
            Cell::User => user.map(|it| it.name.clone()).or_else(|| association.map(|it| it.user.clone())),
            Cell::AdminLevel => user.map(|it| level_name(it.admin_level()).into()),
            Cell::DefaultAccount => user.map(|it| it.default_account.clone()),
            Cell::DefaultWckey => user.map(|it| it.default_wckey.clone()),
            Cell::Cluster => association.map(|_| site.cluster_name.clone()),
            Cell::ControlHost => controller.map(|it| it.host.clone()),
            Cell::ControlPort => controller.map(|it| it.port.to_string()),
            Cell::DefaultQos => association.map(|it| it.default_qos.clone()),
            Cell::Id => association.map(|it| it.id.to_string()),
            Cell::Limit(named) => association.map(|it| limits::show(&it.limits, named)),
            Cell::ParentId => association.map(|it| book.place(above(it)).map_or(0, |above| above.id).to_string()),
            Cell::ParentName => association.map(|it| it.parent.clone()),
            Cell::Partition => association.map(|it| it.partition.clone()),
            Cell::Priority => association.and_then(|it| it.priority).map(|it| it.to_string()),
            Cell::Qos => association.map(qos_list),
            Cell::Share => association.map(shares),
            _ => None,
        };
        text.unwrap_or_default()
    }
}

fn qos_text(qos: &pb::Qos, cell: Cell) -> String {
    match cell {
        Cell::Name => qos.name.clone(),
        Cell::Description => qos.description.clone(),
        Cell::Flags => qos::flags(qos),
        Cell::GraceTime => long_duration(qos.grace_time),
        Cell::Limit(named) => limits::show(&qos.limits, named),
        Cell::LimitFactor => qos::show_factor(qos.limit_factor),
        Cell::Preempt => qos.preempts.join(","),
        Cell::PreemptExemptTime => qos.preempt_exempt_time.map(long_duration).unwrap_or_default(),
        Cell::PreemptMode => qos::mode_name(qos).into(),
        Cell::Priority => qos.priority.to_string(),
        Cell::UsageFactor => qos::show_factor(qos.usage_factor.or(Some(MILLION))),
        _ => String::new(),
    }
}

fn resources(Manager { site, layout, .. }: &Manager, filter: &Filter) -> Result<String> {
    let all = tres::tracked(site).into_iter().map(|(id, it)| (id.to_string(), it.split_once('/').unwrap_or((it, ""))));
    let chosen = all.filter(|(id, (kind, name))| {
        filter.takes(About::Id, id) && filter.takes(About::Type, kind) && filter.takes(About::Name, name)
    });
    layout.table(filter, "Type,Name%15,ID", chosen, |(id, (kind, name)), cell| match cell {
        Cell::Id => id.clone(),
        Cell::Type => kind.to_string(),
        Cell::Name => name.to_string(),
        _ => String::new(),
    })
}

/// What Slurm has in slurmdbd.conf.
fn configuration(site: &pb::SiteConfig) -> String {
    let config = site.accounting.clone().unwrap_or_default();
    let period = |seconds| if seconds == 0 { "NONE".into() } else { long_duration(seconds) };
    let lines = [
        ("AccountingStorageEnforce", enforced(&config)),
        ("AccountingStorageTRES", tres::tracked(site).iter().map(|(_, name)| name).join(",")),
        ("ArchiveDir", or(&config.archive_dir, "(null)")),
        ("ClusterName", site.cluster_name.clone()),
        ("PrivateData", private_data(&config)),
        ("PurgeEventAfter", period(config.keep_events)),
        ("PurgeJobAfter", period(config.keep_jobs)),
        ("PurgeTXNAfter", period(config.keep_transactions)),
    ];
    lines.iter().map(|(key, value)| format!("{key:<22} = {value}\n")).collect()
}
