//! What srun tells each node of a step.

use std::net::SocketAddr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use itertools::Itertools;
use muster_proto::pb::{self, Mpi, StepLaunch, StepPlan, StepShare};
use muster_slurm::job_env::Variables;
use muster_slurm::options::Error;
use muster_slurm::options::srun::Srun;
use muster_slurm::{hostlist, job_env, multi_prog};

use super::part::Part;
use super::streams::Streams;
use crate::slurm::submission::read_file;

/// What is the same for every node of a part.
#[derive(Clone)]
pub struct Launch(StepLaunch);

/// Before a job is asked for, so that a wrong name costs no wait.
pub fn read_programs_file(srun: &Srun) -> Result<Option<Vec<u8>>, Error> {
    let Some(name) = srun.command.first().filter(|_| srun.multi_prog).map(Path::new) else { return Ok(None) };
    if !name.exists() {
        return Err(Error::Failed(format!("Could not open multi_prog config file {}", name.display())));
    }
    read_file(name, multi_prog::FILE_BYTES).map(Some)
}

fn program(srun: &Srun) -> pb::Program {
    let arguments = srun.command.iter().map(|word| word.as_bytes().to_vec().into()).collect();
    pb::Program { arguments, ..Default::default() }
}

impl Launch {
    /// `plan` has the nodes of all the step's parts.
    pub fn new(
        Part { srun, exported, outline }: &Part,
        plan: &StepPlan,
        streams: &Streams,
        local: SocketAddr,
        programs_file: Option<&[u8]>,
    ) -> Result<Self, Error> {
        let tasks = plan.tasks();
        let programs = match programs_file {
            Some(content) => multi_prog::parse(content, &srun.command[1..], tasks)?,
            None => vec![program(srun)],
        };
        let mpi = srun.mpi.unwrap_or(outline.steps.as_ref().map_or(Mpi::None, pb::StepConfig::default_mpi));
        // A shell has no use for a PMI server, and would pass its variables to every program typed into it.
        let mpi = if srun.step.interactive { Mpi::None } else { mpi };
        let mut rank_nodes = vec![0; if mpi == Mpi::None { 0 } else { tasks as usize }];
        for (place, share) in plan.shares.iter().enumerate() {
            share
                .ranks
                .iter()
                .for_each(|&rank| rank_nodes.get_mut(rank as usize).into_iter().for_each(|node| *node = place as u32));
        }

        let (job, umask) = (outline.job.clone().unwrap_or_default(), srun.job.request.umask());
        let mut env =
            job_env::step(&job, &outline.cluster_name, plan, srun, srun.job_id.is_none(), &exported.variables);
        for name in ["SLURM_LAUNCH_NODE_IPADDR", "SLURM_SRUN_COMM_HOST"] {
            env.set(name, local.ip().to_string());
        }
        for name in ["SLURM_SRUN_COMM_PORT", "SLURM_STEP_LAUNCHER_PORT"] {
            env.set(name, local.port().to_string());
        }
        env.set("SLURM_UMASK", format!("{umask:04o}"));
        if let Some(size) = streams.terminal {
            env.set("SLURM_PTY_WIN_ROW", size.rows.to_string());
            env.set("SLURM_PTY_WIN_COL", size.columns.to_string());
        }

        let [stdin, stdout, stderr] = streams.routes.clone();
        let mut launch = StepLaunch {
            id: plan.id,
            nodes: hostlist::compress(plan.shares.iter().map(|share| &share.node)),
            tasks,
            rank_nodes,
            programs,
            environment: Some(pb::Environment { variables: env.into_entries(), ..exported.clone() }),
            work_dir: srun.job.request.work_dir().into(),
            umask,
            stdin,
            stdout,
            stderr,
            terminal: streams.terminal,
            mpi: mpi.into(),
            ..srun.launch.clone()
        };
        if srun.job_id.is_none() {
            // They are the job's, which its supervisors keep.
            (launch.time_limit, launch.warning_signal) = (0, None);
        }
        Ok(Self(launch))
    }

    /// Makes it the launch of the part with this id, in a step of several.
    pub fn join(&mut self, parts: &[Part], plans: &[StepPlan], whole: &StepPlan, id: u32) {
        let program = |(part, plan): (&Part, &StepPlan)| {
            let ranks = plan.shares.iter().flat_map(|share| &share.ranks).copied().sorted_unstable();
            pb::Program { ranks: Some(pb::TaskSet::from_ascending(ranks)), ..program(&part.srun) }
        };
        let mut env = self.variables();
        job_env::all_parts(&mut env, whole);
        if parts[0].srun.job_id.is_none() {
            job_env::components(&mut env, &parts.iter().map(Part::job).collect_vec());
        }
        let launch = &mut self.0;
        launch.environment.get_or_insert_default().variables = env.into_entries();
        launch.programs = parts.iter().zip(plans).map(program).collect();
        launch.first_part = Some(pb::StepId { job: parts[0].job_id(), step: whole.id });
        launch.id = id;
    }

    pub fn for_node(&self, place: usize, share: &StepShare) -> StepLaunch {
        StepLaunch { position: place as u32, share: Some(share.clone()), ..self.0.clone() }
    }

    pub fn variables(&self) -> Variables {
        Variables::from_entries(self.0.environment.as_ref().map_or(&[], |env| &env.variables))
    }
}
