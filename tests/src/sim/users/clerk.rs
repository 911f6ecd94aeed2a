//! Clients that race each other over a few shared things, to make histories worth checking: a job's
//! comment, a license count, and a queue of jobs that stay held.

use std::time::Duration;

use muster_proto::pb::job_change::Action;
use muster_proto::pb::{self, JobState};
use rand::RngExt;
use rand::seq::IteratorRandom;
use tokio::time::sleep;

use super::client::{Client, name_of};
use crate::sim::ledger::{Access, QueueCall, QueueReply, Wish};
use crate::sim::standin::clock::now;

/// All clerks are one user.
pub const UID: u32 = 900;
/// The job whose comment is read and written. It is no part of the queue.
const BOARD: &str = "board";

fn held() -> Wish {
    Wish { held: true, ..Wish::default() }
}

pub async fn work(mut client: Client, number: usize, end: Duration) {
    if number == 0 {
        client.submit(BOARD, held()).await;
    }
    client.is_impatient = true;
    // Each name and comment is used once.
    let mut serial = 1000 * (number as u64 + 1);
    while now() < end {
        serial += 1;
        match client.random.random_range(0..12) {
            0..2 => comment(&mut client, Access::Write(serial)).await,
            2..5 => comment(&mut client, Access::Read).await,
            5 => client.license_count(Access::Read).await.map(drop),
            6..8 => queue(&mut client, QueueCall::Submit(format!("q{serial}"))).await,
            8 => cancel_any(&mut client).await,
            _ => queue(&mut client, QueueCall::List).await,
        };
        sleep(Duration::from_millis(client.random.random_range(0..600))).await;
    }
    // The last writes are read too.
    client.is_impatient = false;
    while number == 0 && queue(&mut client, QueueCall::List).await.is_none() {}
    if number == 0 {
        comment(&mut client, Access::Read).await;
    }
}

async fn comment(client: &mut Client, access: Access) -> Option<()> {
    let board = client.ledger.lock().jobs.by_name.get(BOARD)?.id?;
    let ticket = client.ledger.lock().histories.comment.call(access);
    let value = match access {
        Access::Read => {
            let board = client.queue(&[UID]).await?.into_iter().find(|job| name_of(job) == BOARD);
            board.and_then(|job| job.spec?.request?.comment.map_or(Some(0), |comment| comment.parse().ok()))
        }
        Access::Write(value) => {
            let request = Some(pb::JobRequest { comment: Some(value.to_string()), ..Default::default() });
            let update = Action::Update(pb::JobUpdate { request, ..Default::default() });
            client.act(BOARD, board, update).await?.then_some(value)
        }
    };
    let mut ledger = client.ledger.lock();
    ledger.note(format_args!("{access:?} of the comment gives {value:?}"));
    ledger.histories.comment.answer(ticket, value);
    Some(())
}

/// It may be one that another clerk is cancelling, or has cancelled.
async fn cancel_any(client: &mut Client) -> Option<()> {
    let name = {
        let ledger = client.ledger.lock();
        let queued = ledger.jobs.by_name.iter().filter(|(name, job)| name.starts_with('q') && job.id.is_some());
        queued.choose(&mut client.random)?.0.clone()
    };
    queue(client, QueueCall::Cancel(name)).await
}

async fn queue(client: &mut Client, call: QueueCall) -> Option<()> {
    let ticket = client.ledger.lock().histories.queue.call(call.clone());
    let reply = match &call {
        QueueCall::Submit(name) => client.submit(name, held()).await.map(|_| QueueReply::Done)?,
        QueueCall::Cancel(name) => {
            let id = client.ledger.lock().job(name).id?;
            let is_done = client.act(name, id, Action::Cancel(pb::Empty {})).await?;
            if is_done { QueueReply::Done } else { QueueReply::Refused }
        }
        QueueCall::List => {
            let jobs = client.queue(&[UID]).await?;
            let waiting =
                jobs.iter().filter(|job| job.record.as_ref().is_some_and(|it| it.state() == JobState::Pending));
            let mut names: Vec<_> = waiting.map(name_of).filter(|name| *name != BOARD).map(String::from).collect();
            names.sort();
            QueueReply::Waiting(names)
        }
    };
    let mut ledger = client.ledger.lock();
    ledger.note(format_args!("{call:?} gives {reply:?}"));
    ledger.histories.queue.answer(ticket, reply);
    Some(())
}
