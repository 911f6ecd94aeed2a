//! Prints the CPUs and NVIDIA GPUs that an agent would find here: `survey [MODEL [COUNT]]`.

use std::time::Instant;

use muster_confine::{Surveyor, Topology};
use muster_proto::pb::{GresConfig, NodeConfig};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut arguments = std::env::args().skip(1);
    let model = arguments.next().unwrap_or_default();
    let count: Option<u64> = arguments.next().map(|count| count.parse()).transpose()?;

    let host = Topology::of_host()?.report();
    println!(
        "CPUs={} Sockets={} CoresPerSocket={} ThreadsPerCore={}",
        host.cpus, host.sockets, host.cores_per_socket, host.threads_per_core
    );

    let (surveyor, start) = (Surveyor::default(), Instant::now());
    let survey = |count| {
        let gres = GresConfig { name: "gpu".into(), model: model.clone(), count, detected: true, ..Default::default() };
        surveyor.survey(&NodeConfig { gres: vec![gres], ..NodeConfig::default() })
    };
    while survey(1).pending {
        std::thread::sleep(std::time::Duration::from_millis(100));
    }
    // Asking for one where none matches has the survey say what NVML does see.
    let found = survey(count.unwrap_or_else(|| survey(1024).devices.len().max(1) as u64));
    println!("{} working GPUs, found in {} ms", found.detected[0].count, start.elapsed().as_millis());
    for device in &found.devices {
        let near = device.near.as_ref().map_or("unknown".into(), ToString::to_string);
        println!(
            "{} {}: {}, index {} for CUDA, near CPUs {near}",
            device.name, device.number, device.file, device.index
        );
    }
    found.problems.iter().for_each(|problem| println!("{problem}"));
    Ok(())
}
