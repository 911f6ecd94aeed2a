//! Turns booked memory into limits, by `cgroup.conf`'s percentages.

use muster_proto::pb::ConfinementConfig;

/// In bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MemoryLimit {
    pub ram: u64,
    /// Never less than `ram`. `None` leaves swap unlimited.
    pub ram_and_swap: Option<u64>,
}

impl MemoryLimit {
    /// Both sizes are in MiB. Booking nothing allows the most that any job may have.
    pub fn new(config: &ConfinementConfig, booked: u64, node: u64) -> Option<Self> {
        let percent = |size: u64, percent: u32| {
            i64::try_from((u128::from(size) << 20) * u128::from(percent) / 100).unwrap_or(i64::MAX) as u64
        };
        // No RAM at all can only mean that the percentage was left unset.
        let or_all = |percent| if percent == 0 { 100 } else { percent };
        let least = percent(config.min_memory, 100);
        let most_ram = percent(node, or_all(config.max_memory_percent));
        let most_with_swap = most_ram + percent(node, config.max_swap_percent);

        let allowed = if config.memory { or_all(config.allowed_memory_percent) } else { 100 };
        let ram = if booked == 0 { most_ram } else { percent(booked, allowed).min(most_ram) }.max(least);
        let swap = percent(if booked == 0 { node } else { booked }, config.allowed_swap_percent);
        let with_swap = (ram + swap).min(most_with_swap).max(ram);
        (ram > 0 && (config.memory || config.swap))
            .then_some(Self { ram, ram_and_swap: config.swap.then_some(with_swap) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn limits(booked: u64, change: impl FnOnce(&mut ConfinementConfig)) -> Option<(u64, Option<u64>)> {
        let mut config = ConfinementConfig {
            memory: true,
            swap: true,
            allowed_memory_percent: 100,
            max_memory_percent: 100,
            max_swap_percent: 100,
            min_memory: 30,
            ..ConfinementConfig::default()
        };
        change(&mut config);
        MemoryLimit::new(&config, booked, 8000)
            .map(|limit| (limit.ram >> 20, limit.ram_and_swap.map(|both| both >> 20)))
    }

    #[test]
    fn applies_the_percentages_and_bounds() {
        assert_eq!(limits(1000, |_| ()), Some((1000, Some(1000))));
        assert_eq!(limits(1, |_| ()), Some((30, Some(30))));
        assert_eq!(limits(0, |config| config.max_memory_percent = 90), Some((7200, Some(7200))));
        assert_eq!(limits(8000, |config| config.allowed_memory_percent = 150), Some((8000, Some(8000))));
        let generous =
            |config: &mut ConfinementConfig| (config.allowed_memory_percent, config.allowed_swap_percent) = (110, 50);
        assert_eq!(limits(1000, generous), Some((1100, Some(1600))));
        let capped =
            |config: &mut ConfinementConfig| (config.allowed_swap_percent, config.max_swap_percent) = (100, 10);
        assert_eq!(limits(8000, capped), Some((8000, Some(8800))));
    }

    #[test]
    fn each_key_works_without_the_other() {
        assert_eq!(limits(1000, |config| config.swap = false), Some((1000, None)));
        assert_eq!(
            limits(1000, |config| (config.memory, config.allowed_swap_percent) = (false, 50)),
            Some((1000, Some(1500)))
        );
        assert_eq!(limits(1000, |config| (config.memory, config.swap) = (false, false)), None);
    }
}
