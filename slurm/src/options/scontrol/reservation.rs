//! The words after `scontrol create`, `scontrol delete`, and `scontrol update` of a reservation.

use itertools::Itertools;
use jiff::tz::TimeZone;
use muster_proto::pb::change_request::Change;
use muster_proto::pb::reservation_change::Action;
use muster_proto::pb::{self, NameList, NamesChange, Repetition, ReservationFlag, ReservationRequest};
use muster_proto::{Timestamp, UNLIMITED, limits};

use super::Command;
use crate::options::{Context, Error, abbreviates};
use crate::size::parse_count;
use crate::time::{parse_instant, parse_limit};
use crate::{hostlist, request};

const DAY: i64 = 24 * 3600;
/// How far ahead a reservation that repeats knows the changes of its zone's clock.
const FORESIGHT: i64 = 50 * 366 * DAY;

#[derive(Clone, Copy, PartialEq)]
enum Key {
    Accounts,
    Cores,
    Duration,
    End,
    Features,
    Flags,
    Licenses,
    Name,
    NodeCount,
    Nodes,
    Partition,
    Start,
    Tres,
    Users,
    Refused,
}

/// Each key, and its shortest abbreviation.
const KEYS: &[(&str, usize, Key)] = &[
    ("Accounts", 1, Key::Accounts),
    ("BurstBuffer", 2, Key::Refused),
    ("Comment", 3, Key::Refused),
    ("CoreCnt", 5, Key::Cores),
    ("CoreCount", 5, Key::Cores),
    ("CPUCnt", 5, Key::Cores),
    ("CPUCount", 5, Key::Cores),
    ("Duration", 1, Key::Duration),
    ("EndTime", 1, Key::End),
    ("Features", 2, Key::Features),
    ("Flags", 2, Key::Flags),
    ("Groups", 1, Key::Refused),
    ("Licenses", 2, Key::Licenses),
    ("MaxStartDelay", 2, Key::Refused),
    ("NodeCnt", 5, Key::NodeCount),
    ("NodeCount", 5, Key::NodeCount),
    ("Nodes", 5, Key::Nodes),
    ("PartitionName", 1, Key::Partition),
    ("ReservationName", 1, Key::Name),
    ("Skip", 2, Key::Refused),
    ("StartTime", 2, Key::Start),
    ("TRES", 1, Key::Tres),
    ("TRESPerNode", 5, Key::Refused),
    ("Users", 1, Key::Users),
    ("Watts", 1, Key::Refused),
];

#[derive(Clone, Copy)]
enum Flag {
    Plain(ReservationFlag),
    Repeats(Repetition),
}

const FLAGS: &[(&str, usize, Flag)] = &[
    ("ANY_NODES", 1, Flag::Plain(ReservationFlag::AnyNodes)),
    ("DAILY", 1, Flag::Repeats(Repetition::Daily)),
    ("FLEX", 1, Flag::Plain(ReservationFlag::Flex)),
    ("IGNORE_JOBS", 1, Flag::Plain(ReservationFlag::IgnoreJobs)),
    ("LICENSE_ONLY", 1, Flag::Plain(ReservationFlag::AnyNodes)),
    ("MAINTENANCE", 3, Flag::Plain(ReservationFlag::Maint)),
    ("OVERLAP", 1, Flag::Plain(ReservationFlag::Overlap)),
    ("WEEKDAY", 1, Flag::Repeats(Repetition::Weekday)),
    ("WEEKEND", 1, Flag::Repeats(Repetition::Weekend)),
    ("WEEKLY", 1, Flag::Repeats(Repetition::Weekly)),
];

const UNSUPPORTED_FLAGS: &str = "FIRST_CORES FORCE_START HOURLY MAGNETIC NO_HOLD_JOBS_AFTER_END PART_NODES PURGE_COMP \
    REPLACE REPLACE_DOWN STATIC_ALLOC TIME_FLOAT USER_DELETE";

/// A sentence that names what is wrong with a word.
type Fault = String;

#[derive(Default)]
struct Draft {
    name: String,
    /// Only the last list is expanded.
    nodes: Option<String>,
    request: ReservationRequest,
}

fn items(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(str::trim).filter(|item| !item.is_empty())
}

