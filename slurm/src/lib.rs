//! Slurm's dialect to and from Muster's messages: `slurm.conf`, options, hostlists, output and the
//! job environment. Nothing here opens a connection or decides where a job runs.

pub mod calls;
pub mod conf;
pub mod errors;
pub mod file_pattern;
pub mod getopt;
pub mod hostlist;
pub mod job_env;
pub mod label;
pub mod manual;
pub mod multi_prog;
pub mod options;
pub mod output;
pub mod programs;
pub mod request;
pub mod sacct;
pub mod sacctmgr;
pub mod seff;
pub mod size;
pub mod sreport;
pub mod sshare;
pub mod sstat;
pub mod time;
pub mod tres;

/// The release of Slurm whose dialect this is.
pub const SLURM_VERSION: &str = "22.05.8";

/// `SLURM_WORKING_CLUSTER`, which ends with that release's numbers for its protocol and for `select/cons_tres`.
pub fn working_cluster(name: &str, controller: &str) -> String {
    format!("{name}:{controller}:9728:109")
}
