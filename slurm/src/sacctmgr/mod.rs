//! What `sacctmgr` does. A command is planned against a copy of the whole directory, and comes out as the records that
//! differ. The controller judges rights and soundness; the checks here are for the sake of Slurm's messages.

mod add;
mod book;
mod delete;
mod draft;
mod dump;
mod fields;
mod filter;
mod flat_file;
mod limits;
mod line;
mod load;
mod log;
mod modify;
mod qos;
mod settings;
mod show;
mod usage;

use muster_proto::pb;

use self::book::Book;
pub(crate) use self::book::indents;
use self::draft::Draft;
pub use self::dump::Dump;
pub use self::fields::Layout;
pub use self::line::{Command, Line, split};
use self::line::{Entity, Verb};
pub use self::load::Load;
pub use self::log::Log;

/// A change, if there is one, and what to say of it.
#[derive(Debug, Default)]
pub struct Plan {
    pub change: pb::AccountsChange,
    pub output: String,
    pub warnings: Vec<String>,
    /// What is being added, such as `accounts`. Slurm then prints the output even if the change is refused.
    pub adding: Option<&'static str>,
}

/// Slurm says on standard output that there was nothing to do, and the rest on standard error.
#[derive(Debug, Default, PartialEq, Eq, thiserror::Error)]
#[error("{output}{error}")]
pub struct Failure {
    pub output: String,
    /// Without the last line's end.
    pub error: String,
}

impl<T: Into<String>> From<T> for Failure {
    fn from(error: T) -> Self {
        Self { output: String::new(), error: error.into() }
    }
}

impl Failure {
    fn idle(line: &str) -> Self {
        Self { output: format!(" {line}\n"), error: String::new() }
    }
}

type Result<T> = std::result::Result<T, Failure>;

/// The directory as it was read.
pub struct Manager<'a> {
    book: Book,
    site: &'a pb::SiteConfig,
    pub layout: Layout,
    /// Whether the host has a user of exactly that name. Any other name is put in lower case.
    pub is_login: fn(&str) -> bool,
}

impl<'a> Manager<'a> {
    pub fn new(records: impl IntoIterator<Item = pb::AccountingRecord>, site: &'a pb::SiteConfig) -> Self {
        Self { book: Book::new(records), site, layout: Layout::default(), is_login: |_| false }
    }

    pub fn plan(&self, line: &Line) -> Result<Plan> {
        let edit = match line.verb {
            Verb::Show => return Ok(Plan { output: show::run(self, line)?, ..Plan::default() }),
            Verb::Add => add::run,
            Verb::Modify => modify::run,
            Verb::Delete => delete::run,
        };
        let mut draft = Draft::new(self);
        edit(&mut draft, line)?;
        draft.check_default_qos()?;
        let adding = match line.entity {
            Entity::Account => "accounts",
            Entity::User => "users",
            Entity::Qos => "QOS",
            _ => "coordinator",
        };
        Ok(Plan { adding: (line.verb == Verb::Add).then_some(adding), ..draft.finish() })
    }
}

/// Plans one `add`, `modify`, `delete` or `show` of the directory. The words have no options.
pub fn plan(words: &[impl AsRef<str>], records: &[pb::AccountingRecord], site: &pb::SiteConfig) -> Result<Plan> {
    match Command::parse(words)? {
        Command::Directory(line) => Manager::new(records.iter().cloned(), site).plan(&line),
        _ => Err("this command needs more than the directory".into()),
    }
}
