//! What `squeue` and `scontrol` show of a job beyond its plain view.

use muster_proto::{JobId, Seconds, pb};

use crate::job::Job;
use crate::state::State;

impl State {
    /// With `details`, a job that has started also tells what it asked for.
    pub fn listed_job(&self, id: JobId, details: bool) -> Option<pb::JobView> {
        let (job, mut view) = (self.job(id)?, self.job_view(id)?);
        if job.record.run.is_some() {
            view.asked = job.shape.as_ref().filter(|_| details).map(|shape| shape.footprint(&self.site));
        } else if let Some(limit) = self.limit_in_first_partition(job, &view) {
            view.footprint.get_or_insert_default().time_limit = limit;
        }
        Some(view)
    }

    /// A shape is shared by jobs that list their partitions in any order, and Slurm goes by the first.
    fn limit_in_first_partition(&self, job: &Job, view: &pb::JobView) -> Option<Seconds> {
        let [first, _, ..] = &view.spec.as_ref()?.parsed.as_ref()?.partitions.as_ref()?.names[..] else { return None };
        let index = self.site.partition_index(first)?;
        let route = job.shape.as_ref()?.routes().iter().find(|route| route.terms.partition == index)?;
        route.obstacle.is_none().then_some(route.terms.time_limit)
    }
}
