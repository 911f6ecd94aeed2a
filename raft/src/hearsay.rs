//! What the other members have said of themselves, and whether their digests agree with ours.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use bytes::Bytes;
use tokio::time::Instant;

use crate::machine::Digest;
use crate::status::{Divergence, Waiting};
use crate::types::{MemberId, Membership};
use crate::wire::{Checkpoint, Greeting};

/// A member that lags by more entries than this is compared once it has caught up.
const DIGESTS_KEPT: usize = 8192;

pub(crate) struct Heard {
    pub at: Instant,
    data: Bytes,
    /// Our term at the time.
    term: u64,
    feature_level: u32,
    checkpoint: Option<Checkpoint>,
    differs_at: Option<u64>,
}

#[derive(Default)]
pub(crate) struct Hearsay {
    pub members: BTreeMap<MemberId, Heard>,
    pub waiting: Option<Waiting>,
    /// This replica's latest, by rising index.
    digests: VecDeque<(u64, Digest)>,
}

impl Hearsay {
    pub(crate) fn note_digest(&mut self, index: u64, digest: Digest) {
        // Those before a snapshot are of a state that is gone.
        if self.digests.back().is_some_and(|&(last, _)| last + 1 != index) {
            self.digests.clear();
        }
        if self.digests.len() == DIGESTS_KEPT {
            self.digests.pop_front();
        }
        self.digests.push_back((index, digest));
    }

    fn digest_at(&self, index: u64) -> Option<&(u64, Digest)> {
        self.digests.get(usize::try_from(index.checked_sub(self.digests.front()?.0)?).ok()?)
    }

    /// Our digest at `wanted` if that is known, and otherwise the latest.
    pub(crate) fn checkpoint(&self, wanted: Option<u64>) -> Option<Checkpoint> {
        let &(index, digest) = wanted.and_then(|index| self.digest_at(index)).or(self.digests.back())?;
        // A newcomer is at 0 both before and after the first entry.
        (index > 0).then(|| Checkpoint { index, digest: Bytes::copy_from_slice(&digest.0) })
    }

    pub(crate) fn hear(&mut self, greeting: &Greeting, term: u64) {
        let (earlier, mut differs_at) = match self.members.remove(&greeting.member) {
            Some(heard) => (heard.checkpoint, heard.differs_at),
            None => (None, None),
        };
        // A member that is always ahead can only be compared on what it said the last time.
        for theirs in earlier.iter().chain(&greeting.checkpoint) {
            if let Some((index, ours)) = self.digest_at(theirs.index) {
                differs_at = (theirs.digest != ours.0[..]).then(|| differs_at.unwrap_or(*index));
            }
        }
        let Greeting { member, data, feature_level, checkpoint, .. } = greeting.clone();
        self.members.insert(member, Heard { at: Instant::now(), data, term, feature_level, checkpoint, differs_at });
    }

    /// What `member` has said in this term.
    pub(crate) fn feature_level(&self, member: MemberId, term: u64) -> Option<u32> {
        self.members.get(&member).filter(|heard| heard.term == term).map(|heard| heard.feature_level)
    }

    /// What `member` has said `recently`. Older data may have been overtaken under another leader.
    pub(crate) fn current_data(&self, member: MemberId, recently: Duration) -> Option<Bytes> {
        self.members.get(&member).filter(|heard| heard.at.elapsed() < recently).map(|heard| heard.data.clone())
    }

    pub(crate) fn divergences(&self, membership: &Membership) -> Vec<Divergence> {
        let differing = membership.nodes().filter_map(|(id, seat)| {
            let index = self.members.get(id)?.differs_at?;
            Some(Divergence { with: seat.name.clone(), index })
        });
        let mut differing: Vec<_> = differing.collect();
        differing.sort();
        differing
    }
}
