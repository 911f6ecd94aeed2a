//! `sacctmgr load`: a flat file becomes one change. What the file does not mention stays, unless `clean` is given.

use std::collections::{BTreeMap, HashMap};

use itertools::Itertools;
use muster_proto::pb::{self, Association, accounting_record::Kind};
use muster_proto::{NORMAL_QOS, ROOT_ACCOUNT};

use super::book::{Key, account_key};
use super::draft::{new_account, new_association, new_qos};
use super::flat_file::{self, Entry, Title, at_line};
use super::line::Term;
use super::settings::{inherit_qos, is_qos, mark, set_account, set_association, set_user};
use super::{Draft, Manager, Plan, Result, qos, usage};

#[derive(Debug, Default)]
pub struct Load {
    pub file: Option<String>,
    /// The output of `sshare -P`.
    pub usage: Option<String>,
    cluster: Option<String>,
    clean: bool,
}

impl Load {
    pub(super) fn parse(terms: impl Iterator<Item = Term>) -> Result<Self> {
        let mut load = Self::default();
        for term in terms {
            match () {
                () if term.is_word("clean", 3) => load.clean = true,
                () if term.is("Cluster", 3) => load.cluster = Some(term.value),
                () if term.is("Usage", 1) => load.usage = Some(term.value),
                () if load.file.is_none() && (term.key.is_empty() || term.is("File", 1)) => {
                    load.file = Some(term.value)
                }
                () => return Err(term.unknown()),
            }
        }
        if load.file.is_none() && (load.usage.is_none() || load.clean) {
            return Err(" No filename given, specify one with file=''".into());
        }
        Ok(load)
    }

    /// Takes the texts of the two files.
    pub fn plan(&self, manager: &Manager, accounts: Option<&str>, usage: Option<&str>) -> Result<Plan> {
        let mut draft = Draft::new(manager);
        draft.is_loading = true;
        if let Some(other) = self.cluster.as_ref().filter(|name| !name.eq_ignore_ascii_case(draft.cluster())) {
            return Err(format!(" Cluster {other} doesn't exist.").into());
        }
        if let Some(text) = accounts {
            self.read(&mut draft, &flat_file::parse(text)?)?;
            summarize(&mut draft);
        }
        usage.map_or(Ok(()), |text| usage::import(&mut draft, text))?;
        Ok(draft.finish())
    }

    fn read(&self, draft: &mut Draft, entries: &[Entry]) -> Result<()> {
        let cluster = entries.iter().find(|entry| entry.title == Title::Cluster);
        let cluster = &cluster.ok_or("sacctmgr: error: the file has no Cluster line\n Nothing was loaded.")?.name;
        if self.cluster.is_none() && !cluster.eq_ignore_ascii_case(draft.cluster()) {
            draft.warn(format!("the file is of cluster {cluster}, and is loaded into {}", draft.cluster()));
        }
        if self.clean {
            clear(draft);
        }
        // A QOS may be named before the line that defines it.
        for Entry { name, .. } in entries.iter().filter(|entry| entry.title == Title::Qos) {
            if self.clean || !draft.book.qos.contains_key(name) {
                draft.book.qos.insert(name.clone(), new_qos(name));
            }
        }
        let mut loader = Loader { draft, parent: None, seen: HashMap::new(), coordinators: Vec::new() };
        entries.iter().try_for_each(|entry| loader.take(entry).map_err(|failure| at_line(entry.number, failure)))?;
        loader.finish()
    }
}

/// Leaves the QOS, and root as a new cluster has it.
fn clear(draft: &mut Draft) {
    let book = &mut draft.book;
    book.users.retain(|name, _| name == ROOT_ACCOUNT);
    book.users.values_mut().for_each(|root| root.default_account = ROOT_ACCOUNT.into());
    book.accounts.retain(|name, _| name == ROOT_ACCOUNT);
    book.accounts.values_mut().for_each(|root| root.coordinators.clear());
    book.associations.clear();
    let qos = Some(pb::NameList { names: vec![NORMAL_QOS.into()] });
    book.put(Association { qos, ..new_association(account_key(ROOT_ACCOUNT)) });
    book.put(new_association((ROOT_ACCOUNT.into(), ROOT_ACCOUNT.into(), String::new())));
}

struct Loader<'a, 'd> {
    draft: &'a mut Draft<'d>,
    parent: Option<&'a str>,
    /// The line that defined each association, with its parent.
    seen: HashMap<Key, (&'a Entry, Option<&'a str>)>,
    /// Users and accounts. An account may be defined further down.
    coordinators: Vec<(&'a str, String)>,
}

impl<'a> Loader<'a, '_> {
    fn take(&mut self, entry: &'a Entry) -> Result<()> {
        let (Entry { name, terms, .. }, book) = (entry, &self.draft.book);
        let parent = self.parent.ok_or("no Parent line comes before this one");
        match entry.title {
            Title::Parent if !book.accounts.contains_key(name) => {
                Err(format!("the parent {name} is not defined above this line").into())
            }
            Title::Parent => {
                self.parent = Some(name);
                terms.first().map_or(Ok(()), |term| Err(term.unknown()))
            }
            Title::Cluster => self.associate(entry, account_key(ROOT_ACCOUNT), "", |_, _| Ok(false)),
            Title::Qos => {
                let mut record = book.qos.get(name).cloned().unwrap_or_default();
                for term in terms {
                    qos::set(self.draft, &mut record, term)?.then_some(()).ok_or_else(|| term.unknown())?;
                }
                self.draft.book.qos.insert(name.clone(), record);
                Ok(())
            }
            Title::Account if name == ROOT_ACCOUNT => Err("root's settings go on the Cluster line".into()),
            Title::Account => {
                let parent = parent?;
                let mut account = book.accounts.get(name).cloned().unwrap_or_else(|| new_account(name, parent));
                self.associate(entry, account_key(name), parent, |_, term| set_account(&mut account, term))?;
                self.draft.book.accounts.insert(name.clone(), account);
                Ok(())
            }
            Title::User => self.take_user(entry, parent?),
        }
    }

