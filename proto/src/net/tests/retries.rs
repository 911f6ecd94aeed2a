//! `Replicas` against servers that follow a script. Durations are simulated.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};
use tonic::{Code, Request, Response, Status};

use super::Memory;
use crate::net::admission::Pushback;
use crate::net::{Authority, Certificate, Network, Pieces, ReplicaAddress, Replicas, Role, accept, server};
use crate::pb::muster_server::{Muster, MusterServer};
use crate::pb::{self, query_request::Query};

const SECOND: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
enum Script {
    AnswerAfter(Duration),
    FailUntil(Instant),
    Fail(Code),
    PushBack,
    /// A query's stream fails after this many pieces.
    BreakAfter(usize),
}

const ANSWER: Script = Script::AnswerAfter(Duration::ZERO);
const FREEZE: Script = Script::AnswerAfter(Duration::from_secs(3600));

/// Each call's replica and request id.
type Calls = Arc<Mutex<Vec<(u64, Bytes)>>>;

struct Scripted {
    number: u64,
    script: Script,
    calls: Calls,
}

impl Scripted {
    async fn play(&self, id: Bytes) -> Result<(), Status> {
        self.calls.lock().push((self.number, id));
        match self.script {
            Script::AnswerAfter(delay) => sleep(delay).await,
            Script::FailUntil(time) if Instant::now() < time => {
                return Err(Status::unavailable("no leader"));
            }
            Script::Fail(code) => return Err(Status::new(code, "scripted")),
            Script::PushBack => return Err(Pushback { pause: SECOND, in_doubt: false }.into()),
            Script::FailUntil(_) | Script::BreakAfter(_) => {}
        }
        Ok(())
    }
}

#[tonic::async_trait]
impl Muster for Scripted {
    type QueryStream = Pieces;

    async fn change(&self, request: Request<pb::ChangeRequest>) -> Result<Response<pb::Outcome>, Status> {
        let notes = vec![request.extensions().get::<Arc<Certificate>>().unwrap().peer.as_ref().unwrap().to_string()];
        self.play(request.into_inner().request_id).await?;
        Ok(Response::new(pb::Outcome { job_id: self.number, notes, ..Default::default() }))
    }

    async fn query(&self, _: Request<pb::QueryRequest>) -> Result<Response<Pieces>, Status> {
        self.play(Bytes::new()).await?;
        // Past tonic's default limit on a message.
        let piece = pb::QueryReply { script: vec![0; 5 << 20].into(), ..Default::default() };
        let pieces = stream::repeat(Ok(piece));
        let failure = stream::once(async {
            sleep(SECOND / 10).await;
            Err(Status::unavailable("broke"))
        });
        Ok(Response::new(match self.script {
            Script::BreakAfter(count) => pieces.take(count).chain(failure).boxed(),
            _ => pieces.take(2).boxed(),
        }))
    }
}

struct Bench {
    network: Arc<Memory>,
    authority: Authority,
    replicas: Replicas,
    calls: Calls,
    started: Instant,
}

fn address(number: u64) -> ReplicaAddress {
    ReplicaAddress { name: format!("c{number}"), address: format!("c{number}:1") }
}

impl Bench {
    /// Replica 0 is tried first. One without a script does not listen.
    async fn new(scripts: &[Option<Script>]) -> Self {
        let (network, authority) = (Memory::new(), Authority::create("test").unwrap());
        let identity = authority.issue(Role::Login, "front").unwrap();
        let replicas = Replicas::new(network.clone(), &identity, [address(0)], 7);
        replicas.replace((0..scripts.len() as u64).map(address));
        let bench = Self { network, authority, replicas, calls: Calls::default(), started: Instant::now() };
        for (number, script) in (0..).zip(scripts) {
            if let Some(script) = script {
                bench.serve(&bench.authority, number, *script).await;
            }
        }
        bench
    }

    async fn serve(&self, authority: &Authority, number: u64, script: Script) {
        let ReplicaAddress { name, address } = address(number);
        let identity = authority.issue(Role::Controller, &name).unwrap();
        let incoming = accept(self.network.listen(&address).await.unwrap(), &identity);
        let service = MusterServer::new(Scripted { number, script, calls: self.calls.clone() });
        tokio::spawn(server().add_service(service).serve_with_incoming(incoming.map(Ok::<_, Infallible>)));
    }

    async fn change(&self) -> Result<pb::Outcome, Status> {
        self.replicas.change(pb::ChangeRequest { request_id: "id".into(), ..Default::default() }).await
    }

