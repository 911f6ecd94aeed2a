//! `muster join`: trades a token for this host's identity, and for what its daemons need to start.

use std::path::{Component, Path, PathBuf};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use muster_confine::{Topology, detect_gpus};
use muster_proto::net::{Credentials, Identity, enrolment};
use muster_proto::pb::{self, Cause};
use nix::sys::sysinfo::sysinfo;
use rand::seq::SliceRandom;
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};

use super::services::{AGENT, CONTROLLER, Host, write};

const ANSWER_PATIENCE: Duration = Duration::from_secs(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
pub struct Args {
    /// From `muster init` or `muster token create`
    #[arg(required_unless_present = "token_file", conflicts_with = "token_file")]
    token: Option<String>,
    /// Read the token from a file, where other users of this host cannot see it
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
    #[command(flatten)]
    host: Host,
    /// A replica to ask, in place of those that the token names; may be repeated
    #[arg(long, value_name = "HOST:PORT")]
    controller: Vec<String>,
    /// How long to keep trying while no replica can answer; 0 is for ever
    #[arg(long, value_name = "SECONDS", default_value_t = 30)]
    wait: u32,
    /// For a node that slurm.conf does not list: what --constraint can ask for
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    features: Vec<String>,
    /// For such a node: where others reach it [default: the address from which it reaches the replica]
    #[arg(long, value_name = "HOST")]
    address: Option<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let (host, name) = (&args.host, args.host.name());
    host.prepare()?;
    let text = match &args.token_file {
        Some(path) => std::fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?,
        None => args.token.clone().unwrap_or_default(),
    };
    let ticket = pb::Ticket::from_text(&text).context("this is not a whole join token; one begins with mjoin1.")?;
    let ((agent_secret, agent_key), (replica_secret, replica_key)) = (enrolment::new_key()?, enrolment::new_key()?);
    let request = pb::EnrolRequest {
        secret: ticket.secret.clone(),
        name: name.clone(),
        agent_key,
        replica_key,
        found: Some(look_around(&args)?),
    };
    let reply =
        tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(enrol(&args, &ticket, request))?;
    reply.notes.iter().for_each(|note| eprintln!("muster: {note}"));
    if !reply.registered && (args.address.is_some() || !args.features.is_empty()) {
        eprintln!("muster: warning: --address and --features are only for a node that slurm.conf does not list");
    }

    let credentials =
        |certificate: &String, key| Credentials { ca: reply.authority.clone(), certificate: certificate.clone(), key };
    let agent = credentials(&reply.agent_certificate, agent_secret);
    Identity::new(&agent).context("the replica's certificate for this host is no good here")?;
    let is_replica = !reply.replica_certificate.is_empty();
    install(&host.dir, &reply.files, 0o644)?;
    if is_replica {
        install(&host.replica_identity(), &reply.replica_secrets, 0o600)?;
        credentials(&reply.replica_certificate, replica_secret).save(&host.replica_identity())?;
    }
    agent.save(&host.agent_identity())?;

    let role = if is_replica { "controller" } else { &reply.role };
    if args.json {
        println!("{:#}", serde_json::json!({ "name": name, "role": role }));
    } else {
        println!("Joined as {role} {name}.");
    }
    host.start(if is_replica { &[CONTROLLER, AGENT] } else { &[AGENT] })?;
    Ok(ExitCode::SUCCESS)
}

fn look_around(args: &Args) -> Result<pb::NodeConfig> {
    let pb::NodeReport { cpus, sockets, cores_per_socket, threads_per_core, .. } = Topology::of_host()?.report();
    // A little under, since another kernel may leave less, and in steps, so that each boot finds the same.
    let memory = ((sysinfo()?.ram_total() >> 20) * 97 / 100).max(64) / 64 * 64;
    let (features, address) = (args.features.clone(), args.address.clone().unwrap_or_default());
    Ok(pb::NodeConfig {
        cpus,
        sockets,
        cores_per_socket,
        threads_per_core,
        memory,
        gres: detect_gpus(),
        features,
        address,
        ..Default::default()
    })
}

async fn enrol(args: &Args, ticket: &pb::Ticket, request: pb::EnrolRequest) -> Result<pb::EnrolReply> {
    let mut addresses = if args.controller.is_empty() { &ticket.addresses } else { &args.controller }.clone();
    addresses.shuffle(&mut rand::rng());
    let (began, mut complained) = (Instant::now(), false);
    loop {
        let mut causes = Vec::new();
        for address in &addresses {
            let cause = match timeout(ANSWER_PATIENCE, ask(address, ticket, request.clone())).await {
                Ok(Ok(reply)) => match &reply.refusal {
                    None => return Ok(reply),
                    Some(refusal) if refusal.cause() == Cause::Conflict => refusal.details.join("; "),
                    Some(refusal) => bail!("{}", refusal.details.join("; ")),
                },
                Ok(Err(error)) => error.to_string(),
                Err(_) => "no answer".into(),
            };
            causes.push(format!("{address}: {cause}"));
        }
        let causes = causes.join("; ");
        ensure!(
            args.wait == 0 || began.elapsed().as_secs() < args.wait.into(),
            "no replica let this host in: {causes}"
        );
        if !std::mem::replace(&mut complained, true) {
            eprintln!("muster: still trying: {causes}");
        }
        sleep((began.elapsed() / 4).clamp(Duration::from_millis(200), LONGEST_PAUSE)).await;
    }
}

async fn ask(address: &str, ticket: &pb::Ticket, mut request: pb::EnrolRequest) -> std::io::Result<pb::EnrolReply> {
    let stream = TcpStream::connect(address).await?;
    if let Some(found) = request.found.as_mut().filter(|found| found.address.is_empty()) {
        found.address = stream.local_addr()?.ip().to_string();
    }
    enrolment::ask(stream, ticket, &request).await
}

fn install(dir: &Path, files: &[pb::ConfigFile], mode: u32) -> Result<()> {
    files.iter().try_for_each(|file| {
        let stays_inside = Path::new(&file.path).components().all(|part| matches!(part, Component::Normal(_)));
        ensure!(stays_inside, "the replica sent a file for {:?}, which is outside {}", file.path, dir.display());
        let path = dir.join(&file.path);
        if file.path != muster_slurm::conf::joined::NAME
            && std::fs::read(&path).is_ok_and(|there| there != file.content)
        {
            bail!("{} is not the same as the first replica's; move it away", path.display());
        }
        write(&path, &file.content, mode)
    })
}
