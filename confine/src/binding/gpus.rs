//! Gives each task some of its step's GPUs, and works out the numbers by which CUDA will know them.

use muster_proto::pb::{GpuBinding, GpuBindingKind as Kind, GresShare};

use super::BindError;
use crate::devices::GPU;
use crate::{Confinement, CpuSet};

pub struct Gpu<'a> {
    pub number: u32,
    pub visible: u32,
    near: Option<&'a CpuSet>,
}

impl Gpu<'_> {
    fn is_near(&self, cpus: &CpuSet) -> bool {
        self.near.is_none_or(|near| near.intersects(cpus))
    }
}

impl Confinement {
    /// The GPUs among `gres`, by number. CUDA counts only those that it may open.
    pub(super) fn gpus(&self, gres: &[GresShare]) -> Vec<Gpu<'_>> {
        let all = || self.devices.iter().filter(|device| device.name == GPU);
        let withheld = match &self.cgroup {
            Some(cgroup) if cgroup.limits_devices() => self.withheld(gres),
            _ => Vec::new(),
        };
        let hidden = Vec::from_iter(all().filter(|gpu| gpu.special.is_some_and(|special| withheld.contains(&special))));
        let mut numbers =
            Vec::from_iter(gres.iter().filter(|gres| gres.name == GPU).flat_map(|gres| gres.devices.clone()));
        numbers.sort_unstable();
        let gpu = |number| {
            let device = all().find(|device| device.number == number);
            let index = device.map_or(number, |device| device.index);
            let visible = index.saturating_sub(hidden.iter().filter(|hidden| hidden.index < index).count() as u32);
            Gpu { number, visible, near: device.and_then(|device| device.near.as_ref()) }
        };
        numbers.into_iter().map(gpu).collect()
    }
}

/// Returns places in `gpus`, ascending, for tasks that run on these CPUs.
pub fn bind(gpus: &[Gpu], tasks: &[&CpuSet], binding: &GpuBinding) -> Result<Vec<Vec<usize>>, BindError> {
    let (all, count) = (0..gpus.len(), binding.count.max(1) as usize);
    let mut users = vec![0; gpus.len()];
    let bind_task = |(task, cpus): (usize, &&CpuSet)| {
        let mut places: Vec<usize> = match binding.kind() {
            _ if gpus.is_empty() => Vec::new(),
            Kind::PerTask => (task * count..).take(count.min(gpus.len())).map(|place| place % gpus.len()).collect(),
            Kind::Single => {
                // A far GPU with room is better than a near one without.
                let best = all.clone().min_by_key(|place| (users[*place] / count, !gpus[*place].is_near(cpus)));
                best.inspect(|place| users[*place] += 1).into_iter().collect()
            }
            Kind::Closest if gpus.iter().any(|gpu| gpu.is_near(cpus)) => {
                all.clone().filter(|place| gpus[*place].is_near(cpus)).collect()
            }
            Kind::Lists if !binding.lists.is_empty() => {
                let list = &binding.lists[task % binding.lists.len()].cores;
                if let Some(place) = list.iter().find(|place| **place as usize >= gpus.len()) {
                    return Err(BindError::NoSuchGpu { place: *place, count: gpus.len() });
                }
                list.iter().map(|place| *place as usize).collect()
            }
            Kind::None | Kind::Closest | Kind::Lists => all.clone().collect(),
        };
        places.sort_unstable();
        places.dedup();
        Ok(places)
    };
    tasks.iter().enumerate().map(bind_task).collect()
}
