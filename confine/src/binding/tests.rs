//! Bindings on two sockets of two cores, where threads N and N + 4 are siblings and each core is a NUMA domain.

use muster_proto::pb::{
    ConfinementConfig, CoreList, CpuBinding, CpuBindingKind as Kind, GpuBinding, GpuBindingKind, GresShare,
};

use super::*;
use crate::cpus::{Holding, declared, uniform};
use crate::devices::Special;
use crate::{Cgroup, Device};

/// A run with the whole node, which has `cpus` of 8 or 4, and with GPUs 1 to 3 of four, two on each socket.
fn run(cpus: u32, bind_tasks: bool) -> Confinement {
    let gpu = |number: u32| Device {
        name: "gpu".into(),
        number,
        index: number,
        near: CpuSet::parse(["0-1,4-5", "2-3,6-7"][number as usize / 2]),
        special: Some(Special { is_block: false, major: 195, minor: number }),
        ..Device::default()
    };
    Confinement {
        config: Some(ConfinementConfig { bind_tasks, ..ConfinementConfig::default() }),
        holding: Some(Holding { cpus: uniform(2, 2, 2).cpus_of(&declared(cpus, 2, 2, 2)), ..Holding::default() }),
        mask_width: 8,
        gres: gpus(&[1, 2, 3]),
        devices: (0..4).map(gpu).collect(),
        ..Confinement::default()
    }
}

fn gpus(devices: &[u32]) -> Vec<GresShare> {
    vec![GresShare { name: "gpu".into(), devices: devices.into(), ..GresShare::default() }]
}

fn step(tasks: u32, cpus: impl IntoIterator<Item = u32>) -> StepShare {
    let ranks = (10..10 + tasks).collect();
    StepShare { ranks, cpus: cpus.into_iter().collect(), gres: gpus(&[1, 2, 3]), ..StepShare::default() }
}

fn core_lists(lists: &[&[u32]]) -> Vec<CoreList> {
    lists.iter().map(|list| CoreList { cores: list.to_vec() }).collect()
}

fn by(kind: Kind, lists: &[&[u32]]) -> TaskBinding {
    let cpus = CpuBinding { kind: kind.into(), verbose: false, lists: core_lists(lists) };
    TaskBinding { cpus: Some(cpus), ..TaskBinding::default() }
}

fn bound(run: &Confinement, step: StepShare, binding: TaskBinding) -> String {
    let tasks = run.bind(&step, &binding).unwrap();
    Vec::from_iter(tasks.iter().map(|task| task.cpus.as_ref().map_or("-".into(), CpuSet::to_string))).join(" ")
}

#[test]
fn automatic_binding_needs_a_matching_count() {
    let auto = |tasks, cpus| bound(&run(8, true), step(tasks, cpus), TaskBinding::default());
    assert_eq!(auto(2, 0..8), "0-1,4-5 2-3,6-7");
    assert_eq!(auto(4, 0..8), "0,4 2,6 1,5 3,7");
    assert_eq!(auto(8, 0..8), "0 2 4 6 1 3 5 7");
    assert_eq!(auto(3, 0..4), "0-1,4-5 0-1,4-5 0-1,4-5");
    assert_eq!(auto(2, 0..6), "0-2,4-6 0-2,4-6", "half a socket is none");
    assert_eq!(bound(&run(4, true), step(4, 0..4), TaskBinding::default()), "0,4 2,6 1,5 3,7");
}

#[test]
fn without_task_affinity_only_an_explicit_binding_counts() {
    let run = run(8, false);
    assert_eq!(bound(&run, step(2, 0..8), TaskBinding::default()), "- -");
    assert_eq!(bound(&run, step(2, 0..8), by(Kind::Cores, &[])), "0,4 2,6");
    assert_eq!(run.bind(&step(1, 0..8), &TaskBinding::default()).unwrap()[0].variables, []);
    assert_eq!(run.bind_whole().cpus, None);
    assert_eq!(bound(&Confinement::default(), step(1, 0..2), by(Kind::Cores, &[])), "-");
}

