//! Muster's wire and disk schemas, with the ids and limits that every part shares.

mod accounts;
mod calendar;
mod components;
mod config;
mod ending;
mod event;
mod ids;
pub mod limits;
#[cfg(feature = "net")]
pub mod net;
mod power;
mod refusal;
pub mod step;
mod tasks;
mod token;
pub mod tres;
mod whole;

pub use accounts::{MILLION, NORMAL_QOS, ROOT_ACCOUNT};
pub use ids::{JobId, Seconds, Timestamp, UNLIMITED};
pub use whole::{ReadError, decode_whole};

/// The messages generated from `schema/`.
#[allow(clippy::large_enum_variant)]
pub mod pb {
    include!(concat!(env!("OUT_DIR"), "/muster.v1.rs"));
}
