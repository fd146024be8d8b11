//! The disk as the rest of the store uses it: with its free space counted and its failures remembered.

use std::io;
use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use tokio::sync::watch;

use super::OpenError;
use super::disk::{Disk, File};
use super::space::Space;

/// The version of every file that this release writes, and the newest that it reads.
pub const FORMAT_VERSION: u32 = 3;

/// Every file starts with eight bytes that name its kind, and the format version.
pub const PREAMBLE_LEN: usize = 12;

pub fn preamble(magic: &[u8; 8]) -> [u8; PREAMBLE_LEN] {
    let mut bytes = [0; PREAMBLE_LEN];
    bytes[..8].copy_from_slice(magic);
    bytes[8..].copy_from_slice(&FORMAT_VERSION.to_le_bytes());
    bytes
}

fn split_preamble<'a>(magic: &[u8; 8], bytes: &'a [u8]) -> Option<(u32, &'a [u8])> {
    let (version, rest) = bytes.strip_prefix(magic)?.split_first_chunk()?;
    Some((u32::from_le_bytes(*version), rest))
}

/// A file's version and the rest of it, if this release reads that version.
pub fn after_preamble<'a>(magic: &[u8; 8], bytes: &'a [u8]) -> Option<(u32, &'a [u8])> {
    split_preamble(magic, bytes).filter(|(version, _)| (1..=FORMAT_VERSION).contains(version))
}

/// The error for a file, otherwise unreadable, whose preamble says that a later release wrote it.
pub fn newer_format(name: &str, magic: &[u8; 8], bytes: &[u8]) -> Option<OpenError> {
    let (version, _) = split_preamble(magic, bytes)?;
    (version > FORMAT_VERSION).then(|| OpenError::NewerFormat { file: name.to_owned(), version })
}

/// A file that is only there to be deleted. On ZFS and Btrfs even overwriting takes free space, so without it a full
/// disk could not store the acks that would empty it.
const RESERVE: &str = "reserve";

pub struct Volume {
    disk: Arc<dyn Disk>,
    pub space: Space,
    has_reserve: AtomicBool,
    damage_found: AtomicU64,
    failure: watch::Sender<Option<String>>,
}

pub(super) fn is_out_of_space(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded)
}

impl Volume {
    pub(super) fn new(disk: Arc<dyn Disk>, names: &[String], space: Space) -> Self {
        let has_reserve = names.iter().any(|name| name == RESERVE).into();
        Self { disk, space, has_reserve, damage_found: 0.into(), failure: watch::Sender::new(None) }
    }

    /// Runs a call that takes `bytes` of free space.
    pub(super) fn spend<T>(&self, bytes: u64, call: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
        self.space.spend(bytes);
        call().inspect_err(|error| {
            if is_out_of_space(error) {
                self.space.note_full();
            }
        })
    }

    /// As [`Volume::spend`], for a write on which freeing space depends. On a full disk it gets the reserve.
    pub(super) fn spend_or_make_room<T>(&self, bytes: u64, mut call: impl FnMut() -> io::Result<T>) -> io::Result<T> {
        match self.spend(bytes, &mut call) {
            Err(error) if is_out_of_space(&error) && self.has_reserve.load(Relaxed) => {
                self.remove_if_present(RESERVE)?;
                self.has_reserve.store(false, Relaxed);
                self.spend(0, call)
            }
            outcome => outcome,
        }
    }

    /// Makes the reserve again, once there is room for it.
    pub(super) fn restore_reserve(&self, size: u64) -> io::Result<()> {
        if self.has_reserve.load(Relaxed) || self.space.is_low() || self.space.headroom() < size {
            return Ok(());
        }
        // Zeros would take no space on a file system that compresses.
        let (mut noise, mut random) = (vec![0; size.min(64 << 10) as usize], fastrand::Rng::new());
        let draft = format!("{RESERVE}.new");
        let write = || {
            let file = self.create(&draft)?;
            for offset in (0..size).step_by(noise.len()) {
                random.fill(&mut noise);
                file.write_at(&[&noise], offset)?;
            }
            self.rename(&draft, RESERVE)
        };
        self.spend(size, write).inspect_err(|_| _ = self.remove(&draft))?;
        self.has_reserve.store(true, Relaxed);
        Ok(())
    }

    pub(super) fn remove_if_present(&self, name: &str) -> io::Result<()> {
        match self.remove(name) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            outcome => outcome,
        }
    }

    pub(super) fn sync(&self, name: &str, file: &dyn File) -> io::Result<()> {
        self.sync_once(name, || file.sync())
    }

    pub(super) fn sync_names(&self) -> io::Result<()> {
        self.sync_once("the data folder", || self.disk.sync_folder())
    }

    /// No sync follows a failed one: the kernel may have dropped the pages, and would then report success.
    fn sync_once(&self, what: &str, sync: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
        if let Some(failure) = self.failure() {
            return Err(io::Error::other(failure));
        }
        sync().inspect_err(|error| self.fail(format!("cannot sync {what}: {error}")))
    }

    /// Ends all promises of durability. The broker must stop; its next start recovers from the journal.
    pub(super) fn fail(&self, cause: String) {
        self.failure.send_modify(|failure| _ = failure.get_or_insert(cause));
    }

    pub fn failure(&self) -> Option<String> {
        self.failure.borrow().clone()
    }

    /// Waits until the store has failed for good, and gives the cause.
    pub async fn failed(&self) -> String {
        _ = self.failure.subscribe().wait_for(Option::is_some).await;
        self.failure().unwrap_or_default()
    }

    pub(super) fn report_damage(&self, name: &str, offset: u64, consequence: &str) {
        self.damage_found.fetch_add(1, Relaxed);
        tracing::error!("{name} is damaged at offset {offset}: {consequence}");
    }

    /// Reports damage in a file that is about to be replaced, and keeps it under a name that the store never removes.
    pub(super) fn keep_damaged(&self, name: &str, kept_as: &str, offset: u64, consequence: &str) {
        let kept_as = format!("damaged-{kept_as}");
        let kept = match self.disk.link(name, &kept_as) {
            Err(error) if error.kind() != io::ErrorKind::AlreadyExists => format!("it could not be kept: {error}"),
            _ => format!("it is kept as {kept_as}"),
        };
        self.report_damage(name, offset, &format!("{consequence}; {kept}"));
    }

    /// How many damaged places have been found since the start.
    pub fn damage_found(&self) -> u64 {
        self.damage_found.load(Relaxed)
    }
}

impl Deref for Volume {
    type Target = dyn Disk;

    fn deref(&self) -> &Self::Target {
        &*self.disk
    }
}

/// The number in a name such as `segment-17`.
pub(super) fn number_in(name: &str, prefix: &str) -> Option<u64> {
    name.strip_prefix(prefix)?.parse().ok()
}
