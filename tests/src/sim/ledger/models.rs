//! The parts of the API whose histories are checked, each as a single copy of its data would behave.

use std::collections::BTreeSet;
use std::time::Duration;

use super::linear::{History, Model, Operation};
use crate::sim::site::LICENSES;

#[derive(Default)]
pub struct Histories {
    /// Every submission.
    pub ids: History<JobIds>,
    /// The comment of one held job.
    pub comment: History<Register<0>>,
    /// The count of the varied license.
    pub licenses: History<Register<LICENSES>>,
    /// One user's held jobs.
    pub queue: History<Queue>,
}

impl Histories {
    pub(super) fn check(&self) -> Result<(), String> {
        let verdicts = [
            ("job ids", self.ids.check()),
            ("comment", self.comment.check()),
            ("license count", self.licenses.check()),
            ("queue", self.queue.check()),
        ];
        verdicts.into_iter().try_for_each(|(what, verdict)| verdict.map_err(|cause| format!("{what}: {cause}")))
    }

    pub(super) fn counts(&self) -> impl Iterator<Item = (String, u64)> + use<> {
        fn count<M: Model>(what: &str, history: &History<M>) -> [(String, u64); 2] {
            let answered = history.operations.iter().filter(|operation| operation.answer.is_some()).count();
            let unknown = history.operations.len() - answered;
            [(format!("{what} calls answered"), answered as u64), (format!("{what} calls unknown"), unknown as u64)]
        }
        [count("comment", &self.comment), count("license", &self.licenses), count("queue", &self.queue)]
            .into_iter()
            .flatten()
    }

    /// The highest count that the varied license may have had at `time` or later.
    pub(super) fn most_licenses_since(&self, time: Duration) -> u64 {
        let answered = |operation: &Operation<_>| operation.answer.as_ref().map(|(moment, _)| *moment);
        let writes = || {
            self.licenses.operations.iter().filter_map(|operation| match operation.call {
                Access::Write(count) => Some((count, operation.called, answered(operation))),
                Access::Read => None,
            })
        };
        // What was answered before this write was called had been replaced by `time`.
        let last = writes()
            .filter(|(_, _, answered)| answered.is_some_and(|(_, at)| at < time))
            .map(|(_, called, _)| called)
            .max();
        let standing = writes().filter(|&(_, _, answered)| answered.is_none() || answered > last);
        standing.map(|(count, ..)| count).chain(last.is_none().then_some(LICENSES)).max().unwrap_or(LICENSES)
    }
}

/// The last id given out. Ids rise, so none is reused.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct JobIds(u64);

impl Model for JobIds {
    type Call = String;
    type Reply = u64;

