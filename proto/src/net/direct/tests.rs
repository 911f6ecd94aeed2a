use prost::Message;
use tokio::net::TcpListener;

use super::*;
use crate::net::{Authority, Identity, Role};
use crate::pb::{self, Credential, Grant, PortRange, RunId, User, node_call};

const RUN: RunId = RunId { epoch: 1, job: 7, number: 1 };

struct Meeting {
    login: Identity,
    node: Identity,
    /// Whom the node's voucher names.
    node_user: Option<User>,
    caller_has_key: bool,
    ports: Option<PortRange>,
}

impl Meeting {
    fn of(authority: &Authority) -> Self {
        let (login, node) = (authority.issue(Role::Login, "l1").unwrap(), authority.issue(Role::Node, "n1").unwrap());
        Self { login, node, node_user: None, caller_has_key: true, ports: None }
    }

    /// The caller's port, if the node heard its call.
    async fn hold(self) -> Result<u16, String> {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let contact = Contact { run: RUN, node: "n1".into(), address, ports: self.ports };
        assert_eq!(Contact::parse(&contact.to_string()).as_ref(), Some(&contact));
        let key = Key::generate();
        let voucher = Some(self.login.vouch(RUN, key.public.clone(), Some(User::default())).unwrap());
        let credential = Credential { voucher, authority: self.login.authority() };
        let key = if self.caller_has_key { key } else { Key::generate() };
        let calling = async {
            let mut dialled = dial(&contact, &key, &credential).await.map_err(|error| error.to_string())?;
            dialled.line.sender.send(node_call::Kind::Measure(3)).await.ok();
            dialled.line.receiver.receive().await.ok();
            Ok::<_, String>(())
        };
        let answering = async {
            let (mut stream, from) = listener.accept().await?;
            let caller = Grant::decode(hear_voucher(&mut stream).await?.grant)?.public_key;
            let key = Key::generate();
            let voucher = self.node.vouch(RUN, key.public.clone(), self.node_user.clone()).unwrap();
            let call = answer(stream, &key, voucher, caller).await?.receiver.receive().await?;
            assert_eq!(call.kind, Some(node_call::Kind::Measure(3)));
            std::io::Result::Ok(from.port())
        };
        let (called, answered) = tokio::join!(calling, answering);
        called.and(answered.map_err(|error| error.to_string()))
    }
}

#[tokio::test]
async fn each_end_must_be_who_its_agent_says() {
    let (authority, other) = (Authority::create("a").unwrap(), Authority::create("b").unwrap());
    let meeting = || Meeting::of(&authority);
    meeting().hold().await.unwrap();
    for (meeting, cause) in [
        (Meeting { caller_has_key: false, ..meeting() }, "invalid peer certificate"),
        (Meeting { node: other.issue(Role::Node, "n1").unwrap(), ..meeting() }, "another CA signed it"),
        (Meeting { node: authority.issue(Role::Node, "n2").unwrap(), ..meeting() }, "through node n2"),
        (Meeting { node: authority.issue(Role::Login, "n1").unwrap(), ..meeting() }, "through login n1"),
        // Any user of the node can get such a voucher.
        (Meeting { node_user: Some(User::default()), ..meeting() }, "not from node n1"),
    ] {
        let error = meeting.hold().await.unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
}

#[tokio::test]
async fn a_call_leaves_from_the_port_range() {
    let ports = Some(PortRange { first: 9100, last: 9190 });
    let port = Meeting { ports, ..Meeting::of(&Authority::create("a").unwrap()) }.hold().await.unwrap();
    assert!((9100..=9190).contains(&port));
}

#[test]
fn a_voucher_that_is_altered_or_old_is_refused() {
    let login = Authority::create("a").unwrap().issue(Role::Login, "l1").unwrap();
    let check = |voucher: &pb::Voucher| Vouched::check(voucher, &login.authority()).map(|vouched| vouched.grant);
    let voucher = login.vouch(RUN, Key::generate().public, Some(User { uid: 5, ..User::default() })).unwrap();
    let grant = check(&voucher).unwrap();
    let as_root = Grant { user: Some(User::default()), ..grant.clone() }.encode_to_vec().into();
    assert_eq!(check(&pb::Voucher { grant: as_root, ..voucher }).unwrap_err(), "its signature is wrong");
    let old = login.sign(&Grant { expires: grant.expires - 400, ..grant }).unwrap();
    assert!(check(&old).unwrap_err().contains("expired"));
}
