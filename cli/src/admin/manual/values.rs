//! What a shell should offer for an option's value or for an operand.

use itertools::Itertools;
use muster_slurm::getopt::{Opt, Value};
use muster_slurm::manual::{Effect, Manual};

#[derive(Debug, PartialEq, Eq)]
pub enum Values {
    Unknown,
    Files,
    Programs,
    Users,
    /// With blanks between them.
    Words(String),
    /// The lines that this command prints.
    Listed(&'static str),
}

const JOBS: Values = Values::Listed("squeue --me -h -o %F");
const MAIL_TYPES: &str = "ALL ARRAY_TASKS BEGIN END FAIL INVALID_DEPEND NONE REQUEUE TIME_LIMIT TIME_LIMIT_50 \
    TIME_LIMIT_80 TIME_LIMIT_90";

impl Values {
    /// Goes by the option's name, and then by the name of its value.
    pub fn of(opt: &Opt<Effect>) -> Self {
        let (Value::Required(value) | Value::Optional(value)) = opt.value else { return Self::Unknown };
        match (opt.long, value) {
            ("account" | "accounts", _) => Self::Listed("sacctmgr -nP show account format=account"),
            ("qos", _) => Self::Listed("sacctmgr -nP show qos format=name"),
            ("partition" | "partitions", _) => Self::Listed("sinfo -h -o %R"),
            ("jobid" | "jobs", _) => JOBS,
            ("user" | "users", _) => Self::Users,
            ("distribution", _) => Self::Words("arbitrary block cyclic plane".into()),
            ("hint", _) => Self::Words("compute_bound memory_bound multithread nomultithread".into()),
            ("mail-type", _) => Self::Words(MAIL_TYPES.into()),
            (_, "NODES") => Self::Listed("sinfo -h -N -o %N"),
            (_, "DIR" | "FILE" | "FILE|FD" | "PATTERN" | "PROGRAM") => Self::Files,
            // Words to type are in lower case, but for the letters of units.
            _ if value.split('|').all(is_keyword)
                || value.split('|').all(|word| word.len() == 1) && value.len() > 1 =>
            {
                Self::Words(value.replace('|', " "))
            }
            _ => Self::Unknown,
        }
    }

    pub fn of_operands(manual: &Manual) -> Self {
        let listed = manual.sections.iter().find(|(title, _)| ["Commands", "Reports"].contains(title));
        if let Some((_, lines)) = listed {
            let first_words = lines.lines().filter_map(|line| line.strip_prefix("  ")?.split(' ').next());
            let keywords = first_words.flat_map(|words| words.split('|')).filter(|word| is_keyword(word));
            return Self::Words(keywords.sorted().dedup().join(" "));
        }
        match manual
            .operands
            .split(|c: char| !c.is_ascii_uppercase())
            .find(|word| ["COMMAND", "JOB", "SCRIPT", "SOURCE"].contains(word))
        {
            Some("COMMAND") => Self::Programs,
            Some("JOB") => JOBS,
            Some(_) => Self::Files,
            None => Self::Unknown,
        }
    }
}

/// Whether what follows the first operand is that operand's own arguments.
pub fn passes_arguments(manual: &Manual) -> bool {
    manual.operands.contains("[ARGUMENT...]")
}

fn is_keyword(word: &str) -> bool {
    !word.is_empty() && word.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '_')
}
