//! Trackable resources: what limits, usage and billing count.

use std::collections::BTreeMap;

use crate::{MILLION, pb};

pub const CPU: &str = "cpu";
pub const MEMORY: &str = "mem";
pub const NODE: &str = "node";
pub const BILLING: &str = "billing";

/// Amounts by name. None is 0.
pub type Tres = BTreeMap<String, u64>;

pub fn add(tres: &mut Tres, name: &str, amount: u64) {
    match tres.get_mut(name) {
        Some(sum) => *sum = sum.saturating_add(amount),
        None if amount > 0 => drop(tres.insert(name.to_owned(), amount)),
        None => {}
    }
}

/// A GRES counts under its name, and under its type too.
pub fn add_gres(tres: &mut Tres, name: &str, model: &str, count: u64) {
    add(tres, &format!("gres/{name}"), count);
    if !model.is_empty() {
        add(tres, &format!("gres/{name}:{model}"), count);
    }
}

pub fn add_licenses<'a>(tres: &mut Tres, licenses: impl IntoIterator<Item = &'a pb::LicenseCount>) {
    licenses.into_iter().for_each(|license| add(tres, &format!("license/{}", license.name), license.count));
}

impl pb::Share {
    pub fn add_to(&self, tres: &mut Tres) {
        add(tres, NODE, 1);
        add(tres, CPU, self.cpus.into());
        add(tres, MEMORY, self.memory);
        self.gres.iter().for_each(|gres| add_gres(tres, &gres.name, &gres.model, gres.count));
    }
}

impl pb::Placement {
    /// All but billing.
    pub fn tres(&self) -> Tres {
        let mut tres = Tres::new();
        self.shares.iter().for_each(|share| share.add_to(&mut tres));
        add_licenses(&mut tres, &self.licenses);
        tres
    }
}

impl pb::Run {
    pub fn tres(&self) -> Tres {
        let mut tres = self.placement.as_ref().map(pb::Placement::tres).unwrap_or_default();
        add(&mut tres, BILLING, self.billing / MILLION);
        tres
    }
}

impl pb::Footprint {
    /// All but licenses.
    pub fn tres(&self) -> Tres {
        let mut tres = Tres::new();
        add(&mut tres, NODE, self.nodes.into());
        add(&mut tres, CPU, self.cpus.into());
        add(&mut tres, MEMORY, self.total_memory);
        add(&mut tres, BILLING, self.billing / MILLION);
        self.gres.iter().for_each(|gres| add_gres(&mut tres, &gres.name, &gres.model, gres.count));
        tres
    }
}

impl pb::NodeConfig {
    /// All but billing.
    pub fn tres(&self) -> Tres {
        let mut tres = Tres::new();
        add(&mut tres, NODE, 1);
        add(&mut tres, CPU, self.cpus.into());
        add(&mut tres, MEMORY, self.memory);
        self.gres.iter().for_each(|gres| add_gres(&mut tres, &gres.name, &gres.model, gres.count));
        tres
    }
}

impl pb::PartitionConfig {
    /// What these amounts are billed as here, in millionths. `by_largest` is `PriorityFlags=MAX_TRES`.
    pub fn bill(&self, amounts: &Tres, by_largest: bool) -> u64 {
        let amount = |name: &str| amounts.get(name).copied().unwrap_or(0);
        if self.billing_weights.is_empty() {
            return amount(CPU).saturating_mul(MILLION);
        }
        let (mut largest, mut sum) = (0, 0u64);
        for weight in &self.billing_weights {
            let cost = u128::from(amount(&weight.tres)) * u128::from(weight.millionths) / u128::from(weight.per.max(1));
            let cost = cost.try_into().unwrap_or(u64::MAX);
            if by_largest && !weight.tres.starts_with("license/") {
                largest = cost.max(largest);
            } else {
                sum = sum.saturating_add(cost);
            }
        }
        sum.saturating_add(largest)
    }
}
