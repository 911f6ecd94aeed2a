//! The syntax that slurm.conf and its companion files share: comments, continuations, quotes,
//! `KEY=VALUE` pairs and `Include`.

use std::path::{Path, PathBuf};
use std::rc::Rc;

use muster_proto::{limits, pb};

use super::{Error, Warning};

#[derive(Clone, Default)]
pub struct Place {
    pub file: Rc<str>,
    pub line: usize,
}

impl Place {
    pub fn whole(file: &str) -> Self {
        Self { file: file.into(), line: 0 }
    }

    pub fn error(&self, cause: impl Into<String>) -> Error {
        Error { file: self.file.to_string(), line: self.line, cause: cause.into() }
    }
}

pub struct Pair {
    pub key: String,
    pub value: Rc<str>,
    pub place: Place,
}

/// The pairs of one line with its continuations. Never empty.
pub type Line = Vec<Pair>;

/// Where included files come from: the disk, or a configuration that was read before.
pub trait Source {
    fn file(&mut self, path: &Path) -> Result<Option<pb::ConfigFile>, Error>;
    fn matching(&mut self, pattern: &glob::Pattern) -> Vec<PathBuf>;
}

/// Wildcards match as in a shell.
pub const SHELL_LIKE: glob::MatchOptions =
    glob::MatchOptions { case_sensitive: true, require_literal_separator: true, require_literal_leading_dot: true };

/// Charged for each use of a file, so that including empty files has an end too.
const INCLUDE_COST: usize = 256;
const PATH_BYTES: usize = 4096;

pub struct Reader<S> {
    pub source: S,
    /// The `Include` lines whose files do not exist.
    pub absent: Vec<Warning>,
    directory: PathBuf,
    cluster_name: Option<String>,
    open_files: Vec<String>,
    bytes_read: usize,
}

impl<S: Source> Reader<S> {
    pub fn new(source: S, main: &Path) -> Self {
        Self {
            source,
            absent: Vec::new(),
            directory: main.parent().unwrap_or(main).to_owned(),
            cluster_name: None,
            open_files: Vec::new(),
            bytes_read: 0,
        }
    }

    /// The file called `name` beside slurm.conf.
    pub fn beside(&mut self, name: &str) -> Result<Option<pb::ConfigFile>, Error> {
        self.source.file(&self.directory.join(name).components().collect::<PathBuf>())
    }

    /// The files that match `wildcard`, which is absolute or relative to slurm.conf.
    pub fn matching(&mut self, wildcard: &str) -> Result<Vec<pb::ConfigFile>, Error> {
        let directory = glob::Pattern::escape(&self.directory.to_string_lossy());
        let whole: PathBuf = Path::new(&directory).join(wildcard).components().collect();
        let pattern =
            glob::Pattern::new(&whole.to_string_lossy()).map_err(|error| Place::whole(wildcard).error(error.msg))?;
        let mut paths = self.source.matching(&pattern);
        paths.sort();
        paths.iter().filter_map(|path| self.source.file(path).transpose()).collect()
    }

    /// The lines of the companion file `name`, or none if there is no such file.
    pub fn companion(&mut self, name: &str) -> Result<Vec<Line>, Error> {
        self.beside(name)?.map_or(Ok(Vec::new()), |file| self.lines(&file))
    }

    /// The lines of `file`, with those of included files in their places.
    pub fn lines(&mut self, file: &pb::ConfigFile) -> Result<Vec<Line>, Error> {
        let whole = Place::whole(&file.path);
        self.bytes_read += file.content.len() + INCLUDE_COST;
        if self.bytes_read > limits::CONFIG_BYTES {
            return Err(too_large(&whole));
        }
        if let Some(index) = file.content.split(|&byte| byte == b'\n').position(|line| line.contains(&0)) {
            return Err(Place { line: index + 1, ..whole }.error("it has NUL bytes, as UTF-16 does; save it as UTF-8"));
        }
        self.open_files.push(file.path.clone());
        let mut lines = Vec::new();
        for text in join_continuations(&String::from_utf8_lossy(&file.content)) {
            if let Some(target) = include_target(&text.text) {
                let place = Place { line: text.first_line, ..whole.clone() };
                lines.extend(self.include(target, &place)?);
            } else {
                let line = text.pairs(&whole)?;
                if let Some(name) = line.iter().find(|p| p.key.eq_ignore_ascii_case("ClusterName")) {
                    self.cluster_name = Some(name.value.to_lowercase());
                }
                lines.push(line);
            }
        }
        self.open_files.pop();
        Ok(lines)
    }