/// An item's own sign goes before that of `+=` or `-=`.
fn signed<'a>(list: &'a str, sign: &'a str) -> impl Iterator<Item = (&'a str, &'a str)> {
    items(list).map(move |item| if item.starts_with(['+', '-']) { item.split_at(1) } else { (sign, item) })
}

fn counts(list: &str, what: &str) -> Result<Vec<u32>, Fault> {
    let count = |text: &str| parse_count(text.trim())?.try_into().ok();
    list.split(',').map(count).collect::<Option<_>>().ok_or_else(|| format!("Invalid {what} count {list}"))
}

fn names(change: &mut Option<NamesChange>, list: &str, sign: &str) {
    let change = change.get_or_insert_default();
    if sign.is_empty() && (list.is_empty() || signed(list, sign).any(|(sign, _)| sign.is_empty())) {
        let names = items(list).map(|name| name.trim_start_matches('+').to_owned()).collect();
        change.replace = Some(NameList { names });
        return;
    }
    for (sign, name) in signed(list, sign) {
        if sign == "-" { &mut change.remove } else { &mut change.add }.push(name.to_owned());
    }
}

impl Draft {
    fn read(words: &[String], context: Context) -> Result<Self, Fault> {
        let mut draft = Self::default();
        let mut words = words.iter();
        while let Some(word) = words.next() {
            match word.split_once('=') {
                Some((key, value)) => draft.set(word, key, value.trim_matches('"'), context)?,
                // `reservation x` is `reservation=x`.
                None if is_entity(word) => match words.clone().next().filter(|next| !next.contains('=')) {
                    Some(_) => draft.name = words.next().cloned().unwrap_or_default(),
                    None => continue,
                },
                None if word.eq_ignore_ascii_case("Skip") => return Err("Skip is not supported".into()),
                None => {
                    return Err(format!("Misformatted parameter '{word}', most options have a parameter after '='"));
                }
            }
        }
        let request = &mut draft.request;
        if let Some(list) = &draft.nodes {
            let names = hostlist::expand(list).map_err(|error| format!("Invalid node list Nodes={list}: {error}"))?;
            request.nodes = Some(NameList { names });
        }
        if let (Some(end), Some(duration)) = (request.end, request.duration)
            && request.start.is_none_or(|start| start + i64::from(duration) != end)
        {
            return Err("StartTime + Duration does not equal EndTime".into());
        }
        // An update need not say that the reservation repeats.
        if request.start.is_some() || request.repetition() != Repetition::None {
            let now = (context.now)();
            request.offsets = offsets(now.time_zone(), request.start, now.timestamp().as_second());
        }
        Ok(draft)
    }

    fn set(&mut self, word: &str, key: &str, value: &str, context: Context) -> Result<(), Fault> {
        let (key, sign) = key.split_at(key.len() - usize::from(key.ends_with(['+', '-'])));
        let known = KEYS.iter().find(|(keyword, shortest, _)| abbreviates(key, keyword, *shortest));
        let &(keyword, _, known) = known.ok_or_else(|| format!("Unknown parameter {word}"))?;
        if !sign.is_empty() && !matches!(known, Key::Accounts | Key::Duration | Key::Flags | Key::Users) {
            return Err(format!("The +=/-= notation is not supported when updating {key}"));
        }
        let instant = |what| parse_instant(value, &(context.now)()).map_err(|_| format!("Invalid {what} time {word}"));
        let request = &mut self.request;
        match known {
            Key::Accounts => names(&mut request.accounts, &value.to_lowercase(), sign),
            Key::Cores => request.core_counts = counts(value, "core")?,
            Key::Duration => {
                let seconds = parse_limit(value).filter(|&seconds| sign.is_empty() || seconds != UNLIMITED);
                let seconds = seconds.ok_or_else(|| format!("Invalid duration {word}"))?;
                match sign {
                    "" => request.duration = Some(seconds),
                    "+" => request.duration_change = Some(seconds.into()),
                    _ => request.duration_change = Some(-i64::from(seconds)),
                }
            }
            Key::End => request.end = Some(instant("end")?),
            Key::Features if value.contains(['|', '*', '[', '(']) => {
                return Err(format!("{word} is not supported: list features that every node must have"));
            }
            Key::Features => {
                request.features = Some(NameList { names: items(&value.replace('&', ",")).map_into().collect() });
            }
            Key::Flags => self.flags(value, sign)?,
            Key::Licenses => self.licenses(value)?,
            Key::Name => self.name = value.into(),
            Key::NodeCount => {
                request.node_count = Some(counts(value, "node")?.into_iter().fold(0, u32::saturating_add))
            }
            Key::Nodes => self.nodes = Some(value.into()),
            Key::Partition => request.partition = Some(value.into()),
            Key::Start => request.start = Some(instant("start")?),
            Key::Tres => self.tres(value, context)?,
            Key::Users => names(&mut request.users, value, sign),
            Key::Refused => return Err(format!("{keyword} is not supported")),
        }
        Ok(())
    }

