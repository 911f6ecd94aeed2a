//! One look at the GPUs through NVIDIA's library, which is loaded at run time. Any call into it may hang.

use nvml_wrapper::Nvml;
use nvml_wrapper::error::NvmlError;

use crate::CpuSet;
use crate::cpus::MASK_WORDS;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Gpu {
    pub minor: u32,
    /// NVML's, which follows the bus.
    pub index: u32,
    /// Such as "NVIDIA A100-SXM4-80GB".
    pub product: String,
    pub near: Option<CpuSet>,
}

impl Gpu {
    pub fn file(&self) -> String {
        format!("/dev/nvidia{}", self.minor)
    }
}

#[derive(Clone, Debug, Default)]
pub struct Look {
    /// Those that answered.
    pub gpus: Vec<Gpu>,
    pub problems: Vec<String>,
}

/// Shuts the library down again, since an open handle would keep administrators from resetting a GPU.
pub fn look() -> Look {
    let mut look = Look::default();
    match Nvml::init().and_then(|nvml| Ok((nvml.device_count()?, nvml))) {
        Ok((count, nvml)) => (0..count).for_each(|index| match ask(&nvml, index) {
            Ok(gpu) => look.gpus.push(gpu),
            Err(error) => look.problems.push(format!("NVML cannot reach its GPU {index}: {error}")),
        }),
        Err(error) => look.problems.push(format!("NVML cannot be used: {error}")),
    }
    look
}

fn ask(nvml: &Nvml, index: u32) -> Result<Gpu, NvmlError> {
    let device = nvml.device_by_index(index)?;
    // The driver may answer the other questions from memory, but this one goes to the GPU.
    if let Err(error @ (NvmlError::GpuLost | NvmlError::ResetRequired)) = device.performance_state() {
        return Err(error);
    }
    let near = device.cpu_affinity(MASK_WORDS).ok().map(|words| CpuSet::from_words(&words));
    Ok(Gpu {
        minor: device.minor_number()?,
        index,
        product: device.name()?,
        near: near.filter(|near| !near.is_empty()),
    })
}
