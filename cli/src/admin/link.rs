//! `muster link`: gives `muster` the names of Slurm's commands.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, bail};

use crate::slurm::COMMANDS;

#[derive(clap::Args)]
pub struct Args {
    /// Where to put the symbolic links; it is created if need be
    dir: PathBuf,
    /// Replace files that have those names
    #[arg(long)]
    force: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let program = std::env::current_exe()?;
    link(&program, &args.dir, args.force)?;
    let names: Vec<_> = COMMANDS.iter().map(|(name, _)| *name).collect();
    let (dir, program) = (args.dir.to_string_lossy(), program.to_string_lossy());
    if args.json {
        println!("{:#}", serde_json::json!({ "dir": dir, "target": program, "commands": names }));
    } else {
        println!("{dir}: {} -> {program}", names.join(" "));
    }
    Ok(ExitCode::SUCCESS)
}

/// Changes nothing if a name is taken, perhaps by Slurm's own command, unless `force` is set.
pub(super) fn link(program: &Path, dir: &Path, force: bool) -> Result<()> {
    let target = fs::canonicalize(program)?;
    let is_done = |path: &PathBuf| fs::canonicalize(path).is_ok_and(|found| found == target);
    let paths: Vec<_> = COMMANDS.iter().map(|(name, _)| dir.join(name)).filter(|path| !is_done(path)).collect();
    let is_taken = |path: &Path| path.symlink_metadata().is_ok();
    if !force && let Some(path) = paths.iter().find(|path| is_taken(path)) {
        bail!("{} already exists; --force replaces it", path.display());
    }
    fs::create_dir_all(dir).with_context(|| format!("cannot create {}", dir.display()))?;
    for path in paths {
        let cleared = if is_taken(&path) { fs::remove_file(&path) } else { Ok(()) };
        cleared.and_then(|()| symlink(program, &path)).with_context(|| format!("cannot create {}", path.display()))?;
    }
    Ok(())
}
