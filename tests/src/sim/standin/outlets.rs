//! The nodes' power outlets, which the programs of power saving switch.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::clock::{TICK, now};

/// Someone goes and switches on a node that the cluster has been missing for so long, as after power saving was
/// switched off.
const ATTENTION: Duration = Duration::from_secs(6);

#[derive(Default)]
struct Outlet {
    is_off: bool,
    /// When it goes on, or off.
    orders: VecDeque<(Duration, bool)>,
    missed_for: Duration,
}

/// Clones are the same outlets.
#[derive(Clone, Default)]
pub struct Outlets(Arc<Mutex<BTreeMap<String, Outlet>>>);

impl Outlets {
    fn with<T>(&self, node: &str, act: impl FnOnce(&mut Outlet) -> T) -> T {
        act(self.0.lock().entry(node.to_owned()).or_default())
    }

    pub fn is_off(&self, node: &str) -> bool {
        self.0.lock().get(node).is_some_and(|outlet| outlet.is_off)
    }

    /// It cuts a boot short.
    pub fn switch_off(&self, node: &str, at: Duration) {
        self.with(node, |outlet| outlet.orders = [(at, false)].into());
    }

    pub fn switch_on(&self, node: &str, at: Duration) {
        self.with(node, |outlet| outlet.orders.push_back((at, true)));
    }

    /// Gives the outlet its tick. If that switches it, says whether it is on now.
    pub fn advance(&self, node: &str, is_expected_on: bool) -> Option<bool> {
        self.with(node, |outlet| {
            outlet.missed_for = if outlet.is_off && is_expected_on { outlet.missed_for + TICK } else { Duration::ZERO };
            let ordered = outlet.orders.pop_front_if(|(at, _)| *at <= now()).map(|(_, is_on)| is_on);
            let is_on = ordered.or((outlet.missed_for >= ATTENTION).then_some(true))?;
            (std::mem::replace(&mut outlet.is_off, !is_on) == is_on).then_some(is_on)
        })
    }
}
