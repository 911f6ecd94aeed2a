//! A node and a partition in Slurm's terms: the values that `sinfo` and `scontrol show` share.

use std::sync::LazyLock;

use itertools::Itertools;
use muster_proto::Timestamp;
use muster_proto::pb::{self, PowerState};

use super::text::{self, or_null};

/// Stands in for the parts that a view lacks.
static BLANK: LazyLock<(pb::NodeConfig, pb::NodeRecord)> = LazyLock::new(Default::default);

pub const CONDITIONS: [&str; 11] = [
    "idle",
    "mixed",
    "allocated",
    "draining",
    "drained",
    "down",
    "silent",
    "rebooting",
    "powered_down",
    "powering_up",
    "future",
];

/// Numbered as in Slurm, since listings are ordered by it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Base {
    Unknown = 0,
    Down = 1,
    Idle = 2,
    Allocated = 3,
    Mixed = 5,
    Future = 6,
}

#[derive(Clone, Copy)]
pub struct Node<'a> {
    pub view: &'a pb::NodeView,
    pub config: &'a pb::NodeConfig,
    pub record: &'a pb::NodeRecord,
}

impl<'a> Node<'a> {
    pub fn new(view: &'a pb::NodeView) -> Self {
        Self {
            view,
            config: view.config.as_ref().unwrap_or(&BLANK.0),
            record: view.record.as_ref().unwrap_or(&BLANK.1),
        }
    }

    /// What a line without nodes shows.
    pub fn blank() -> Self {
        static VIEW: LazyLock<pb::NodeView> = LazyLock::new(Default::default);
        Self::new(&VIEW)
    }

    pub fn base(self) -> Base {
        match self.view.allocated_cpus {
            _ if self.config.initial_state() == pb::InitialNodeState::Future => Base::Future,
            _ if self.record.down() != pb::DownCause::NotDown || self.is_rebooting() => Base::Down,
            _ if self.record.report.is_none() && self.record.is_on() => Base::Unknown,
            0 => Base::Idle,
            cpus if cpus < self.config.cpus => Base::Mixed,
            _ => Base::Allocated,
        }
    }

    pub fn is_silent(self) -> bool {
        let record = self.record;
        record.is_on() && (record.silent || record.report.is_none() || record.down() == pb::DownCause::NotResponding)
    }

    pub fn awaits_power_down(self) -> bool {
        matches!(self.record.power_wish(), pb::PowerWish::Down | pb::PowerWish::DownAsap)
    }

    pub fn is_cloud(self) -> bool {
        self.config.initial_state() == pb::InitialNodeState::Cloud
    }

    pub fn awaits_reboot(self) -> bool {
        self.record.reboot.is_some_and(|reboot| reboot.issued == 0)
    }

    pub fn is_rebooting(self) -> bool {
        self.record.reboot.is_some_and(|reboot| reboot.issued != 0)
    }

    pub fn is_completing(self) -> bool {
        self.view.completing_runs > 0
    }

    pub fn is_reserved(self) -> bool {
        !self.view.reservations.is_empty()
    }

    pub fn is_busy(self) -> bool {
        matches!(self.base(), Base::Allocated | Base::Mixed) || self.is_completing()
    }

    pub fn takes_jobs(self) -> bool {
        !self.record.drain && matches!(self.base(), Base::Idle | Base::Allocated | Base::Mixed)
    }

    pub fn base_names(self) -> (&'static str, &'static str) {
        match self.base() {
            Base::Unknown => ("unknown", "unk"),
            Base::Down => ("down", "down"),
            Base::Idle => ("idle", "idle"),
            Base::Allocated => ("allocated", "alloc"),
            Base::Mixed => ("mixed", "mix"),
            Base::Future => ("future", "futr"),
        }
    }

