//! Real sites' files, from `../shared/corpus/slurm-conf`. They name others' hosts, so they are only parsed.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use super::*;

/// The sites whose files have a mistake, which Slurm 22.05 refuses too.
const MISTAKES: [(&str, &str); 1] =
    [("slac-sdf", "slurm.conf:118: unknown word limit in AccountingStorageEnforce; did you mean limits?")];

/// Keys that many sites set, and that ask for nothing of a job: they run Slurm's own daemons, logs and database, or
/// tune a search that the planner always finishes. A name that ends in `*` is a prefix.
const WITHOUT_EFFECT_ON_JOBS: &str = "
    AuthType CryptoType PluginDir SlurmdUser SlurmctldPidFile SlurmdPidFile SwitchType
    SlurmctldLogFile SlurmdLogFile SlurmctldDebug SlurmdDebug DebugFlags
    AccountingStorageType AccountingStorageHost AccountingStoragePort AccountingStorageUser AccountingStoragePass
    AccountingStoreJobComment SlurmctldTimeout MessageTimeout BatchStartTimeout
    SchedulerParameters=bf_* SchedulerParameters=default_queue_depth";

/// What stays unsupported of the keys that many sites set, each with the number of sites that have it.
const UNSUPPORTED_WORDS: [(&str, usize); 3] =
    [("FastSchedule=0", 1), ("PrologFlags=X11", 3), ("SchedulerParameters=enable_user_top", 1)];

const MANY: usize = 3;

fn sites() -> BTreeMap<String, pb::ConfigFiles> {
    let Ok(entries) = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../shared/corpus/slurm-conf").read_dir() else {
        println!("skipped: real sites' configurations (needs ../shared)");
        return BTreeMap::new();
    };
    let folders = entries.map(Result::unwrap).filter(|entry| entry.path().is_dir());
    let site = |folder: fs::DirEntry| {
        let mut files = read_files(&folder.path().join("slurm.conf")).unwrap();
        // Whatever this machine has in /etc/slurm is not the site's, which keeps those files beside its own.
        files.files.retain(|file| Path::new(&file.path).starts_with(folder.path()));
        for entry in folder.path().read_dir().unwrap().map(Result::unwrap) {
            let path = format!("/etc/slurm/{}", entry.file_name().display());
            files.files.push(pb::ConfigFile { path, content: fs::read(entry.path()).unwrap().into() });
        }
        (folder.file_name().into_string().unwrap(), files)
    };
    folders.map(site).collect()
}

fn edited(files: &pb::ConfigFiles, edit: impl Fn(&str) -> String) -> pb::ConfigFiles {
    let file = |file: &pb::ConfigFile| pb::ConfigFile {
        path: file.path.clone(),
        content: edit(&String::from_utf8_lossy(&file.content)).into(),
    };
    pb::ConfigFiles { files: files.files.iter().map(file).collect() }
}

fn corrected(files: &pb::ConfigFiles) -> Parsed {
    check(&edited(files, |text| text.replace(",limit,", ",limits,"))).unwrap()
}

#[test]
fn each_site_is_usable_or_has_a_known_mistake() {
    for (name, files) in sites() {
        let mistake = MISTAKES.iter().find(|(site, _)| *site == name);
        match (check(&files), mistake) {
            (Ok(_), None) => {}
            (Err(error), Some((_, expected))) => assert!(error.to_string().ends_with(expected), "{error}"),
            (result, _) => panic!("{name}: {:?}", result.err()),
        }
        let as_on_windows = edited(&files, |text| format!("\u{feff}{}", text.lines().join("\r\n")));
        assert_eq!(corrected(&as_on_windows).site, corrected(&files).site, "{name}");
    }
}

#[test]
fn what_many_sites_ask_of_jobs_is_honoured() {
    let findings = sites()
        .into_iter()
        .flat_map(|(name, files)| corrected(&files).findings.into_iter().map(move |finding| (name.clone(), finding)));
    let findings = findings.collect_vec();
    let count = |wanted: &dyn Fn(&str) -> bool| {
        findings.iter().filter(|(_, finding)| wanted(&finding.key)).map(|(site, _)| site).unique().count()
    };
    let is_harmless = |key: &str| {
        let matches = |name: &str| name.strip_suffix('*').map_or(name == key, |start| key.starts_with(start));
        WITHOUT_EFFECT_ON_JOBS.split_whitespace().any(matches)
    };
    let (mut passed_over, mut unsupported) = (BTreeSet::new(), BTreeSet::new());
    for (_, Finding { key, support, .. }) in &findings {
        let with_word = || count(&|other| other == key);
        let with_key = || count(&|other| other.split('=').next() == key.split('=').next());
        match support {
            Support::NotNeeded if !is_harmless(key) && with_word() >= MANY => passed_over.insert(key.as_str()),
            Support::NotSupported if with_key() >= MANY => unsupported.insert((key.as_str(), with_word())),
            _ => false,
        };
    }
    assert_eq!(passed_over, BTreeSet::new());
    assert!(findings.is_empty() || unsupported == UNSUPPORTED_WORDS.into(), "{unsupported:?}");
}
