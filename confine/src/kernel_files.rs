//! Reading and writing the small files of sysfs, procfs and cgroupfs, with errors that name the file.

use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::path::Path;

use nix::errno::Errno;

pub fn read(file: &Path) -> io::Result<String> {
    let text = fs::read_to_string(file).map_err(|error| explain(error, "read", file))?;
    Ok(text.trim_end().to_owned())
}

/// Never creates the file: cgroupfs would refuse that with an error that hides its absence.
pub fn write(file: &Path, value: &str) -> io::Result<()> {
    let written = OpenOptions::new().write(true).open(file).and_then(|mut file| file.write_all(value.as_bytes()));
    written.map_err(|error| explain(error, &format!("write \"{value}\" to"), file))
}

/// The number after `key` in a file of such pairs, one to a line.
pub fn read_field(file: &Path, key: &str) -> Option<u64> {
    read(file).ok()?.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(' ')?.parse().ok())
}

/// A cgroup that is removed under our hands gives ENODEV, which this reports as `NotFound` too.
pub fn explain(error: io::Error, action: &str, path: &Path) -> io::Error {
    let kind = if error.raw_os_error() == Some(Errno::ENODEV as i32) { io::ErrorKind::NotFound } else { error.kind() };
    io::Error::new(kind, format!("cannot {action} {}: {error}", path.display()))
}

/// Takes the absence of a file as an answer.
pub fn if_present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}
