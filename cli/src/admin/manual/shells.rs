//! Completion scripts. Those of Slurm's commands follow `getopt_long`, and ask the cluster for names.

use anyhow::Result;
use itertools::Itertools;
use muster_slurm::getopt::{NO_SHORT, Opt, Value};
use muster_slurm::manual::{Effect, Manual};

use super::values::{Values, passes_arguments};

/// A cluster that does not answer must not hang the prompt.
const BRIEFLY: &str = "timeout 2";

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Shell {
    Bash,
    Fish,
    Zsh,
}

impl Shell {
    /// Where it looks for a command's completions, below a directory such as `/usr/share`.
    pub fn path(self, command: &str) -> String {
        match self {
            Self::Bash => format!("bash-completion/completions/{command}"),
            Self::Fish => format!("fish/vendor_completions.d/{command}.fish"),
            Self::Zsh => format!("zsh/site-functions/_{command}"),
        }
    }

    pub fn for_muster(self, mut muster: clap::Command) -> Result<String> {
        let shell = match self {
            Self::Bash => clap_complete::Shell::Bash,
            Self::Fish => clap_complete::Shell::Fish,
            Self::Zsh => clap_complete::Shell::Zsh,
        };
        let mut script = Vec::new();
        clap_complete::generate(shell, &mut muster, "muster", &mut script);
        Ok(String::from_utf8(script)?)
    }

    pub fn for_slurm(self, manuals: &[Manual]) -> String {
        match self {
            Self::Bash => include_str!("complete.bash").to_owned() + &manuals.iter().map(bash).join(""),
            Self::Fish => manuals.iter().map(fish).collect(),
            Self::Zsh => manuals.iter().map(zsh).collect(),
        }
    }
}

fn quoted(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

fn short(opt: &Opt<Effect>) -> Option<String> {
    (opt.short != NO_SHORT).then(|| format!("-{}", opt.short))
}

/// The data for `_muster_complete`.
fn bash(manual: &Manual) -> String {
    let source = |values| match values {
        Values::Unknown => quoted("unknown"),
        Values::Files => quoted("files"),
        Values::Programs => quoted("programs"),
        Values::Users => quoted("compgen -u"),
        Values::Words(words) => quoted(&format!("echo {words}")),
        Values::Listed(command) => quoted(&format!("{BRIEFLY} {command}")),
    };
    let is_required = |opt: &Opt<Effect>| matches!(opt.value, Value::Required(_));
    let names = manual.offered().map(|opt| format!("--{}{}", opt.long, if is_required(opt) { "=" } else { "" }));
    let names = quoted(&names.collect_vec().join(" "));
    let sources = manual.options.iter().filter(|opt| opt.value != Value::None).map(|opt| {
        let apart = is_required(opt).then(|| short(opt).into_iter().chain([format!("--{}", opt.long)]));
        let forms = apart.into_iter().flatten().chain([format!("--{}=", opt.long)]);
        format!("        {}\n", forms.map(|form| format!("[\"{form}\"]={}", source(Values::of(opt)))).join(" "))
    });
    let (name, operands, passes) = (manual.name, source(Values::of_operands(manual)), passes_arguments(manual));
    format!(
        "\n_muster_{name}() {{\n    local -A sources=(\n{}    )\n    _muster_complete \"$2\" {operands} {passes} {names}\n}}\n\
         complete -F _muster_{name} {name}\n",
        sources.collect::<String>()
    )
}

fn zsh(manual: &Manual) -> String {
    let action = |values| match values {
        Values::Unknown => " ".to_owned(),
        Values::Files => "_files".into(),
        Values::Programs => "_normal".into(),
        Values::Users => "_sequence _users".into(),
        Values::Words(words) => format!("_sequence compadd - {words}"),
        Values::Listed(command) => format!("{{_sequence compadd - $({BRIEFLY} {command} 2>/dev/null)}}"),
    };
    let escaped = |text: &str| text.replace('[', r"\[").replace(']', r"\]").replace(':', r"\:");
    let specs = manual.offered().flat_map(|opt| {
        let (after_short, after_long, value) = match opt.value {
            Value::None => ("", "", String::new()),
            Value::Required(name) => ("+", "=", format!(":{}:{}", escaped(name), action(Values::of(opt)))),
            Value::Optional(name) => ("-", "=-", format!("::{}:{}", escaped(name), action(Values::of(opt)))),
        };
        let forms =
            short(opt).map(|short| short + after_short).into_iter().chain([format!("--{}{after_long}", opt.long)]);
        let help = escaped(opt.help);
        forms.map(move |form| format!("*{form}[{help}]{value}"))
    });
    let operands = match Values::of_operands(manual) {
        Values::Unknown => Vec::new(),
        Values::Programs => vec!["(-)*:::command:_normal".to_owned()],
        Values::Words(words) => vec![format!("1:command:({words})"), "*:argument: ".into()],
        values if passes_arguments(manual) => vec![format!("(-)*:argument:{}", action(values))],
        values => vec![format!("*:argument:{}", action(values))],
    };
    let (name, specs) = (manual.name, specs.chain(operands).map(|spec| quoted(&spec)).join(" \\\n        "));
    format!(
        "#compdef {name}\n\n_{name}() {{\n    _arguments -s -S \\\n        {specs}\n}}\n\n\
         if [[ $funcstack[1] == _{name} ]]; then _{name} \"$@\"; else compdef _{name} {name}; fi\n"
    )
}

fn fish(manual: &Manual) -> String {
    let source = |values| match values {
        Values::Unknown => "-f".to_owned(),
        Values::Files => "-F".into(),
        Values::Programs => "-f -a '(__fish_complete_subcommand)'".into(),
        Values::Users => "-f -a '(__fish_complete_users)'".into(),
        Values::Words(words) => format!("-f -a '{words}'"),
        Values::Listed(command) => format!("-f -a '({BRIEFLY} {command} 2>/dev/null)'"),
    };
    let options = manual.offered().map(|opt| {
        let short = if opt.short == NO_SHORT { String::new() } else { format!("-s {} ", opt.short) };
        let value = match opt.value {
            Value::Required(_) => format!(" -r {}", source(Values::of(opt))),
            Value::None | Value::Optional(_) => String::new(),
        };
        format!("{short}-l {}{value} -d {}", opt.long, quoted(opt.help))
    });
    let lines = options.chain([source(Values::of_operands(manual))]);
    lines.map(|line| format!("complete -c {} {line}\n", manual.name)).collect()
}
