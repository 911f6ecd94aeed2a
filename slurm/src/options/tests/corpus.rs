//! The headers of public job scripts, and what Slurm's own `sbatch` makes of them.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::{BufRead, BufReader};
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use muster_proto::UNLIMITED;
use muster_proto::pb::{MemoryScope, Sharing};
use nix::sys::signal::Signal;

use super::*;
use crate::manual;

/// The headers that Slurm refuses too, and the start of its message.
const MISTAKEN: [(&str, &str); 4] = [
    ("h050", "sbatch: error: Invalid --mem specification"),
    ("h064", "sbatch: unrecognized option '--container-name="),
    ("h124", "sbatch: unrecognized option '--workdir'"),
    ("h134", "sbatch: unrecognized option '--image="),
];

/// Options by their long names, with values as `sbatch -v` spells them.
type InForce = BTreeMap<String, String>;

fn headers() -> Option<Vec<PathBuf>> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../shared/corpus/sbatch-headers");
    let Ok(entries) = folder.read_dir() else {
        println!("skipped: the headers of public job scripts (needs ../shared/corpus)");
        return None;
    };
    let paths = entries.map(|entry| entry.unwrap().path());
    let paths = paths.filter(|path| path.extension().is_some_and(|end| end == "sbatch")).sorted().collect_vec();
    assert!(!paths.is_empty());
    Some(paths)
}

fn mistake(path: &Path) -> Option<&'static str> {
    MISTAKEN.iter().find(|(name, _)| path.file_stem().unwrap() == *name).map(|&(_, message)| message)
}

/// Of a heterogeneous job, the first component's options.
fn read(path: &Path) -> Result<JobOptions, Error> {
    let line = sbatch::CommandLine::parse(&[path.into()], context(&[]))?;
    line.with_script(script::check(&fs::read(path).unwrap())?)
}

