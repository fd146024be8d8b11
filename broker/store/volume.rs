//! The disk as the rest of the store uses it: with its free space counted and its failures remembered.

use std::io;
use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64, Ordering::Relaxed};

use tokio::sync::watch;

use super::OpenError;
use super::disk::{Disk, File};

/// The version of every file that this release writes, and the newest that it reads.
pub const FORMAT_VERSION: u32 = 2;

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

/// The rest of a file, if it is of a version that this release reads.
pub fn after_preamble<'a>(magic: &[u8; 8], bytes: &'a [u8]) -> Option<&'a [u8]> {
    let (version, rest) = split_preamble(magic, bytes)?;
    (1..=FORMAT_VERSION).contains(&version).then_some(rest)
}

/// The error for a file, otherwise unreadable, whose preamble says that a later release wrote it.
pub fn newer_format(name: &str, magic: &[u8; 8], bytes: &[u8]) -> Option<OpenError> {
    let (version, _) = split_preamble(magic, bytes)?;
    (version > FORMAT_VERSION).then(|| OpenError::NewerFormat { file: name.to_owned(), version })
}

/// Room for one more journal file and a checkpoint.
const LAST_RESERVE: u64 = 24 << 20;

pub struct Volume {
    disk: Arc<dyn Disk>,
    /// Bytes that may still be taken before free space is down to the limit.
    headroom: AtomicI64,
    /// The headroom at which only [`LAST_RESERVE`] is free.
    exhausted_at: AtomicI64,
    /// Whether a write has found no space since room was last seen.
    ran_out: AtomicBool,
    damage_found: AtomicU64,
    failure: watch::Sender<Option<String>>,
}

impl Volume {
    pub(super) fn new(disk: Arc<dyn Disk>) -> Self {
        let failure = watch::Sender::new(None);
        Self {
            disk,
            headroom: i64::MAX.into(),
            exhausted_at: 0.into(),
            ran_out: false.into(),
            damage_found: 0.into(),
            failure,
        }
    }

    /// Takes a fresh measurement. Writes count down from it, so that none can outrun the next.
    pub fn measured(&self, free: u64, limit: u64) {
        let above_limit = |bytes: u64| bytes.cast_signed().saturating_sub_unsigned(limit);
        self.headroom.store(above_limit(free), Relaxed);
        self.exhausted_at.store(above_limit(LAST_RESERVE.min(limit)), Relaxed);
        if free >= LAST_RESERVE {
            self.ran_out.store(false, Relaxed);
        }
    }

    #[inline]
    pub fn is_low(&self) -> bool {
        self.headroom.load(Relaxed) < 0 || self.ran_out()
    }

    /// Whether so little is free that even the broker's own moves must wait.
    pub fn is_exhausted(&self) -> bool {
        self.headroom.load(Relaxed) < self.exhausted_at.load(Relaxed) || self.ran_out()
    }

    pub fn ran_out(&self) -> bool {
        self.ran_out.load(Relaxed)
    }

    /// Runs a call that takes `bytes` of free space.
    pub(super) fn spend<T>(&self, bytes: u64, call: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
        self.headroom.fetch_sub(bytes.cast_signed(), Relaxed);
        call().inspect_err(|error| {
            if matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded) {
                self.ran_out.store(true, Relaxed);
            }
        })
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

    /// Reports damage, and keeps the file under a second name that the store never removes.
    pub(super) fn set_aside(&self, name: &str, kept_as: &str, offset: u64, consequence: &str) {
        self.damage_found.fetch_add(1, Relaxed);
        let kept_as = format!("damaged-{kept_as}");
        let kept = match self.disk.link(name, &kept_as) {
            Err(error) if error.kind() != io::ErrorKind::AlreadyExists => format!("it could not be kept: {error}"),
            _ => format!("it is kept as {kept_as}"),
        };
        tracing::error!("{name} is damaged at offset {offset}: {consequence}; {kept}");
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
