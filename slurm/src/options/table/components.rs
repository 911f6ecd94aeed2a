//! How the options of sbatch, salloc and srun fall to the components of a heterogeneous job or step.

use std::collections::BTreeMap;
use std::ffi::OsString;

use itertools::Itertools;
use muster_proto::limits;
use muster_proto::pb::JobRequest;

use crate::getopt::{self, Given, Opt, Order, Parsed};
use crate::job_env::GROUP_SUFFIX;
use crate::options::{Context, Error, JobOptions};

/// The options that also hold for the components after the one that has them.
const CARRIED: &str = "account acctg-freq begin chdir cluster-constraint comment deadline delay-boot dependency \
    distribution error exclude export export-file get-user-env gid hold ignore-pbs input job-name mcs-label mem \
    msg-timeout nice no-kill no-requeue open-mode output priority profile propagate qos reboot requeue reservation \
    signal slurmd-debug task-epilog task-prolog time time-min uid unbuffered wait-all-nodes wckey";

/// The options that are for the command, in whichever component they stand.
const FOR_ALL: &str = "bell clusters disable-status epilog help immediate jobid kill-command kill-on-bad-exit label mpi \
    no-bell no-shell parsable prolog pty quiet quit-on-interrupt test-only usage verbose version wait wrap";

fn is_in(list: &str, option: &str) -> bool {
    list.split(' ').any(|listed| listed == option)
}

fn copy<'t, T>(given: &Given<'t, T>) -> Given<'t, T> {
    Given { opt: given.opt, value: given.value.clone() }
}

/// Reads options up to each separator, which `find` looks for among the operands that follow them.
pub(in crate::options) fn split<'t, T>(
    table: &'t [Opt<T>],
    args: &[OsString],
    find: impl Fn(&[OsString]) -> Option<usize>,
) -> Result<Vec<Parsed<'t, T>>, Error> {
    let mut pieces = vec![getopt::parse(table, args, Order::BeforeOperands)?];
    while let Some((at, last)) = pieces.last_mut().and_then(|last| Some((find(&last.operands)?, last))) {
        let rest = last.operands.split_off(at);
        pieces.push(getopt::parse(table, &rest[1..], Order::BeforeOperands)?);
        check_count(pieces.len())?;
    }
    Ok(pieces)
}

/// For a command line on which only the last component has operands.
pub(in crate::options) fn leading_colon(operands: &[OsString]) -> Option<usize> {
    operands.first().filter(|word| *word == ":").map(|_| 0)
}

pub(in crate::options) fn check_count(count: usize) -> Result<(), Error> {
    match count <= limits::COMPONENTS {
        true => Ok(()),
        false => Err(Error::Failed(format!("A job may have at most {} components", limits::COMPONENTS))),
    }
}

/// Of the options that a component has, those that the next one starts from. `own` are the next one's.
pub(in crate::options) fn carried<'a, 't: 'a, T: 't>(
    earlier: impl IntoIterator<Item = &'a Given<'t, T>>,
    own: impl IntoIterator<Item = &'a Given<'t, T>>,
) -> Vec<Given<'t, T>> {
    let has_memory = own.into_iter().any(|given| given.opt.long.starts_with("mem-per-"));
    let is_carried = |long: &str| is_in(CARRIED, long) && !(has_memory && long == "mem");
    let latest = earlier.into_iter().filter(|given| is_carried(given.opt.long)).collect_vec().into_iter().rev();
    latest.unique_by(|given| given.opt.long).map(copy).collect_vec().into_iter().rev().collect()
}

/// Those options of the pieces that are for the command.
pub(in crate::options) fn for_all<'t, T>(pieces: &[Parsed<'t, T>]) -> Vec<Given<'t, T>> {
    pieces.iter().flat_map(|piece| &piece.options).filter(|given| is_in(FOR_ALL, given.opt.long)).map(copy).collect()
}

