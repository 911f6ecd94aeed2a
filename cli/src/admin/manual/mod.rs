//! `muster manual` and `muster completions`: manual pages and shell completions, for `muster` and Slurm's commands.

mod page;
mod shells;
#[cfg(test)]
mod tests;
mod values;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, bail};
use clap::ValueEnum;
use muster_slurm::manual;

use self::shells::Shell;

#[derive(clap::Args)]
pub struct Args {
    /// A directory such as /usr/local/share; it is created if need be
    dir: PathBuf,
    /// Replace files that have those names, such as Slurm's own pages
    #[arg(long)]
    force: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
pub struct CompletionsArgs {
    /// The shell that will read them
    shell: Shell,
}

pub fn run(args: Args, muster: clap::Command) -> Result<ExitCode> {
    let files = files(muster)?;
    write(&args.dir, &files, args.force)?;
    let dir = args.dir.to_string_lossy();
    if args.json {
        let paths: Vec<_> = files.iter().map(|(path, _)| path).collect();
        println!("{:#}", serde_json::json!({ "dir": dir, "files": paths }));
    } else {
        println!("{dir}: {} manual pages and completions", files.len());
    }
    Ok(ExitCode::SUCCESS)
}

pub fn completions(args: CompletionsArgs, muster: clap::Command) -> Result<ExitCode> {
    print!("{}{}", args.shell.for_muster(muster)?, args.shell.for_slurm(&manual::all()));
    Ok(ExitCode::SUCCESS)
}

/// Each file's path, where `man` or its shell looks for it, and its content.
fn files(muster: clap::Command) -> Result<Vec<(String, String)>> {
    let manuals = manual::all();
    let mut pages = page::of_muster(muster.clone())?;
    pages.extend(manuals.iter().map(|manual| (format!("{}.1", manual.name), page::of_slurm(manual))));
    let mut files: Vec<_> = pages.into_iter().map(|(name, page)| (format!("man/man1/{name}"), page)).collect();
    for shell in Shell::value_variants() {
        files.push((shell.path("muster"), shell.for_muster(muster.clone())?));
        files.extend(manuals.chunks(1).map(|one| (shell.path(one[0].name), shell.for_slurm(one))));
    }
    Ok(files)
}

/// Changes nothing if another file has one of the names, unless `force` is set.
fn write(dir: &Path, files: &[(String, String)], force: bool) -> Result<()> {
    let files = files.iter().map(|(path, content)| (dir.join(path), content));
    let files: Vec<_> =
        files.filter(|(path, content)| fs::read_to_string(path).ok().as_ref() != Some(content)).collect();
    let is_taken = |path: &Path| path.symlink_metadata().is_ok();
    if !force && let Some((path, _)) = files.iter().find(|(path, _)| is_taken(path)) {
        bail!("{} already exists; --force replaces it", path.display());
    }
    for (path, content) in files {
        // Slurm's completions are links to one file, which must not be written through.
        let cleared =
            if is_taken(&path) { fs::remove_file(&path) } else { fs::create_dir_all(path.parent().unwrap_or(dir)) };
        cleared
            .and_then(|()| fs::write(&path, content))
            .with_context(|| format!("cannot create {}", path.display()))?;
    }
    Ok(())
}
