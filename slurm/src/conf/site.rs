//! Sorts a configuration's lines by what they describe, and puts the parts together.

use std::path::Path;

use muster_proto::pb;

use super::files::Gathered;
use super::keys::{self, Table};
use super::lines::{Line, Place, Reader};
use super::nodes::Nodes;
use super::report::Report;
use super::setting::Section;
use super::{
    Error, Parsed, accounting, cluster, confinement, execution, gres, partitions, power, priority, replicas, tokens,
    topology, traps,
};

#[derive(Default)]
struct Sections {
    cluster: Section,
    replicas: Vec<Section>,
    nodes: Defaulted,
    node_sets: Vec<Section>,
    down_nodes: Vec<Section>,
    partitions: Defaulted,
}

/// Lines of a kind where the name `DEFAULT` sets values for those that follow.
#[derive(Default)]
struct Defaulted {
    defaults: Section,
    lines: Vec<Section>,
}

impl Defaulted {
    fn push(&mut self, table: &Table, line: Line, report: &mut Report) -> Result<(), Error> {
        let is_default = line[0].value.eq_ignore_ascii_case("DEFAULT");
        let head = line[0].place.clone();
        let section = self.defaults.overlaid(report.section(table, line)?);
        if is_default {
            self.defaults = section;
        } else {
            // Each line reads its defaults anew.
            report.spend_at(&head, self.defaults.bytes())?;
            self.lines.push(section);
        }
        Ok(())
    }
}

impl Sections {
    fn push(&mut self, line: Line, report: &mut Report) -> Result<(), Error> {
        match line[0].key.to_ascii_lowercase().as_str() {
            "nodename" => self.nodes.push(&keys::NODE, line, report)?,
            "partitionname" => self.partitions.push(&keys::PARTITION, line, report)?,
            "slurmctldhost" => self.replicas.push(report.section(&keys::REPLICA, line)?),
            "nodeset" => self.node_sets.push(report.section(&keys::NODE_SET, line)?),
            "downnodes" => self.down_nodes.push(report.section(&keys::DOWN_NODES, line)?),
            "frontendname" => drop(report.section(&keys::FRONTEND, line)?),
            "poweraction" => drop(report.section(&keys::POWER_ACTION, line)?),
            _ => report.add(&keys::CLUSTER, line, &mut self.cluster)?,
        }
        Ok(())
    }
}

pub fn read(files: &pb::ConfigFiles, lenient: bool) -> Result<Parsed, Error> {
    let main = files.files.first().ok_or_else(|| Place::whole("slurm.conf").error("no such file"))?;
    let whole = Place::whole(&main.path);
    let mut reader = Reader::new(Gathered::new(files), Path::new(&main.path));
    let lines = reader.lines(main)?;
    let gres_lines = reader.companion("gres.conf")?;
    let switch_lines = reader.companion("topology.conf")?;
    let cgroup_lines = reader.companion("cgroup.conf")?;

    let mut report = Report::new(lenient, !reader.absent.is_empty());
    let report = &mut report;
    for absent in std::mem::take(&mut reader.absent) {
        report.missing(absent)?;
    }
    if lines.is_empty() {
        return Err(whole.error("it has no settings"));
    }
    let mut sections = Sections::default();
    for line in lines {
        sections.push(line, report)?;
    }
    let settings = &sections.cluster;

    let gres_types = gres::types(settings)?;
    let devices = gres::Devices::read(gres_lines, &gres_types, report)?;
    let mut nodes = Nodes::read(&sections.nodes.lines, settings, &devices, report)?;
    nodes.mark_down(&sections.down_nodes, report)?;
    nodes.define_sets(&sections.node_sets, report)?;
    let confinement = confinement::read(settings, cgroup_lines, report)?;
    let daemons = replicas::daemons(settings)?;
    let mut site = pb::SiteConfig {
        cluster_name: cluster::name(settings)?,
        slurm_user: settings.text("SlurmUser").unwrap_or("root").to_owned(),
        controllers: replicas::controllers(&sections.replicas, settings, &whole, report)?,
        partitions: partitions::read(&sections.partitions.lines, &nodes, report)?,
        switches: topology::read(switch_lines, settings, &nodes, report)?,
        licenses: cluster::licenses(settings)?,
        selection: Some(cluster::selection(settings)?),
        jobs: Some(cluster::jobs(settings, report)?),
        node_policy: Some(cluster::node_policy(settings)?),
        planner: Some(cluster::planner(settings)?),
        priority: Some(priority::read(settings, report)?),
        preemption: Some(cluster::preemption(settings)?),
        submit_policy: Some(cluster::submit_policy(settings, reader.beside("job_submit.lua")?, report)?),
        execution: Some(execution::read(settings, confinement, report)?),
        accounting: Some(accounting::read(settings, &daemons.state_dir, report)?),
        daemons: Some(daemons),
        tokens: tokens::read(settings)?,
        gres_types,
        ..Default::default()
    };
    site.power = power::read(settings, &nodes, &site.partitions, report)?;
    site.nodes = nodes.declared;
    traps::warn(&site, settings, &whole, report);
    let (warnings, findings) = (std::mem::take(&mut report.warnings), std::mem::take(&mut report.findings));
    Ok(Parsed { site, warnings, findings })
}