    fn take_user(&mut self, entry: &'a Entry, account: &str) -> Result<()> {
        let Entry { name, terms, .. } = entry;
        let is_partition = |term: &Term| term.is("Partition", 1);
        let partition = terms.iter().rfind(|term| is_partition(term)).map(|term| term.value.clone());
        let mut user = self.draft.book.users.get(name).cloned().unwrap_or_default();
        let mut coordinated = Vec::new();
        self.associate(entry, (account.into(), name.clone(), partition.unwrap_or_default()), "", |draft, term| {
            if term.is("Coordinator", 3) {
                coordinated.extend(term.names()?);
            } else if term.is("WCKeys", 2) {
                draft.warn("WCKeys are left out: Muster has none");
            } else if !is_partition(term) {
                return set_user(draft, &mut user, term);
            }
            Ok(true)
        })?;
        if user.default_account.is_empty() {
            user.default_account = account.into();
        }
        self.coordinators.extend(coordinated.into_iter().map(|account| (name.as_str(), account)));
        self.draft.book.users.insert(name.clone(), pb::AccountUser { name: name.clone(), ..user });
        Ok(())
    }

    /// `own` takes the terms that are not for the association.
    fn associate(
        &mut self,
        entry: &'a Entry,
        key: Key,
        parent: &str,
        mut own: impl FnMut(&mut Draft, &Term) -> Result<bool>,
    ) -> Result<()> {
        if let Some((first, above)) = self.seen.insert(key.clone(), (entry, self.parent))
            && (first.name != entry.name || first.terms != entry.terms || above != self.parent)
        {
            return Err(format!("{} is defined otherwise on line {}", entry.name, first.number).into());
        }
        let mut association = self.draft.book.associations.remove(&key).unwrap_or_else(|| new_association(key));
        association.parent = parent.into();
        if entry.terms.iter().any(is_qos) {
            inherit_qos(&mut association);
        }
        for term in &entry.terms {
            if term.is("Comment", 3) || term.is("Classification", 5) {
                self.draft.warn(format!("{} is left out: Muster does not keep it", term.key));
            } else if !(own(self.draft, term)? || set_association(self.draft, &mut association, term)?) {
                return Err(term.unknown());
            }
        }
        self.draft.book.put(association);
        Ok(())
    }

    /// A dump of one cluster among several may name accounts that are only in the others.
    fn finish(self) -> Result<()> {
        let Self { draft, coordinators, .. } = self;
        for (user, name) in coordinators.into_iter().unique() {
            match draft.book.accounts.get_mut(&name) {
                Some(account) => mark(&mut account.coordinators, user.into(), true)?,
                None => draft.warn(format!("there is no account {name} for {user} to coordinate")),
            }
        }
        let book = &draft.book;
        let is_astray = |user: &pb::AccountUser| book.memberships(&user.default_account, &user.name).next().is_none();
        let astray = book.associations.values().filter(|each| book.users.get(&each.user).is_some_and(is_astray));
        for (name, account) in
            astray.map(|it| (it.user.clone(), it.account.clone())).unique_by(|it| it.0.clone()).collect_vec()
        {
            draft.warn(format!("{name} is not in their default account, so it becomes {account}"));
            draft.book.users.entry(name).and_modify(|user| user.default_account = account);
        }
        // After `clean`, one that is back again is the same one, and keeps its usage and its jobs.
        for (key, association) in &mut draft.book.associations {
            association.id = draft.old.associations.get(key).map_or(0, |old| old.id);
        }
        Ok(())
    }
}

fn summarize(draft: &mut Draft) {
    let mut counts: BTreeMap<&str, [usize; 3]> = BTreeMap::new();
    for pb::AccountEdit { before, after } in draft.old.edits(&draft.book) {
        let column = usize::from(before.is_some()) + usize::from(after.is_none());
        let noun = match after.or(before).and_then(|record| record.kind) {
            Some(Kind::Account(_)) => "Accounts",
            Some(Kind::User(_)) => "Users",
            Some(Kind::Qos(_)) => "QOS",
            _ => "Associations",
        };
        counts.entry(noun).or_default()[column] += 1;
    }
    if counts.is_empty() {
        draft.say("Nothing new added.");
    }
    let line = |(noun, [added, modified, deleted]): (&str, [usize; 3])| {
        format!("{noun:<13}{added} added, {modified} modified, {deleted} deleted")
    };
    draft.list(&format!("For cluster {}", draft.cluster()), counts.into_iter().map(line));
}
