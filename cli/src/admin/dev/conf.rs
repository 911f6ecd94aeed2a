//! The files of `DIR/etc`: the user's own, adapted, and the defaults for what those leave out.

use std::fs;
use std::path::{Component, Path, PathBuf};

use anyhow::{Result, anyhow, ensure};
use itertools::Itertools;
use muster_proto::pb;
use muster_slurm::conf;
use nix::unistd::{User, geteuid, gethostname};

use super::Shape;
use super::adapt::{Adapter, relocate_includes};
use super::layout::Layout;
use super::ports::LOOPBACK;

const MAIN: &str = "slurm.conf";
const COMPANIONS: [&str; 3] = ["gres.conf", "topology.conf", "cgroup.conf"];
const DEFAULT_NODES: u16 = 2;

/// Checked, and not yet written.
pub struct Configuration {
    pub site: pb::SiteConfig,
    files: pb::ConfigFiles,
}

impl Configuration {
    pub fn new(layout: &Layout, shape: &Shape, controllers: &[pb::ControllerConfig]) -> Result<Self> {
        let originals = match &shape.conf {
            Some(path) => conf::read_files(path)?.files,
            None => vec![pb::ConfigFile::default()],
        };
        let host = gethostname()?;
        let host = host.to_string_lossy();
        let here = format!(" NodeHostname={} NodeAddr={LOOPBACK}", host.split('.').next().unwrap_or_default());

        let mut adapter = Adapter::default();
        let mut files = copy(layout, &originals, |text| adapter.adapt(text, &here));
        let own_lines = files[0].content.iter().filter(|&&byte| byte == b'\n').count();
        let added = added_lines(layout, shape, controllers, &adapter, &here)?.join("\n");
        let gap = if own_lines > 0 { "\n" } else { "" };
        files[0].content = [&files[0].content, gap.as_bytes(), added.as_bytes(), b"\n"].concat().into();

        let files = pb::ConfigFiles { files };
        let blame = |mut error: conf::Error| {
            if error.file == files.files[0].path && error.line > own_lines {
                let line = added.lines().nth(error.line - own_lines - 1 - gap.len()).unwrap_or_default();
                return format!("{}, in the line `{line}` that `muster dev` adds", error.cause);
            }
            for (copy, original) in files.files.iter().zip(&originals).filter(|_| shape.conf.is_some()) {
                error.cause = error.cause.replace(&copy.path, &original.path);
                if error.file == copy.path {
                    error.file = original.path.clone();
                }
            }
            error.to_string()
        };
        let parsed = conf::parse(&files).map_err(|error| anyhow!(blame(error)))?;
        let on_loopback = parsed.site.nodes.iter().all(|node| node.address == LOOPBACK);
        ensure!(
            parsed.site.controllers == controllers && on_loopback,
            "{} sets hosts or addresses in a way that `muster dev` cannot ignore; leave them out",
            originals[0].path
        );

        let mut warnings: Vec<_> = parsed.warnings.into_iter().map(blame).collect();
        if !adapter.ignored.is_empty() {
            warnings.push(format!("a development cluster ignores {}", adapter.ignored.iter().join(", ")));
        }
        if parsed.site.power.is_some() {
            warnings.push("SuspendProgram and ResumeProgram will really be run, with these nodes' names".into());
        }
        if shape.nodes.is_some() && adapter.sets("NodeName") {
            warnings.push(format!("--nodes has no effect, since {} has NodeName lines", originals[0].path));
        }
        warnings.iter().for_each(|warning| eprintln!("muster: warning: {warning}"));
        Ok(Self { site: parsed.site, files })
    }

    pub fn write(&self) -> Result<()> {
        for file in &self.files.files {
            Path::new(&file.path).parent().map_or(Ok(()), fs::create_dir_all)?;
            fs::write(&file.path, &file.content)?;
        }
        Ok(())
    }
}

/// The files as they will be in `DIR/etc`, in the same order. `adapt` edits slurm.conf and what it
/// includes, which come before the first companion.
fn copy(layout: &Layout, originals: &[pb::ConfigFile], mut adapt: impl FnMut(&str) -> String) -> Vec<pb::ConfigFile> {
    let source = Path::new(&originals[0].path).parent().unwrap_or(Path::new("/"));
    let mut in_slurm_conf = true;
    let copy = |(index, original): (usize, &pb::ConfigFile)| {
        let name = if index == 0 { MAIN.into() } else { relocate(source, &original.path) };
        in_slurm_conf &= !COMPANIONS.contains(&name.as_str());
        let content = if name.ends_with(".lua") {
            original.content.clone()
        } else {
            let text =
                relocate_includes(&String::from_utf8_lossy(&original.content), |target| relocate(source, target));
            if in_slurm_conf { adapt(&text) } else { text }.into()
        };
        pb::ConfigFile { path: layout.path("etc").join(name).to_string_lossy().into(), content }
    };
    originals.iter().enumerate().map(copy).collect()
}

/// Where in `DIR/etc` a file goes, given its path from `source`, the directory of the user's file.
fn relocate(source: &Path, path: &str) -> String {
    let normal = |path: &Path| {
        path.components().fold(PathBuf::new(), |mut normal, component| {
            match component {
                Component::Normal(name) => normal.push(name),
                Component::ParentDir => drop(normal.pop()),
                _ => {}
            }
            normal
        })
    };
    let path = normal(&source.join(path));
    match path.strip_prefix(normal(source)) {
        Ok(inside) if inside != Path::new(MAIN) => inside.to_string_lossy().into(),
        _ => format!("included/{}", path.display()),
    }
}

fn added_lines(
    layout: &Layout,
    shape: &Shape,
    controllers: &[pb::ControllerConfig],
    given: &Adapter,
    here: &str,
) -> Result<Vec<String>> {
    let mut lines = vec!["# Written by `muster dev up`. After an edit, run `scontrol reconfigure`.".to_owned()];
    lines.extend(controllers.iter().map(conf::joined::replica_line));
    lines.push(format!("StateSaveLocation=\"{}/state\"", layout.dir()));
    lines.push(format!("SlurmdSpoolDir=\"{}/spool/%n\"", layout.dir()));

    let user = User::from_uid(geteuid())?.map_or_else(|| geteuid().to_string(), |user| user.name);
    let is_linear = given.values("SelectType").any(|plugin| plugin.ends_with("linear"));
    let nodes = match shape.nodes.unwrap_or(DEFAULT_NODES) {
        1 => "n1".into(),
        count => format!("n[1-{count}]"),
    };
    let defaults = [
        ("ClusterName", "local"),
        ("SlurmUser", &user),
        ("SlurmdParameters", "config_overrides"),
        ("SelectType", "select/cons_tres"),
        ("SelectTypeParameters", if is_linear { "CR_Memory" } else { "CR_Core_Memory" }),
        ("DefMemPerCPU", "100"),
        ("ReturnToService", "2"),
        ("KillWait", "5"),
        ("ProctrackType", "proctrack/linuxproc"),
        ("MailProg", "\"\""),
        ("NodeName", &format!("{nodes} CPUs=4 RealMemory=8000{here}")),
        ("PartitionName", "debug Nodes=ALL Default=YES MaxTime=INFINITE State=UP"),
    ];
    let is_given = |key| given.sets(key) || (key == "DefMemPerCPU" && given.sets("DefMemPerNode"));
    lines.extend(defaults.iter().filter(|(key, _)| !is_given(key)).map(|(key, value)| format!("{key}={value}")));
    Ok(lines)
}
