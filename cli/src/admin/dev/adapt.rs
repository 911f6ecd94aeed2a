//! Edits the text of a site's slurm.conf for a development cluster. Comments stay and every line
//! keeps its number, so that an error in the copy is an error at the same line of the original.

use std::collections::BTreeSet;

use nix::unistd::geteuid;

/// What would lead off this host or out of the cluster's directory.
const IGNORED: &[&str] = &[
    "BackupAddr",
    "BackupController",
    "BcastAddr",
    "ControlAddr",
    "ControlMachine",
    "HttpPort",
    "NodeAddr",
    "NodeHostname",
    "Port",
    "RaftPort",
    "SlurmctldAddr",
    "SlurmctldHost",
    "SlurmctldLogFile",
    "SlurmctldPidFile",
    "SlurmctldPort",
    "SlurmdLogFile",
    "SlurmdPidFile",
    "SlurmdPort",
    "SlurmdSpoolDir",
    "StateSaveLocation",
];

/// What has been seen in all the files so far.
#[derive(Default)]
pub struct Adapter {
    /// In lower case, the keys and values outside node and partition lines, and the names on them.
    settings: BTreeSet<(String, String)>,
    pub ignored: BTreeSet<&'static str>,
}

impl Adapter {
    pub fn values<'a>(&'a self, key: &'a str) -> impl Iterator<Item = &'a str> {
        let named = self.settings.iter().filter(move |(found, _)| found.eq_ignore_ascii_case(key));
        named.map(|(_, value)| value.as_str()).filter(|&value| value != "default")
    }

    pub fn sets(&self, key: &str) -> bool {
        self.values(key).next().is_some()
    }

    /// Drops the ignored keys, and ends each `NodeName` line with `node_suffix`.
    pub fn adapt(&mut self, text: &str, node_suffix: &str) -> String {
        let mut adapted = String::new();
        // The first key of the line, which continuations carry on.
        let mut leading: Option<String> = None;
        for line in text.lines() {
            let (code, comment) = split_comment(line);
            let (mut rest, continues) = code.trim_end().strip_suffix('\\').map_or((code, false), |code| (code, true));
            // A continuation may begin with the rest of a value.
            if let Some(word) = rest.split(char::is_whitespace).next().filter(|_| leading.is_some())
                && Pair::next(rest, false).is_none()
            {
                adapted += word;
                rest = &rest[word.len()..];
            }
            while let Some(pair) = Pair::next(rest, leading.is_none()) {
                let key = pair.key.to_ascii_lowercase();
                let leading = leading.get_or_insert_with(|| key.clone());
                rest = pair.rest;
                if let Some(ignored) = ignored(&key) {
                    self.ignored.insert(ignored);
                    continue;
                }
                let value = pair.value.to_ascii_lowercase();
                if key == "slurmdparameters" && !value.contains("config_overrides") {
                    adapted += &format!(" {}=\"{},config_overrides\"", pair.key, pair.value);
                } else {
                    adapted += pair.text;
                }
                if key == *leading || !matches!(leading.as_str(), "nodename" | "partitionname") {
                    self.settings.insert((key, value));
                }
            }
            adapted += rest;
            if continues {
                adapted += "\\";
            } else if leading.take().is_some_and(|key| key == "nodename") {
                adapted += node_suffix;
            }
            adapted += comment;
            adapted += "\n";
        }
        adapted
    }
}

fn ignored(key: &str) -> Option<&'static str> {
    // Whoever is not root administers the cluster only by being its SlurmUser.
    let user = (!geteuid().is_root()).then_some("SlurmUser");
    IGNORED.iter().copied().chain(user).find(|ignored| ignored.eq_ignore_ascii_case(key))
}

/// Gives each `Include` line the target that `relocate` makes of its own.
pub fn relocate_includes(text: &str, relocate: impl Fn(&str) -> String) -> String {
    let edit = |line| match split_comment(line).0.trim().split_once(char::is_whitespace) {
        Some((word, target)) if word.eq_ignore_ascii_case("include") => {
            format!("{word} {}\n", relocate(target.trim().trim_matches('"')))
        }
        _ => format!("{line}\n"),
    };
    text.trim_start_matches('\u{feff}').lines().map(edit).collect()
}

fn split_comment(line: &str) -> (&str, &str) {
    let start = line.match_indices('#').map(|(at, _)| at).find(|&at| !line[..at].ends_with('\\'));
    line.split_at(start.unwrap_or(line.len()))
}

struct Pair<'a> {
    key: &'a str,
    value: &'a str,
    /// All of it, with the blanks before it.
    text: &'a str,
    rest: &'a str,
}

impl<'a> Pair<'a> {
    /// `None` at the end, and at anything malformed, which the parser will report.
    fn next(line: &'a str, is_first: bool) -> Option<Self> {
        let (key, after) = line.split_once('=')?;
        let key = Some(key.trim()).filter(|key| key.chars().all(|c| c.is_ascii_alphanumeric()))?;
        let start = after.trim_start();
        let word = start.split(char::is_whitespace).next().unwrap_or_default();
        let (value, rest) = match start.strip_prefix('"') {
            Some(quoted) => quoted.split_once('"')?,
            // As in `Features= NodeAddr=x`.
            None if !is_first && start.len() < after.len() && word.contains('=') => ("", after),
            None => start.split_at(word.len()),
        };
        Some(Self { key, value, text: &line[..line.len() - rest.len()], rest })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_go_and_lines_keep_their_numbers() {
        let mut adapter = Adapter::default();
        let text = "slurmctldhost = head(10.0.0.1) Port=1 # Port=2\r\nKillWait=9 StateSaveLocation=\"/a b\"\n\
            NodeName=a,\\\nb Features= NodeAddr=x,y \\ # more\n  CPUs=2 Port=7\nPartitionName=DEFAULT DefMemPerCPU=5\n\
            SlurmdParameters=x\nnonsense here";
        let expected = " # Port=2\nKillWait=9\nNodeName=a,\\\nb Features= \\# more\n  CPUs=2 HERE\n\
            PartitionName=DEFAULT DefMemPerCPU=5\n SlurmdParameters=\"x,config_overrides\"\nnonsense here\n";
        assert_eq!(adapter.adapt(text, " HERE"), expected);
        assert!(adapter.sets("KillWait") && adapter.sets("NodeName"));
        assert!(!adapter.sets("PartitionName") && !adapter.sets("DefMemPerCPU"));
        assert!(adapter.ignored.iter().eq(&["NodeAddr", "Port", "SlurmctldHost", "StateSaveLocation"]));
    }
}
