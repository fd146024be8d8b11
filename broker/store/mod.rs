//! Everything that is kept on disk: a journal, segments and a checkpoint. docs/storage.md describes the format.

mod catalog;
mod change;
mod checkpoint;
mod directory;
pub mod disk;
mod journal;
mod packed;
mod records;
mod segments;
mod volume;

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;

use self::catalog::Catalog;
pub use self::catalog::{Definition, Edits};
pub use self::change::{Arrival, BlockId, Change, Fate, Lasts, Mark, QueueChange, QueueId, Run, SeenKey};
pub use self::checkpoint::{BlockImage, Checkpoint, QueueImage, StoredMarks};
pub use self::directory::{Directory, Loaded, Slot};
use self::disk::Disk;
pub use self::journal::{Journal, Position, SYNC_BUCKETS, SyncTimes};
pub use self::records::{Body, Entry, Envelope, LARGE_BODY, Message, Records};
pub use self::segments::{Extent, Part, Place, ReadError, SegmentId, Segments};
pub use self::volume::{FORMAT_VERSION, Volume};

/// Present only between a clean stop and the next start. It says that the checkpoint knows every delivery.
const CLEAN_STOP: &str = "stopped-cleanly";

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error("another broker is using it; stop that one, or choose another folder with --data-dir")]
    Locked,
    #[error("{file} has format version {version}, and this release reads up to {FORMAT_VERSION}; run a newer Leveret")]
    NewerFormat { file: String, version: u32 },
    #[error("its checkpoint is missing or damaged in both copies; restore the folder from a backup")]
    CheckpointLost,
    #[error("the stored definition of {key} cannot be read: {cause}")]
    Definition { key: String, cause: serde_json::Error },
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// The sizes of the store's parts. None is part of the format; the crash simulation shrinks them all.
#[derive(Clone, Copy)]
pub struct Sizes {
    pub journal_file: u64,
    pub segment: u32,
    /// A block is closed once it holds this many bytes.
    pub block: usize,
    /// The journal between two checkpoints, when they are cheap. Costly ones come up to four times as far apart.
    pub checkpoint_interval: u64,
    /// A queue with more marks than this has them written to segments.
    pub marks: u64,
}

impl Default for Sizes {
    fn default() -> Self {
        Self { journal_file: 16 << 20, segment: 32 << 20, block: 256 << 10, checkpoint_interval: 32 << 20, marks: 4096 }
    }
}

/// Rebuilds queues from what [`Store::open`] reads.
pub trait Recovery {
    fn restore(&mut self, image: QueueImage, segments: &Segments);
    fn replay(&mut self, position: Position, queue: QueueId, change: QueueChange, messages: &Records);
}

pub struct Store {
    pub volume: Arc<Volume>,
    pub journal: Journal,
    pub segments: Segments,
    pub sizes: Sizes,
    /// Whether the last run ended with a clean stop.
    pub stopped_cleanly: bool,
    catalog: Mutex<Catalog>,
    checkpointed: AtomicU64,
    checkpoint_interval: AtomicU64,
    longest_interval: AtomicU64,
}

impl Store {
    pub fn open(disk: Arc<dyn Disk>, sizes: Sizes, recovery: &mut impl Recovery) -> Result<Self, OpenError> {
        let volume = Arc::new(Volume::new(disk));
        let names = volume.list()?;
        let checkpoint = Checkpoint::read(&volume)?;
        let known = checkpoint.as_ref().map(Checkpoint::span);
        let Checkpoint { position, mut catalog, queues, .. } = checkpoint.unwrap_or_default();
        let segments = Segments::open(volume.clone(), &names, sizes.segment)?;
        queues.into_iter().for_each(|image| recovery.restore(image, &segments));

        let (mut messages, mut unreadable, mut copied) = (Records::default(), None, 0);
        let journal = Journal::open(volume.clone(), &names, sizes.journal_file, known, |position, payload| {
            let changes = change::decode(payload, &mut messages);
            unreadable = unreadable.or(changes.is_none().then_some(position));
            let copies = changes.as_ref().map_or(0, |changes| change::extra_copies(changes, &messages));
            messages.expect_copies(copies as usize);
            copied += copies;
            for change in changes.into_iter().flatten() {
                match change {
                    Change::Queue(queue, change) => recovery.replay(position, queue, change, &messages),
                    definition => catalog::apply(&mut catalog, definition),
                }
            }
        })?;
        journal.count_copies(copied);
        if let Some(position) = unreadable {
            return Err(io::Error::other(format!("the journal record at position {position} cannot be read")).into());
        }

        let stopped_cleanly = names.iter().any(|name| name == CLEAN_STOP);
        if stopped_cleanly {
            volume.remove(CLEAN_STOP)?;
        }
        // What a killed broker left may not be on disk yet, and files are about to be deleted on the strength of it.
        volume.sync_names()?;
        segments.release_unclaimed();
        let (checkpointed, checkpoint_interval) = (position.into(), sizes.checkpoint_interval.into());
        Ok(Self {
            volume,
            journal,
            segments,
            sizes,
            stopped_cleanly,
            catalog: catalog.into(),
            checkpointed,
            checkpoint_interval,
            longest_interval: u64::MAX.into(),
        })
    }

