//! Matches a node's configured GRES with the files that exist and the GPUs that NVML has seen.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use muster_proto::pb::{GresConfig, GresCount, NodeConfig};

use super::nvml::Gpu;
use super::watch::Sight;
use super::{Device, GPU, Special, Survey};

pub fn survey(node: &NodeConfig, sight: &Sight, inspect: impl Fn(&str) -> Option<Option<Special>>) -> Survey {
    let mut survey = Survey { problems: sight.problems.clone(), pending: sight.pending, ..Survey::default() };
    let mut next_numbers = BTreeMap::<&str, u32>::new();
    for (gres, files) in node.gres.iter().zip(files_of_entries(node, sight)) {
        let next = next_numbers.entry(&gres.name).or_default();
        let first = *next;
        *next = first.saturating_add(if finds_files(gres) { gres.count as u32 } else { files.len() as u32 });

        let mut working = 0;
        for (place, file) in files.into_iter().enumerate() {
            let (seen, special) = (sight.gpus.values().find(|(gpu, _)| gpu.file() == file), inspect(&file));
            match (special, seen) {
                (None, _) if !finds_files(gres) => survey.missing_files.push(file.clone()),
                (None, _) => survey.problems.push(format!("{file} does not exist")),
                (_, Some((_, false))) => survey.problems.push(format!("the GPU at {file} no longer answers")),
                _ => working += 1,
            }
            let number = first.saturating_add(place as u32);
            survey.devices.push(Device {
                name: gres.name.clone(),
                number,
                file,
                cores: gres.device_cores.get(place).map(|list| list.cores.clone()).unwrap_or_default(),
                near: seen.and_then(|(gpu, _)| gpu.near.clone()),
                index: seen.map_or(number, |(gpu, _)| gpu.index),
                special: special.flatten(),
                open_to_all: gres.no_consume,
            });
        }
        if gres.detected {
            survey.detected.push(GresCount { name: gres.name.clone(), model: gres.model.clone(), count: working });
            if working < gres.count && !sight.pending {
                survey.problems.push(shortfall(gres, working, sight));
            }
        }
    }
    survey
}

fn finds_files(gres: &GresConfig) -> bool {
    gres.detected && gres.device_files.is_empty()
}

/// Each entry's own files, or those of the GPUs that match it, by minor number. Longer models choose first, so that
/// `a10` leaves the A100s to `a100`, and an entry without a model gets the rest.
fn files_of_entries(node: &NodeConfig, sight: &Sight) -> Vec<Vec<String>> {
    let mut files = Vec::from_iter(node.gres.iter().map(|gres| gres.device_files.clone()));
    let mut entries = Vec::from_iter(node.gres.iter().enumerate().filter(|(_, gres)| gres.name == GPU));
    let is_named = |gpu: &Gpu| entries.iter().any(|(_, gres)| gres.device_files.contains(&gpu.file()));
    let mut left = Vec::from_iter(sight.gpus.values().map(|(gpu, _)| gpu).filter(|gpu| !is_named(gpu)));
    entries.sort_by_key(|(_, gres)| Reverse(gres.model.len()));
    for (place, gres) in entries.into_iter().filter(|(_, gres)| finds_files(gres)) {
        let model = gres.model.to_lowercase();
        let matching = left.extract_if(.., |gpu| model_of(gpu).contains(&model));
        files[place] = matching.take(gres.count as usize).map(Gpu::file).collect();
    }
    files
}

pub fn model_of(gpu: &Gpu) -> String {
    gpu.product.to_lowercase().replace(' ', "_")
}