/// All the options of each piece of a command line, in the order that they apply.
pub(in crate::options) fn settle<'t, T>(pieces: &[Parsed<'t, T>]) -> Vec<Vec<Given<'t, T>>> {
    let mut settled: Vec<Vec<Given<T>>> = Vec::new();
    for piece in pieces {
        let mut options = carried(settled.last().into_iter().flatten(), &piece.options);
        options.extend(piece.options.iter().map(copy));
        options.extend(for_all(pieces).into_iter().filter(|_| pieces.len() > 1));
        settled.push(options);
    }
    settled
}

impl JobOptions {
    /// Makes these the options of a heterogeneous job whose further components are those, if there are any.
    pub(in crate::options) fn lead(&mut self, others: Vec<Self>) {
        if others.is_empty() {
            return;
        }
        let grouped = [&*self].into_iter().chain(&others).enumerate().flat_map(|(offset, each)| {
            each.for_steps.iter().map(move |(name, value)| (format!("{name}{GROUP_SUFFIX}{offset}"), value.clone()))
        });
        self.for_steps.extend(grouped.collect_vec());
        for other in others {
            self.warn_of_leaders_options(&other.request);
            self.warnings.extend(other.warnings);
            self.request.components.push(other.request);
        }
        self.warnings = std::mem::take(&mut self.warnings).into_iter().unique().collect();
    }

    fn warn_of_leaders_options(&mut self, later: &JobRequest) {
        let first = &self.request;
        let differing = [
            ("--requeue or --no-requeue", later.requeue != first.requeue),
            ("--mail-type", later.mail_type.is_some() && later.mail_type != first.mail_type),
            ("--mail-user", later.mail_user.is_some() && later.mail_user != first.mail_user),
            ("--input", later.stdin != first.stdin),
            ("--output", later.stdout != first.stdout),
            ("--error", later.stderr != first.stderr),
        ];
        let warning = |(option, _)| format!("{option} has no effect after the first component");
        self.warnings.extend(differing.into_iter().filter(|(_, differs)| *differs).map(warning));
    }
}