#[test]
fn the_sites_default_yields_to_the_step() {
    let mut run = run(8, true);
    run.config.as_mut().unwrap().default_binding = by(Kind::Threads, &[]).cpus;
    assert_eq!(bound(&run, step(2, 0..8), TaskBinding::default()), "0 2");
    assert_eq!(bound(&run, step(2, 0..8), by(Kind::None, &[])), "- -");
}

#[test]
fn the_site_may_fill_sockets_and_bind_what_matches_nothing() {
    let mut run = run(8, true);
    let config = run.config.as_mut().unwrap();
    (config.fills_sockets, config.fallback_binding) = (true, Kind::Threads.into());
    assert_eq!(bound(&run, step(4, 0..8), TaskBinding::default()), "0,4 1,5 2,6 3,7");
    assert_eq!(bound(&run, step(3, 0..8), TaskBinding::default()), "0 4 1");
    assert_eq!(bound(&run, step(3, 0..8), TaskBinding { cycles_sockets: true, ..TaskBinding::default() }), "0 2 4");
}

#[test]
fn generated_bindings_follow_the_distribution() {
    let run = run(8, true);
    let with = |kind, tasks, per_task, fills_sockets| {
        bound(&run, step(tasks, 0..8), TaskBinding { cpus_per_task: Some(per_task), fills_sockets, ..by(kind, &[]) })
    };
    assert_eq!(with(Kind::Threads, 3, 2, false), "0,4 2,6 1,5");
    assert_eq!(with(Kind::Threads, 3, 1, true), "0 4 1");
    assert_eq!(with(Kind::Threads, 2, 3, false), "0-1,4 2-3,6");
    assert_eq!(with(Kind::Threads, 1, 99, false), "0-7");
    assert_eq!(with(Kind::Cores, 5, 1, true), "0,4 1,5 2,6 3,7 0,4");
    assert_eq!(with(Kind::Cores, 2, 3, false), "0-1,4-5 2-3,6-7");
    assert_eq!(with(Kind::Sockets, 3, 1, false), "0-1,4-5 2-3,6-7 0-1,4-5");
    assert_eq!(with(Kind::Domains, 3, 1, false), "0,4 1,5 2,6");
    assert_eq!(with(Kind::Rank, 3, 1, false), "0 1 2");
    assert_eq!(bound(&run, step(2, 2..6), by(Kind::Sockets, &[])), "1,5 2,6", "only the step's part of each");
}

#[test]
fn threads_per_core_leaves_siblings_idle() {
    let one_thread = TaskBinding { threads_per_core: Some(1), cpus_per_task: Some(2), ..TaskBinding::default() };
    assert_eq!(bound(&run(8, true), step(2, 0..8), one_thread.clone()), "0-1 2-3");
    assert_eq!(bound(&run(4, true), step(2, 0..4), one_thread), "0-1 2-3");
    assert_eq!(bound(&run(4, true), step(4, 0..2), by(Kind::Threads, &[])), "0 4 1 5");
}

#[test]
fn lists_are_used_in_turn_and_must_lie_within_the_step() {
    let run = run(8, true);
    assert_eq!(bound(&run, step(3, 0..4), by(Kind::Map, &[&[5], &[0]])), "5 0 5");
    assert_eq!(bound(&run, step(2, 0..4), by(Kind::Mask, &[&[0, 1], &[4]])), "0-1 4");
    assert_eq!(bound(&run, step(2, 0..5), by(Kind::MaskDomains, &[&[1, 2], &[0]])), "1-2,5 0,4");
    let refusal = |binding| run.bind(&step(1, 0..4), &binding).unwrap_err().to_string();
    assert_eq!(
        refusal(by(Kind::Mask, &[&[1, 2]])),
        "CPU binding outside of job step allocation, allocated CPUs are: 0x33. \
         --cpu-bind asks for CPU 1-2, and the step has 0-1,4-5 on this node"
    );
    assert!(refusal(by(Kind::MapDomains, &[&[3]])).contains("NUMA domain 3, and the step has CPUs in 0-1"));
    assert_eq!(refusal(by(Kind::Mask, &[&[]])), "--cpu-bind gives a task no CPU");
    assert_eq!(
        run.bind(&step(1, [8]), &by(Kind::Cores, &[])),
        Err(BindError::NoSuchPosition { position: 8, count: 8 })
    );
}

