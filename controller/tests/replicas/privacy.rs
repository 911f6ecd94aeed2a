//! `PrivateData`, through every query that there is.

use muster_proto::JobId;
use muster_proto::net::Role;
use muster_proto::pb::accounting_record::Kind;
use muster_proto::pb::{self, change_request::Change, query_request::Query};

use crate::agents::Stream;
use crate::cluster::{ALICE, BOB, Cluster, Host, ROOT, configure, eventually, files, submission};

/// Whatever has this in its name or text is not Bob's to see.
const SECRET: &str = "secret";
const SITE: &str = "NodeName=secret1 CPUs=1\nPartitionName=secrets Nodes=secret1\nLicenses=sim:2";

fn accounts() -> Change {
    let (account, user) = (SECRET.to_owned(), format!("user{ALICE}"));
    let association = pb::Association { account: account.clone(), shares: 1, ..Default::default() };
    let records = [
        Kind::Account(pb::Account { name: account.clone(), ..Default::default() }),
        Kind::Association(pb::Association { parent: "root".into(), ..association.clone() }),
        Kind::User(pb::AccountUser { name: user.clone(), default_account: account, ..Default::default() }),
        Kind::Association(pb::Association { user, ..association }),
    ];
    let edits =
        records.map(|kind| pb::AccountEdit { before: None, after: Some(pb::AccountingRecord { kind: Some(kind) }) });
    Change::Accounts(pb::AccountsChange { edits: edits.into(), usage: Vec::new() })
}

fn reservation() -> Change {
    let request = pb::ReservationRequest {
        start: Some(0),
        duration: Some(3600),
        licenses: Some(pb::LicenseList { licenses: vec![pb::LicenseCount { name: "sim".into(), count: 1 }] }),
        accounts: Some(pb::NamesChange { add: vec![SECRET.into()], ..Default::default() }),
        ..Default::default()
    };
    let action = Some(pb::reservation_change::Action::Create(request));
    Change::Reservation(pb::ReservationChange { name: SECRET.into(), action })
}

fn licensed(name: &str) -> pb::Submission {
    let mut submission = submission(name);
    submission.request.get_or_insert_default().licenses = Some("sim".into());
    submission
}

/// Whether the query can give something private away. A new kind of query must be put on one side or the other.
fn is_telling(query: &Query) -> bool {
    use Query::*;
    match query {
        Jobs(_) | Nodes(_) | Partitions(_) | Config(_) | Why(_) | Allocation(_) | Accounting(_) | Transactions(_) => {
            true
        }
        Shares(_) | Reservations(_) | History(_) | NodeEvents(_) | Report(_) | Statistics(_) => true,
        // These have no names in them, or are refused to all but the owner or an administrator anyway.
        Licenses(_) | ConfigHistory(_) | Trial(_) | End(_) | Status(_) | Steps(_) => false,
        ConfigEffect(_) | Script(_) | Credential(_) | Backup(_) | Tokens(_) => false,
        // It never ends, so the tests of the event stream look at it.
        Watch(_) => false,
    }
}

async fn is_told(host: &Host, uid: u32, query: &Query) -> bool {
    let reply = format!("{:?}", host.query(uid, query.clone()).await);
    reply.contains(SECRET) || reply.contains(&format!("user{ALICE}"))
}

#[tokio::test]
async fn no_query_tells_a_stranger_what_is_private() {
    let cluster = Cluster::start(files(SITE, None)).await;
    let host = cluster.login(cluster.follower().await);
    let _n1 = Stream::open(cluster.channel(0, Role::Node, "n1")).await.unwrap();
    let drain = pb::NodeChange {
        nodes: vec!["n2".into()],
        action: pb::NodeAction::Drain.into(),
        reason: SECRET.into(),
        ..Default::default()
    };
    for change in [accounts(), reservation(), Change::Nodes(drain)] {
        assert_eq!(host.change(ROOT, change).await.refusal, None);
    }
    let hers = host.submit(ALICE, licensed(SECRET)).await;
    let his = host.submit(BOB, licensed("waits")).await;
    let (empty, always) = (pb::Empty {}, pb::Period::default());
    let queries = [
        Query::Jobs(pb::JobFilter::default()),
        Query::Jobs(pb::JobFilter { targets: vec![JobId(hers).into()], ..Default::default() }),
        Query::Nodes(pb::NameList::default()),
        Query::Partitions(empty),
        Query::Config(0),
        Query::Config(1),
        Query::Why(JobId(hers).into()),
        Query::Why(JobId(his).into()),
        Query::Allocation(pb::AllocationQuery { job: hers, ..Default::default() }),
        Query::Accounting(empty),
        Query::Transactions(always),
        Query::Shares(empty),
        Query::Reservations(empty),
        Query::History(pb::HistoryFilter::default()),
        Query::NodeEvents(always),
        Query::Report(always),
        Query::Licenses(empty),
        Query::ConfigHistory(empty),
        Query::Trial(licensed("trial")),
        Query::Status(empty),
        Query::Statistics(Default::default()),
    ];
    for query in queries.iter().filter(|query| is_telling(query)) {
        eventually(&format!("{query:?} tells"), async || is_told(&host, BOB, query).await.then_some(())).await;
    }

    let private =
        files(&format!("{SITE}\nPrivateData=accounts,events,jobs,nodes,partitions,reservations,usage,users"), None);
    assert_eq!(host.change(ROOT, configure(private)).await.refusal, None);
    for query in &queries {
        assert!(!is_told(&host, BOB, query).await, "{query:?}: {:?}", host.query(BOB, query.clone()).await);
        assert_eq!(is_told(&host, ROOT, query).await, is_telling(query), "{query:?}");
    }
    for query in [Query::End(hers), Query::Steps(hers), Query::Script(JobId(hers).into())] {
        assert_eq!(host.query(BOB, query).await.refusal.unwrap().cause(), pb::Cause::InvalidJobId);
    }
    for query in [&queries[0], &queries[9], &queries[11], &queries[12], &queries[13]] {
        assert!(is_told(&host, ALICE, query).await, "{query:?} keeps her own from her");
    }
}