    /// One of [`CONDITIONS`]: what matters most about it, for a chart or a map.
    pub fn condition(self) -> &'static str {
        match (self.base(), self.record.power_state()) {
            (Base::Future, _) => "future",
            _ if self.is_rebooting() => "rebooting",
            (Base::Down, _) => "down",
            _ if self.record.drain && self.is_busy() => "draining",
            _ if self.record.drain => "drained",
            (_, PowerState::PoweringUp) => "powering_up",
            (_, PowerState::PoweringDown | PowerState::Off) => "powered_down",
            _ if self.is_silent() => "silent",
            _ => self.base_names().0,
        }
    }

    /// The one word that `sinfo` shows.
    pub fn state(self, long: bool) -> String {
        let only_reboots = self.record.reboot.is_some() && !self.is_busy();
        let is_idle = self.base() == Base::Idle && !self.record.drain && !self.is_busy() && !only_reboots;
        let names = match (self.record.drain, self.is_busy()) {
            _ if only_reboots => ("reboot", "boot"),
            _ if is_idle && self.view.maintenance => ("maint", "maint"),
            _ if is_idle && self.is_reserved() && !self.is_silent() => ("reserved", "resv"),
            (true, true) => ("draining", "drng"),
            (true, false) => ("drained", "drain"),
            _ if self.is_completing() && self.base() != Base::Down => ("completing", "comp"),
            _ => self.base_names(),
        };
        let marks = [
            (self.view.maintenance && !is_idle, "$"),
            (self.is_rebooting(), "^"),
            (self.awaits_reboot() && !only_reboots, "@"),
            (self.record.power_state() == PowerState::PoweringUp, "#"),
            (self.record.power_state() == PowerState::PoweringDown, "%"),
            (self.record.power_state() == PowerState::Off, "~"),
            (self.awaits_power_down(), "!"),
            (self.is_silent(), "*"),
        ];
        let mark = marks.into_iter().find_map(|(applies, mark)| applies.then_some(mark));
        format!("{}{}", if long { names.0 } else { names.1 }, mark.unwrap_or_default())
    }

    pub fn flags(self) -> impl Iterator<Item = (&'static str, i128)> {
        let flags = [
            self.is_cloud().then_some(("cloud", 0x80)),
            self.is_completing().then_some(("completing", 0x400)),
            self.record.drain.then_some(("drain", 0x200)),
            self.config.dynamic.then_some(("dynamic_norm", 0x400_0000)),
            self.view.maintenance.then_some(("maintenance", 0x8000)),
            self.awaits_reboot().then_some(("reboot_requested", 0x1_0000)),
            self.is_rebooting().then_some(("reboot_issued", 0x10_0000)),
            self.is_reserved().then_some(("reserved", 0x20)),
            self.awaits_power_down().then_some(("power_down", 0x80_0000)),
            match self.record.power_state() {
                PowerState::On => None,
                PowerState::PoweringDown => Some(("powering_down", 0x4_0000)),
                PowerState::Off => Some(("powered_down", 0x1000)),
                PowerState::PoweringUp => Some(("powering_up", 0x4000)),
            },
            self.is_silent().then_some(("not_responding", 0x800)),
        ];
        flags.into_iter().flatten()
    }

    /// The base state and every flag, such as `idle+drain`.
    pub fn full_state(self) -> String {
        [self.base_names().0].into_iter().chain(self.flags().map(|flag| flag.0)).join("+")
    }

    pub fn state_rank(self) -> i128 {
        self.base() as i128 + self.flags().map(|flag| flag.1).sum::<i128>()
    }

    pub fn features(self) -> String {
        or_null(self.config.features.join(","))
    }

    pub fn gres(self) -> String {
        let item = |gres: &pb::GresConfig| {
            let flag = if gres.no_consume { "no_consume" } else { "" };
            text::gres(
                &gres.name,
                &[gres.model.as_str(), flag].iter().filter(|part| !part.is_empty()).join(":"),
                gres.count,
            )
        };
        or_null(self.config.gres.iter().map(item).join(","))
    }

    /// A type of GRES that the cluster has and this node lacks shows as `gpu:0`.
    pub fn gres_used(self, types: &[String]) -> String {
        let own = self.config.gres.iter().map(|gres| {
            let held =
                self.view.allocated_gres.iter().filter(|held| held.name == gres.name && held.model == gres.model);
            let amount = text::gres(&gres.name, &gres.model, held.clone().map(|held| held.count).sum());
            let devices = held.flat_map(|held| held.devices.iter().copied());
            if gres.device_files.is_empty() && !gres.detected { amount } else { amount + &text::devices(devices) }
        });
        let absent = types.iter().filter(|&name| self.config.gres.iter().all(|gres| gres.name != *name));
        or_null(own.chain(absent.map(|name| format!("{name}:0"))).join(","))
    }

    pub fn tres(self) -> String {
        let pb::NodeConfig { cpus, memory, gres, .. } = self.config;
        let gres = text::gres_tres(gres.iter().map(|gres| (gres.name.as_str(), gres.count)));
        format!("cpu={cpus},mem={}{}{gres}", text::memory(*memory), text::billing_tres(self.view.billing))
    }

    pub fn tres_used(self) -> String {
        let gres = text::gres_tres(self.view.allocated_gres.iter().map(|gres| (gres.name.as_str(), gres.count)));
        match (self.view.allocated_cpus, self.view.allocated_memory) {
            (0, 0) => gres.trim_start_matches(',').to_owned(),
            (cpus, 0) => format!("cpu={cpus}{gres}"),
            (cpus, booked) => format!("cpu={cpus},mem={}{gres}", text::memory(booked)),
        }
    }

    pub fn port(self) -> u32 {
        self.record.report.as_ref().map(|report| report.port).filter(|&port| port != 0).unwrap_or(self.config.port)
    }

    pub fn last_busy(self) -> Timestamp {
        let started = self.record.report.as_ref().map_or(0, |report| report.agent_started);
        if self.record.last_busy == 0 { started } else { self.record.last_busy }
    }

    /// `RESUME` or `DOWN`, if a reboot is to end in one of them.
    pub fn next_state(self) -> Option<&'static str> {
        let next = self.record.reboot?.next_state();
        (next != pb::AfterReboot::Unchanged).then(|| next.as_str_name().trim_start_matches("AFTER_REBOOT_"))
    }

    pub fn reason_user(self) -> Option<&'a pb::User> {
        self.record.reason_user.as_ref()
    }
}

/// A load average that is kept in hundredths.
pub fn load(hundredths: u64) -> String {
    format!("{}.{:02}", hundredths / 100, hundredths % 100)
}

pub fn over_subscribe(partition: &pb::PartitionConfig) -> String {
    match partition.over_subscribe() {
        pb::OverSubscribe::No => "NO".to_owned(),
        pb::OverSubscribe::Exclusive => "EXCLUSIVE".to_owned(),
        pb::OverSubscribe::Yes => format!("YES:{}", partition.share_count),
        pb::OverSubscribe::Force => format!("FORCE:{}", partition.share_count),
    }
}

pub fn preempt_mode(partition: &pb::PartitionConfig, site: &pb::SiteConfig) -> &'static str {
    let inherited = site.preemption.as_ref().map_or(pb::PreemptMode::Off, |preemption| preemption.mode());
    let mode = if partition.preempt_mode.is_some() { partition.preempt_mode() } else { inherited };
    mode.as_str_name().trim_start_matches("PREEMPT_MODE_")
}

pub fn or_unlimited(limit: Option<impl ToString>) -> String {
    limit.map_or("UNLIMITED".to_owned(), |limit| limit.to_string())
}
