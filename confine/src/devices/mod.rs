//! The node's numbered GRES devices: which there are, where they lie, and which have gone.

mod nvml;
mod survey;
mod watch;

use std::fs;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::sync::OnceLock;

use muster_proto::pb::{GresConfig, GresCount, GresShare, NodeConfig};
use nix::sys::stat::{major, minor};

use crate::CpuSet;

pub(crate) const GPU: &str = "gpu";

#[derive(Clone, PartialEq, prost::Message)]
pub struct Device {
    /// Of its GRES.
    #[prost(string, tag = "1")]
    pub name: String,
    /// As in `GresShare.devices`.
    #[prost(uint32, tag = "2")]
    pub number: u32,
    #[prost(string, tag = "3")]
    pub file: String,
    /// Its `Cores=`, which overrides `near`.
    #[prost(uint32, repeated, tag = "4")]
    pub cores: Vec<u32>,
    /// The CPUs that NVML finds near it.
    #[prost(message, optional, tag = "5")]
    pub near: Option<CpuSet>,
    /// Its place among the GPUs that a process sees when none is denied to it. NVML and CUDA go by the bus, whose
    /// order need not be that of the files. Without NVML, this is `number`.
    #[prost(uint32, tag = "6")]
    pub index: u32,
    /// Unset if the file is missing or is no device.
    #[prost(message, optional, tag = "7")]
    pub(crate) special: Option<Special>,
    /// Its GRES is `no_consume`, and so in nobody's share.
    #[prost(bool, tag = "8")]
    pub(crate) open_to_all: bool,
}

impl Device {
    pub(crate) fn is_in(&self, gres: &[GresShare]) -> bool {
        gres.iter().any(|gres| gres.name == self.name && gres.devices.contains(&self.number))
    }
}

/// A device as the kernel knows it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, prost::Message)]
pub(crate) struct Special {
    #[prost(bool, tag = "1")]
    pub is_block: bool,
    #[prost(uint32, tag = "2")]
    pub major: u32,
    #[prost(uint32, tag = "3")]
    pub minor: u32,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Survey {
    /// With those that have gone, so that the rest keep their numbers.
    pub devices: Vec<Device>,
    /// For `NodeReport.missing_devices`.
    pub missing_files: Vec<String>,
    /// For `NodeReport.detected_gres`.
    pub detected: Vec<GresCount>,
    /// Sentences for the log on why fewer were detected than are configured. Each survey repeats them.
    pub problems: Vec<String>,
    /// NVML is still taking its first look, so `detected` is no reason yet to drain the node.
    pub pending: bool,
}

/// Keeps an eye on the devices. It loads NVML only for a node that has a `detected` GRES.
#[derive(Default)]
pub struct Surveyor {
    watch: OnceLock<watch::Watch>,
}

impl Surveyor {
    /// Answers from NVML's latest look. Only the first call that needs one waits for it, and for five seconds at most.
    pub fn survey(&self, node: &NodeConfig) -> Survey {
        let sight = match node.gres.iter().any(|gres| gres.detected) {
            true => self.watch.get_or_init(|| watch::Watch::start(nvml::look, watch::Pace::USUAL)).latest(),
            false => watch::Sight::default(),
        };
        survey::survey(node, &sight, inspect)
    }
}

/// The NVIDIA GPUs of this host, as the GRES of a node that is not configured. None without the driver.
pub fn detect_gpus() -> Vec<GresConfig> {
    let mut counts = std::collections::BTreeMap::<String, u64>::new();
    nvml::look().gpus.iter().for_each(|gpu| *counts.entry(survey::model_of(gpu)).or_default() += 1);
    let gres = |(model, count)| GresConfig { name: "gpu".into(), model, count, detected: true, ..Default::default() };
    counts.into_iter().map(gres).collect()
}

/// `None` if the file is missing, and `Some(None)` if it is no device.
fn inspect(file: &str) -> Option<Option<Special>> {
    let metadata = fs::metadata(file).ok()?;
    let (is_block, id) = (metadata.file_type().is_block_device(), metadata.rdev());
    let special = Special { is_block, major: major(id) as u32, minor: minor(id) as u32 };
    Some((is_block || metadata.file_type().is_char_device()).then_some(special))
}
