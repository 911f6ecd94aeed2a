//! `muster cert`: makes a cluster's CA, and issues, renews and revokes its daemons' certificates.

mod revoke;

use std::num::NonZeroU16;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;
use jiff::Timestamp;
use muster_proto::net::{Authority, Certificate, Credentials, Identity, Peer, Role};
use muster_slurm::hostlist;
use serde::Serialize;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Create a cluster's certificate authority
    Init {
        /// Where to write ca.pem and ca-key.pem
        dir: PathBuf,
        /// The cluster's name, for the CA's subject
        #[arg(long, default_value = "cluster")]
        cluster: String,
    },
    /// Issue an identity directory, OUT/ROLE-NAME, for each name
    Issue {
        /// controller, login or node
        role: Role,
        /// A SlurmctldHost, login host or NodeName, or a hostlist such as 'n[1-64]'
        #[arg(required = true)]
        names: Vec<String>,
        /// The directory that `muster cert init` wrote
        #[arg(long, value_name = "DIR")]
        ca: PathBuf,
        /// Where to put the identity directories
        #[arg(long, default_value = ".")]
        out: PathBuf,
        /// How long the certificates last [default: ten years]
        #[arg(long)]
        days: Option<NonZeroU16>,
    },
    /// Replace the certificate in identity directories; running daemons take it up by themselves
    Renew {
        #[arg(required = true)]
        dirs: Vec<PathBuf>,
        /// The directory that `muster cert init` wrote
        #[arg(long, value_name = "DIR")]
        ca: PathBuf,
        /// How long the certificates last [default: as long as before]
        #[arg(long)]
        days: Option<NonZeroU16>,
    },
    /// Shut out every certificate that has been issued so far for a role and name
    Revoke {
        /// controller, login or node
        role: Role,
        name: String,
    },
    /// Describe a certificate, and check that an identity directory is usable
    Show {
        /// A PEM file, an identity directory or the CA's directory
        path: PathBuf,
    },
}

#[derive(Serialize)]
struct Description {
    path: String,
    role: &'static str,
    name: String,
    issuer: String,
    serial: String,
    first_issued: String,
    not_before: String,
    not_after: String,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let paths = match &args.action {
        Action::Init { dir, cluster } => {
            Authority::create(cluster)?.save(dir)?;
            vec![dir.clone()]
        }
        Action::Issue { role, names, ca, out, days } => {
            let days = days.map_or(Authority::DEFAULT_DAYS, NonZeroU16::get);
            issue(&Authority::load(ca)?, *role, &hostlist::expand(&names.join(","))?, out, days)?
        }
        Action::Renew { dirs, ca, days } => {
            renew(ca, dirs, *days)?;
            dirs.clone()
        }
        Action::Revoke { role, name } => {
            let holder = Peer { role: *role, name: name.clone() };
            let before = revoke::revoke(&holder)?.to_string();
            if args.json {
                println!("{:#}", serde_json::json!({ "role": role.as_str(), "name": name, "issued_before": before }));
            } else {
                println!("Revoked the certificates of {holder} that were issued before {before}");
            }
            return Ok(ExitCode::SUCCESS);
        }
        Action::Show { path } => vec![path.clone()],
    };
    let descriptions: Vec<_> = paths.iter().map(|path| describe(path)).try_collect()?;
    if args.json {
        println!("{}", serde_json::to_string_pretty(&descriptions)?);
    } else {
        for Description { path, role, name, issuer, not_after, .. } in descriptions {
            println!("{path}: {role} {name:?}, signed by {issuer:?}, valid until {not_after}");
        }
    }
    if let Action::Show { path } = &args.action
        && path.join("cert.pem").exists()
    {
        Identity::load(path)?;
    }
    Ok(ExitCode::SUCCESS)
}

/// Makes every identity before it writes one, so that a bad name leaves nothing behind.
fn issue(authority: &Authority, role: Role, names: &[String], out: &Path, days: u16) -> Result<Vec<PathBuf>> {
    ensure!(!names.is_empty(), "no name was given");
    let mut issued = Vec::new();
    for name in names.iter().unique() {
        let dir = out.join(format!("{role}-{name}"));
        if dir.exists() {
            bail!("{} already exists; move it away to issue a new identity", dir.display());
        }
        issued.push((dir, authority.credentials(role, name, days)?));
    }
    if let Err(error) = Identity::new(&issued[0].1) {
        bail!("the CA has expired, or its key is not that of its certificate: {error}");
    }
    issued.into_iter().map(|(dir, credentials)| Ok(credentials.save(&dir).map(|()| dir)?)).collect()
}

/// Checks every directory before it writes to one.
fn renew(ca: &Path, dirs: &[PathBuf], days: Option<NonZeroU16>) -> Result<()> {
    let authority = Authority::load(ca)?;
    let mut renewed = Vec::new();
    for dir in dirs {
        let old = Certificate::load(&dir.join("cert.pem"))?;
        let life = days.map_or(old.lifetime(), |days| Authority::DAY * days.get().into());
        let credentials = Credentials { certificate: authority.renew(&old, life)?, ..Credentials::load(dir)? };
        Identity::new(&credentials).with_context(|| format!("{} cannot be renewed by this CA", dir.display()))?;
        renewed.push((dir, credentials));
    }
    renewed.into_iter().try_for_each(|(dir, credentials)| Ok(credentials.save_certificate(dir)?))
}

fn describe(path: &Path) -> Result<Description> {
    let inside = ["cert.pem", "ca.pem"].into_iter().map(|name| path.join(name)).find(|file| file.exists());
    let Certificate { peer, issuer, serial, issued, not_before, not_after, .. } =
        Certificate::load(inside.as_deref().unwrap_or(path))?;
    let (role, name) = peer.map_or(("authority", issuer.clone()), |peer| (peer.role.as_str(), peer.name));
    Ok(Description {
        path: path.display().to_string(),
        role,
        name,
        issuer,
        serial,
        first_issued: Timestamp::from_second(issued)?.to_string(),
        not_before: Timestamp::from_second(not_before)?.to_string(),
        not_after: Timestamp::from_second(not_after)?.to_string(),
    })
}
