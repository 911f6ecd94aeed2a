//! Decides whether concurrent calls are linearizable: whether each can be given an instant between its
//! call and its answer, so that in that order a single copy of the data would have answered the same.
//!
//! A call without an answer may take effect at any later time, or never. The search is Wing and Gong's,
//! and visits no pair of a set of calls and a state twice.

use std::collections::BTreeSet;
use std::fmt::Debug;
use std::time::Duration;

use crate::sim::standin::clock::now;

/// The single copy. It begins as its default.
pub trait Model: Clone + Default + Ord {
    type Call: Debug;
    type Reply: Debug;

    /// The state after `call`, unless it could not have been answered so. Without a reply, any will do.
    fn after(&self, call: &Self::Call, reply: Option<&Self::Reply>) -> Option<Self>;
}

#[derive(Clone, Copy)]
pub struct Ticket(usize);

/// A place in the order of a history's events, with the time.
pub type Moment = (u64, Duration);

pub struct Operation<M: Model> {
    pub call: M::Call,
    pub called: Moment,
    pub answer: Option<(Moment, M::Reply)>,
}

#[derive(Default)]
pub struct History<M: Model> {
    pub operations: Vec<Operation<M>>,
    events: u64,
}

impl<M: Model> History<M> {
    fn moment(&mut self) -> Moment {
        self.events += 1;
        (self.events, now())
    }

    pub fn call(&mut self, call: M::Call) -> Ticket {
        let called = self.moment();
        self.operations.push(Operation { call, called, answer: None });
        Ticket(self.operations.len() - 1)
    }

    pub fn answer(&mut self, ticket: Ticket, reply: M::Reply) {
        self.operations[ticket.0].answer = Some((self.moment(), reply));
    }

    /// If no order will do, names the answer that none gets past.
    pub fn check(&self) -> Result<(), String> {
        let mut open = vec![(vec![false; self.operations.len()], M::default())];
        let mut visited = BTreeSet::new();
        let mut furthest = None;
        while let Some((done, state)) = open.pop() {
            let left = || self.operations.iter().enumerate().filter(|(index, _)| !done[*index]);
            let answers = left().filter_map(|(index, operation)| Some((operation.answer.as_ref()?.0, index)));
            // Whatever was called after this answer must take effect after it.
            let Some(next_answer) = answers.min() else { return Ok(()) };
            furthest = furthest.max(Some(next_answer));
            let mut candidates: Vec<_> = left().filter(|(_, operation)| operation.called < next_answer.0).collect();
            // Answered calls go on the stack last, to be tried first.
            candidates.sort_by_key(|(_, operation)| operation.answer.is_some());
            for (index, operation) in candidates {
                let reply = operation.answer.as_ref().map(|(_, reply)| reply);
                // An unanswered call that would change nothing here need never take effect.
                if let Some(next) = state.after(&operation.call, reply).filter(|next| reply.is_some() || *next != state)
                {
                    let mut done = done.clone();
                    done[index] = true;
                    if visited.insert((done.clone(), next.clone())) {
                        open.push((done, next));
                    }
                }
            }
        }
        let ((_, answered), index) = furthest.expect("an empty history is linearizable");
        let Operation { call, called: (_, called), answer } = &self.operations[index];
        let reply = answer.as_ref().map(|(_, reply)| reply).expect("it was answered");
        Err(format!("nothing explains {reply:?} at {answered:.3?}, in answer to {call:?} at {called:.3?}"))
    }
}
