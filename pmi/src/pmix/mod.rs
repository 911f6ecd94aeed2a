//! `--mpi=pmix`: hosts the server half of the system's libpmix.
//!
//! The library talks to the tasks and stores their data. It leaves to its host whatever crosses nodes: fences,
//! requests for a distant rank's data, and aborts. It is loaded at run time, so that Muster builds and runs
//! without it.

mod attributes;
mod description;
mod ffi;
mod library;
mod upcalls;
mod worker;

use std::ffi::OsString;
use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;

use anyhow::Context;
use tempfile::TempDir;

use crate::{Event, Layout};
use library::Library;
use upcalls::Work;
use worker::Worker;

/// Open MPI names its shared memory by host, job and local rank, which two nodes on one host have in common.
/// In the server's directory the names cannot clash, and a killed rank's segments are removed.
const SHARED_MEMORY_VARIABLES: [&str; 4] = [
    "OMPI_MCA_btl_vader_backing_directory",
    "OMPI_MCA_btl_sm_backing_directory",
    "OMPI_MCA_osc_sm_backing_directory",
    "OMPI_MCA_osc_rdma_backing_directory",
];

pub struct Server {
    layout: Arc<Layout>,
    library: Library,
    work: mpsc::Sender<Work>,
    thread: Option<JoinHandle<()>>,
    directory: TempDir,
}

impl Server {
    pub fn start(layout: Arc<Layout>, events: impl Fn(Event) + Send + 'static) -> anyhow::Result<Server> {
        let library = Library::load()?;
        let (work, inbox) = mpsc::channel();
        let module = upcalls::install(layout.name(), work.clone())?;
        let directory = private_directory(&layout)?;
        library.init(module, &description::of_server(&layout, directory.path()))?;
        // From here on, a failure drops the server and so stops the library.
        let mut server = Server { layout: layout.clone(), library, work, thread: None, directory };

        let step = description::of_step(&layout, server.directory.path());
        library.register_step(&layout.name(), layout.local_ranks().count(), &step)?;
        layout.local_ranks().try_for_each(|rank| library.register_rank(&process(&layout, rank)))?;
        let thread = std::thread::Builder::new().name("pmix".into());
        let thread = thread.spawn(move || Worker::new(layout, library, events).run(inbox));
        server.thread = Some(thread.context("cannot start the PMIx server's thread")?);
        Ok(server)
    }

    pub fn variables(&self, rank: u32) -> anyhow::Result<Vec<(OsString, OsString)>> {
        let mut variables = self.library.variables(&process(&self.layout, rank))?;
        variables.extend(SHARED_MEMORY_VARIABLES.map(|name| (name.into(), self.directory.path().into())));
        Ok(variables)
    }

    pub fn deliver(&self, from: u32, body: Vec<u8>) {
        let _ = self.work.send(Work::Deliver { from, body });
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.work.send(Work::Stop);
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
        // SAFETY: a server exists only after `init`. The worker, which held every callback, has ended.
        unsafe { self.library.finalize() };
    }
}

fn process(layout: &Layout, rank: u32) -> ffi::Proc {
    ffi::Proc { nspace: ffi::fixed(&layout.name()), rank }
}

/// In memory if possible, since the ranks of a node pass their messages through files in it.
fn private_directory(layout: &Layout) -> anyhow::Result<TempDir> {
    let prefix = format!("{}.", layout.name());
    let mut builder = tempfile::Builder::new();
    builder.prefix(&prefix).permissions(Permissions::from_mode(0o700));
    builder.tempdir_in("/dev/shm").or_else(|_| builder.tempdir()).context("cannot make a directory for PMIx")
}

#[cfg(test)]
mod tests;
