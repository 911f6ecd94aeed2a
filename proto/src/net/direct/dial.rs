//! Opening a connection: the command's side, then the node's.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use bytes::Bytes;
use prost::Message;
use rand::RngExt;
use rustls::pki_types::ServerName;
use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpSocket, TcpStream, lookup_host};
use tokio::time::timeout;
use tokio_rustls::{TlsAcceptor, TlsConnector};

use super::line::frame;
use super::{Contact, Key, Line, Vouched};
use crate::net::Role;
use crate::pb::{Credential, Greeting, NodeCall, NodeNotice, PortRange, Voucher, greeting};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(20);
/// Short, since a caller that says nothing takes a place. One that is dropped calls again.
const VOUCHER_TIMEOUT: Duration = Duration::from_secs(2);
const VOUCHER_BYTES: u32 = 16 << 10;
/// The kernel notices a host that has gone within two minutes. A process that is only stopped, as in
/// a suspended job, keeps its connection.
const KEEPALIVE: TcpKeepalive =
    TcpKeepalive::new().with_time(Duration::from_secs(30)).with_interval(Duration::from_secs(10)).with_retries(9);
/// TLS alone would read a few KiB at a time.
const READ_BYTES: usize = 64 << 10;

#[derive(Debug, thiserror::Error)]
pub enum DialError {
    /// Worth another try: the agent may be restarting.
    #[error("{0}")]
    Unreachable(#[from] io::Error),
    #[error("the job is not running there")]
    NoRun,
    #[error("{0}")]
    Refused(String),
}

pub struct Dialled {
    pub line: Line<NodeCall, NodeNotice>,
    /// This end.
    pub local: SocketAddr,
}

/// Succeeds only if the node that `contact` names answers for its run.
pub async fn dial(contact: &Contact, key: &Key, credential: &Credential) -> Result<Dialled, DialError> {
    let attempt = async {
        let mut stream = connect(&contact.address, contact.ports).await?;
        let local = stream.local_addr()?;
        stream.write_all(&frame(&credential.voucher.clone().unwrap_or_default())).await?;
        let voucher = match read_plain::<Greeting>(&mut stream).await?.kind {
            Some(greeting::Kind::Voucher(voucher)) => voucher,
            // Anyone may have sent this, so it must not reach a terminal as it is.
            Some(greeting::Kind::Refusal(cause)) => {
                return Err(DialError::Refused(cause.replace(char::is_control, " ")));
            }
            Some(greeting::Kind::NoRun(_)) | None => return Err(DialError::NoRun),
        };
        let Vouched { by, grant, .. } = Vouched::check(&voucher, &credential.authority).map_err(DialError::Refused)?;
        if by.role != Role::Node || by.name != contact.node || grant.user.is_some() || grant.run != Some(contact.run) {
            return Err(DialError::Refused(format!("the answer is not from node {} but through {by}", contact.node)));
        }
        let config = key.client(grant.public_key).map_err(io::Error::other)?;
        let name = ServerName::IpAddress(IpAddr::from(Ipv4Addr::UNSPECIFIED).into());
        let stream = TlsConnector::from(config).connect(name, tuned(stream)?).await?;
        Ok(Dialled { line: Line::new(stream), local })
    };
    timeout(HANDSHAKE_TIMEOUT, attempt).await.map_err(io::Error::from)?
}

async fn connect(address: &str, ports: Option<PortRange>) -> io::Result<TcpStream> {
    let Some(PortRange { first, last }) = ports.filter(|ports| (1..=ports.last).contains(&ports.first)) else {
        return TcpStream::connect(address).await;
    };
    let start = rand::rng().random_range(first..=last);
    let mut failure = io::Error::from(io::ErrorKind::AddrNotAvailable);
    for remote in lookup_host(address).await? {
        for port in (start..=last).chain(first..start) {
            match connect_from(port as u16, remote).await {
                Err(error) if matches!(error.kind(), io::ErrorKind::AddrInUse | io::ErrorKind::AddrNotAvailable) => {
                    failure = io::Error::new(error.kind(), "every port of SrunPortRange is in use");
                }
                Err(error) => {
                    failure = error;
                    break;
                }
                connected => return connected,
            }
        }
    }
    Err(failure)
}

async fn connect_from(port: u16, remote: SocketAddr) -> io::Result<TcpStream> {
    let (socket, any) = match remote {
        SocketAddr::V4(_) => (TcpSocket::new_v4()?, IpAddr::from(Ipv4Addr::UNSPECIFIED)),
        SocketAddr::V6(_) => (TcpSocket::new_v6()?, IpAddr::from(Ipv6Addr::UNSPECIFIED)),
    };
    // One port then serves for many nodes, and is free again as soon as its connection has closed.
    socket.set_reuseaddr(true)?;
    SockRef::from(&socket).set_linger(Some(Duration::ZERO))?;
    socket.bind((any, port).into())?;
    socket.connect(remote).await
}

fn tuned(stream: TcpStream) -> io::Result<BufReader<TcpStream>> {
    stream.set_nodelay(true)?;
    SockRef::from(&stream).set_tcp_keepalive(&KEEPALIVE)?;
    Ok(BufReader::with_capacity(READ_BYTES, stream))
}

/// Reads no byte past the message, since another process may go on from there.
async fn read_plain<M: Message + Default>(stream: &mut TcpStream) -> io::Result<M> {
    let length = stream.read_u32().await?;
    if length > VOUCHER_BYTES {
        return Err(io::Error::new(io::ErrorKind::InvalidData, "it does not speak Muster's protocol"));
    }
    let mut message = vec![0; length as usize];
    stream.read_exact(&mut message).await?;
    Ok(M::decode(Bytes::from(message))?)
}

/// What a command opens with.
pub async fn hear_voucher(stream: &mut TcpStream) -> io::Result<Voucher> {
    timeout(VOUCHER_TIMEOUT, read_plain(stream)).await?
}

pub async fn refuse(mut stream: TcpStream, why: greeting::Kind) -> io::Result<()> {
    stream.write_all(&frame(&Greeting { kind: Some(why) })).await
}

/// Shows the node's voucher for `key`, and succeeds only if the other end holds the key `caller`.
pub async fn answer(
    stream: TcpStream,
    key: &Key,
    voucher: Voucher,
    caller: Bytes,
) -> io::Result<Line<NodeNotice, NodeCall>> {
    let mut stream = tuned(stream)?;
    stream.write_all(&frame(&Greeting { kind: Some(greeting::Kind::Voucher(voucher)) })).await?;
    let acceptor = TlsAcceptor::from(key.server(caller).map_err(io::Error::other)?);
    Ok(Line::new(timeout(HANDSHAKE_TIMEOUT, acceptor.accept(stream)).await??))
}
