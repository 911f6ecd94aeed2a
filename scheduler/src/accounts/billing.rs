//! `TRESBillingWeights`.

use muster_proto::pb;
use muster_proto::tres::Tres;

use crate::site::Site;

/// What these amounts are billed as in the partition, in millionths.
pub fn bill(site: &Site, partition: &pb::PartitionConfig, amounts: &Tres) -> u64 {
    partition.bill(amounts, site.priority.bills_largest)
}

pub fn bill_placement(site: &Site, placement: &pb::Placement) -> u64 {
    site.partition_named(&placement.partition).map_or(0, |partition| bill(site, partition, &placement.tres()))
}
