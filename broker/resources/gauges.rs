//! What the system says of memory and disk.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use sysinfo::{DiskRefreshKind, Disks, MemoryRefreshKind, Pid, ProcessRefreshKind, ProcessesToUpdate, System};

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
    /// The mounts, and which of them holds the data folder.
    disks: Disks,
    disk: Option<usize>,
}

impl Gauges {
    pub fn new(data_dir: &Path) -> io::Result<Self> {
        let device_of = |path: &Path| path.metadata().map(|metadata| metadata.dev());
        let (data_dir, device) = (data_dir.canonicalize()?, device_of(data_dir)?);
        let disks = Disks::new_with_refreshed_list_specifics(DiskRefreshKind::nothing()).map_err(io::Error::other)?;
        let holds_data = |mount: &Path| data_dir.starts_with(mount) && device_of(mount).is_ok_and(|own| own == device);
        let disk = disks.iter().position(|disk| holds_data(disk.mount_point()));
        let system = System::new().map_err(io::Error::other)?;
        Ok(Self { system, pid: Pid::from_u32(std::process::id()), data_dir, disks, disk })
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

    pub fn free_disk(&mut self) -> u64 {
        // sysinfo leaves some mounts out of its list, such as those under /run.
        let Some(disk) = self.disk.map(|at| &mut self.disks[at]) else {
            return rustix::fs::statvfs(&self.data_dir).map_or(0, |space| space.f_bavail * space.f_frsize);
        };
        disk.refresh_specifics(DiskRefreshKind::nothing().with_storage());
        disk.available_space()
    }
}
