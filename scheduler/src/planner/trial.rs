//! `sbatch --test-only`: a pass over a copy of the state with one more job in it.

use std::cell::Cell;

use muster_proto::pb::{self, Cause, decision};
use muster_proto::{JobId, Timestamp};

use super::Planner;
use super::board::Board;
use super::pass::{Haste, Outcome};
use super::search::Search;
use crate::demand::Demand;
use crate::event::{Event, JobEvent};
use crate::job::Job;

impl Planner {
    /// Jobs ahead that hold no reservation are left out of the estimate.
    pub fn trial(&mut self, now: Timestamp, command: pb::UserCommand) -> Result<pb::Trial, pb::Refusal> {
        let (state, id) = self.state.with_trial(command)?;
        if state.pause().is_some() {
            return Err(Cause::NodeConfigUnavailable.because("an administrator has paused the scheduling"));
        }
        let mut planner = self.clone();
        planner.observe(&state, &[Event::Job(id, JobEvent::Submitted)]);
        let standings = planner.standings(now);
        let (outcome, mut board) = planner.pass(&standings, Some(id), Haste::Never, &mut || false);
        let trial =
            |start, placement| pb::Trial { job_id: id.0, start, placement: Some(placement), victims: Vec::new() };

        if let Some(leader) = state.job(id).filter(|job| job.is_component()) {
            let unplanned = "its components cannot be planned together now: one is held back, or they do not fit";
            let found = together(leader, &outcome, &board).ok_or(Cause::NodeConfigUnavailable.because(unplanned));
            return found.map(|(start, placement)| trial(start, placement));
        }
        match outcome.decisions.into_iter().find(|decision| decision.job == id.0).and_then(|decision| decision.kind) {
            Some(decision::Kind::Start(placement)) => return Ok(trial(board.now, placement)),
            Some(decision::Kind::Preempt(pb::Preemption { placement: Some(placement), victims })) => {
                let victims = victims.iter().filter_map(|victim| Some(victim.run?.job)).collect();
                return Ok(pb::Trial { victims, ..trial(board.now, placement) });
            }
            _ => {}
        }
        if let Some((_, spot)) = outcome.progress.get(&id).and_then(|progress| progress.reserved.first()) {
            return Ok(trial(spot.start, spot.placement(board.site)));
        }

        // It is held back, or its partitions are closed: say where it would go once that is over.
        let job = state.job(id).ok_or(Cause::InvalidJobId)?;
        let shape = job.shape.as_ref().ok_or(Cause::InvalidRequest)?;
        if !shape.can_ever_run() {
            return Err(shape.refusal(board.site));
        }
        board.read_licenses(&shape.demand().licenses);
        let search = Search {
            board: &board,
            topology: &self.topology,
            demand: shape.demand(),
            uid: job.uid,
            qos: &job.patron.qos,
            kept: &[],
            choosy_until: 0,
            declined: Cell::new(false),
        };
        let routes: Vec<_> = shape
            .routes()
            .iter()
            .filter(|route| route.obstacle.is_none())
            .map(|route| state.reservations().adapt(route.terms, job.reservation))
            .collect();
        let opens = state.reservations().confining(job.reservation).map_or(0, |own| own.start);
        let starts = board.now.max(job.record.not_before).max(opens)..Timestamp::MAX;
        let spot = search.earliest(&routes, starts.clone()).ok_or_else(|| {
            let unhurried = Demand { deadline: None, ..shape.demand().clone() };
            if (Search { demand: &unhurried, ..search }).earliest(&routes, starts).is_some() {
                return Cause::InvalidTimeLimit.because("it could not start soon enough to end by its deadline");
            }
            Cause::NodeConfigUnavailable.because("too few of the nodes or licenses that it needs are in service")
        })?;
        Ok(trial(spot.start, spot.placement(board.site)))
    }
}

/// When a heterogeneous job would start, and its leader's placement with the shares of all its components.
fn together(leader: &Job, outcome: &Outcome, board: &Board) -> Option<(Timestamp, pb::Placement)> {
    let planned = |id| match outcome.decisions.iter().find(|decision| decision.job == id).and_then(|d| d.kind.as_ref())
    {
        Some(decision::Kind::Start(placement)) => Some((board.now, placement.clone())),
        _ => {
            outcome.progress.get(&JobId(id))?.reserved.first().map(|(_, spot)| (spot.start, spot.placement(board.site)))
        }
    };
    let mut all = leader.record.component_ids().map(planned);
    let first = all.next()??;
    all.try_fold(first, |(start, mut whole), part| {
        whole.shares.extend(part?.1.shares);
        Some((start, whole))
    })
}
