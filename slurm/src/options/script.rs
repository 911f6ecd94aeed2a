//! A batch script: what makes it acceptable, and the words of its `#SBATCH` lines.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use muster_proto::limits;

use super::Error;
use super::foreign::{DIALECTS, Translation};

/// The script that `--wrap` stands for.
pub fn wrap(command: &OsStr) -> Vec<u8> {
    [b"#!/bin/sh\n# This script was created by sbatch --wrap.\n\n", command.as_bytes(), b"\n"].concat()
}

/// The script as it will run: without the byte-order mark that would hide `#!` from the kernel.
pub fn check(script: &[u8]) -> Result<&[u8], Error> {
    if script.len() > limits::SCRIPT_BYTES {
        return Err(Error::Failed(format!("Batch script is over the limit of {} MiB", limits::SCRIPT_BYTES >> 20)));
    }
    let script = script.strip_prefix("\u{feff}".as_bytes()).unwrap_or(script);
    let fault = if script.is_empty() {
        "Batch script is empty!"
    } else if script.trim_ascii().is_empty() {
        "Batch script contains only whitespace!"
    } else if !script.starts_with(b"#!") {
        "This does not look like a batch script.  The first\n\
         line must start with #! followed by the path to an interpreter.\n\
         For instance: #!/bin/sh"
    } else if script.contains(&0) {
        "The Slurm controller does not allow scripts that\ncontain a NULL character '\\0'."
    } else if script.windows(2).any(|pair| pair == b"\r\n") {
        "Batch script contains DOS line breaks (\\r\\n)\ninstead of expected UNIX line breaks (\\n)."
    } else if script.iter().take_while(|&&byte| byte != b'\n').any(|&byte| byte == b'\r') {
        "Batch script contains old Mac line breaks (\\r)\ninstead of expected UNIX line breaks (\\n)."
    } else {
        return Ok(script);
    };
    Err(Error::Failed(fault.into()))
}

/// What stands before a script's first command.
#[derive(Default)]
pub(super) struct Header {
    /// Of all its `#SBATCH` lines together.
    pub words: Vec<OsString>,
    pub has_old_prefix: bool,
}

pub(super) fn header(script: &[u8], name: &str) -> Result<Header, Error> {
    let has_old_prefix = comments(script).any(|(_, line)| line.starts_with(b"#SLURM"));
    Ok(Header { words: words_after(&["#SBATCH", "#SLURM"], script, name)?, has_old_prefix })
}

/// What the script's `#BSUB` or `#PBS` lines ask for.
pub(super) fn foreign_header(script: &[u8], name: &str) -> Result<Translation, Error> {
    for dialect in &DIALECTS {
        let words = words_after(&[dialect.prefix], script, name)?;
        if !words.is_empty() {
            let words: Vec<_> = words.iter().map(|word| word.to_string_lossy()).collect();
            return dialect.translate(words.iter().map(|word| &**word));
        }
    }
    Ok(Translation::default())
}

/// The lines before the first command, with their numbers.
fn comments(script: &[u8]) -> impl Iterator<Item = (usize, &[u8])> {
    let lines = (1..).zip(script.split(|&byte| byte == b'\n'));
    lines.take_while(|(_, line)| line.trim_ascii_start().first().is_none_or(|&first| first == b'#'))
}

fn words_after(prefixes: &[&str], script: &[u8], name: &str) -> Result<Vec<OsString>, Error> {
    let mut words = Vec::new();
    for (number, line) in comments(script) {
        if let Some(rest) = prefixes.iter().find_map(|prefix| line.strip_prefix(prefix.as_bytes())) {
            split(rest, &mut words).map_err(|fault| Error::Fatal(format!("{name}: line {number}: {fault}")))?;
        }
    }
    Ok(words)
}

/// Quotes group, and `#` starts a comment. A backslash protects any character but a blank.
fn split(line: &[u8], words: &mut Vec<OsString>) -> Result<(), String> {
    let mut word: Option<Vec<u8>> = None;
    let (mut quote, mut escaped, mut last_blank) = (None, false, 0);
    for (at, &byte) in line.iter().enumerate() {
        let literal = std::mem::take(&mut escaped);
        match (byte, quote) {
            (_, None) if byte.is_ascii_whitespace() => {
                words.extend(word.take().map(OsString::from_vec));
                last_blank = at;
            }
            _ if literal => word.get_or_insert_default().push(byte),
            (b'\\', _) => escaped = true,
            (b'#', None) => break,
            (b'"' | b'\'', None) => {
                quote = Some(byte);
                word.get_or_insert_default();
            }
            (_, Some(open)) if byte == open => quote = None,
            _ => word.get_or_insert_default().push(byte),
        }
    }
    if let Some(open) = quote {
        return Err(format!("Unmatched `{}` in [{}]", char::from(open), String::from_utf8_lossy(&line[last_blank..])));
    }
    words.extend(word.map(OsString::from_vec));
    Ok(())
}
