//! The one door to the file system, so that tests can put a failing disk behind it.

use std::fs::{self, OpenOptions, TryLockError};
use std::io::{self, IoSlice, IoSliceMut};
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use memmap2::MmapMut;
use rustix::fs::{Advice, AtFlags, FallocateFlags, OFlags};
use rustix::io::ReadWriteFlags;

use super::OpenError;

/// A flat folder of files. Until they are synced, writes and changes to the folder may be lost in any combination.
pub trait Disk: Send + Sync {
    fn list(&self) -> io::Result<Vec<String>>;
    /// Makes an empty file, replacing any of that name.
    fn create(&self, name: &str) -> io::Result<Arc<dyn File>>;
    fn open(&self, name: &str) -> io::Result<Arc<dyn File>>;
    fn open_for_reading(&self, name: &str) -> io::Result<Arc<dyn File>> {
        self.open(name)
    }
    fn size_of(&self, name: &str) -> io::Result<u64> {
        self.open(name)?.size()
    }
    /// Opens a file for writes whose memory, offset and length are all multiples of [`PAGE`].
    fn open_unbuffered(&self, name: &str) -> io::Result<Arc<dyn File>>;
    fn rename(&self, from: &str, to: &str) -> io::Result<()>;
    /// Gives a file a second name.
    fn link(&self, from: &str, to: &str) -> io::Result<()>;
    fn remove(&self, name: &str) -> io::Result<()>;
    fn sync_folder(&self) -> io::Result<()>;
}

pub trait File: Send + Sync {
    fn size(&self) -> io::Result<u64>;
    /// Fills `buffer`, or fails with `UnexpectedEof`.
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()>;
    /// Fills `buffer` if that takes no waiting for the device, and returns whether it did.
    fn read_if_cached(&self, _buffer: &mut [u8], _offset: u64) -> bool {
        false
    }
    /// Starts bringing bytes into the system's cache, without waiting for them. It is only a hint.
    fn will_read(&self, _offset: u64, _len: u64) {}
    /// Writes all of `parts`, back to back.
    fn write_at(&self, parts: &[&[u8]], offset: u64) -> io::Result<()>;
    /// Grows the file to `size` with zeros, and reserves the space.
    fn allocate(&self, size: u64) -> io::Result<()>;
    fn sync(&self) -> io::Result<()>;
}

pub const PAGE: usize = 4096;

/// A folder of the real file system, locked against other brokers for as long as this lives.
pub struct Folder {
    path: PathBuf,
    handle: fs::File,
    _lock: fs::File,
}

impl Folder {
    pub fn lock(path: &Path) -> Result<Self, OpenError> {
        let missing: Vec<_> = path.ancestors().take_while(|folder| !folder.exists()).collect();
        fs::DirBuilder::new().recursive(true).mode(0o700).create(path)?;
        for made in missing.iter().filter(|folder| folder.exists()) {
            fs::File::open(made.join(".."))?.sync_all()?;
        }
        // NFS shares a lock among hosts only if it is on a regular file that is open for writing. The folder is locked
        // as well, since that still holds if someone deletes the file.
        let lock = OpenOptions::new().write(true).create(true).truncate(false).mode(0o600).open(path.join("lock"))?;
        let handle = fs::File::open(path)?;
        match handle.try_lock().and_then(|()| lock.try_lock()) {
            Ok(()) => Ok(Self { path: path.to_owned(), handle, _lock: lock }),
            Err(TryLockError::WouldBlock) => Err(OpenError::Locked),
            Err(TryLockError::Error(error)) => Err(error.into()),
        }
    }

    fn open_with(&self, name: &str, options: &mut OpenOptions) -> io::Result<Arc<dyn File>> {
        Ok(Arc::new(options.read(true).write(true).mode(0o600).open(self.path.join(name))?))
    }

    /// Opens a file with `O_DIRECT`, and reads one page to find out whether the device takes pages of our size.
    fn open_direct(&self, name: &str) -> io::Result<Arc<dyn File>> {
        let file = self.open_with(name, OpenOptions::new().custom_flags(OFlags::DIRECT.bits().cast_signed()))?;
        file.read_at(&mut MmapMut::map_anon(PAGE)?, PAGE as u64).map(|()| file)
    }
}

impl Disk for Folder {
    fn list(&self) -> io::Result<Vec<String>> {
        fs::read_dir(&self.path)?.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
    }

    fn create(&self, name: &str) -> io::Result<Arc<dyn File>> {
        self.open_with(name, OpenOptions::new().create(true).truncate(true))
    }

    fn open(&self, name: &str) -> io::Result<Arc<dyn File>> {
        self.open_with(name, &mut OpenOptions::new())
    }

    fn size_of(&self, name: &str) -> io::Result<u64> {
        Ok(rustix::fs::statat(&self.handle, name, AtFlags::empty())?.st_size.cast_unsigned())
    }

    fn open_for_reading(&self, name: &str) -> io::Result<Arc<dyn File>> {
        Ok(Arc::new(fs::File::open(self.path.join(name))?))
    }

    fn open_unbuffered(&self, name: &str) -> io::Result<Arc<dyn File>> {
        match self.open_direct(name) {
            // This is how open(2) says that there is no direct I/O, and read(2) that it needs larger pages.
            Err(error) if error.kind() == io::ErrorKind::InvalidInput => self.open(name),
            opened => opened,
        }
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        fs::rename(self.path.join(from), self.path.join(to))
    }

    fn link(&self, from: &str, to: &str) -> io::Result<()> {
        fs::hard_link(self.path.join(from), self.path.join(to))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        fs::remove_file(self.path.join(name))
    }

    fn sync_folder(&self) -> io::Result<()> {
        self.handle.sync_all()
    }
}

impl File for fs::File {
    fn size(&self) -> io::Result<u64> {
        Ok(self.metadata()?.len())
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        self.read_exact_at(buffer, offset)
    }

    fn read_if_cached(&self, buffer: &mut [u8], offset: u64) -> bool {
        let len = buffer.len();
        rustix::io::preadv2(self, &mut [IoSliceMut::new(buffer)], offset, ReadWriteFlags::NOWAIT) == Ok(len)
    }

    fn will_read(&self, offset: u64, len: u64) {
        _ = rustix::fs::fadvise(self, offset, len.try_into().ok(), Advice::WillNeed);
    }

    fn write_at(&self, parts: &[&[u8]], mut offset: u64) -> io::Result<()> {
        let mut slices: Vec<_> = parts.iter().filter(|part| !part.is_empty()).map(|part| IoSlice::new(part)).collect();
        let mut rest = &mut slices[..];
        while !rest.is_empty() {
            let written = rustix::io::retry_on_intr(|| rustix::io::pwritev(self, rest, offset))?;
            if written == 0 {
                return Err(io::ErrorKind::WriteZero.into());
            }
            offset += written as u64;
            IoSlice::advance_slices(&mut rest, written);
        }
        Ok(())
    }

    fn allocate(&self, size: u64) -> io::Result<()> {
        match rustix::fs::fallocate(self, FallocateFlags::empty(), 0, size) {
            Err(rustix::io::Errno::OPNOTSUPP) => self.set_len(size),
            outcome => Ok(outcome?),
        }
    }

    fn sync(&self) -> io::Result<()> {
        self.sync_data()
    }
}
