//! A command's own connection to a node, which passes through neither an agent nor a replica and so
//! outlives both.
//!
//! Each end makes a key for the occasion, and its agent signs a [`pb::Voucher`](crate::pb::Voucher)
//! for it. The ends swap vouchers, and then run mutual TLS between exactly those two keys. So no
//! process that acts for a user ever holds a host's key.

mod contact;
mod dial;
mod key;
mod line;
#[cfg(test)]
mod tests;
mod voucher;

pub use contact::Contact;
pub use dial::{DialError, Dialled, answer, dial, hear_voucher, refuse};
pub use key::Key;
pub use line::{Line, Receiver, Sender, frame};
pub use voucher::{VOUCHER_LIFE, Vouched};
