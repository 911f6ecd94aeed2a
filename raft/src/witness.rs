//! Catches a store that went back in time, which only others can know.
//!
//! Every replica remembers how far each member's disk is known to have come: its term, and the last
//! committed entry that it held. Neither ever goes back on a sound disk. These marks travel with
//! appends, votes and greetings, and a replica checks its own before it acts on the message.

use std::collections::BTreeMap;
use std::io;

use parking_lot::Mutex;

use crate::codec::{get_meta, put_meta};
use crate::store::{ReadView, Store};
use crate::types::MemberId;
use crate::wire::{Mark, Marks};

const MARKS_KEY: &[u8] = b"marks";

impl Mark {
    /// Says whether it rose.
    fn raise(&mut self, to: Self) -> bool {
        let raised = Self { term: self.term.max(to.term), index: self.index.max(to.index) };
        std::mem::replace(self, raised) != raised
    }
}

#[derive(Default)]
pub(crate) struct Witness(Mutex<Knowledge>);

#[derive(Default)]
struct Knowledge {
    /// The most that this replica's store has held. Raised before anything is acknowledged.
    own: Mark,
    members: BTreeMap<MemberId, Mark>,
    unsaved: bool,
}

impl Witness {
    pub(crate) fn load(&self, store: &dyn ReadView) -> io::Result<()> {
        self.0.lock().members = get_meta::<Marks>(store, MARKS_KEY)?.unwrap_or_default().members;
        Ok(())
    }

    /// Stores the marks, less those of the `removed`, if any has risen.
    pub(crate) fn save(&self, store: &dyn Store, removed: &[MemberId]) -> io::Result<()> {
        {
            let mut known = self.0.lock();
            known.members.retain(|member, _| !removed.contains(member));
            if !std::mem::take(&mut known.unsaved) {
                return Ok(());
            }
        }
        store.write(vec![put_meta(MARKS_KEY, &self.marks())])
    }

    pub(crate) fn own(&self) -> Mark {
        self.0.lock().own
    }

    pub(crate) fn raise_own(&self, term: u64, index: u64) {
        self.0.lock().own.raise(Mark { term, index });
    }

    pub(crate) fn note(&self, member: MemberId, mark: Mark) {
        let mut known = self.0.lock();
        let risen = known.members.entry(member).or_default().raise(mark);
        known.unsaved |= risen;
    }

    pub(crate) fn marks(&self) -> Marks {
        Marks { members: self.0.lock().members.clone() }
    }

    /// Takes in another's marks, and says whether this replica, `own`, holds all that they credit it with.
    pub(crate) fn bears_out(&self, own: MemberId, marks: &Marks) -> bool {
        marks.members.iter().for_each(|(&member, &mark)| self.note(member, mark));
        marks.members.get(&own).is_none_or(|&credited| !self.own().raise(credited))
    }
}
