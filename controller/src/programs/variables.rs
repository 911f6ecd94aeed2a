//! What the leader's programs are told of a job, in Slurm's variables.

use std::collections::BTreeMap;

use muster_proto::pb;
use muster_slurm::{file_pattern, hostlist};

/// A user must not keep a program from starting with text that no environment can hold.
const TEXT_BYTES: usize = 16 << 10;

pub(super) struct Variables(pub BTreeMap<&'static str, String>);

impl Variables {
    pub fn of(cluster: &str, job: &pb::JobView) -> Self {
        let mut variables = Self(BTreeMap::new());
        variables.set("SLURM_CLUSTER_NAME", cluster);
        job.record.iter().for_each(|record| variables.add_record(record));
        job.spec.iter().flat_map(|spec| &spec.owner).for_each(|owner| variables.add_owner(owner));
        job.spec.iter().flat_map(|spec| &spec.request).for_each(|request| variables.add_request(request, job));
        if let Some(array) = &job.array {
            variables.set("SLURM_ARRAY_TASK_COUNT", array.count);
            variables.set("SLURM_ARRAY_TASK_MIN", array.min);
            variables.set("SLURM_ARRAY_TASK_MAX", array.max);
            variables.set("SLURM_ARRAY_TASK_STEP", array.step);
        }
        variables
    }

    pub fn set(&mut self, name: &'static str, value: impl ToString) {
        self.0.insert(name, value.to_string());
    }

    fn set_text(&mut self, name: &'static str, text: &str) {
        if !text.is_empty() {
            self.set(name, text[..text.floor_char_boundary(TEXT_BYTES)].replace('\0', "?"));
        }
    }

    fn add_record(&mut self, record: &pb::JobRecord) {
        self.set("SLURM_JOB_ID", record.id);
        self.set("SLURM_JOBID", record.id);
        self.set("SLURM_JOB_RESTART_COUNT", record.restarts);
        if let Some(component) = record.component {
            self.set("SLURM_HET_JOB_ID", record.leader());
            self.set("SLURM_HET_JOB_OFFSET", component.offset);
        }
        if let Some(task) = record.tasks.as_ref().and_then(pb::TaskSet::first) {
            self.set("SLURM_ARRAY_JOB_ID", record.array_id);
            self.set("SLURM_ARRAY_TASK_ID", task);
        }
        if let Some(placement) = record.run.as_ref().and_then(|run| run.placement.as_ref()) {
            self.set("SLURM_JOB_PARTITION", &placement.partition);
            self.set("SLURM_JOB_NODELIST", hostlist::compress(placement.shares.iter().map(|share| &share.node)));
            self.set("SLURM_JOB_NUM_NODES", placement.shares.len());
        }
    }

    fn add_owner(&mut self, owner: &pb::User) {
        self.set("SLURM_JOB_UID", owner.uid);
        self.set("SLURM_JOB_GID", owner.gid);
        self.set_text("SLURM_JOB_USER", &owner.name);
        self.set_text("SLURM_JOB_GROUP", &owner.group);
    }

    fn add_request(&mut self, request: &pb::JobRequest, job: &pb::JobView) {
        self.set_text("SLURM_JOB_NAME", request.name());
        self.set_text("SLURM_JOB_ACCOUNT", request.account());
        self.set_text("SLURM_JOB_QOS", request.qos());
        self.set_text("SLURM_WCKEY", request.wckey());
        self.set_text("SLURM_JOB_COMMENT", request.comment());
        self.set_text("SLURM_JOB_CONSTRAINTS", request.constraint());
        self.set_text("SLURM_JOB_LICENSES", request.licenses());
        self.set_text("SLURM_JOB_WORK_DIR", request.work_dir());
        if request.kind() == pb::JobKind::Batch {
            self.set_text("SLURM_JOB_STDIN", &file_pattern::stdin_path(job, None).to_string_lossy());
            self.set_text("SLURM_JOB_STDOUT", &file_pattern::stdout_path(job, None).to_string_lossy());
            self.set_text("SLURM_JOB_STDERR", &file_pattern::stderr_path(job, None).to_string_lossy());
        }
    }

    pub fn add_exit(&mut self, job: &pb::JobView) {
        let pb::Exit { code, signal } = exit(job);
        // As wait(2) gives it.
        self.set("SLURM_JOB_EXIT_CODE", if signal != 0 { signal & 0x7f } else { (code & 0xff) << 8 });
        self.set("SLURM_JOB_EXIT_CODE2", format!("{code}:{signal}"));
    }
}

pub(super) fn exit(job: &pb::JobView) -> pb::Exit {
    job.record.as_ref().and_then(|record| record.run.as_ref()?.exit).unwrap_or_default()
}
