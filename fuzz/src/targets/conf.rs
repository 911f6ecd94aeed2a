//! slurm.conf and the files beside it. They are all in the input, so `Include` never reaches the disk.

use std::collections::HashSet;

use muster_proto::pb;
use muster_slurm::conf;

use super::Target;
use crate::corpus::Shared;

/// With a name after it, this starts the next file.
pub const FILE_MARK: &str = "\n--- ";

pub const CONF: Target = Target {
    name: "conf",
    run,
    samples: &[
        "ClusterName=c\nSlurmctldHost=a(10.0.0.1)\nInclude %c/*.conf\n--- c/x.conf\nProlog=/a \\\n # b\n",
        "SlurmctldHost=h\nNodeName=DEFAULT Features=\"a,b\"\nNodeName=n[1-2] Port=[1,2]\nNodeName=m\n\
         NodeSet=s Feature=a\nDownNodes=m,n1\nPartitionName=DEFAULT AllowQos=q,r\nPartitionName=p Nodes=s,m\n",
        "SlurmctldHost=h\nLicenses=a:1,b\nAccountingStorageTRES=gres/a,cpu\nPriorityWeightTRES=license/b=1,cpu=2\n",
        "SlurmctldHost=h\nSchedulerParameters=a,reserve_depth=2\nPartitionName=p TRESBillingWeights=gres/a=1,mem=.5G\n",
        "SlurmctldHost=h\nGresTypes=gpu,x\nNodeName=n Gres=gpu:1,x:a:2\n\
         --- gres.conf\nName=gpu Type=a File=/d/a,/d/b Cores=0,1\n",
        "SlurmctldHost=h\nTopologyPlugin=tree\nNodeName=n\n--- cgroup.conf\nAllowedRAMSpace=98.5\n\
         --- topology.conf\nSwitchName=a Nodes=n,m\nSwitchName=b Switches=a\n",
    ],
    shared: Shared::Configurations,
    sources: &["conf/**/*"],
    frame: ("\n", "="),
};

fn files(text: &str) -> pb::ConfigFiles {
    let mut parts = text.split(FILE_MARK);
    let main = ("slurm.conf", parts.next().unwrap_or_default());
    let all = std::iter::once(main).chain(parts.map(|part| part.split_once('\n').unwrap_or((part, ""))));
    let file =
        |(name, text): (&str, &str)| pb::ConfigFile { path: format!("/etc/{name}"), content: text.to_owned().into() };
    pb::ConfigFiles { files: all.map(file).collect() }
}

pub fn read(text: &str) -> Result<pb::SiteConfig, conf::Error> {
    conf::parse(&files(text)).map(|parsed| parsed.site)
}

fn run(input: &[u8]) {
    let files = files(&String::from_utf8_lossy(input));
    match conf::check(&files) {
        Ok(parsed) => {
            check(&parsed.site);
            conf::show(&pb::ConfigVersion { site: Some(parsed.site), ..Default::default() });
        }
        Err(error) => assert!(files.files.iter().any(|file| file.path == error.file), "{error} names no file"),
    }
}

/// What the scheduler relies on.
fn check(site: &pb::SiteConfig) {
    let names: HashSet<_> = site.nodes.iter().map(|node| &node.name).collect();
    assert_eq!(names.len(), site.nodes.len());
    for node in &site.nodes {
        assert!((1..=node.sockets * node.cores_per_socket * node.threads_per_core).contains(&node.cpus), "{node:?}");
        assert!(node.reserved_memory < node.memory, "{node:?}");
    }
    let members = site.partitions.iter().flat_map(|partition| &partition.nodes);
    assert!(members.chain(site.switches.iter().flat_map(|switch| &switch.nodes)).all(|name| names.contains(name)));
    assert!(site.partitions.iter().filter(|partition| partition.is_default).count() <= 1);
}
