//! A run's GRES is booked by name, type and device number. A configuration that gave any of these
//! another meaning would hand the same devices out again.

use muster_proto::pb::{self, Cause};

use crate::occupancy::gres_position;
use crate::site::{Site, device_count};
use crate::state::State;

impl State {
    pub(super) fn check_held_gres(&self, next: &Site) -> Result<(), pb::Refusal> {
        for (_, old) in self.site.nodes() {
            let Some(new) = next.node_named(&old.name).filter(|new| new.gres != old.gres) else { continue };
            for (job, share) in self.runs_on(&old.name) {
                let share = job.placement().and_then(|placement| placement.shares.get(share));
                for held in share.into_iter().flat_map(|share| &share.gres) {
                    let Some(change) = change_to(held, old, new) else { continue };
                    let kind = format!("{}:{}", held.name, held.model);
                    return Err(Cause::InvalidConfig.because(format!(
                        "it {change} {} on {}, which job {} is using; drain the node and wait for its jobs, or end them",
                        kind.trim_end_matches(':'),
                        old.name,
                        job.id()
                    )));
                }
            }
        }
        Ok(())
    }
}

/// Whether the site lacks a kind of GRES that the placement books on one of its nodes.
pub(super) fn lacks_any(site: &Site, placement: &pb::Placement) -> bool {
    placement.shares.iter().any(|share| {
        site.node_named(&share.node).is_some_and(|node| share.gres.iter().any(|g| gres_position(node, g).is_none()))
    })
}

/// The type and file of each device of this name, by its number. A detected one has no file here.
fn devices<'a>(node: &'a pb::NodeConfig, name: &str) -> Vec<(&'a String, Option<&'a String>)> {
    let numbered = |gres: &'a pb::GresConfig| {
        (0..device_count(gres) as usize).map(|number| (&gres.model, gres.device_files.get(number)))
    };
    node.gres.iter().filter(|gres| gres.name == name).flat_map(numbered).collect()
}

/// What keeps `held` from being counted on the node as it would be. A lower count does not.
fn change_to(held: &pb::GresShare, old: &pb::NodeConfig, new: &pb::NodeConfig) -> Option<&'static str> {
    let Some(position) = gres_position(new, held) else { return Some("removes, renames or retypes") };
    let (before, after) = (devices(old, &held.name), devices(new, &held.name));
    let first_of_type = |devices: &[(&String, _)]| devices.iter().position(|(model, _)| **model == held.model);
    let is_moved = |&number: &u32| match (before.get(number as usize), after.get(number as usize)) {
        // It has been dropped while in use, so any device that is added might be this one.
        (None, _) => after.len() > before.len() || after.iter().any(|device| !before.contains(device)),
        // A detected one is known by its place among those of its type.
        (Some((_, None)), _) if first_of_type(&before) != first_of_type(&after) => true,
        (Some(device), Some(now)) => device != now,
        (Some((_, file)), None) => file.is_some() && after.iter().any(|(_, other)| other == file),
    };
    let gains_numbers = held.devices.is_empty() && device_count(&new.gres[position]) > 0;
    (gains_numbers || held.devices.iter().any(is_moved)).then_some("renumbers the devices of")
}