    fn include(&mut self, target: &str, place: &Place) -> Result<Vec<Line>, Error> {
        let named = target.matches("%c").count().saturating_mul(self.cluster_name.as_ref().map_or(0, String::len));
        self.bytes_read = self.bytes_read.saturating_add(named);
        let target = match &self.cluster_name {
            _ if named.max(target.len()) > PATH_BYTES => {
                return Err(place.error(format!("Include names a path of over {PATH_BYTES} bytes")));
            }
            _ if self.bytes_read > limits::CONFIG_BYTES => return Err(too_large(place)),
            _ if target.is_empty() => return Err(place.error("Include names no file")),
            Some(name) => target.replace("%c", name),
            None if target.contains("%c") => {
                return Err(place.error("Include uses %c before ClusterName is set"));
            }
            None => target.to_owned(),
        };
        let at_include = |error| place.error(format!("cannot include {error}"));
        let files = if target.contains(['*', '?', '[']) {
            self.bytes_read += INCLUDE_COST;
            self.matching(&target).map_err(at_include)?
        } else if let Some(file) = self.beside(&target).map_err(at_include)? {
            vec![file]
        } else {
            self.absent.push(place.error(format!("the included file {target} does not exist")));
            Vec::new()
        };
        let mut lines = Vec::new();
        for file in files {
            if self.open_files.contains(&file.path) {
                return Err(place.error(format!("Include makes a cycle back to {}", file.path)));
            }
            if self.open_files.len() > limits::NESTING {
                return Err(place.error(format!("Include nests over {} deep", limits::NESTING)));
            }
            lines.extend(self.lines(&file)?);
        }
        Ok(lines)
    }
}

pub fn too_large(place: &Place) -> Error {
    place.error(format!("the configuration's files exceed {} MiB", limits::CONFIG_BYTES >> 20))
}

/// The start of some text from a file, fit to stand in a message.
pub fn excerpt(text: &str) -> String {
    const SHOWN: usize = 60;
    let shown = text.chars().take(SHOWN).map(|c| if c.is_control() { '?' } else { c });
    shown.chain(text.chars().nth(SHOWN).map(|_| '…')).collect()
}

fn include_target(line: &str) -> Option<&str> {
    let line = line.trim();
    let (word, rest) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
    word.eq_ignore_ascii_case("include").then(|| rest.trim().trim_matches('"'))
}

/// A line without comments and escapes, with its continuations appended.
#[derive(Default)]
struct Text {
    text: String,
    first_line: usize,
    /// Where in `text` each continuation starts.
    breaks: Vec<usize>,
}

fn join_continuations(content: &str) -> Vec<Text> {
    let mut joined: Vec<Text> = Vec::new();
    let mut open: Option<Text> = None;
    let content = content.replace("\r\n", "\n").replace('\r', "\n");
    for (index, line) in content.lines().enumerate() {
        // Not only the first: files get joined.
        let line = line.trim_start_matches('\u{feff}');
        let mut text = open.take().unwrap_or(Text { first_line: index + 1, ..Text::default() });
        if append_unescaped(line, &mut text.text) {
            text.breaks.push(text.text.len());
            open = Some(text);
        } else if !text.text.trim().is_empty() {
            joined.push(text);
        }
    }
    joined.extend(open.filter(|text| !text.text.trim().is_empty()));
    joined
}

/// Returns whether the line continues. As in Slurm, `#` starts a comment even within quotes.
fn append_unescaped(mut line: &str, text: &mut String) -> bool {
    while let Some(special) = line.find(['#', '\\']) {
        text.push_str(&line[..special]);
        let Some(after) = line[special..].strip_prefix('\\') else {
            return false;
        };
        let mut rest = after.chars();
        match rest.next() {
            Some('#') => text.push('#'),
            _ if matches!(after.trim_start().chars().next(), None | Some('#')) => return true,
            escaped => text.extend(escaped),
        }
        line = rest.as_str();
    }
    text.push_str(line);
    false
}

/// Splits `KEY =` from what follows it.
fn split_key(text: &str) -> Option<(&str, &str)> {
    let (key, rest) = text.split_at(text.find(|c: char| !c.is_ascii_alphanumeric() && c != '_')?);
    Some((key, rest.trim_start().strip_prefix('=')?)).filter(|_| !key.is_empty())
}

impl Text {
    fn pairs(&self, file: &Place) -> Result<Line, Error> {
        let mut pairs = Line::new();
        let mut rest = self.text.trim_start();
        while !rest.is_empty() {
            let offset = self.text.len() - rest.len();
            let line = self.first_line + self.breaks.partition_point(|&start| start <= offset);
            let place = Place { line, ..file.clone() };
            let Some((key, after)) = split_key(rest) else {
                let found = excerpt(rest.trim_end());
                let hint = if pairs.is_empty() { "" } else { "; a value with blanks needs straight double quotes" };
                return Err(place.error(format!("expected KEY=VALUE, found `{found}`{hint}")));
            };
            let start = after.trim_start();
            // In `Nodes= State=UP` the list is empty, but in `SchedulerParameters = a=1` it is not.
            let left_blank = start.len() < after.len()
                && !pairs.is_empty()
                && !key.eq_ignore_ascii_case("TRESBillingWeights")
                && split_key(start).is_some();
            let (value, after) = match start.strip_prefix('"') {
                Some(quoted) => quoted
                    .split_once('"')
                    .ok_or_else(|| place.error(format!("the quote after {}= is not closed", excerpt(key))))?,
                None if left_blank => ("", start),
                None => start.split_once(char::is_whitespace).unwrap_or((start, "")),
            };
            pairs.push(Pair { key: key.to_owned(), value: value.into(), place });
            rest = after.trim_start();
        }
        Ok(pairs)
    }
}
