//! `joined.conf`: the little that the agent of a host without a `slurm.conf` needs to know at its start.

use std::path::{Path, PathBuf};

use muster_proto::pb;

pub const NAME: &str = "joined.conf";

/// The file that an agent reads, given the path of its `slurm.conf`.
pub fn path_in_place_of(slurm_conf: &Path) -> PathBuf {
    let joined = slurm_conf.with_file_name(NAME);
    if !slurm_conf.exists() && joined.exists() { joined } else { slurm_conf.to_owned() }
}

pub fn replica_line(pb::ControllerConfig { name, host, port, raft_port, http_port }: &pb::ControllerConfig) -> String {
    format!("SlurmctldHost={name}({host}) Port={port} RaftPort={raft_port} HttpPort={http_port}")
}

pub fn text(site: &pb::SiteConfig) -> String {
    let mut lines = vec![
        "# Written by `muster join`. The agent gets the rest of the configuration from the replicas.".to_owned(),
        format!("ClusterName={}", site.cluster_name),
    ];
    lines.extend(site.controllers.iter().map(replica_line));
    // Muster's files go in a directory under the one that is set.
    let spool = site.daemons.iter().filter_map(|daemons| daemons.spool_dir.strip_suffix("/muster"));
    lines.extend(spool.map(|dir| format!("SlurmdSpoolDir=\"{dir}/\"")));
    lines.join("\n") + "\n"
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parsed(text: String) -> pb::SiteConfig {
        let files = vec![pb::ConfigFile { path: NAME.into(), content: text.into() }];
        crate::conf::parse(&pb::ConfigFiles { files }).unwrap().site
    }

    #[test]
    fn it_leads_an_agent_where_slurm_conf_would() {
        for spool in ["", "SlurmdSpoolDir=/", "SlurmdSpoolDir=\"/a b/%n/muster\""] {
            let site = parsed(format!("SlurmctldHost=a(::1) Port=1\n{spool}"));
            let read_back = parsed(text(&site));
            assert_eq!((read_back.controllers, read_back.daemons), (site.controllers, site.daemons));
        }
    }
}
