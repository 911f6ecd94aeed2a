//! Where a run's steps are placed. Jobs get it in a variable, so that `srun` need not ask a replica.

use std::fmt;

use crate::pb::{JobView, PortRange, RunId};

#[derive(Clone, Debug, PartialEq)]
pub struct Contact {
    pub run: RunId,
    /// The run's first node.
    pub node: String,
    pub address: String,
    /// SrunPortRange.
    pub ports: Option<PortRange>,
}

impl Contact {
    pub const VARIABLE: &str = "MUSTER_ALLOCATION";

    /// The variable for a component of a heterogeneous job.
    pub fn variable_of_component(offset: usize) -> String {
        format!("{}_{offset}", Self::VARIABLE)
    }

    /// None if the job has no run. `address` is its first node's.
    pub fn of(job: &JobView, address: &str, ports: Option<PortRange>) -> Option<Self> {
        let run = job.record.as_ref()?.run.as_deref()?;
        let node = run.placement.as_ref()?.shares.first()?.node.clone();
        Some(Self { run: run.id?, node, address: address.into(), ports })
    }

    pub fn parse(text: &str) -> Option<Self> {
        let mut parts = text.split(',');
        let (run, node, address) = (parts.next()?, parts.next()?.into(), parts.next()?.into());
        let mut numbers = run.split('.');
        let (epoch, job, number) = (numbers.next()?, numbers.next()?, numbers.next()?);
        let run = RunId { epoch: epoch.parse().ok()?, job: job.parse().ok()?, number: number.parse().ok()? };
        let ports = match parts.next().and_then(|range| range.split_once('-')) {
            Some((first, last)) => Some(PortRange { first: first.parse().ok()?, last: last.parse().ok()? }),
            None => None,
        };
        Some(Self { run, node, address, ports })
    }
}

impl fmt::Display for Contact {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{},{},{}", self.run, self.node, self.address)?;
        self.ports.map_or(Ok(()), |ports| write!(f, ",{}-{}", ports.first, ports.last))
    }
}
