//! The audit trail of accounts, read a piece at a time as the caller takes them.

use std::io;
use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt};
use muster_proto::pb::{self, QueryReply, accounting_record::Kind, transaction};
use muster_raft::Order;
use muster_scheduler::{Actor, State, keys};
use prost::Message;

use super::Pieces;
use crate::archive::unreadable;
use crate::blocking::stream_of;
use crate::context::Context;

const PIECE_BYTES: usize = 1 << 20;

pub(super) fn within(context: &Arc<Context>, state: State, actor: Actor, period: pb::Period) -> Pieces {
    let context = context.clone();
    let mut from = keys::transaction(period.from, 0);
    let until = keys::transaction(if period.until == 0 { i64::MAX } else { period.until }, u64::MAX);
    let next = move || -> io::Result<Option<QueryReply>> {
        if from >= until {
            return Ok(None);
        }
        let (store, mut transactions, mut bytes) = (context.archive().0, Vec::new(), 0);
        for pair in store.range(&from.clone(), Some(&until), Order::Ascending) {
            let (key, value) = pair?;
            from = [&key[..], &[0]].concat();
            bytes += key.len() + value.len();
            transactions.extend(Some(pb::Transaction::decode(value)?).filter(|it| is_seen(&state, &actor, it)));
            if bytes >= PIECE_BYTES {
                break;
            }
        }
        Ok((bytes > 0).then(|| QueryReply { transactions, ..Default::default() }))
    };
    stream_of(next).map_err(unreadable).boxed()
}

/// Every entry names a user, its actor. So where users or accounts are private, others than operators see only the
/// entries of the accounts that they coordinate.
fn is_seen(state: &State, actor: &Actor, entry: &pb::Transaction) -> bool {
    let private = state.site().private_data();
    let (account, is_usage) = match &entry.kind {
        Some(transaction::Kind::Usage(setting)) => (setting.account.as_str(), true),
        Some(transaction::Kind::Edit(pb::AccountEdit { before, after })) => {
            match after.as_ref().or(before.as_ref()).and_then(|record| record.kind.as_ref()) {
                Some(Kind::Account(account)) => (account.name.as_str(), false),
                Some(Kind::Association(association)) => (association.account.as_str(), false),
                _ => ("", false),
            }
        }
        None => ("", false),
    };
    !(private.accounts || private.users || (private.usage && is_usage)) || actor.oversees(state, account)
}
