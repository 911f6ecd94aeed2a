//! Real daemons in network namespaces, under real faults. Needs root.

mod crashes;
mod damage;
mod partitions;
mod planted;
