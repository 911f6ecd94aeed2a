//! The options that sbatch, salloc and srun have gained since Slurm 22.05.

use std::ffi::OsStr;

use itertools::Itertools;

use super::{Action, CONTAINERS, ignored};
use crate::getopt::{NO_SHORT as __, Opt};
use crate::options::values::Arg;
use crate::options::{Error, JobOptions};

const BLOCKS: &str = "Muster has no block topology";

#[rustfmt::skip]
pub(super) fn options<T>() -> impl Iterator<Item = Opt<Action<T>>> {
    [
        Opt::flag(__, "consolidate-segments", Action::Refused(BLOCKS), ""),
        Opt::value(__, "container-id", "ID", Action::Refused(CONTAINERS), ""),
        Opt::value(__, "extra", "TEXT", ignored("Muster neither keeps the text nor picks nodes by it"), ""),
        Opt::value(__, "mem-update", "SPEC", ignored("a job keeps the memory that it started with"), ""),
        Opt::optional(__, "oom-kill-step", "0|1", Action::Partly("1 has no effect", oom_kill_step), "0: a step goes on when a task runs out of memory"),
        Opt::value(__, "resources", "LIST", Action::Refused("Muster has no hierarchical resources"), ""),
        Opt::value(__, "segment", "N", Action::Refused(BLOCKS), ""),
        Opt::flag(__, "spread-segments", Action::Refused(BLOCKS), ""),
        Opt::flag(__, "stepmgr", Action::Job(|_, _| Ok(())), "place steps on the job's first node, as always"),
        Opt::value(__, "tres-bind", "gres/gpu:TYPE", Action::Partly("GRES other than gpu are refused", tres_bind), "as --gpu-bind"),
        Opt::value(__, "tres-per-task", "LIST", Action::Partly("licenses are refused", tres_per_task), "for each task: cpu=N, gres/NAME[:TYPE]=N"),
    ]
    .into_iter()
    .map(Opt::later)
}

fn oom_kill_step(options: &mut JobOptions, arg: &Arg) -> Result<(), Error> {
    if arg.number_or(1u32)? != 0 {
        options.ignore(arg.option, "the kernel kills only one process, and srun -K then ends the step");
    }
    Ok(())
}

/// The older option that a part of this one stands for, by which the checks and the job's steps know it.
fn restate<'a>(options: &mut JobOptions, arg: &Arg<'a>, option: &'static str, value: &'a str) -> Arg<'a> {
    let older = Arg { option, value: Some(OsStr::new(value)), ..*arg };
    options.note(&older);
    older
}

fn tres_bind(options: &mut JobOptions, arg: &Arg) -> Result<(), Error> {
    let text = arg.str()?;
    let binding = text.strip_prefix("gres/gpu:").or(text.strip_prefix("gres:gpu:")).filter(|rest| !rest.contains('+'));
    let binding = binding.ok_or_else(|| Error::unsupported(&format!("tres-bind={text}"), "only GPUs are bound"))?;
    let binding = binding.replacen("map:", "map_gpu:", 1).replacen("mask:", "mask_gpu:", 1);
    options.gpu_binding = Some(restate(options, arg, "gpu-bind", &binding).gpu_binding()?);
    Ok(())
}

/// Releases differ on whether `=` or `:` comes before a count, and on `/` or `:` after `gres`.
fn tres_per_task(options: &mut JobOptions, arg: &Arg) -> Result<(), Error> {
    let mut gres = Vec::new();
    for item in arg.str()?.split(',').map(str::trim) {
        let (kind, rest) = item.split_once(['/', ':', '=']).ok_or_else(|| arg.invalid())?;
        match kind.to_ascii_lowercase().as_str() {
            "cpu" => options.request.cpus_per_task = Some(restate(options, arg, "cpus-per-task", rest).positive()?),
            "gres" => gres.push(rest.replace('=', ":")),
            "license" => return Err(Error::unsupported("tres-per-task=license", "--licenses counts them for the job")),
            _ => return Err(arg.invalid()),
        }
    }
    let gpus = gres.iter().filter_map(|gres| gres.strip_prefix("gpu:")).join(",");
    if !gpus.is_empty() {
        restate(options, arg, "gpus-per-task", &gpus);
    }
    if !gres.is_empty() {
        options.request.gres_per_task = Some(gres.join(","));
    }
    Ok(())
}