    fn after(&self, _: &String, id: Option<&u64>) -> Option<Self> {
        id.map_or(Some(self.clone()), |&id| (id > self.0).then_some(Self(id)))
    }
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Register<const FIRST: u64>(u64);

impl<const FIRST: u64> Default for Register<FIRST> {
    fn default() -> Self {
        Self(FIRST)
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Access {
    Read,
    Write(u64),
}

impl<const FIRST: u64> Model for Register<FIRST> {
    type Call = Access;
    /// The value read or written. None if the cluster knew of no such thing.
    type Reply = Option<u64>;

    fn after(&self, access: &Access, reply: Option<&Option<u64>>) -> Option<Self> {
        let value = if let Access::Write(value) = access { *value } else { self.0 };
        reply.is_none_or(|reply| *reply == Some(value)).then_some(Self(value))
    }
}

/// The names of the jobs that wait.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Queue(BTreeSet<String>);

#[derive(Clone, Debug)]
pub enum QueueCall {
    Submit(String),
    Cancel(String),
    List,
}

#[derive(Debug, PartialEq)]
pub enum QueueReply {
    Done,
    Refused,
    /// In order of name.
    Waiting(Vec<String>),
}

impl Model for Queue {
    type Call = QueueCall;
    type Reply = QueueReply;

    fn after(&self, call: &QueueCall, reply: Option<&QueueReply>) -> Option<Self> {
        let mut names = self.0.clone();
        let done_if = |changed| if changed { QueueReply::Done } else { QueueReply::Refused };
        let expected = match call {
            QueueCall::Submit(name) => done_if(names.insert(name.clone())),
            QueueCall::Cancel(name) => done_if(names.remove(name)),
            QueueCall::List => QueueReply::Waiting(names.iter().cloned().collect()),
        };
        reply.is_none_or(|reply| *reply == expected).then_some(Self(names))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    /// Plays words such as `a:w1`, which is client a's call, and `a=1`, which is its answer.
    fn check<M: Model>(events: &str, call: fn(&str) -> M::Call, reply: fn(&str) -> M::Reply) -> Result<(), String> {
        let (mut history, mut tickets) = (History::<M>::default(), BTreeMap::new());
        for event in events.split_whitespace() {
            match event.split_at(2) {
                (head, text) if head.ends_with(':') => drop(tickets.insert(&head[..1], history.call(call(text)))),
                (head, text) => history.answer(tickets[&head[..1]], reply(text)),
            }
        }
        history.check()
    }

    fn register(events: &str) -> Result<(), String> {
        let access = |text: &str| text[1..].parse().map_or(Access::Read, Access::Write);
        check::<Register<0>>(events, access, |text| text.parse().ok())
    }

    fn queue(events: &str) -> bool {
        let call = |text: &str| match text.split_at(1) {
            ("+", name) => QueueCall::Submit(name.into()),
            ("-", name) => QueueCall::Cancel(name.into()),
            _ => QueueCall::List,
        };
        let reply = |text: &str| match text {
            "done" => QueueReply::Done,
            "refused" => QueueReply::Refused,
            names => QueueReply::Waiting(names.chars().map(String::from).collect()),
        };
        check::<Queue>(events, call, reply).is_ok()
    }

    #[test]
    fn overlapping_calls_may_take_effect_in_any_order() {
        for good in
            ["", "a:w1 a=1 b:r b=1", "a:w1 b:r b=0 b:r b=1 a=1", "a:w1 b:w2 a=1 b=2 c:r c=1", "b:r a:w1 a=1 b=0"]
        {
            assert_eq!(register(good), Ok(()), "{good}");
        }
    }

    #[test]
    fn stale_lost_and_invented_values_are_refused() {
        let bad = [
            "a:w1 a=1 b:r b=0",
            "a:w1 b:r b=1 c:r c=0 a=1",
            "a:w1 b:w2 a=1 b=2 c:r c=1 c:r c=2",
            "b:r b=1 a:w1 a=1",
            "a:r a=7",
            "a:w1 a=refused",
        ];
        bad.into_iter().for_each(|bad| assert!(register(bad).is_err(), "{bad}"));
    }

    #[test]
    fn an_unknown_call_takes_effect_late_or_never_but_only_once() {
        assert_eq!(register("a:w1 b:r b=0 b:w2 b=2 b:r b=2"), Ok(()));
        assert_eq!(register("a:w1 b:w2 b=2 b:r b=2 b:r b=1"), Ok(()));
        assert!(register("a:w1 b:r b=1 b:w2 b=2 b:r b=1").is_err());
        assert!(register("b:r b=1 a:w1").is_err());
    }

    #[test]
    fn a_failure_names_the_answer_to_blame() {
        let cause = register("a:w1 a=1 a:w2 a=2 b:r b=1 b:r b=2").unwrap_err();
        assert!(cause.starts_with("nothing explains Some(1) ") && cause.contains("Read"), "{cause}");
    }

    #[test]
    fn a_queue_neither_loses_nor_repeats_a_job() {
        assert!(queue("a:+x b:+y b=done c:? c=y a=done a:-x b:-x b=done a=refused c:? c=y"));
        assert!(queue("a:+x c:? c= c:? c=x"));
        assert!(!queue("a:+x a=done c:? c="));
        assert!(!queue("a:+x a=done c:? c=xx"));
        assert!(!queue("a:+x a=done a:-x b:-x a=done b=done"));
        assert!(!queue("a:+x a=done a:-x a=done c:? c=x"));
    }

    #[test]
    fn job_ids_rise() {
        let ids = |events| check::<JobIds>(events, str::to_owned, |text| text.parse().unwrap()).is_ok();
        assert!(ids("a:x b:y c:z a=3 b=1 a:w a=4"));
        assert!(!ids("a:x a=2 b:y b=1"));
        assert!(!ids("a:x b:y a=1 b=1"));
    }
}
