//! Formats and sort keys, as `COMMAND WORD...`. They are used on a few jobs and nodes.

use std::io;

use muster_proto::pb;
use muster_slurm::options::{Error, sacct, sinfo, sprio, squeue};
use muster_slurm::output::format::{Field, Format, Layout, Sort};
use muster_slurm::output::text::Style;
use muster_slurm::output::{job_fields, node_fields, priority, queue, summary};
use muster_slurm::sacct::Printer;

use super::Target;
use super::commands::words;
use crate::corpus::Shared;
use crate::world::{self, SITE, context, uid_of};

pub const FORMATS: Target = Target {
    name: "formats",
    run: |input| _ = run(input),
    samples: &[
        "squeue -r -o <%.18i|%#P%5j -S P,-t",
        "squeue -O jobid:.9|,name:,state",
        "sinfo -o %all -S -c+m",
        "sinfo -N -O nodehost:9,gres",
        "sprio -n -o %.9i%Y",
        "sacct -o jobid%-9,start,state",
        "SLURM_TIME_FORMAT %-5d %b %H:%M",
    ],
    shared: Shared::Commands(&["squeue", "sinfo", "sprio", "sacct"]),
    sources: &["output/*fields*", "output/*fields/*", "sacct/fields", "options/listing"],
    frame: (",", ":"),
};

fn print<R>(fields: &[Field<R>], format: &Format, sort: &str, rows: Vec<R>) {
    let count = rows.len();
    let rows = Sort::parse(fields, sort).apply(rows);
    assert_eq!(rows.len(), count);
    Layout::parse(fields, format).write(&mut io::sink(), true, &rows).unwrap();
}

fn run(input: &[u8]) -> Result<(), Error> {
    let (words, jobs, nodes, style) = (words(input), world::jobs(), world::nodes(), world::style());
    let (args, context) = (&words[1..], context(&[]));
    match words[0].to_str().unwrap_or_default() {
        "squeue" => {
            let options = squeue::parse(args, context, uid_of)?;
            let reply = pb::QueryReply { jobs: jobs.into(), ..Default::default() };
            let rows = queue::rows(&reply, &options.filter().unwrap_or_default(), options.own.expansion, &style);
            print(&job_fields::fields(), &options.format(), options.sort(), rows);
        }
        "sinfo" => {
            let (options, fields) = (sinfo::parse(args, context)?, node_fields::fields());
            let layout = Layout::parse(&fields, &options.format());
            let rows = summary::groups(&SITE, &nodes, &options.own.selection, &layout, &style);
            print(&fields, &options.format(), options.sort(), rows);
        }
        "sprio" => {
            let options = sprio::parse(args, context, uid_of)?;
            let format = options.format(&pb::PriorityConfig::default());
            print(&priority::fields(), &format, options.sort(), priority::rows(&jobs, &[], &style));
        }
        "sacct" => {
            let (options, out) = (sacct::parse(args, context, uid_of, |_| None)?, &mut io::sink());
            let mut printer = Printer::begin(&options, style, &SITE, out).unwrap();
            printer.add(&jobs.map(|job| pb::RunView { job: Some(job), ..Default::default() }), out).unwrap();
            printer.finish(out).unwrap();
        }
        _ => _ = Style { time_format: String::from_utf8_lossy(input).into(), ..style }.instant(world::NOW, ""),
    }
    Ok(())
}