fn shortfall(gres: &GresConfig, working: u64, sight: &Sight) -> String {
    let seen = sight.gpus.values().filter(|(_, answers)| *answers);
    let seen = Vec::from_iter(seen.map(|(gpu, _)| format!("{} at {}", model_of(gpu), gpu.file())));
    let seen = if seen.is_empty() { "none".into() } else { seen.join(", ") };
    let kind = if gres.model.is_empty() { gres.name.clone() } else { format!("{}:{}", gres.name, gres.model) };
    format!("found {working} of the {} configured for {kind}; NVML sees {seen}", gres.count)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::devices::nvml::Look;

    fn detected(model: &str, count: u64) -> GresConfig {
        GresConfig { name: GPU.into(), model: model.into(), count, detected: true, ..GresConfig::default() }
    }

    fn with_files(name: &str, files: &[&str]) -> GresConfig {
        let device_files = files.iter().map(|file| file.to_string()).collect();
        GresConfig { name: name.into(), count: files.len() as u64, device_files, ..GresConfig::default() }
    }

    fn look(gpus: &[(u32, &str)]) -> Look {
        let gpu = |(index, (minor, product)): (u32, &(u32, &str))| Gpu {
            minor: *minor,
            index,
            product: product.to_string(),
            near: None,
        };
        Look { gpus: (0..).zip(gpus).map(gpu).collect(), problems: Vec::new() }
    }

    fn surveyed(gres: Vec<GresConfig>, looks: &[Look], missing: &str) -> Survey {
        let mut sight = Sight::default();
        looks.iter().for_each(|look| sight.update(look.clone()));
        survey(&NodeConfig { gres, ..NodeConfig::default() }, &sight, |file| (file != missing).then_some(None))
    }

    fn numbered(survey: &Survey) -> Vec<(u32, &str)> {
        survey.devices.iter().map(|device| (device.number, &*device.file)).collect()
    }

    fn counts(survey: &Survey) -> Vec<u64> {
        survey.detected.iter().map(|gres| gres.count).collect()
    }

    #[test]
    fn numbers_each_names_files_through_its_entries() {
        let gres = vec![with_files(GPU, &["a", "b"]), with_files("fpga", &["f"]), with_files(GPU, &["c"])];
        let survey = surveyed(gres, &[], "b");
        assert_eq!(numbered(&survey), [(0, "a"), (1, "b"), (0, "f"), (2, "c")]);
        assert_eq!((survey.missing_files, survey.detected), (vec!["b".into()], vec![]));
    }

    #[test]
    fn matches_models_and_orders_by_minor_number() {
        let found = look(&[(3, "NVIDIA A100 80GB"), (0, "NVIDIA A100 80GB"), (1, "Tesla T4"), (2, "NVIDIA A10")]);
        let survey = surveyed(vec![detected("", 1), detected("a10", 1), detected("A100_80", 2)], &[found], "");
        assert_eq!(
            numbered(&survey),
            [(0, "/dev/nvidia1"), (1, "/dev/nvidia2"), (2, "/dev/nvidia0"), (3, "/dev/nvidia3")]
        );
        assert_eq!(Vec::from_iter(survey.devices.iter().map(|device| device.index)), [2, 3, 1, 0]);
        assert_eq!((counts(&survey), survey.problems), (vec![1, 1, 2], vec![]));
    }

    #[test]
    fn the_others_keep_their_numbers_when_a_gpu_goes() {
        let (all, fewer) = (look(&[(0, "T4"), (1, "T4"), (2, "T4")]), look(&[(1, "T4"), (2, "T4")]));
        let survey = surveyed(vec![detected("t4", 3)], &[all, fewer], "/dev/nvidia2");
        assert_eq!(numbered(&survey), [(0, "/dev/nvidia0"), (1, "/dev/nvidia1"), (2, "/dev/nvidia2")]);
        assert_eq!(counts(&survey), [1]);
        assert_eq!(survey.problems[..2], ["the GPU at /dev/nvidia0 no longer answers", "/dev/nvidia2 does not exist"]);
    }

    #[test]
    fn an_entry_that_finds_too_few_does_not_shift_the_next() {
        let survey = surveyed(vec![detected("h100", 2), with_files(GPU, &["x"])], &[look(&[(0, "Tesla T4")])], "");
        assert_eq!((numbered(&survey), counts(&survey)), (vec![(2, "x")], vec![0]));
        assert_eq!(survey.problems, ["found 0 of the 2 configured for gpu:h100; NVML sees tesla_t4 at /dev/nvidia0"]);
    }
}
