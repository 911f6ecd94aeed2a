//! Users at work on login hosts.

mod clerk;
mod client;
mod settle;
mod workload;

use std::time::Duration;

use futures_util::future::join_all;

pub use self::client::{Client, name_of};
pub use self::settle::settle;
pub use self::workload::action_names;

/// Runs the users of one login host until `end`.
pub async fn work(mut client: Client, login: usize, end: Duration) {
    let first_uid = 1000 + 100 * login as u32;
    let users = [first_uid, first_uid + 1].map(|uid| workload::work(client.as_user(uid), end));
    let clerks = [2 * login, 2 * login + 1].map(|number| clerk::work(client.as_user(clerk::UID), number, end));
    tokio::join!(join_all(users), join_all(clerks));
}
