//! The `#PBS` and `#BSUB` lines of a script, as the options of sbatch that Slurm takes them for.

use itertools::Itertools;

use super::Error;
use crate::size::parse_digits;

#[derive(Clone, Copy)]
enum Meaning {
    /// Its value is that of this option.
    Value(&'static str),
    Translated(fn(&str, &mut Translation)),
    /// It takes no value, and stands for this option or for nothing.
    Flag(Option<&'static str>),
    /// It takes no value, and asks for what happens anyway.
    Usual,
    /// It takes a value, to no effect.
    Ignored,
}

use Meaning::{Flag, Ignored, Translated, Usual, Value};

/// A prefix, and the flags that may follow it. A flag comes before any that it begins with.
pub(super) struct Dialect {
    pub prefix: &'static str,
    flags: &'static [(&'static str, Meaning)],
}

/// A script's lines count for the first of these that it has.
#[rustfmt::skip]
pub(super) const DIALECTS: [Dialect; 2] = [
    Dialect { prefix: "#BSUB", flags: &[
        ("-cwd", Value("chdir")), ("-c", Value("chdir")), ("-e", Value("error")), ("-J", Value("job-name")),
        ("-m", Translated(|hosts, to| to.set("nodelist", hosts.split_whitespace().join(",")))),
        ("-M", Translated(|kibibytes, to| to.set("mem-per-cpu", format!("{kibibytes}K")))),
        ("-n", Translated(|range, to| to.set("ntasks", range.rsplit(',').next().unwrap_or_default().trim()))),
        ("-o", Value("output")), ("-q", Value("partition")), ("-W", Value("time")), ("-x", Flag(Some("exclusive"))),
    ] },
    Dialect { prefix: "#PBS", flags: &[
        ("-a", Value("begin")), ("-A", Value("account")), ("-c", Ignored), ("-C", Ignored), ("-e", Value("error")),
        ("-h", Flag(Some("hold"))), ("-I", Flag(None)), ("-j", Ignored), ("-J", Value("array")), ("-k", Ignored),
        ("-l", Translated(resources)), ("-m", Translated(mail)), ("-M", Value("mail-user")), ("-N", Value("job-name")),
        ("-o", Value("output")), ("-p", Value("nice")), ("-q", Value("partition")), ("-r", Ignored), ("-S", Ignored),
        ("-t", Value("array")), ("-u", Ignored), ("-v", Translated(|list, to| to.set("export", format!("ALL,{list}")))),
        ("-V", Usual), ("-W", Translated(attribute)), ("-z", Flag(None)),
    ] },
];

#[derive(Debug, Default, PartialEq)]
pub(super) struct Translation {
    /// Such as `--time=5`.
    pub options: Vec<String>,
    /// What has no effect, as it was written.
    pub ignored: Vec<String>,
}

impl Translation {
    fn set(&mut self, option: &str, value: impl std::fmt::Display) {
        self.options.push(format!("--{option}={value}"));
    }
}

impl Dialect {
    pub fn translate<'a>(&self, words: impl IntoIterator<Item = &'a str>) -> Result<Translation, Error> {
        let mut translation = Translation::default();
        let mut words = words.into_iter();
        while let Some(word) = words.next() {
            let invalid = || {
                let prefix = self.prefix;
                Error::Failed(format!("Invalid argument: {word}\nit is in a {prefix} line, which --ignore-pbs skips"))
            };
            let known = self.flags.iter().find_map(|&(flag, meaning)| Some((flag, meaning, word.strip_prefix(flag)?)));
            let (flag, meaning, glued) = known.ok_or_else(invalid)?;
            let mut value =
                || Some(glued).filter(|glued| !glued.is_empty()).or_else(|| words.next()).ok_or_else(invalid);
            match meaning {
                Flag(_) | Usual if !glued.is_empty() => return Err(invalid()),
                Usual => {}
                Flag(Some(option)) => translation.options.push(format!("--{option}")),
                Flag(None) => translation.ignored.push(flag.into()),
                Ignored => translation.ignored.push(format!("{flag} {}", value()?)),
                Value(option) => translation.set(option, value()?),
                Translated(translate) => translate(value()?, &mut translation),
            }
        }
        Ok(translation)
    }
}

fn mail(letters: &str, to: &mut Translation) {
    let event = |letter| match letter {
        'a' => "FAIL".to_owned(),
        'b' => "BEGIN".to_owned(),
        'e' => "END".to_owned(),
        'n' => "NONE".to_owned(),
        other => other.to_string(),
    };
    to.set("mail-type", letters.chars().map(event).join(","));
}

fn attribute(text: &str, to: &mut Translation) {
    match text.strip_prefix("depend=") {
        Some(dependency) => to.set("dependency", dependency),
        None => to.ignored.push(format!("-W {text}")),
    }
}