    /// Whether nothing was ever stored here.
    pub fn is_new(&self) -> bool {
        self.journal.end() == 0
    }

    /// Journals `edits` as one record, and returns the position to wait for before saying that they are made.
    /// Deleting what was never stored costs nothing, and that position is then 0.
    pub fn define(&self, mut edits: Edits) -> Position {
        if edits.0.is_empty() {
            return 0;
        }
        let mut catalog = self.catalog.lock();
        let mut after_a_put = false;
        edits.0.retain(|change| {
            after_a_put |= matches!(change, Change::Define { .. });
            after_a_put || matches!(change, Change::Undefine { key } if catalog.contains_key(key))
        });
        if edits.0.is_empty() {
            return 0;
        }
        let position = self.journal.append(&edits.0, &Records::default());
        edits.0.into_iter().for_each(|change| catalog::apply(&mut catalog, change));
        position
    }

    pub fn definitions<T: Definition>(&self) -> Result<Vec<T>, OpenError> {
        catalog::load(&self.catalog.lock())
    }

    /// How many bytes a restart would replay now, counting a message once for each queue that copies it.
    #[inline]
    pub fn replay_bytes(&self) -> u64 {
        self.journal.replay_total().saturating_sub(self.checkpointed.load(Relaxed))
    }

    #[inline]
    pub fn checkpoint_interval(&self) -> u64 {
        self.checkpoint_interval.load(Relaxed).min(self.longest_interval.load(Relaxed))
    }

    /// Replay keeps what it reads in memory. This has checkpoints come often enough for that to fit in `bytes`.
    pub fn limit_replay(&self, bytes: u64) {
        self.longest_interval.store((bytes / 2).max(self.sizes.checkpoint_interval / 4), Relaxed);
    }

    /// Whether those who add messages should wait, for the journal to be written or for a checkpoint to cut it.
    #[inline]
    pub fn is_congested(&self) -> bool {
        self.journal.unsynced_bytes() > self.sizes.journal_file / 2
            || self.replay_bytes() > 2 * self.checkpoint_interval()
    }

    /// Fixes where replay will start. Add an image of every durable queue, each taken after this call.
    pub fn begin_checkpoint(&self) -> Checkpoint {
        let catalog = self.catalog.lock();
        Checkpoint {
            replay_total: self.journal.replay_total(),
            position: self.journal.end(),
            catalog: catalog.clone(),
            queues: Vec::new(),
        }
    }

    /// Makes `checkpoint` the one that recovery starts from, and frees the journal before it.
    /// `blocks_closed` says how many blocks it cut short. `meanwhile` stands for what other threads may do.
    pub fn commit_checkpoint(
        &self,
        checkpoint: &Checkpoint,
        blocks_closed: usize,
        mut meanwhile: impl FnMut(),
    ) -> io::Result<()> {
        // The journal comes last. It must hold the other half of any move that the images show one half of, and
        // the settlements that emptied any segment which they name and which was therefore not synced.
        self.segments.sync()?;
        meanwhile();
        self.journal.flush()?;
        meanwhile();
        let size = match checkpoint.write(&self.volume) {
            Err(_) if self.volume.ran_out() && self.journal.make_room()? => checkpoint.write(&self.volume)?,
            written => written?,
        };
        self.journal.release_before(checkpoint.position);
        self.checkpointed.store(checkpoint.replay_total, Relaxed);
        let least = self.sizes.checkpoint_interval;
        let cost = 8 * size + (blocks_closed * self.sizes.block / 4) as u64;
        self.checkpoint_interval.store(cost.clamp(least, 4 * least), Relaxed);
        Ok(())
    }

    /// Call after the last checkpoint of a run, when nothing more will be delivered.
    pub fn mark_clean_stop(&self) -> io::Result<()> {
        self.volume.create(CLEAN_STOP)?;
        self.volume.sync_names()
    }

    /// Deletes spent segments and keeps the journal's reserve. `idle` says that nothing was written for a while.
    pub fn tidy(&self, idle: bool) -> io::Result<()> {
        self.segments.delete_unused(&self.journal)?;
        self.journal.stock(idle)
    }
}