/// The forms are those that Slurm 22.05 printed.
#[test]
fn tasks_are_told_in_slurms_words() {
    let told = |mut binding: TaskBinding| {
        binding.cpus.as_mut().unwrap().verbose = true;
        let task = run(8, true).bind(&step(2, 0..8), &binding).unwrap().remove(1);
        let values = Vec::from_iter(task.variables.iter().map(|(_, value)| value.as_str()));
        values.join(" ") + "|" + &task.verbose_lines("n1", Pid::from_raw(77))
    };
    assert_eq!(
        told(by(Kind::Sockets, &[])),
        "verbose,mask_cpu:0x33,0xCC 0x33,0xCC mask_cpu: verbose|cpu-bind=MASK - n1, task 11  1 [77]: mask 0xcc set\n"
    );
    assert_eq!(
        told(by(Kind::Map, &[&[1], &[0]])),
        "verbose,map_cpu:1,0 1,0 map_cpu: verbose|cpu-bind=MAP  - n1, task 11  1 [77]: mask 0x1 set\n"
    );
    assert_eq!(told(by(Kind::None, &[])), "verbose,none  none verbose|cpu-bind=NONE - n1, task 11  1 [77]: mask 0x0\n");
}

fn gpus_by(kind: GpuBindingKind, count: u32, lists: &[&[u32]]) -> TaskBinding {
    let gpus = GpuBinding { kind: kind.into(), count, lists: core_lists(lists), verbose: false };
    TaskBinding { gpus: Some(gpus), ..by(Kind::Cores, &[]) }
}

#[test]
fn binds_gpus_to_tasks_that_alternate_between_the_sockets() {
    let given = |kind, count, lists| {
        let tasks = run(8, true).bind(&step(4, 0..8), &gpus_by(kind, count, lists))?;
        Ok(Vec::from_iter(tasks.into_iter().map(|task| CpuSet::from_iter(task.gpus).to_string())).join(" "))
    };
    assert_eq!(given(GpuBindingKind::None, 0, &[]).unwrap(), "1-3 1-3 1-3 1-3");
    assert_eq!(given(GpuBindingKind::PerTask, 1, &[]).unwrap(), "1 2 3 1");
    assert_eq!(given(GpuBindingKind::PerTask, 2, &[]).unwrap(), "1-2 1,3 2-3 1-2");
    assert_eq!(given(GpuBindingKind::Closest, 0, &[]).unwrap(), "1 2-3 1 2-3");
    assert_eq!(given(GpuBindingKind::Single, 2, &[]).unwrap(), "1 2 1 2");
    assert_eq!(given(GpuBindingKind::Single, 1, &[]).unwrap(), "1 2 3 2");
    assert_eq!(given(GpuBindingKind::Lists, 0, &[&[2], &[0, 1]]).unwrap(), "3 1-2 3 1-2");
    assert_eq!(given(GpuBindingKind::Lists, 0, &[&[3]]), Err(BindError::NoSuchGpu { place: 3, count: 3 }));
}

#[test]
fn cuda_counts_only_the_gpus_that_it_may_open_and_in_bus_order() {
    let mut run = run(8, true);
    let visible = |run: &Confinement| {
        let share = StepShare { gres: gpus(&[1, 3]), ..step(2, 0..8) };
        let tasks = run.bind(&share, &gpus_by(GpuBindingKind::PerTask, 1, &[])).unwrap();
        (run.bind_whole().visible_gpus, Vec::from_iter(tasks.into_iter().flat_map(|task| task.visible_gpus)))
    };
    assert_eq!(visible(&run), (vec![1, 2, 3], vec![1, 3]));
    run.cgroup = Some(Cgroup::for_devices());
    assert_eq!(visible(&run), (vec![0, 1, 2], vec![0, 1]));
    run.devices.iter_mut().zip([2, 3, 0, 1]).for_each(|(device, index)| device.index = index);
    assert_eq!(visible(&run), (vec![2, 0, 1], vec![1, 0]));
}
