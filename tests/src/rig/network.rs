//! The hosts' network: one bridge, with a port named after each host, and a filter between the ports.

use super::sandbox::Sandbox;
use crate::shell::wait_for;

const CHAIN: &str = "bridge faults cuts";

/// Of the host at this place in the list. The range is reserved for documentation.
pub fn address(place: usize) -> String {
    format!("192.0.2.{}", place + 1)
}

impl Sandbox {
    /// Gives each host a directory and a network namespace.
    pub(super) fn wire(&self, hosts: &[&str]) {
        self.inside(&format!(
            "ip link add name switch up type bridge
            nft add table bridge faults
            nft add chain {CHAIN} '{{ type filter hook forward priority 0; }}'"
        ));
        for (place, host) in hosts.iter().enumerate() {
            let address = address(place);
            self.inside(&format!(
                "mkdir -p {host}/disk && touch {host}/network
                unshare --net={host}/network ip link set lo up
                ip link add name {host} up master switch type veth peer name eth0 netns ./{host}/network
                nsenter --net={host}/network sh -c 'ip address add {address}/24 dev eth0 && ip link set eth0 up'"
            ));
        }
    }

    /// Silently drops packets in this direction only.
    pub fn cut(&self, from: &[&str], to: &[&str]) {
        println!("cutting {from:?} -> {to:?}");
        let (from, to) = (from.join(","), to.join(","));
        self.inside(&format!(
            "nft 'add rule {CHAIN} ether type ip iifname {{ {from} }} oifname {{ {to} }} counter drop'"
        ));
    }

    /// Removes the cuts, but not before they have dropped something.
    pub fn heal(&self) {
        wait_for("a cut to drop a packet", || {
            let rules = self.inside(&format!("nft list chain {CHAIN}"));
            rules.split("counter packets ").skip(1).any(|count| !count.starts_with('0'))
        });
        println!("healing");
        self.inside(&format!("nft flush chain {CHAIN}"));
    }
}