/// Such as `walltime=1:00:00,select=2:ncpus=8`.
fn resources(list: &str, to: &mut Translation) {
    // A colon parts the resources of a `select`, and belongs to the value of any other.
    let items =
        list.split(',').flat_map(|item| item.splitn(if item.starts_with("select=") { usize::MAX } else { 1 }, ':'));
    let (mut cpus, mut ranks) = (None, None);
    for item in items.filter(|item| !item.is_empty()) {
        let (name, value) = item.split_once('=').unwrap_or((item, ""));
        match name {
            "walltime" | "cput" | "pcput" => to.set("time", value),
            "nodes" => nodes(value, to),
            "select" => to.set("nodes", value),
            "ncpus" => {
                cpus = parse_digits::<u32>(value);
                to.set("mincpus", value);
            }
            "mpiprocs" => {
                ranks = parse_digits::<u32>(value);
                to.set("ntasks-per-node", value);
            }
            "mem" => to.set("mem", value),
            "file" => to.set("tmp", value),
            "nice" => to.set("nice", value),
            "proc" => to.set("constraint", value),
            "mppnodes" => to.set("nodelist", value),
            "naccelerators" => to.set("gres", format!("gpu:{value}")),
            "accelerator" if value.eq_ignore_ascii_case("true") => to.set("gres", "gpu:1"),
            _ => to.ignored.push(format!("-l {item}")),
        }
    }
    if let Some((cpus, ranks)) = cpus.zip(ranks).filter(|&(cpus, ranks)| cpus > ranks && cpus.is_multiple_of(ranks)) {
        to.set("cpus-per-task", cpus / ranks);
    }
}

/// Such as `2:ppn=8+gpu1:ppn=4:gpus=1`: groups that each have a count or a name.
fn nodes(groups: &str, to: &mut Translation) {
    let (mut count, mut names, mut tasks_per_node) = (0u64, Vec::new(), Vec::new());
    for part in groups.split(['+', ':']) {
        match (part.split_once('='), parse_digits::<u32>(part)) {
            (Some(("ppn", tasks)), _) if let Some(tasks) = parse_digits::<u32>(tasks) => tasks_per_node.push(tasks),
            (Some(("gpus", gpus)), _) => to.set("gres", format!("gpu:{gpus}")),
            (Some(_), _) => to.ignored.push(format!("-l nodes=...{part}")),
            (None, Some(more)) => count += u64::from(more),
            (None, None) => names.push(part),
        }
    }
    let all = count + names.len() as u64;
    if count > 0 {
        to.set("nodes", all);
    }
    if !names.is_empty() {
        to.set("nodelist", names.join(","));
    }
    let listed: u64 = tasks_per_node.iter().map(|&tasks| u64::from(tasks)).sum();
    if let Some(tasks) = listed.saturating_mul(all).checked_div(tasks_per_node.len() as u64) {
        to.set("ntasks", tasks);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn translate(line: &str) -> Result<Translation, Error> {
        let (prefix, rest) = line.split_once(' ').unwrap();
        DIALECTS.iter().find(|dialect| dialect.prefix == prefix).unwrap().translate(rest.split(' '))
    }

    #[test]
    fn lines_become_the_options_that_slurm_makes_of_them() {
        for (line, options) in [
            ("#PBS -h -Nglued -q short -J 1-3", "--hold --job-name=glued --partition=short --array=1-3"),
            ("#PBS -V -m abe -W depend=afterok:1", "--mail-type=FAIL,BEGIN,END --dependency=afterok:1"),
            ("#PBS -l nodes=2:ppn=3,walltime=1:30:00,mem=1gb", "--nodes=2 --ntasks=6 --time=1:30:00 --mem=1gb"),
            ("#PBS -l nodes=a:ppn=2+b:ppn=4", "--nodelist=a,b --ntasks=6"),
            ("#PBS -l nodes=1+2:gpus=1", "--gres=gpu:1 --nodes=3"),
            ("#PBS -l select=2:ncpus=4:mpiprocs=2", "--nodes=2 --mincpus=4 --ntasks-per-node=2 --cpus-per-task=2"),
            ("#PBS -l select=1:ncpus=4:mpiprocs=0", "--nodes=1 --mincpus=4 --ntasks-per-node=0"),
            ("#BSUB -cwd /usr -n 2,4 -M 200 -x", "--chdir=/usr --ntasks=4 --mem-per-cpu=200K --exclusive"),
        ] {
            let translation = translate(line).unwrap();
            assert_eq!((&*translation.options.join(" "), translation.ignored), (options, Vec::new()), "{line}");
        }
    }

    #[test]
    fn what_has_no_effect_is_named_and_what_is_unknown_is_refused() {
        assert_eq!(translate("#PBS -j oe -z -l vmem=1gb").unwrap().ignored, ["-j oe", "-z", "-l vmem=1gb"]);
        for line in ["#PBS -P project", "#PBS -N a b", "#PBS -N", "#BSUB -R span", "#BSUB -xy"] {
            assert!(translate(line).unwrap_err().report("sbatch").contains("Invalid argument"), "{line}");
        }
    }
}
