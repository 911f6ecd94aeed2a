//! The rows and fields of `sprio`.

use itertools::Itertools;
use muster_proto::pb;

use super::format::Field;
use super::job::Job;
use super::text::Style;

pub enum Row<'a> {
    Job(Job<'a>, &'a pb::PriorityParts),
    /// The one line of `sprio -w`.
    Weights(&'a pb::PriorityConfig),
}

/// A row for each eligible pending job in each of its partitions, or in those of `partitions`.
pub fn rows<'a>(views: &'a [pb::JobView], partitions: &[String], style: &'a Style) -> Vec<Row<'a>> {
    let jobs = views
        .iter()
        .map(|view| Job::new(view, style))
        .filter(|job| job.is_pending() && job.record.eligible != 0 && job.eligible() != 0);
    let rows = jobs.flat_map(|job| {
        let parts = job
            .outlook()
            .priorities
            .iter()
            .filter(|parts| partitions.is_empty() || partitions.contains(&parts.partition));
        parts.map(move |parts| Row::Job(job.clone(), parts))
    });
    rows.collect()
}

/// Unless `long`, only the factors that have a weight are shown.
pub fn default_format(config: &pb::PriorityConfig, long: bool, normalized: bool, with_user: bool) -> String {
    let damped = !config.user_damping.is_empty();
    let columns = [
        (true, "%.15i %9r", "%.15i %9r"),
        (long || with_user, " %.8u", " %.8u"),
        (true, " %.10Y %.10S", " %10y"),
        (long || config.age_weight > 0, " %.10A", " %10a"),
        (long || config.association_weight > 0, " %.10B", " %10b"),
        (long || config.fair_share_weight > 0, " %.10F", " %10f"),
        (long || config.size_weight > 0, " %.10J", " %10j"),
        (long || config.partition_weight > 0, " %.10P", " %10p"),
        (long || config.qos_weight > 0, " %.10Q", " %10q"),
        (long, " %.11N", ""),
        (long || !config.tres_weights.is_empty(), " %.20T", " %20t"),
        (damped, " %.10k %.10d", " %10k %10d"),
    ];
    columns.iter().filter(|column| column.0).map(|column| if normalized { column.2 } else { column.1 }).collect()
}

impl Row<'_> {
    /// A value that only jobs have.
    fn of_job(&self, text: impl Fn(&Job, &pb::PriorityParts) -> String) -> String {
        match self {
            Self::Job(job, parts) => text(job, parts),
            Self::Weights(_) => String::new(),
        }
    }

    fn rank(&self, number: impl Fn(&pb::PriorityParts) -> i128) -> i128 {
        if let Self::Job(_, parts) = self { number(parts) } else { 0 }
    }

    fn term(&self, normalized: bool, pick: Pick) -> String {
        match self {
            Self::Weights(config) => pick.1(config).to_string(),
            Self::Job(_, parts) if normalized => format!("{:.7}", pick.0(parts).map_or(0.0, |term| term.factor)),
            Self::Job(_, parts) => format!("{:.0}", pick.0(parts).map_or(0.0, |term| term.points.trunc())),
        }
    }

    fn tres(&self, normalized: bool) -> String {
        match self {
            Self::Weights(config) => config.tres_weights.iter().map(|w| format!("{}={}", w.tres, w.value())).join(","),
            Self::Job(_, parts) => {
                let asked = parts.tres.iter().filter(|term| term.factor != 0.0);
                let value = |t: &pb::PriorityTerm| {
                    if normalized { format!("{:.2}", t.factor) } else { format!("{:.0}", t.points) }
                };
                asked.map(|term| format!("{}={}", term.tres, value(term))).join(",")
            }
        }
    }
}

/// Finds a factor in a job's priority, and its weight in the configuration.
type Pick = (fn(&pb::PriorityParts) -> Option<&pb::PriorityTerm>, fn(&pb::PriorityConfig) -> u32);

const AGE: Pick = (|parts| parts.age.as_ref(), |config| config.age_weight);
const SIZE: Pick = (|parts| parts.size.as_ref(), |config| config.size_weight);
const PARTITION: Pick = (|parts| parts.partition_factor.as_ref(), |config| config.partition_weight);
const ASSOCIATION: Pick = (|parts| parts.association.as_ref(), |config| config.association_weight);
const FAIR_SHARE: Pick = (|parts| parts.fair_share.as_ref(), |config| config.fair_share_weight);
const QOS: Pick = (|parts| parts.qos.as_ref(), |config| config.qos_weight);

#[rustfmt::skip]
pub fn fields<'a>() -> Vec<Field<Row<'a>>> {
    let field = |letter, header, text| Field::<Row<'a>>::new(letter, "", header, text);
    vec![
        field('a', "AGE", |r| r.term(true, AGE)),
        field('A', "AGE", |r| r.term(false, AGE)).natural(),
        field('b', "ASSOC", |r| r.term(true, ASSOCIATION)),
        field('B', "ASSOC", |r| r.term(false, ASSOCIATION)).natural(),
        field('d', "DAMPING", |r| r.of_job(|_, p| format!("{:.3}", if p.user_rank == 0 { 1.0 } else { p.damping }))),
        field('D', "UNDAMPED", |r| r.of_job(|_, p| p.undamped.to_string())).natural(),
        field('f', "FAIRSHARE", |r| r.term(true, FAIR_SHARE)),
        field('F', "FAIRSHARE", |r| r.term(false, FAIR_SHARE)).natural(),
        field('i', "JOBID", |r| if let Row::Job(job, _) = r { job.record.id.to_string() } else { "Weights".into() }).natural(),
        field('j', "JOBSIZE", |r| r.term(true, SIZE)),
        field('J', "JOBSIZE", |r| r.term(false, SIZE)).natural(),
        field('k', "USER_RANK", |r| r.of_job(|_, p| p.user_rank.to_string())).natural(),
        field('N', "NICE", |r| r.of_job(|_, p| p.nice.to_string())).by(|r| r.rank(|p| p.nice.into())),
        field('p', "PARTITION", |r| r.term(true, PARTITION)),
        field('P', "PARTITION", |r| r.term(false, PARTITION)).natural(),
        field('q', "QOS", |r| r.term(true, QOS)),
        field('Q', "QOS", |r| r.term(false, QOS)).natural(),
        field('r', "PARTITION", |r| r.of_job(|_, p| p.partition.clone())),
        field('S', "SITE", |r| u8::from(matches!(r, Row::Weights(_))).to_string()),
        field('t', "TRES", |r| r.tres(true)),
        field('T', "TRES", |r| r.tres(false)).by(|r| r.rank(|p| p.tres.iter().map(|term| term.points).sum::<f64>() as i128)),
        field('u', "USER", |r| r.of_job(|job, _| job.user())),
        field('y', "PRIORITY", |r| r.of_job(|_, p| format!("{:.14}", f64::from(p.priority) / f64::from(u32::MAX)))).by(|r| r.rank(|p| p.priority.into())),
        field('Y', "PRIORITY", |r| r.of_job(|_, p| p.priority.to_string())).by(|r| r.rank(|p| p.priority.into())),
    ]
}
