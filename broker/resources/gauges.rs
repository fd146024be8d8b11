//! What the system and the allocator say of memory and disk.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use sysinfo::{DiskRefreshKind, Disks, MemoryRefreshKind, Pid, ProcessRefreshKind, ProcessesToUpdate, System};
use tikv_jemalloc_ctl::{Access, Name, arenas, epoch, stats};

/// How long freed pages are kept for reuse before they go back to the system.
const DECAY_MS: isize = 1000;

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

/// The bytes that the program has allocated, and those that the allocator holds beyond that.
pub fn allocator_use() -> (u64, u64) {
    _ = epoch::advance();
    let [allocated, resident] =
        [stats::allocated::read(), stats::resident::read()].map(|bytes| bytes.unwrap_or(0) as u64);
    (allocated, resident.saturating_sub(allocated))
}

/// Returns freed pages to the system now. The allocator does so by itself only while it is being called.
#[expect(unsafe_code, reason = "jemalloc's per-arena controls have no safe wrapper")]
pub fn release_freed_memory() {
    for arena in 0..arenas::narenas::read().unwrap_or(0) {
        let key = format!("arena.{arena}.dirty_decay_ms\0");
        // SAFETY: jemalloc(3) gives this key the type `ssize_t`, and any thread may write any value to it.
        let decay = unsafe { Name::<isize>::new(key.as_bytes()) };
        // Setting no delay purges at once. It fails for an arena that was never used.
        _ = decay.and_then(|decay| decay.write(0).and_then(|()| decay.write(DECAY_MS)));
    }
}