    fn flags(&mut self, list: &str, sign: &str) -> Result<(), Fault> {
        let request = &mut self.request;
        for (sign, name) in signed(list, sign) {
            match FLAGS.iter().find(|(keyword, shortest, _)| abbreviates(name, keyword, *shortest)).map(|flag| flag.2) {
                Some(Flag::Plain(flag)) if sign == "-" => request.push_clear_flags(flag),
                Some(Flag::Plain(flag)) => request.push_set_flags(flag),
                Some(Flag::Repeats(_)) if sign == "-" => _ = request.repetition.get_or_insert(Repetition::None.into()),
                Some(Flag::Repeats(every)) if ![Repetition::None, every].contains(&request.repetition()) => {
                    return Err("Only one of DAILY, WEEKDAY, WEEKEND and WEEKLY may be given".into());
                }
                Some(Flag::Repeats(every)) => request.set_repetition(every),
                None => {
                    let name = name.split('=').next().unwrap_or_default();
                    return Err(match UNSUPPORTED_FLAGS.split(' ').find(|flag| abbreviates(name, flag, 1)) {
                        Some(flag) => format!("The flag {flag} is not supported"),
                        None => format!("Error parsing flags {list}"),
                    });
                }
            }
        }
        Ok(())
    }

    fn licenses(&mut self, list: &str) -> Result<(), Fault> {
        let asked = request::parse(&pb::JobRequest { licenses: Some(list.into()), ..Default::default() });
        let asked =
            asked.map_err(|refusal| format!("Invalid {}", refusal.details.join(" ")))?.licenses.unwrap_or_default();
        if asked.any {
            return Err(format!("Invalid licenses {list}: a reservation cannot have a choice of them"));
        }
        self.request.licenses.get_or_insert_default().licenses.extend(asked.licenses);
        Ok(())
    }

    /// As in Slurm, `cpu` counts cores.
    fn tres(&mut self, list: &str, context: Context) -> Result<(), Fault> {
        for item in items(list) {
            let (name, count) = item.split_once('=').ok_or_else(|| format!("invalid TRES '{item}'"))?;
            match crate::tres::canonical(name).as_deref() {
                Some("cpu") => self.set(item, "CoreCnt", count, context)?,
                Some("node") => self.set(item, "NodeCnt", count, context)?,
                Some(name) if let Some(name) = name.strip_prefix("license/") => {
                    self.licenses(&format!("{name}:{count}"))?
                }
                _ => return Err(format!("TRES type '{name}' not supported with reservations")),
            }
        }
        Ok(())
    }

    /// Checks that a new reservation has all that it needs. A partition alone stands for all of its nodes.
    fn complete(mut self) -> Result<Self, Fault> {
        let request = &mut self.request;
        let is_empty = request.nodes.is_none()
            && request.node_count.is_none()
            && request.core_counts.is_empty()
            && request.licenses.is_none();
        if request.start.is_none() {
            return Err("A start time must be given".into());
        } else if request.end.is_none() && request.duration.is_none() {
            return Err("An end time or duration must be given".into());
        } else if is_empty && request.partition.is_none() {
            return Err("CoreCnt, Nodes, NodeCnt, Licenses or PartitionName must be specified".into());
        } else if request.users.is_none() && request.accounts.is_none() {
            return Err("Either Users and/or Accounts must be specified".into());
        } else if is_empty {
            request.nodes = Some(NameList { names: vec!["ALL".into()] });
        }
        if request.repetition() == Repetition::None {
            request.offsets.clear();
        }
        Ok(self)
    }
}

