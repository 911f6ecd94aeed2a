//! Command lines, as `[NAME=VALUE...] COMMAND WORD...` with a tab for a blank within a word, and `#SBATCH` lines.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use itertools::Itertools;
use muster_proto::pb::{self, change_request::Change};
use muster_slurm::conf;
use muster_slurm::options::{self, Error, export, salloc, sbatch, scancel, scontrol, script, srun};

use super::Target;
use super::values::check_request;
use crate::corpus::Shared;
use crate::world::{self, context, uid_of};

pub const DIRECTIVES: Target = Target {
    name: "directives",
    run: |script| check_batch(&[], &[], script),
    samples: &["#!/bin/sh\n#SBATCH -HN1-2 --mem=4GB -J 'a b' # c\n\n#SBATCH hetjob\n#SBATCH -t 1-0\nx\n"],
    shared: Shared::Scripts,
    sources: &["options/sbatch*", "options/sbatch/*", "options/table/*", "options/values", "options/layout"],
    frame: ("\n#SBATCH --", "="),
};

pub const SUBMITTING: Target = Target {
    name: "submitting",
    run,
    samples: &[
        "SBATCH_GPUS=a:1,2 sbatch --export=A,B=1 --mail-type=END,FAIL --signal=B:USR1@9 job x",
        "SLURM_JOB_ID=1 srun -n2 -marbitrary -wn[1-2]*2,m --cpu-bind=v,mask_cpu:0xf*2,3 x",
        "srun -G2 --cpus-per-gpu=2 --gpu-bind=map_gpu:0,1 x : -n1 y",
        "SLURM_JOB_ID=1 SLURM_HET_SIZE=3 srun --het-group=0-1,2 x",
        "salloc -K -I5 --begin=noon --switches=1@5 sh",
    ],
    shared: Shared::Commands(&["sbatch", "srun", "salloc"]),
    sources: &[
        "options/sbatch*",
        "options/salloc*",
        "options/s[abr][alu]*/*",
        "options/table/*",
        "options/values",
        "options/layout",
    ],
    frame: (" --", "="),
};

pub const CONTROLLING: Target = Target {
    name: "controlling",
    run,
    samples: &[
        "scontrol create res start=now dur=1-0 nodes=n[1-2] users=a,b flags=daily,flex tres=license/a=1,cpu=2",
        "scontrol update res=r users-=a,+b duration+=5 licenses=a:2,b corecnt=1,2",
        "scontrol update job=1,2_3 TimeLimit+=5 Name=a\tb",
        "scontrol update part=cpu Nodes-=n1,n2 MaxTime=5 AllowQos=a,b",
        "scontrol reboot ASAP reason=x n[1-2]",
        "scancel -s USR1 -w n1 -t PD,R 1_[2-3] 4.0",
        "squeue -j 1,2 -u alice,b -w n1",
        "sinfo -t idle&drain -n n1",
        "sprio -j1",
        "sacct -j 1.0,2_3 -s R,CD -S now-1day -i 1-2k",
        "sreport -T cpu,mem user top start=0101 users=a,b",
        "sshare -u a,b -A c",
        "sstat -j 1.0,2",
        "sattach --output-filter=1 1.0",
        "sbcast -j 1 -s 4k a b",
        "seff 1_2",
    ],
    shared: Shared::Commands(&["scontrol", "scancel", "squeue", "sinfo", "sprio", "sacct", "sshare"]),
    sources: &["options/s[ceipqst]*", "options/sacct", "options/sreport", "options/scontrol/*", "options/update"],
    frame: (" ", "="),
};

pub fn words(line: &[u8]) -> Vec<OsString> {
    let word = |word: &[u8]| word.iter().map(|&byte| if byte == b'\t' { b' ' } else { byte }).collect_vec();
    line.split(|&byte| byte == b' ').map(|each| OsStr::from_bytes(&word(each)).into()).collect()
}

/// What sbatch would submit.
pub fn batch(args: &[OsString], variables: &[(OsString, OsString)], text: &[u8]) -> Result<pb::JobRequest, Error> {
    let mut options = sbatch::CommandLine::parse(args, context(variables))?.with_script(script::check(text)?)?;
    export::select(&mut options, None, variables)?;
    Ok(options.request)
}

fn check_batch(args: &[OsString], variables: &[(OsString, OsString)], script: &[u8]) {
    report(batch(args, variables, script).map(|request| check_request(&request)));
}

fn report<T>(result: Result<T, Error>) {
    assert!(result.err().is_none_or(|error| !error.report("command").is_empty()));
}

fn run(input: &[u8]) {
    let words = words(input);
    let variable = |word: &OsString| word.to_str()?.split_once('=').map(|(name, value)| (name.into(), value.into()));
    let variables: Vec<(OsString, OsString)> = words.iter().map_while(variable).collect();
    let Some((command, args)) = words[variables.len()..].split_first() else { return };
    let context = context(&variables);
    match command.to_str().unwrap_or_default() {
        "sbatch" => check_batch(args, &variables, b"#!/bin/sh\n"),
        // It would read the host's file for a node list with a slash.
        "srun" if !input.contains(&b'/') => report(srun::parse(args, context)),
        "salloc" => report(salloc::parse(args, context)),
        "scontrol" => report(scontrol::parse(args, context).map(|(_, command)| update_partition(command))),
        "scancel" => report(scancel::parse(args, context, uid_of)),
        "squeue" => report(options::squeue::parse(args, context, uid_of)),
        "sinfo" => report(options::sinfo::parse(args, context)),
        "sprio" => report(options::sprio::parse(args, context, uid_of)),
        "sacct" => report(options::sacct::parse(args, context, uid_of, |name| name.parse().ok())),
        "sreport" => report(options::sreport::parse(args, context)),
        "sshare" => report(options::sshare::parse(args, context)),
        "sstat" => report(options::sstat::parse(args)),
        "sattach" => report(options::sattach::parse(args)),
        "sbcast" => report(options::sbcast::parse(args, context)),
        "seff" => report(options::seff::parse(args, context)),
        _ => {}
    }
}

/// A partition's settings are parsed by the replica.
fn update_partition(command: scontrol::Command) {
    if let scontrol::Command::Update(change) = command
        && let Change::Partition(change) = *change
        && let Ok(partition) = conf::update_partition(&world::SITE, &change)
    {
        assert!(partition.nodes.iter().all(|name| world::SITE.nodes.iter().any(|node| node.name == *name)));
    }
}