impl Context<'_> {
    /// The variables as they would be if the surrounding heterogeneous job were that component alone.
    pub(in crate::options) fn variables_of_component(&self, offset: u32) -> Vec<(OsString, OsString)> {
        let grouped = self.variables.iter().filter_map(|(name, value)| {
            let (plain, group) = name.to_str()?.rsplit_once(GROUP_SUFFIX)?;
            Some((plain, (group.parse() == Ok(offset)).then_some(value)))
        });
        let mut own = BTreeMap::<&str, Option<&OsString>>::new();
        for (name, value) in grouped {
            let known = own.entry(name).or_default();
            *known = known.or(value);
        }
        let rest = self.variables.iter().filter(|(name, _)| name.to_str().is_none_or(|name| !own.contains_key(name)));
        rest.cloned().chain(own.iter().filter_map(|(&name, &value)| Some((name.into(), value?.clone())))).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::options::tests::{context, variables, words};
    use crate::options::{salloc, sbatch, srun};

    fn submit(header: &str, environment: &str, line: &str) -> Result<JobOptions, Error> {
        let (variables, script) = (variables(environment), format!("#!/bin/sh\n{header}\ntrue\n"));
        sbatch::CommandLine::parse(&words(line), context(&variables))?.with_script(script.as_bytes())
    }

    /// Each component's name, partition, tasks, CPUs per task and memory.
    fn outline(first: &JobRequest) -> String {
        let one = |it: &JobRequest| {
            let memory = it.memory.map_or(0, |memory| memory.mebibytes);
            format!("{} {:?} n{} c{} m{memory}", it.name(), it.partitions(), it.tasks(), it.cpus_per_task())
        };
        [first].into_iter().chain(&first.components).map(one).join(", ").replace('"', "'")
    }

    #[test]
    fn some_options_carry_over_as_in_slurm() {
        let two = "#SBATCH -n2 -J a -p p --mem=5\n#SBATCH hetjob\n#SBATCH -n3";
        for (header, environment, line, expected) in [
            (two, "", "", "a 'p' n2 c0 m5, a '' n3 c0 m5"),
            (two, "SBATCH_PARTITION=v", "-c2", "a 'v' n2 c2 m5, a 'v' n3 c2 m5"),
            (two, "", "-c2 : -J x --mem-per-cpu=7", "a 'p' n2 c2 m5, x '' n3 c0 m7"),
            (two, "", ": -J x : -n4 job : y", "a 'p' n2 c0 m5, x '' n3 c0 m5, x '' n4 c0 m5"),
            ("#SBATCH PackJob -c2\n#SBATCH -J z hetjob", "", "", "sbatch '' n0 c0 m0, z '' n0 c2 m0, z '' n0 c0 m0"),
            ("#SBATCH -J hetjob", "", "--comment : -n2", "hetjob '' n2 c0 m0"),
        ] {
            assert_eq!(outline(&submit(header, environment, line).unwrap().request), expected, "{header} {line}");
        }
        let job = salloc::parse(&words("-J a -n1 : -c2 --no-shell"), context(&[])).unwrap().job;
        assert_eq!(outline(&job.request), "a '' n1 c0 m0, a '' n0 c2 m0");
        assert_eq!(job.request.kind(), muster_proto::pb::JobKind::Detached);
    }

    #[test]
    fn the_commands_own_options_stand_anywhere() {
        let options = submit("", "", "-n1 : --parsable -m cyclic --wrap true").unwrap();
        assert!(options.parsable && options.request.name() == "wrap");
        assert_eq!(options.for_steps, [("SLURM_DISTRIBUTION_HET_GROUP_1".into(), Some("cyclic".into()))]);
        assert!(submit("#SBATCH hetjob\n#SBATCH --wait", "", "").unwrap().wait);
        assert_eq!(submit("", "", &": ".repeat(127)).unwrap().request.components.len(), 127);
        let too_many = submit("", "", &": ".repeat(128)).unwrap_err();
        assert!(too_many.report("sbatch").contains("at most 128 components"));
    }

    #[test]
    fn what_only_the_leader_can_have_is_warned_of_elsewhere() {
        let warnings = |line| submit("", "", line).unwrap().warnings;
        assert_eq!(warnings("--no-requeue --mail-type=END -o a : -n2"), [""; 0]);
        assert_eq!(warnings("-o a : -o b"), ["--output has no effect after the first component"]);
        assert_eq!(warnings("-n1 : --no-requeue --mail-type=END").len(), 2);
    }

    #[test]
    fn each_part_of_a_step_inherits_from_its_own_component() {
        let job = variables(
            "SLURM_JOB_ID=7 SLURM_HET_SIZE=3 SLURM_NTASKS=1 SLURM_NTASKS_HET_GROUP_0=1 SLURM_NTASKS_HET_GROUP_1=8",
        );
        let read = |line: &str| {
            let first = srun::parse(&words(line), context(&job)).map_err(|error| error.report("srun"))?;
            let part = |it: &srun::Srun| {
                format!("{} {:?} {}", it.group, it.step.tasks, it.command.join(" ".as_ref()).display())
            };
            Ok::<_, String>([&first].into_iter().chain(&first.others).map(part).join(", "))
        };
        for (line, expected) in [
            ("a :", "0 Some(1) a :"),
            ("a x : b : c", "0 Some(1) a x, 1 Some(8) b, 2 None c"),
            ("-n2 : b", "0 Some(2) b, 1 Some(8) b"),
            ("--het-group=1-2 a : --pack-group=0 b", "0 Some(1) b, 1 Some(8) a, 2 None a"),
        ] {
            assert_eq!(read(line).unwrap(), expected);
        }
        for (line, fault) in [
            ("--het-group=1 a : b", "Duplicate het groups"),
            ("--het-group=2-1 a", "Invalid --het-group value: 2-1"),
            ("--het-group=0-4000000000 a", "Invalid --het-group value"),
            ("a : -n1", "No command given"),
            ("-i x a : -i y b", "--input must be the same"),
        ] {
            assert!(read(line).unwrap_err().contains(fault), "{line}");
        }
    }
}
