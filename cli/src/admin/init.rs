//! `muster init`: makes a cluster's CA, its first replica's identities and a first configuration.

use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;
use muster_proto::net::enrolment::FOUNDING_TOKEN_FILE;
use muster_proto::net::{Authority, ReplicaAddress, Role, check_name};
use muster_proto::pb;
use muster_slurm::{conf, hostlist};
use prost::Message;

use super::services::{AGENT, CONTROLLER, Host, write};

/// The other replicas must join within this, and before the cluster's first start is complete.
const TOKEN_SECONDS: i64 = 86_400;

#[derive(clap::Args)]
#[command(after_help = "If DIR has a slurm.conf, that names the cluster and its replicas, and stays as it is.")]
pub struct Args {
    /// The cluster's name [default: cluster]
    #[arg(long, value_name = "NAME")]
    cluster: Option<String>,
    /// The hosts of its one, three or five replicas, this one included, as in 'head[1-3]' [default: this host]
    #[arg(long, value_name = "HOSTLIST")]
    replicas: Option<String>,
    #[command(flatten)]
    host: Host,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let (host, name, path) = (&args.host, args.host.name(), args.host.dir.join("slurm.conf"));
    host.prepare()?;
    let is_new = !path.exists();
    let files = if is_new {
        let content = first_configuration(&args, &name)?.into();
        pb::ConfigFiles { files: vec![pb::ConfigFile { path: path.to_string_lossy().into(), content }] }
    } else if args.cluster.is_some() || args.replicas.is_some() {
        bail!("{} names the cluster and its replicas already; leave out --cluster and --replicas", path.display());
    } else {
        conf::read_files(&path)?
    };
    let conf::Parsed { site, warnings, .. } = conf::parse(&files)?;
    warnings.iter().for_each(|warning| eprintln!("muster: warning: {warning}"));
    let (own, others): (Vec<_>, Vec<_>) = site.controllers.iter().partition(|replica| replica.name == name);
    let replicas = hostlist::compress(site.controllers.iter().map(|replica| &replica.name));
    let own =
        own.first().with_context(|| format!("this host is {name}, and the replicas are {replicas}; give --name"))?;

    let authority = Authority::create(&site.cluster_name)?;
    let [replica, agent] =
        [Role::Controller, Role::Login].map(|role| authority.credentials(role, &name, Authority::DEFAULT_DAYS));
    let (replica, agent, identity) = (replica?, agent?, host.replica_identity());
    if is_new {
        write(&path, &files.files[0].content, 0o644)?;
    }
    replica.save(&identity)?;
    write(&identity.join(Authority::KEY_FILE), authority.key().as_bytes(), 0o600)?;
    agent.save(&host.agent_identity())?;
    let ticket = (!others.is_empty())
        .then(|| pb::Ticket::new(authority.certificate(), vec![ReplicaAddress::from(*own).address]));
    let ticket = ticket.transpose()?;
    if let Some(ticket) = &ticket {
        let (digest, created) = (pb::Token::digest_of(&ticket.secret), jiff::Timestamp::now().as_second());
        let token = pb::Token { digest, created, expires: created + TOKEN_SECONDS, ..Default::default() };
        write(&identity.join(FOUNDING_TOKEN_FILE), &token.encode_to_vec(), 0o600)?;
    }

    eprintln!("Made the cluster {} in {}.", site.cluster_name, host.dir.display());
    let token = ticket.as_ref().map(pb::Ticket::to_text);
    if args.json {
        let replicas = site.controllers.iter().map(|replica| &replica.name).collect_vec();
        println!("{:#}", serde_json::json!({ "cluster": site.cluster_name, "replicas": replicas, "token": token }));
    } else if let Some(token) = token {
        eprintln!("Within a day, run this on {}:", hostlist::compress(others.iter().map(|replica| &replica.name)));
        println!("muster join --start {token}");
    }
    host.start(&[CONTROLLER, AGENT])?;
    Ok(ExitCode::SUCCESS)
}

fn first_configuration(args: &Args, own_name: &str) -> Result<String> {
    let cluster = args.cluster.as_deref().unwrap_or("cluster");
    let replicas = hostlist::expand(args.replicas.as_deref().unwrap_or(own_name))?;
    ensure!([1, 3, 5].contains(&replicas.len()), "give one, three or five replicas, and not {}", replicas.len());
    replicas.iter().map(String::as_str).chain([cluster]).try_for_each(check_name)?;
    let replicas = replicas.iter().map(|name| format!("SlurmctldHost={name}")).join("\n");
    Ok(format!(include_str!("first-slurm.conf"), cluster = cluster, replicas = replicas))
}
