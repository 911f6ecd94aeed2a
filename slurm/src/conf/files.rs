//! Gathering a configuration's files from the disk, and finding them again once gathered.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use muster_proto::{limits, pb};

use super::lines::{Place, Reader, SHELL_LIKE, Source, too_large};
use super::{Error, Warning};

/// Reads `path`, what it includes, and the companion and Lua files beside it. An included file
/// that does not exist is left out, for [`parse`](super::parse) to report.
pub fn read_files(path: &Path) -> Result<pb::ConfigFiles, Error> {
    let named = Place::whole(&path.to_string_lossy());
    let path = std::path::absolute(path).map_err(|error| named.error(error.to_string()))?;
    let mut reader = Reader::new(Disk::default(), &path);
    let main = reader.source.file(&path)?.ok_or_else(|| named.error("no such file"))?;
    reader.lines(&main)?;
    reader.companion("gres.conf")?;
    reader.companion("topology.conf")?;
    reader.companion("cgroup.conf")?;
    reader.matching("*.lua")?;
    Ok(pb::ConfigFiles { files: reader.source.files })
}

/// Slurm's files that take effect though no key of slurm.conf names them, with what is lost.
const UNREAD: [(&str, &str); 6] = [
    ("plugstack.conf", "SPANK plugins are not run, so their options are unknown"),
    ("topology.yaml", "only topology.conf describes the switches"),
    ("resources.yaml", "there are no hierarchical resources"),
    ("oci.conf", "jobs cannot ask for a container"),
    ("mpi.conf", "PMIx runs with its defaults"),
    ("slurmdbd.conf", "its Purge keys, ArchiveDir and PrivateData count only in slurm.conf"),
];

/// A warning for each of Slurm's files beside `path` that Muster does not read. None is opened.
pub fn unread_files(path: &Path) -> Vec<Warning> {
    let warning = |(name, loss): (&str, &str)| {
        let file = std::path::absolute(path.with_file_name(name)).ok().filter(|file| file.is_file())?;
        Some(Place::whole(&file.to_string_lossy()).error(format!("it is not read: {loss}")))
    };
    UNREAD.into_iter().filter_map(warning).collect()
}

#[derive(Default)]
struct Disk {
    files: Vec<pb::ConfigFile>,
    positions: BTreeMap<PathBuf, usize>,
    bytes: usize,
}

impl Source for Disk {
    fn file(&mut self, path: &Path) -> Result<Option<pb::ConfigFile>, Error> {
        if let Some(&position) = self.positions.get(path) {
            return Ok(Some(self.files[position].clone()));
        }
        let place = Place::whole(&path.to_string_lossy());
        let room = limits::CONFIG_BYTES - self.bytes;
        let mut content = Vec::new();
        match File::open(path).and_then(|file| file.take(room as u64 + 1).read_to_end(&mut content)) {
            Ok(length) if length > room => return Err(too_large(&place)),
            Ok(length) => self.bytes += length,
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            Err(error) => return Err(place.error(error.to_string())),
        }
        self.positions.insert(path.to_owned(), self.files.len());
        self.files.push(pb::ConfigFile { path: place.file.to_string(), content: content.into() });
        Ok(self.files.last().cloned())
    }

    fn matching(&mut self, pattern: &glob::Pattern) -> Vec<PathBuf> {
        let paths = glob::glob_with(pattern.as_str(), SHELL_LIKE).into_iter().flatten();
        // A directory that cannot be listed stays in, so that opening it names the cause.
        let wanted = |found: glob::GlobResult| match found {
            Ok(path) => path.is_file().then_some(path),
            Err(error) => Some(error.path().to_owned()),
        };
        paths.filter_map(wanted).collect()
    }
}

pub struct Gathered<'a>(BTreeMap<&'a Path, &'a pb::ConfigFile>);

impl<'a> Gathered<'a> {
    pub fn new(files: &'a pb::ConfigFiles) -> Self {
        Self(files.files.iter().map(|file| (Path::new(&file.path), file)).collect())
    }
}

impl Source for Gathered<'_> {
    fn file(&mut self, path: &Path) -> Result<Option<pb::ConfigFile>, Error> {
        Ok(self.0.get(path).map(|&file| file.clone()))
    }

    fn matching(&mut self, pattern: &glob::Pattern) -> Vec<PathBuf> {
        let paths = self.0.keys().filter(|path| pattern.matches_path_with(path, SHELL_LIKE));
        paths.map(PathBuf::from).collect()
    }
}
