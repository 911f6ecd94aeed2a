//! Users at work on login hosts.

mod accountant;
mod admin;
pub mod bearer;
mod clerk;
mod client;
pub mod operator;
mod reserver;
mod settle;
pub mod srun;
pub mod steward;
mod watcher;
mod workload;

use std::time::Duration;

use futures_util::future::{BoxFuture, join_all};
use rand::seq::IndexedRandom;
use tokio::time::sleep;

pub use self::client::{Client, name_of};
pub use self::reserver::only;
pub use self::settle::settle;
pub use self::watcher::watch;
use super::accounting::Accounting;
use super::standin::clock::now;

/// The names under which a report counts the users' actions.
pub fn action_names() -> impl Iterator<Item = String> {
    let of_accounts = names(accountant::DEEDS).chain(names(reserver::DEEDS));
    let of_extended_sites = names(steward::DEEDS).chain(names(bearer::DEEDS));
    let of_all = names(workload::DEEDS).chain(names(admin::DEEDS)).chain(names(operator::DEEDS));
    of_all.chain(of_accounts).chain(of_extended_sites)
}

fn names<Doer>(deeds: &[Deed<Doer>]) -> impl Iterator<Item = String> {
    deeds.iter().map(|deed| counter(deed.0))
}

fn counter(name: &str) -> String {
    format!("action: {name}")
}

/// A name, a weight, and a deed that gives `Some` if it is known to have had its effect.
type Deed<Doer> = (&'static str, u32, fn(&mut Doer) -> BoxFuture<'_, Option<()>>);

/// Does `deeds` at random until `end`.
async fn keep_busy<Doer: AsMut<Client>>(mut doer: Doer, deeds: &[Deed<Doer>], longest_pause_ms: u64, end: Duration) {
    doer.as_mut().is_impatient = true;
    loop {
        let pause = doer.as_mut().millis(0..longest_pause_ms);
        if now() + pause >= end {
            return;
        }
        sleep(pause).await;
        let (name, _, deed) = deeds.choose_weighted(&mut doer.as_mut().random, |deed| deed.1).expect("there are deeds");
        if deed(&mut doer).await.is_some() {
            doer.as_mut().ledger.lock().count(&counter(name));
        }
    }
}

/// Runs the administrators of accounts and reservations until `end`.
pub async fn keep_accounts(mut root: Client, accounting: Accounting, end: Duration) {
    tokio::join!(accountant::work(root.as_user(root.uid), accounting, end), reserver::work(root, end));
}

/// Runs the users of one login host until `end`.
pub async fn work(mut client: Client, login: usize, end: Duration) {
    let first_uid = 1000 + 100 * login as u32;
    let users = [first_uid, first_uid + 1].map(|uid| workload::work(client.as_user(uid), end));
    let clerks = [2 * login, 2 * login + 1].map(|number| clerk::work(client.as_user(clerk::UID), number, end));
    tokio::join!(join_all(users), join_all(clerks), admin::work(client, login, end));
}
