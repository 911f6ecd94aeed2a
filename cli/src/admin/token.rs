//! `muster token`, and the making of a token for `scontrol token` and `muster web`. The replicas get only its digest.

use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use jiff::{SignedDuration, Timestamp};
use muster_proto::pb::token::Grant;
use muster_proto::pb::{self, change_request::Change, query_request::Query, token_change};
use muster_proto::{Seconds, UNLIMITED};
use muster_slurm::output::text::clean;
use nix::unistd::{User, getuid};
use serde_json::json;

use crate::client::Client;
use crate::slurm::listing;

#[derive(clap::Args)]
#[command(after_help = "`scontrol token` makes a token for the REST API.")]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Make a token with which these hosts can join, and print the command to run on them
    Create {
        #[arg(value_parser = ["node", "login"])]
        role: String,
        /// Their names, or a hostlist such as 'n[1-64]'
        #[arg(required = true)]
        hosts: Vec<String>,
        /// As in 30m or 12h, or unlimited, for nodes that join at each boot
        #[arg(long, default_value = "1h", value_parser = parse_lifespan)]
        lifespan: Seconds,
    },
    /// List your tokens, or all if you are an administrator
    List,
    /// Make tokens worthless at once. Hosts that have joined keep their certificates
    Revoke(Revoked),
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
struct Revoked {
    /// As `muster token list` shows it
    id: Option<String>,
    /// All that stand for this user, but not those that the user made for others
    #[arg(long, value_name = "NAME")]
    user: Option<String>,
    /// Every token of the cluster
    #[arg(long)]
    all: bool,
}

pub fn parse_lifespan(text: &str) -> Result<Seconds, &'static str> {
    if ["unlimited", "infinite"].iter().any(|word| text.eq_ignore_ascii_case(word)) {
        return Ok(UNLIMITED);
    }
    let days = text
        .strip_suffix('d')
        .and_then(|days| days.parse::<u16>().ok())
        .map(|days| SignedDuration::from_hours(24 * i64::from(days)));
    let seconds = days.or_else(|| text.parse().ok()).and_then(|length| Seconds::try_from(length.as_secs()).ok());
    seconds
        .filter(|&seconds| seconds > 0)
        .ok_or("expected a length with its unit, such as 30m, 12h or 90d, or unlimited")
}

pub fn run(Args { action, json }: Args) -> Result<ExitCode> {
    let client = Client::from_env();
    match action {
        Action::Create { role, hosts, lifespan } => {
            create(&client, pb::Enrolment { role, hosts: hosts.join(",") }, lifespan, json)?
        }
        Action::List => list(&client, json)?,
        Action::Revoke(revoked) => {
            let action = match revoked {
                Revoked { id: Some(id), .. } => token_change::Action::Revoke(parse_id(&id)?.into()),
                Revoked { user: Some(name), .. } => token_change::Action::RevokeUser(name),
                _ => token_change::Action::RevokeAll(pb::Empty {}),
            };
            change(&client, action)?;
            println!("{}", if json { "{\"revoked\": true}" } else { "Revoked." });
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn parse_id(id: &str) -> Result<Vec<u8>> {
    let number = u64::from_str_radix(id, 16).ok().filter(|_| id.len() == 2 * pb::Token::ID_BYTES);
    Ok(number.context("a token's id is twelve digits and letters, as `muster token list` shows it")?.to_be_bytes()
        [8 - pb::Token::ID_BYTES..]
        .into())
}

fn change(client: &Client, action: token_change::Action) -> Result<()> {
    let outcome = client.change(Change::Token(pb::TokenChange { action: Some(action) }))?;
    outcome.refusal.map_or(Ok(()), |refusal| bail!(refusal.details.join("; ")))
}

/// Returns its id.
fn commit(client: &Client, secret: &[u8], grant: Grant, lifespan: Seconds) -> Result<String> {
    let token = pb::Token { digest: pb::Token::digest_of(secret), grant: Some(grant), ..Default::default() };
    let id = token.id();
    change(client, token_change::Action::Create(pb::NewToken { token: Some(token), lifespan })).map(|()| id)
}

/// For `user`, or else the caller. It has the form and the claims of Slurm's JWTs, for the tools that read those. In
/// place of a signature it has random bytes, since the replicas know it by its digest.
pub fn for_user(client: &Client, user: Option<String>, lifespan: Seconds) -> Result<String> {
    let own_name = || User::from_uid(getuid()).ok().flatten().map_or(getuid().to_string(), |user| user.name);
    let now = Timestamp::now().as_second();
    let claims = json!({ "exp": now + i64::from(lifespan), "iat": now, "sun": user.clone().unwrap_or_else(own_name) });
    let parts =
        [br#"{"alg":"HS256","typ":"JWT"}"#.to_vec(), claims.to_string().into(), rand::random::<[u8; 32]>().into()];
    let token = parts.map(|part| URL_SAFE_NO_PAD.encode(part)).join(".");
    let subject = pb::Caller { user: user.map(|name| pb::User { name, ..Default::default() }), ..Default::default() };
    commit(client, token.as_bytes(), Grant::User(subject), lifespan).map(|_| token)
}

fn create(client: &Client, enrolment: pb::Enrolment, lifespan: Seconds, json: bool) -> Result<()> {
    let voters = super::status::fetch(client)?.replicas.into_iter().filter(|replica| replica.role != "learner");
    let credential = client.query(Query::Credential(Default::default()), false)?.credential;
    let authority = credential.context("the agent did not name its CA")?.authority;
    let ticket = pb::Ticket::new(&authority, voters.map(|replica| replica.address).collect())?;
    let (hosts, token) = (enrolment.hosts.clone(), ticket.to_text());
    let id = commit(client, &ticket.secret, Grant::Enrolment(enrolment), lifespan)?;
    if json {
        println!("{:#}", json!({ "id": id, "token": token }));
    } else {
        eprintln!("The token's id is {id}. Run this on {hosts}:");
        println!("muster join --start {token}");
    }
    Ok(())
}

fn list(client: &Client, json: bool) -> Result<()> {
    let mut reply = client.query(Query::Tokens(pb::Empty {}), false)?;
    ensure!(reply.refusal.is_none(), reply.refusal.unwrap_or_default().details.join("; "));
    reply.tokens.sort_by_key(|token| token.created);
    let rows = reply.tokens.iter().map(|token| match &token.grant {
        Some(Grant::Enrolment(pb::Enrolment { role, hosts })) => (token, role.as_str(), hosts.as_str()),
        _ => (token, "user", token.user().map_or("", |user| &user.name)),
    });
    if json {
        let object = |(token, kind, subject): (&pb::Token, _, _)| {
            let expires = (token.expires != 0).then_some(token.expires);
            json!({ "id": token.id(), "kind": kind, "for": subject, "created": token.created, "created_by": token.created_by, "expires": expires })
        };
        println!("{:#}", rows.map(object).collect::<serde_json::Value>());
        return Ok(());
    }
    let style = listing::style(reply.now);
    println!("{:<12}  {:<5}  {:<19}  {:<12}  FOR", "ID", "KIND", "EXPIRES", "MADE BY");
    for (token, kind, subject) in rows {
        let (id, expires, maker) = (token.id(), style.instant(token.expires, "never"), clean(&token.created_by));
        println!("{id}  {kind:<5}  {expires:<19}  {maker:<12}  {}", clean(subject));
    }
    Ok(())
}