    /// The code of each piece.
    async fn query(&self, query: Query) -> Result<Vec<Code>, Status> {
        let pieces = self.replicas.query(pb::QueryRequest { query: Some(query), ..Default::default() }).await?;
        Ok(pieces.map(|piece| piece.map_or_else(|status| status.code(), |_| Code::Ok)).collect().await)
    }

    fn asked(&self) -> Vec<u64> {
        self.calls.lock().iter().map(|(number, _)| *number).collect()
    }

    fn seconds(&self) -> u64 {
        self.started.elapsed().as_secs()
    }
}

#[tokio::test(start_paused = true)]
async fn moves_past_failures_and_sticks_to_who_answered() {
    let bench = Bench::new(&[None, Some(Script::Fail(Code::Unavailable)), Some(ANSWER)]).await;
    assert_eq!(bench.change().await.unwrap().notes, ["login front"]);
    assert_eq!(bench.change().await.unwrap().job_id, 2);
    assert_eq!((bench.asked(), bench.seconds()), (vec![1, 2, 2], 0));
}

#[tokio::test(start_paused = true)]
async fn an_election_costs_little_more_than_its_length() {
    let electing = Some(Script::FailUntil(Instant::now() + SECOND));
    let bench = Bench::new(&[None, electing, electing]).await;
    bench.change().await.unwrap();
    assert!(bench.started.elapsed() < SECOND + SECOND / 8);
    assert!(bench.calls.lock().iter().all(|(_, id)| id == "id"));
}

#[tokio::test(start_paused = true)]
async fn a_frozen_replica_is_hedged_after_a_second() {
    let bench = Bench::new(&[Some(FREEZE), Some(ANSWER), Some(ANSWER)]).await;
    assert_eq!(bench.change().await.unwrap().job_id, 1);
    assert_eq!((bench.asked(), bench.seconds()), (vec![0, 1], 1));
}

#[tokio::test(start_paused = true)]
async fn a_slow_first_answer_still_wins() {
    let bench = Bench::new(&[Some(Script::AnswerAfter(5 * SECOND)), Some(FREEZE)]).await;
    assert_eq!(bench.change().await.unwrap().job_id, 0);
    assert_eq!(bench.asked(), [0, 1]);
}

