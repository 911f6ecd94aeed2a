//! `muster web`: a link that signs the caller in to the console.

use std::process::ExitCode;

use anyhow::{Context, Result};
use muster_proto::Seconds;

use super::{status, token};
use crate::client::Client;

#[derive(clap::Args)]
pub struct Args {
    /// How long the link works, as in 30m or 12h
    #[arg(long, default_value = "8h", value_parser = token::parse_lifespan)]
    lifespan: Seconds,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let client = Client::from_env();
    let token = token::for_user(&client, None, args.lifespan)?;
    // Always the same while it is up, so that a browser is asked to trust one address.
    let replica =
        status::fetch(&client)?.replicas.into_iter().find(|replica| ["leader", "follower"].contains(&&*replica.role));
    // A browser sends no fragment to any server.
    let url = format!("{}/#token={token}", replica.context("no replica can serve")?.http);
    if args.json {
        println!("{:#}", serde_json::json!({ "url": url }));
    } else {
        eprintln!("Whoever has this link acts as you, until it expires or `muster token revoke` ends it:");
        println!("{url}");
    }
    Ok(ExitCode::SUCCESS)
}
