//! The lines of `jobcomp/filetxt`.

use itertools::Itertools;
use muster_proto::pb::{self, JobState};
use muster_proto::tres::{self, Tres};
use muster_proto::{NORMAL_QOS, UNLIMITED, step};

use super::job::{Job, state_names};
use super::text::{self, Style, or_null};
use crate::tres::{amount, tracked};

/// For a run that has ended, or a job that ended without one. It ends with a space and a newline.
pub fn line(run: &pb::RunView, site: &pb::SiteConfig, style: &Style) -> String {
    let Some(view) = &run.job else { return String::new() };
    let job = Job::new(view, style);
    let (record, request, owner) = (job.record, job.request(), job.owner());
    let time = |at| style.instant(at, "unknown");
    let ended = job.run().map(|run| run.stopped).filter(|&stopped| stopped != 0).unwrap_or(record.ended);
    let state = match job.state() {
        evicted @ (JobState::Preempted | JobState::NodeFail) => evicted,
        _ if run.requeued => JobState::Pending,
        state => state,
    };
    let limit = match job.time_limit() {
        UNLIMITED => "UNLIMITED".to_owned(),
        seconds => seconds.div_ceil(60).to_string(),
    };
    let mut fields = vec![
        ("JobId", record.id.to_string()),
        ("UserId", format!("{}({})", job.user(), owner.uid)),
        ("GroupId", format!("{}({})", job.group(), owner.gid)),
        ("Name", request.name().to_owned()),
        ("JobState", state_names(state).0.to_owned()),
        ("Partition", job.partition()),
        ("TimeLimit", limit),
        ("StartTime", time(job.run().map_or(ended, |run| run.started))),
        ("EndTime", time(ended)),
        ("NodeList", or_null(job.nodes())),
        ("NodeCnt", job.shares().len().to_string()),
        ("ProcCnt", job.shares().iter().map(|share| u64::from(share.cpus)).sum::<u64>().to_string()),
        ("WorkDir", request.work_dir().to_owned()),
        ("ReservationName", request.reservation().to_owned()),
        ("Tres", in_order_of_id(&asked(&job), site)),
        ("Account", request.account().to_owned()),
        ("QOS", text::or(request.qos(), NORMAL_QOS)),
        ("WcKey", request.wckey().to_owned()),
        ("Cluster", site.cluster_name.clone()),
        ("SubmitTime", time(record.submitted)),
        ("EligibleTime", time(record.eligible.max(record.not_before))),
    ];
    if let Some(task) = record.tasks.as_ref().and_then(pb::TaskSet::only) {
        fields.extend([("ArrayJobId", record.array_id.to_string()), ("ArrayTaskId", task.to_string())]);
    }
    let exits = run.steps.iter().filter(|step| step.id != step::BATCH).filter_map(|step| step.exit);
    let derived = exits.max_by_key(|exit| (exit.code, exit.signal)).unwrap_or_default();
    let exit = |pb::Exit { code, signal }| format!("{code}:{signal}");
    fields.extend([("DerivedExitCode", exit(derived)), ("ExitCode", exit(job.exit()))]);
    format!("{} \n", fields.iter().map(|(key, value)| format!("{key}={}", one_field(value))).join(" "))
}

fn asked(job: &Job) -> Tres {
    let mut asked = job.view.asked.as_ref().unwrap_or(job.footprint()).tres();
    let licenses = job.parsed().and_then(|parsed| parsed.licenses.as_ref());
    tres::add_licenses(&mut asked, licenses.iter().flat_map(|request| &request.licenses));
    asked
}

fn in_order_of_id(amounts: &Tres, site: &pb::SiteConfig) -> String {
    let shown = |(_, name): (u32, &str)| Some(format!("{name}={}", amount(name, *amounts.get(name)?)));
    tracked(site).into_iter().filter_map(shown).join(",")
}

/// A value may have spaces, so none of its later words may look like a field.
fn one_field(value: &str) -> String {
    let value = text::clean(value);
    let (first, rest) = value.split_at(value.find(char::is_whitespace).unwrap_or(value.len()));
    format!("{first}{}", rest.replace('=', "?"))
}
