//! Starting a job in its turn, with victims if need be.

use muster_proto::pb::{self, decision};

use super::Pass;
use crate::job::Job;
use crate::planner::board::Spot;
use crate::planner::places::Place;
use crate::planner::prey::{Hunter, Prey};
use crate::planner::turns::Turn;
use crate::planner::victims;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Attempt {
    Started,
    /// It will fit once the runs that are ending have gone.
    Imminent,
    /// It could evict, but may fit in a lesser partition when its turn comes there.
    HeldOff,
    /// Lower tiers' claims were in its way. They are dropped, and the next pass does the rest.
    TookOver,
    /// What it would get is more than its limits allow.
    Limited,
    Failed,
}

impl Pass<'_, '_> {
    pub(super) fn try_start(&mut self, turn: &Turn, job: &Job) -> Attempt {
        let (place, mut quarry) = (self.place(turn), std::mem::take(&mut self.quarry));
        let search = self.search(turn, job);
        let hunter = Hunter::new(self.board.state, &job.patron.qos, place.tier);
        let is_allowed = |spot: &Spot| self.allowances.against_starting(job, spot).is_none();
        let spot_now = |terms| Some(self.allowances.shorten(job, search.now(&terms)?));
        let could_start_at = |place: &Place| {
            let leeway = self.allowances.leeway(job, &place.routes).unwrap_or_default();
            leeway.routes.into_iter().filter_map(spot_now).any(|spot| is_allowed(&spot))
        };
        // The first that its limits allow, or else the first.
        let mut spots = self.leeway.routes.iter().copied().filter_map(spot_now);
        let free =
            spots.next().map(|first| if is_allowed(&first) { first } else { spots.find(is_allowed).unwrap_or(first) });
        let (declined, relents) = (search.declined.get(), search.choosy_until);
        let may_evict = free.is_none() && !declined && self.standings.queue.has_prey_for(hunter);
        let eviction = may_evict.then(|| victims::find(&search, &self.leeway.routes, &mut quarry)).flatten();
        let eviction = eviction.map(|(spot, victims)| (self.allowances.shorten(job, spot), victims));
        let holds_off = eviction.is_some()
            && self.hindsight.may_hold_off(job.id())
            && self.standings.places(&turn.entry)[turn.place + 1..].iter().any(could_start_at);
        self.quarry = quarry;
        if free.as_ref().or(eviction.as_ref().map(|(spot, _)| spot)).is_some_and(|spot| self.is_limited(job, spot)) {
            return Attempt::Limited;
        }

        match (free, eviction) {
            (Some(spot), _) => self.start(turn, job, spot, &[]),
            (_, Some((_, victims))) if victims.is_empty() => Attempt::Imminent,
            _ if holds_off => {
                self.outcome.hindsight.evictors.insert(job.id());
                Attempt::HeldOff
            }
            (_, Some((_, victims))) if victims.iter().any(|prey| !prey.has_run) => self.take_over(&victims),
            (_, Some((spot, victims))) => self.start(turn, job, spot, &victims),
            (None, None) => {
                if declined {
                    self.progress(job).waits_for_switches = true;
                }
                self.wake_at(Some(relents).filter(|&time| time > self.board.now));
                Attempt::Failed
            }
        }
    }

    fn take_over(&mut self, victims: &[Prey]) -> Attempt {
        for prey in victims.iter().filter(|prey| !prey.has_run) {
            self.quarry.take(prey.job());
            self.board.state.job(prey.job()).inspect(|job| self.decide(job, decision::Kind::DropClaim(pb::Empty {})));
        }
        Attempt::TookOver
    }

    pub(super) fn start(&mut self, turn: &Turn, job: &Job, mut spot: Spot, victims: &[Prey]) -> Attempt {
        let (state, site) = (self.board.state, self.board.site);
        let mut evicted = Vec::new();
        for (prey, victim) in victims.iter().filter_map(|prey| Some((prey, state.job(prey.job())?))) {
            for fellow in state.fellow_victims(victim) {
                spot.start = spot.start.max(self.board.evict(fellow, prey.mode));
                self.quarry.take(fellow.id());
            }
            if prey.mode == pb::PreemptMode::Suspend {
                self.note_freed();
            }
            evicted.push(pb::Victim { run: victim.run_id(), mode: prey.mode.into() });
        }
        let terms = self.place(turn).routes.iter().find(|terms| terms.partition == spot.partition);
        let allowed = spot.limit;
        terms.inspect(|terms| self.board.stretch(&mut spot, terms));
        spot = self.allowances.shorten(job, spot);
        if spot.limit != allowed && self.allowances.against_starting(job, &spot).is_some() {
            spot.limit = allowed;
        }
        self.allowances.count(job, &spot, true);
        let backfilled = self.contested.contains(&(spot.partition, spot.access.enclosure()));
        let placement = pb::Placement { backfilled, priority: turn.position.priority(), ..spot.placement(site) };
        if evicted.is_empty() {
            self.board.book(job.id(), &spot);
            self.decide(job, decision::Kind::Start(placement));
        } else {
            self.board.claim(job.id(), &spot);
            self.decide(job, decision::Kind::Preempt(pb::Preemption { placement: Some(placement), victims: evicted }));
            self.preemptions += 1;
        }
        self.shares += spot.portions.len();
        self.progress(job).started += 1;
        self.outcome.hindsight.evictors.remove(&job.id());
        if let Some(array) = job.array_id() {
            *self.array_starts.entry(array).or_default() += 1;
        }
        Attempt::Started
    }
}
