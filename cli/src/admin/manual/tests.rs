use std::process::Command;

use clap::CommandFactory;
use itertools::Itertools;
use muster_slurm::getopt::NO_SHORT;

use super::*;
use crate::slurm::COMMANDS;

fn written() -> tempfile::TempDir {
    let dir = tempfile::tempdir().unwrap();
    write(dir.path(), &files(crate::admin::Command::command()).unwrap(), false).unwrap();
    dir
}

/// What the program prints, which must be all on standard output. None if there is no such program.
fn output(dir: &Path, program: &str, args: &[&str]) -> Option<String> {
    let Ok(output) = Command::new(program).args(args).current_dir(dir).env("HOME", dir).output() else {
        println!("skipped: reading the manual's files with {program} (needs {program})");
        return None;
    };
    assert_eq!((String::from_utf8_lossy(&output.stderr), output.status.success()), ("".into(), true), "{args:?}");
    Some(String::from_utf8(output.stdout).unwrap())
}

#[test]
fn every_command_has_a_manual_that_names_each_option_once() {
    let manuals = manual::all();
    assert_eq!(manuals.iter().map(|manual| manual.name).collect_vec(), COMMANDS.iter().map(|it| it.0).collect_vec());
    for manual in manuals {
        let options = || manual.options.iter();
        assert!(options().map(|opt| opt.long).all_unique(), "{}", manual.name);
        assert!(options().map(|opt| opt.short).filter(|&short| short != NO_SHORT).all_unique(), "{}", manual.name);
        for (variable, long) in &manual.variables {
            assert!(options().any(|opt| opt.long == *long), "{variable}");
        }
    }
}

#[test]
fn other_files_are_replaced_only_by_force_and_never_through_a_link() {
    let (dir, files) = (written(), files(crate::admin::Command::command()).unwrap());
    write(dir.path(), &files, false).expect("its own files are no obstacle");
    let (link, target) = (dir.path().join(Shell::Bash.path("sbatch")), dir.path().join("slurm"));
    fs::write(&target, "Slurm's").unwrap();
    fs::remove_file(&link).and_then(|()| std::os::unix::fs::symlink(&target, &link)).unwrap();
    assert!(
        write(dir.path(), &files, false)
            .unwrap_err()
            .to_string()
            .ends_with("sbatch already exists; --force replaces it")
    );
    write(dir.path(), &files, true).unwrap();
    assert_eq!((fs::read_to_string(target).unwrap(), link.is_symlink()), ("Slurm's".into(), false));
}

#[test]
fn pages_format_without_warnings() {
    let dir = written();
    let pages = ["man/man1/sbatch.1", "man/man1/scontrol.1", "man/man1/muster-dev-up.1"];
    let args = [&["-man", "-Tascii", "-P-cbou", "-rLL=200n", "-ww"], &pages[..]].concat();
    let Some(text) = output(dir.path(), "groff", &args) else { return };
    let text = text.split_whitespace().join(" ");
    for part in [
        "-t, --time=TIME time limit: MINUTES or [DAYS-]HH:MM:SS",
        "REFUSED OPTIONS --batch=FEATURES the script runs on the job's first node",
        "SBATCH_TIMELIMIT as --time",
        "hold|uhold|release JOBS",
        "muster dev up",
    ] {
        assert!(text.contains(part), "{part}");
    }
}

#[test]
fn bash_completes_options_values_and_operands() {
    let cases = [
        ("sbatch --ntasks-per-c", "--ntasks-per-core="),
        ("sbatch --rebo", ""),
        ("sbatch -p g", "gpu gpu2"),
        ("sbatch -J -p g", ""),
        ("sbatch --partition=cpu,g", "cpu,gpu cpu,gpu2"),
        ("sbatch --partition=", "cpu gpu gpu2 $(false)"),
        ("sbatch -H --open-mode a", "append"),
        ("sbatch job.sh --ho", ""),
        ("scancel 7 --sig", "--signal="),
        ("scontrol -o uh", "uhold"),
        ("scontrol show uh", ""),
    ];
    // This `timeout` stands in for the cluster. Readline's word starts after the last blank or `=`.
    let script = r#"for command in sbatch scancel scontrol; do source "bash-completion/completions/$command"; done
        timeout() { [[ $2 == sinfo ]] && printf '%s\n' cpu gpu gpu2 '$(false)'; }
        for COMP_LINE; do
            COMP_POINT=${#COMP_LINE}
            "_muster_${COMP_LINE%% *}" "" "${COMP_LINE##*[ =]}"
            echo "${COMPREPLY[*]}"
        done"#;
    let args = [&["-c", script, "bash"], &cases.map(|(line, _)| line)[..]].concat();
    let Some(printed) = output(written().path(), "bash", &args) else { return };
    assert_eq!(printed.lines().collect_vec(), cases.map(|(_, expected)| expected));
}

#[test]
fn zsh_and_fish_read_their_scripts() {
    let dir = written();
    let zsh = r#"compdef() { :; }; _arguments() { print -rl -- "$@"; }
        for file in zsh/site-functions/*; do source $file; done; _sbatch"#;
    if let Some(specs) = output(dir.path(), "zsh", &["-fc", zsh]) {
        assert!(specs.lines().contains(&r"*--time=[time limit\: MINUTES or \[DAYS-\]HH\:MM\:SS]:TIME: "), "{specs}");
    }
    let fish = "for file in fish/vendor_completions.d/*; source $file; end; function sbatch; end
        complete -C 'sbatch --open-mode a'";
    if let Some(choices) = output(dir.path(), "fish", &["--no-config", "-c", fish]) {
        assert!(choices.starts_with("append\t"), "{choices}");
    }
}