/// The zone's offsets from before the occurrence that is on, or the start that is given.
fn offsets(zone: &TimeZone, start: Option<Timestamp>, now: Timestamp) -> Vec<pb::UtcOffset> {
    let start = start.unwrap_or(now);
    let Ok(since) = jiff::Timestamp::from_second(start - 8 * DAY) else { return Vec::new() };
    let changes = zone.following(since).map(|change| (change.timestamp(), change.offset()));
    let all = std::iter::once((since, zone.to_offset(since))).chain(changes);
    all.map(|(from, offset)| pb::UtcOffset { from: from.as_second(), seconds: offset.seconds() })
        .take_while(|offset| offset.from < start.max(now) + FORESIGHT)
        .take(limits::LIST_ITEMS)
        .collect()
}

fn is_entity(key: &str) -> bool {
    abbreviates(key, "ReservationName", 3) || key.eq_ignore_ascii_case("Reservations")
}

fn key_of(word: &str) -> &str {
    word.split('=').next().unwrap_or_default()
}

/// Whether these words of `update` are about a reservation. A job has a key of that name too.
pub fn is_subject(words: &[String]) -> bool {
    let is_job = |word: &String| abbreviates(key_of(word), "JobId", 3) || abbreviates(key_of(word), "JobName", 4);
    words.iter().any(|word| is_entity(key_of(word))) && !words.iter().any(is_job)
}

fn command(name: String, action: Action) -> Command {
    Command::Update(Box::new(Change::Reservation(pb::ReservationChange { name, action: Some(action) })))
}

/// For an entity that is no reservation.
fn other_entity(word: &str, verb: &str, invalid: Error) -> Error {
    if abbreviates(key_of(word), "NodeName", 4) {
        return Error::Failed(format!(
            "{verb} {word} is not supported: run `muster join` on the node, or edit slurm.conf"
        ));
    } else if abbreviates(key_of(word), "PartitionName", 3) {
        return Error::Failed(format!("{verb} {word} is not supported: edit slurm.conf, and reconfigure"));
    }
    invalid
}

pub fn create(words: &[String], context: Context) -> Result<Command, Error> {
    if !words.iter().any(|word| is_entity(key_of(word))) {
        return Err(other_entity(&words[0], "create", Error::Failed(format!("Invalid creation entity: {}", words[0]))));
    }
    let draft = Draft::read(words, context).and_then(Draft::complete);
    let Draft { name, request, .. } =
        draft.map_err(|fault| Error::Failed(format!("{fault}.  No reservation created.")))?;
    Ok(command(name, Action::Create(request)))
}

pub fn update(words: &[String], context: Context) -> Result<Command, Error> {
    let failed = |fault: &str| Error::Failed(format!("{fault}.  No reservation update."));
    let Draft { name, request, .. } = Draft::read(words, context).map_err(|fault| failed(&fault))?;
    if name.is_empty() {
        return Err(failed("Reservation must be given"));
    }
    Ok(command(name, Action::Update(request)))
}

pub fn delete(words: &[String]) -> Result<Command, Error> {
    let (entity, name) = match words {
        [word] if let Some(pair) = word.split_once('=') => pair,
        [entity, name] if !entity.contains('=') => (entity.as_str(), name.as_str()),
        _ => return Err(Error::Failed("Proper format is 'delete <ENTITY>=<ID>' or 'delete <ENTITY> <ID>'".into())),
    };
    if abbreviates(entity, "NodeName", 1) {
        let (nodes, action) = (crate::options::update::node_list(name)?, pb::NodeAction::Delete.into());
        return Ok(Command::Update(Box::new(Change::Nodes(pb::NodeChange { nodes, action, ..Default::default() }))));
    }
    if !is_entity(entity) {
        return Err(other_entity(&words[0], "delete", Error::Plain(format!("Invalid deletion entity: {}", words[0]))));
    }
    Ok(command(name.into(), Action::Delete(pb::Empty {})))
}

pub fn help() -> String {
    let keys = KEYS.iter().filter(|(.., key)| *key != Key::Refused).dedup_by(|a, b| a.2 == b.2).map(|key| key.0);
    let flags = FLAGS.iter().map(|flag| flag.0).join(" ");
    format!("  {}\n  Flags: {flags}\n", keys.format(" "))
}
