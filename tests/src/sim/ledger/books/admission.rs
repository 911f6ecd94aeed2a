//! A job is let in only under its own association, with a QOS that it may have, and within the limits on submissions.
//! It is turned away only for one of these.

use muster_proto::pb;

use super::directory::Directory;
use super::rules::{Rule, Rules};
use super::usage::Sums;
use super::{Binding, Queued, Step, in_no_order};
use crate::sim::accounting::{HIGH, NOVICE, OFFICE, user_name};
use crate::sim::ledger::{Check, Ledger, Wish};

fn size(wish: &Wish) -> u64 {
    wish.array.map_or(1, |(size, _)| size.into())
}

/// The one for its partition goes before the general one.
fn association_for(uid: u32, wish: &Wish, directory: &Directory) -> Option<u64> {
    let find = |partition: &str| directory.find(wish.account.unwrap_or(OFFICE), &user_name(uid), partition);
    find(&wish.partition.name()).or_else(|| find("")).map(|association| association.id)
}

/// The first limit on submissions that leaves no room for the job beside so many tasks of each of the others.
fn crowded<'a>(rules: &'a Rules, job: &Queued, others: &[(&Queued, u64)], directory: &Directory) -> Option<&'a Rule> {
    rules.all.iter().filter(|rule| rule.is_on_submissions()).find(|rule| {
        let queued = others.iter().filter(|(other, _)| rule.group.has(other, directory)).map(|(_, tasks)| tasks);
        (queued.sum::<u64>() + size(&job.wish)) as f64 > rule.most
    })
}

fn unfinished(job: &Queued) -> u64 {
    if job.record.state().is_finished() { 0 } else { job.tasks() }
}

impl Ledger {
    pub(super) fn check_admissions(&mut self, step: &Step, asked: &[String]) {
        asked.iter().for_each(|name| self.note_if_refusable(step, name));
        let is_first_record = |job: &Queued| [0, job.record.id].contains(&job.record.array_id);
        let new: Vec<_> = step.written().filter(|(old, job)| old.is_none() && is_first_record(job)).collect();
        if new.is_empty() {
            return;
        }
        let stayed = step.before.jobs.iter().filter_map(|(id, old)| {
            let job = step.after.jobs.get(id)?;
            let is_same =
                (old.record.restarts, old.binding.association) == (job.record.restarts, job.binding.association);
            is_same.then(|| (job.as_ref(), unfinished(old).min(unfinished(job))))
        });
        let stayed: Vec<_> = stayed.collect();
        let new: Vec<_> = new.into_iter().map(|(_, job)| (job, unfinished(job))).collect();
        for &(job, _) in &new {
            let Binding { uid, association, .. } = job.binding;
            if step.directories.iter().all(|it| association_for(uid, &job.wish, it) != Some(association)) {
                self.fail(Check::Admission, format!("{} is given association {association}", job.name));
            }
            if self.lacks_qos(uid, &job.wish) {
                self.fail(Check::Admission, format!("{} is let in with a QOS that its owner lacks", job.name));
            }
        }
        let excess = in_no_order(new, |(job, _), earlier| {
            step.always(|directory| {
                let rules = Rules::of(job, directory, step.accounting);
                let rule = crowded(&rules, job, &[&stayed[..], earlier].concat(), directory)?;
                Some(format!("{} is let in against {rule}", job.name))
            })
        });
        excess.into_iter().for_each(|cause| self.fail(Check::Admission, cause));
    }

    fn note_if_refusable(&mut self, step: &Step, name: &str) {
        let Some((uid, wish)) = self.jobs.by_name.get(name).map(|job| (job.uid, &job.wish)) else { return };
        let most = step.before.jobs.values().map(|job| (job.as_ref(), unfinished(job)));
        let arrived = step.written().filter(|(old, _)| old.is_none_or(|old| unfinished(old) == 0));
        let most: Vec<_> = most.chain(arrived.map(|(_, job)| (job, job.tasks()))).collect();
        let partner = self.partner(name).map(|partner| self.jobs.by_name[&partner].wish.clone());
        let is_refusable = step.directories.iter().any(|directory| {
            let queued = |wish: &Wish| {
                let association = association_for(uid, wish, directory).unwrap_or(0);
                let (binding, record) = (Binding { uid, association, reservation: 0 }, pb::JobRecord::default());
                Queued { name: name.to_owned(), wish: wish.clone(), binding, record }
            };
            let (job, partner) = (queued(wish), partner.as_ref().map(queued));
            let most: Vec<_> = most.iter().copied().chain(partner.iter().map(|partner| (partner, 1))).collect();
            let rules = Rules::of(&job, directory, step.accounting);
            let is_too_big = |need| !rules.broken(need, &[], &Sums::default()).is_empty();
            crowded(&rules, &job, &most, directory).is_some()
                || (rules.denies && job.options(0).into_iter().any(is_too_big))
        });
        self.books.refusable.extend(is_refusable.then(|| name.to_owned()));
    }

    fn lacks_qos(&self, uid: u32, wish: &Wish) -> bool {
        self.site.accounting.is_some_and(|it| it.enforces_qos()) && uid == NOVICE && wish.qos() == HIGH
    }

    /// Whether the accounts or a reservation gave cause to refuse the submission.
    pub fn is_fair_refusal(&self, name: &str, cause: pb::Cause) -> bool {
        use pb::Cause::*;
        let job = &self.jobs.by_name[name];
        match cause {
            AccountingPolicy => {
                self.books.refusable.contains(name)
                    || self.partner(name).is_some_and(|it| self.books.refusable.contains(&it))
            }
            InvalidQos => self.lacks_qos(job.uid, &job.wish),
            // It may have gone or changed since its name was read.
            InvalidReservation | ReservationAccessDenied | NodeConfigUnavailable | InvalidLicense => {
                job.wish.reservation.is_some()
            }
            _ => false,
        }
    }
}
