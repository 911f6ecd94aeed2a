//! `TRESBillingWeights`.

use muster_proto::tres::{self, Tres};
use muster_proto::{MILLION, pb};

use crate::site::Site;

/// What these amounts are billed as in the partition, in millionths.
pub fn bill(site: &Site, partition: &pb::PartitionConfig, amounts: &Tres) -> u64 {
    let amount = |name: &str| amounts.get(name).copied().unwrap_or(0);
    if partition.billing_weights.is_empty() {
        return amount(tres::CPU).saturating_mul(MILLION);
    }
    let (mut largest, mut sum) = (0, 0u64);
    for weight in &partition.billing_weights {
        let cost = u128::from(amount(&weight.tres)) * u128::from(weight.millionths) / u128::from(weight.per.max(1));
        let cost = cost.try_into().unwrap_or(u64::MAX);
        if site.priority.bills_largest && !weight.tres.starts_with("license/") {
            largest = cost.max(largest);
        } else {
            sum = sum.saturating_add(cost);
        }
    }
    sum.saturating_add(largest)
}

pub fn bill_placement(site: &Site, placement: &pb::Placement) -> u64 {
    site.partition_named(&placement.partition).map_or(0, |partition| bill(site, partition, &placement.tres()))
}
