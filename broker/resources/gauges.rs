//! What the system says of memory and disk.

use std::io;
use std::path::{Path, PathBuf};

use sysinfo::{MemoryRefreshKind, Pid, ProcessRefreshKind, ProcessesToUpdate, System};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum TotalSource {
    #[default]
    Host,
    Cgroup,
    Override,
}

pub struct Gauges {
    system: System,
    pid: Pid,
    data_dir: PathBuf,
}

impl Gauges {
    pub fn new(data_dir: &Path) -> io::Result<Self> {
        let data_dir = data_dir.canonicalize()?;
        let system = System::new().map_err(io::Error::other)?;
        Ok(Self { system, pid: Pid::from_u32(std::process::id()), data_dir })
    }

    pub fn resident_memory(&mut self) -> u64 {
        let memory = ProcessRefreshKind::nothing().without_tasks().with_memory();
        self.system.refresh_processes_specifics(ProcessesToUpdate::Some(&[self.pid]), false, memory);
        self.system.process(self.pid).map_or(0, sysinfo::Process::memory)
    }

    /// The lower of the host's memory and the limit of this process's cgroup.
    pub fn total_memory(&mut self) -> (u64, TotalSource) {
        self.system.refresh_memory_specifics(MemoryRefreshKind::nothing().with_ram());
        self.resident_memory();
        let host = self.system.total_memory();
        let cgroup = self.system.process(self.pid).and_then(sysinfo::Process::cgroup_limits);
        match cgroup.map(|limits| limits.total_memory).filter(|limit| *limit < host) {
            Some(limit) => (limit, TotalSource::Cgroup),
            None => (host, TotalSource::Host),
        }
    }

    /// The folder itself is asked, and not its mount point, so that a quota on the folder counts.
    pub fn free_disk(&self) -> u64 {
        rustix::fs::statvfs(&self.data_dir).map_or(0, |space| space.f_bavail * space.f_frsize)
    }
}