#[tokio::test(start_paused = true)]
async fn waiting_for_a_job_to_start_or_end_is_not_hedged() {
    let start = pb::AllocationQuery { job: 1, wait: pb::AllocationWait::Ready.into() };
    for query in [Query::Allocation(start), Query::End(1)] {
        let bench = Bench::new(&[Some(Script::AnswerAfter(10 * SECOND)), Some(ANSWER)]).await;
        bench.query(query).await.unwrap();
        assert_eq!(bench.asked(), [0]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_final_error_is_not_repeated() {
    let bench = Bench::new(&[Some(Script::Fail(Code::PermissionDenied)), Some(ANSWER)]).await;
    assert_eq!(bench.change().await.unwrap_err().code(), Code::PermissionDenied);
    assert_eq!(bench.asked(), [0]);
}

#[tokio::test(start_paused = true)]
async fn gives_up_in_time_and_names_each_cause() {
    let bench = Bench::new(&[None, Some(FREEZE), Some(Script::Fail(Code::Unavailable))]).await;
    let status = bench.query(Query::Config(0)).await.unwrap_err();
    assert_eq!((status.code(), bench.seconds()), (Code::Unavailable, 10));
    assert_eq!(status.message(), "c0 (c0:1): connection refused; c1 (c1:1): no answer; c2 (c2:1): scripted");
    assert_eq!((bench.change().await.unwrap_err().code(), bench.seconds()), (Code::Unavailable, 70));
}

#[tokio::test(start_paused = true)]
async fn a_stream_is_repeated_only_before_its_first_piece() {
    let bench = Bench::new(&[Some(Script::BreakAfter(0)), Some(Script::BreakAfter(1)), Some(ANSWER)]).await;
    assert_eq!(bench.query(Query::Config(0)).await.unwrap(), [Code::Ok, Code::Unavailable]);
    assert_eq!(bench.asked(), [0, 1]);
}

#[tokio::test(start_paused = true)]
async fn a_foreign_cluster_is_reported_at_once() {
    let bench = Bench::new(&[None, None]).await;
    let foreign = Authority::create("other").unwrap();
    bench.serve(&foreign, 0, ANSWER).await;
    bench.serve(&foreign, 1, ANSWER).await;
    let status = bench.change().await.unwrap_err();
    assert_eq!((status.code(), bench.seconds()), (Code::Unauthenticated, 0));
    assert!(status.message().contains("c1 (c1:1): its certificate is not valid: another CA"), "{status}");

    bench.serve(&bench.authority, 1, ANSWER).await;
    assert_eq!(bench.change().await.unwrap().job_id, 1);
}

#[tokio::test(start_paused = true)]
async fn a_call_in_progress_follows_a_new_list() {
    let bench = Bench::new(&[None]).await;
    bench.serve(&bench.authority, 5, ANSWER).await;
    let replace = async {
        sleep(3 * SECOND).await;
        bench.replicas.replace([address(5)]);
    };
    assert_eq!(tokio::join!(bench.change(), replace).0.unwrap().job_id, 5);
}

#[tokio::test(start_paused = true)]
async fn unread_answers_do_not_hold_up_other_calls() {
    let bench = Bench::new(&[Some(ANSWER)]).await;
    let mut unread = Vec::new();
    for _ in 0..8 {
        unread.push(bench.replicas.query(pb::QueryRequest::default()).await.unwrap());
        sleep(SECOND).await;
    }
    bench.change().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_pushback_is_not_taken_to_another_replica() {
    for (first, in_doubt, asked) in [(Script::PushBack, false, 1), (Script::Fail(Code::Unavailable), true, 2)] {
        let bench = Bench::new(&[Some(first), Some(Script::PushBack), Some(ANSWER)]).await;
        let pushback = Pushback::from_status(&bench.change().await.unwrap_err());
        assert_eq!((pushback, bench.asked().len()), (Some(Pushback { pause: SECOND, in_doubt }), asked));
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_that_runs_out_of_time_among_busy_replicas_is_pushed_back() {
    let bench = Bench::new(&[Some(FREEZE), Some(Script::PushBack)]).await;
    let pushback = Pushback::from_status(&bench.change().await.unwrap_err());
    assert_eq!(pushback, Some(Pushback { pause: SECOND, in_doubt: true }));
}

#[tokio::test(start_paused = true)]
async fn a_slow_replica_that_keeps_answering_is_not_hedged() {
    let bench = Bench::new(&[Some(Script::AnswerAfter(3 * SECOND)), Some(FREEZE)]).await;
    let calls = (0..20).map(async |number| {
        sleep(number * SECOND / 2).await;
        bench.change().await.unwrap()
    });
    futures_util::future::join_all(calls).await;
    // Those whose second ran out before the first answer of all.
    let hedged = bench.asked().iter().filter(|&&replica| replica == 1).count();
    assert!((4..=5).contains(&hedged), "{hedged}");
}

#[tokio::test(start_paused = true)]
async fn a_replica_that_turns_a_call_away_is_passed_over_and_all_of_them_end_it() {
    let away = Some(Script::Fail(Code::FailedPrecondition));
    assert_eq!(Bench::new(&[away, Some(ANSWER)]).await.change().await.unwrap().job_id, 1);
    let bench = Bench::new(&[away, away]).await;
    assert_eq!((bench.change().await.unwrap_err().code(), bench.asked()), (Code::FailedPrecondition, vec![0, 1]));
}

#[tokio::test(start_paused = true)]
async fn a_request_with_an_option_from_a_newer_release_is_refused() {
    #[derive(Clone, PartialEq, prost::Message)]
    struct NewerSubmission {
        #[prost(uint32, tag = 99)]
        option: u32,
    }
    #[derive(Clone, PartialEq, prost::Message)]
    struct NewerRequest {
        #[prost(message, required, tag = 3)]
        submit: NewerSubmission,
    }
    let bench = Bench::new(&[Some(ANSWER)]).await;
    let send = async |option| {
        let mut client = tonic::client::Grpc::new(bench.replicas.channels().remove(0).1);
        client.ready().await.unwrap();
        let request = Request::new(NewerRequest { submit: NewerSubmission { option } });
        let codec = tonic_prost::ProstCodec::<_, pb::Outcome>::default();
        client.unary(request, "/muster.v1.Muster/Change".parse().unwrap(), codec).await
    };
    send(0).await.unwrap();
    let refused = send(1).await.unwrap_err();
    assert!(refused.message().contains("does not know; upgrade"), "{refused}");
    assert_eq!((refused.code(), bench.asked().len()), (Code::FailedPrecondition, 1));
}