#[test]
fn all_but_the_mistaken_headers_parse() {
    let fault = |path: PathBuf| {
        let fault = match (read(&path), mistake(&path)) {
            (Ok(options), None) => format!("{:?}", crate::request::parse(&options.request).err()?),
            (Ok(_), Some(_)) => "it is accepted".into(),
            (Err(error), Some(message)) if error.report("sbatch").starts_with(message) => return None,
            (Err(error), _) => error.report("sbatch"),
        };
        Some(format!("{}: {fault}", path.display()))
    };
    let faults = headers().unwrap_or_default().into_iter().filter_map(fault).collect_vec();
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

/// Slurm's commands, with a controller that never answers. They are stopped once they have read their options.
struct Slurm {
    dir: tempfile::TempDir,
    _controller: TcpListener,
}

impl Slurm {
    fn find() -> Option<Self> {
        let (dir, controller) = (tempfile::tempdir().unwrap(), TcpListener::bind("127.0.0.1:0").unwrap());
        let conf = format!(
            "ClusterName=none\nSlurmctldHost=localhost(127.0.0.1)\nSlurmctldPort={}\nAuthInfo=socket={}/none\n",
            controller.local_addr().unwrap().port(),
            dir.path().display()
        );
        fs::write(dir.path().join("slurm.conf"), conf).unwrap();
        let slurm = Self { dir, _controller: controller };
        let version = slurm.command("sbatch").arg("--version").output().map(|output| output.stdout).unwrap_or_default();
        let version = String::from_utf8_lossy(&version);
        if !version.contains(" 22.05.") || version.contains("muster") {
            println!("skipped: comparing options with Slurm's (needs the sbatch of Slurm 22.05)");
            return None;
        }
        Some(slurm)
    }

    fn command(&self, name: &str) -> std::process::Command {
        let mut command = std::process::Command::new(name);
        command.env_clear().env("PATH", std::env::var_os("PATH").unwrap_or_default());
        command.env("SLURM_CONF", self.dir.path().join("slurm.conf")).current_dir(self.dir.path()).stdin(Stdio::null());
        command
    }

    /// The first component's options, or else the first line that it prints.
    fn read(&self, path: &Path) -> Result<InForce, String> {
        let mut sbatch = self.command("sbatch").arg("-v").arg(path).stderr(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(sbatch.stderr.take().unwrap()).lines().map(Result::unwrap).peekable();
        let first = lines.peek().cloned().unwrap_or_default();
        let here = format!("{}/", self.dir.path().canonicalize().unwrap().display());
        let option = |line: String| {
            let (name, value) = line.strip_prefix("sbatch: ")?.split_once(": ")?;
            Some((name.trim_end().to_owned(), value.strip_prefix(&here).unwrap_or(value).to_owned()))
        };
        let found = lines.find(|line| line == "sbatch: defined options").map(|_| {
            let listed = lines.take_while(|line| line != "sbatch: end of defined options");
            listed.filter_map(option).filter(|(name, _)| name != "verbose").collect()
        });
        sbatch.kill().unwrap();
        sbatch.wait().unwrap();
        found.ok_or(first)
    }
}

fn size(mebibytes: u64) -> String {
    let units = [(1 << 20, "T"), (1 << 10, "G"), (1, "")];
    let (each, unit) = units.into_iter().find(|&(each, _)| mebibytes.is_multiple_of(each)).unwrap();
    if mebibytes == 0 { "0?".into() } else { format!("{}{unit}", mebibytes / each) }
}

fn time(seconds: u32) -> String {
    let days = if seconds >= 86_400 { format!("{}-", seconds / 86_400) } else { String::new() };
    let clock = format!("{days}{:02}:{:02}:{:02}", seconds / 3600 % 24, seconds / 60 % 60, seconds % 60);
    if seconds == UNLIMITED { "UNLIMITED".into() } else { clock }
}

/// What the request holds for an option, in Slurm's spelling. None for an option that no field holds.
fn held(options: &JobOptions, option: &str) -> Option<String> {
    let request = &options.request;
    let count = |count: Option<u32>| count.map_or("unset".into(), |count| count.to_string());
    let flag = |is_set: bool, word: &str| if is_set { word } else { "unset" }.to_owned();
    let path = |path: &str| Path::new(request.work_dir()).join(path).display().to_string();
    let memory = |scope| request.memory.filter(|memory| memory.per() == scope).map(|memory| size(memory.mebibytes));
    Some(match option {
        "account" => request.account().into(),
        "array" => request.array().into(),
        "chdir" => request.work_dir().into(),
        "comment" => request.comment().into(),
        "constraint" => request.constraint().into(),
        "contiguous" => flag(request.contiguous(), "set"),
        "cores-per-socket" => count(request.cores_per_socket),
        "cpus-per-gpu" => count(request.cpus_per_gpu),
        "cpus-per-task" => count(request.cpus_per_task),
        "dependency" => request.dependency().into(),
        "error" => path(request.stderr()),
        "exclude" => request.excluded_nodes().into(),
        "exclusive" => flag(request.sharing() == Sharing::Exclusive, "exclusive"),
        "get-user-env" => flag(request.runs_login_shell(), "0"),
        "gpus" => request.gres_per_job().replace("gpu:", ""),
        "gpus-per-node" => request.gres_per_node().replace("gpu:", ""),
        "gpus-per-task" => request.gres_per_task().replace("gpu:", ""),
        "gres" => request.gres_per_node().split(',').map(|gres| format!("gres:{gres}")).join(","),
        "input" => path(request.stdin()),
        "job-name" => request.name().into(),
        "kill-on-invalid-dep" => flag(request.kill_on_invalid_dependency(), "yes"),
        "licenses" => request.licenses().into(),
        "mail-type" => {
            let asked = request.mail_type().replace("ALL", "INVALID_DEPEND,BEGIN,END,FAIL,REQUEUE,STAGE_OUT");
            let order = ["INVALID_DEPEND", "BEGIN", "END", "FAIL", "REQUEUE", "STAGE_OUT"];
            let place = |name: &&str| order.iter().position(|known| known == name).unwrap_or(order.len());
            asked.split(',').unique().sorted_by_key(place).join(",")
        }
        "mail-user" => request.mail_user().into(),
        "mem" => memory(MemoryScope::Node).unwrap_or_default(),
        "mem-per-cpu" => memory(MemoryScope::Cpu).unwrap_or_default(),
        "mem-per-gpu" => memory(MemoryScope::Gpu).unwrap_or_default(),
        "mincpus" => count(request.min_cpus_per_node),
        "no-kill" => flag(request.survives_node_loss(), "set"),
        "nodelist" => request.required_nodes().into(),
        "nodes" => [request.min_nodes(), request.max_nodes()].iter().dedup().join("-"),
        "ntasks" => count(request.tasks),
        "ntasks-per-core" => count(request.tasks_per_core),
        "ntasks-per-gpu" => count(request.tasks_per_gpu),
        "ntasks-per-node" => count(request.tasks_per_node),
        "ntasks-per-socket" => count(request.tasks_per_socket),
        "open-mode" => if request.append_output() { "a" } else { "t" }.into(),
        "output" => path(request.stdout()),
        "overcommit" => flag(request.overcommit(), "set"),
        "partition" => request.partitions().into(),
        "priority" => request.priority().cast_signed().to_string(),
        "qos" => request.qos().into(),
        "requeue" => flag(request.requeue(), "requeue"),
        "reservation" => request.reservation().into(),
        "signal" => request.warning_signal.map_or("unset".into(), |signal| {
            let name = &Signal::try_from(signal.number).unwrap().as_str()["SIG".len()..];
            format!("{}{name}@{}", if signal.batch { "B:" } else { "" }, signal.seconds)
        }),
        "switches" => count(request.switches),
        "threads-per-core" => count(request.threads_per_core),
        "time" => time(request.time_limit()),
        "time-min" => time(request.time_min()),
        "tmp" => size(request.tmp_disk()),
        _ => return None,
    })
}

/// Every option that either side has, with what each makes of it.
fn differences(ours: &JobOptions, theirs: &InForce) -> Vec<String> {
    let given = ours.given.keys().copied().filter(|&option| option != "tasks-per-node");
    let options: BTreeSet<&str> = given.chain(theirs.keys().map(String::as_str)).collect();
    let differs = |option: &str| {
        let value = held(ours, option).or(ours.given.get(option).cloned());
        // It has no effect, so only its presence counts.
        let is_unread = option == "profile" && value.is_some() == theirs.contains_key(option);
        let their_value = theirs.get(option);
        (!is_unread && value.as_ref() != their_value).then(|| format!("--{option}: {value:?}, not {their_value:?}"))
    };
    options.into_iter().filter_map(differs).collect()
}

#[test]
fn headers_parse_to_the_request_that_slurm_makes() {
    let Some((paths, slurm)) = headers().and_then(|paths| Some((paths, Slurm::find()?))) else { return };
    let mut faults = Vec::new();
    for path in &paths {
        let ours = read(path).map_err(|error| error.report("sbatch"));
        let found = match (&ours, slurm.read(path)) {
            (Ok(ours), Ok(theirs)) => differences(ours, &theirs),
            (Err(ours), Err(theirs)) if ours.lines().next() == Some(&theirs) => Vec::new(),
            (ours, theirs) => vec![format!("{:?}, not {:?}", ours.as_ref().err(), theirs.err())],
        };
        faults.extend(found.iter().map(|fault| format!("{}: {fault}", path.file_name().unwrap().display())));
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
    println!("measured: {} headers read as Slurm reads them, {} of them refused", paths.len(), MISTAKEN.len());
}

/// With the same names, every abbreviation means what it does in Slurm.
#[test]
fn the_tables_have_exactly_slurms_options_but_for_later_ones() {
    let Some(slurm) = Slurm::find() else { return };
    for manual in manual::all().iter().filter(|manual| ["salloc", "sbatch", "srun"].contains(&manual.name)) {
        // The empty name abbreviates every option, so the complaint lists them.
        let complaint = String::from_utf8(slurm.command(manual.name).arg("--=").output().unwrap().stderr).unwrap();
        let listed = complaint.lines().next().unwrap().split_once("possibilities: ").unwrap().1;
        let theirs = listed.split(' ').map(|name| name.trim_matches(['\'', '-'])).sorted().collect_vec();
        let ours = manual.options.iter().filter(|opt| !opt.is_later).map(|opt| opt.long).sorted().collect_vec();
        assert_eq!(ours, theirs, "{}", manual.name);
    }
}
