//! Everything that is kept on disk: a journal, segments and a checkpoint. docs/storage.md describes the format.

mod catalog;
mod change;
mod checkpoint;
pub mod disk;
mod extent;
mod image;
mod journal;
mod keys;
mod migration;
mod open;
mod packed;
mod piece;
mod position;
mod records;
mod run;
mod segments;
mod space;
mod volume;
mod whole_file;

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;

use self::catalog::Catalog;
pub use self::catalog::{Definition, Edits};
pub use self::change::{
    Arrival, Change, DeliveryState, Digest, Exit, KeyExpiry, Outcome, QueueChange, QueueId, SeenKey,
};
use self::checkpoint::Chain;
pub use self::checkpoint::Checkpoint;
pub use self::extent::{Extent, Place, Segment, SegmentId};
pub use self::image::{BlockImage, Census, ImagePart, IndexPageImage, KeyBounds, QueueImage, WordImage};
pub use self::journal::{Journal, SYNC_BUCKETS, SyncTimes};
pub use self::keys::{KeyRun, Probe, StoredKey};
pub use self::open::{Follower, OpenError};
pub use self::piece::{Layout, Piece, Slot, Span};
pub use self::position::{Committed, Position};
pub use self::records::{Body, Entry, Envelope, LARGE_BODY, Message, Records};
pub use self::run::{BLOCK_LEN, BlockId, Mask, Run, bits, block_id, priority_of, serial_of};
pub use self::segments::{Lifetime, ReadError, Segments};
pub use self::space::Space;
pub use self::volume::{FORMAT_VERSION, Volume};
use crate::clock::Micros;

/// How far this host's wall clock is ahead of the time line. It is no part of the journal, which other hosts share.
const SKEW_FILE: (&str, &[u8; 8]) = ("clock", b"LEVERETT");

/// The sizes of the store's parts. None is part of the format; the crash simulation shrinks them all.
#[derive(Clone, Copy)]
pub struct Sizes {
    pub journal_file: u64,
    pub segment: u32,
    /// A block is closed once it holds this many bytes.
    pub block: usize,
    /// The journal between two checkpoints, when they are cheap. Costly ones come up to four times as far apart.
    pub checkpoint_interval: u64,
    /// Idle neighbouring blocks whose bookkeeping takes this much memory are replaced by an index page.
    pub index_page: u64,
    /// A queue writes its deduplication keys to disk once it has this many in memory.
    pub key_table: usize,
    /// The file that is given up on a full disk. It must cover the acks that gather during one sync, and a checkpoint.
    pub reserve: u64,
}

impl Default for Sizes {
    fn default() -> Self {
        Self {
            journal_file: 16 << 20,
            segment: 32 << 20,
            block: 256 << 10,
            checkpoint_interval: 32 << 20,
            index_page: 32 << 10,
            key_table: 48 << 10,
            reserve: 4 << 20,
        }
    }
}

pub struct Store {
    pub volume: Arc<Volume>,
    pub journal: Journal,
    pub segments: Segments,
    pub sizes: Sizes,
    catalog: Mutex<Catalog>,
    chain: Mutex<Chain>,
    last_queue_id: AtomicU64,
    /// The journal's [`Journal::replay_total`] at the last checkpoint.
    checkpointed: AtomicU64,
    checkpoint_interval: AtomicU64,
    longest_interval: AtomicU64,
    checkpoints_fail: AtomicBool,
}

/// A checkpoint that is being put together. If it is dropped unfinished, the next one is a full one.
pub struct Draft<'a> {
    pub checkpoint: Checkpoint,
    /// Whether it must hold everything, and not only what has changed.
    pub is_full: bool,
    /// How many pieces it wrote of blocks that were not full. Those make checkpoints come further apart.
    pub short_pieces: usize,
    store: &'a Store,
    replay_total: u64,
    /// The segments that only the checkpoint before this one needs.
    replaced: Vec<Arc<Segment>>,
    is_installed: bool,
}

impl Store {
    /// Whether nothing was ever stored here.
    pub fn is_new(&self) -> bool {
        self.journal.end() == Position::START
    }

    #[inline]
    pub fn space(&self) -> &Space {
        &self.volume.space
    }

    /// An id that no stored queue has ever had.
    pub fn next_queue_id(&self) -> QueueId {
        self.last_queue_id.fetch_add(1, Relaxed) + 1
    }

    pub fn note_queue_id(&self, id: QueueId) {
        self.last_queue_id.fetch_max(id, Relaxed);
    }

    /// Journals `edits` as one record, and returns the position to wait for before saying that they are made.
    /// Deleting what was never stored journals nothing.
    pub fn define(&self, mut edits: Edits) -> Option<Position> {
        if edits.0.is_empty() {
            return None;
        }
        let mut catalog = self.catalog.lock();
        let mut after_a_put = false;
        edits.0.retain(|change| {
            after_a_put |= matches!(change, Change::Define { .. });
            after_a_put || matches!(change, Change::Undefine { key } if catalog.contains(key))
        });
        if edits.0.is_empty() {
            return None;
        }
        let position = self.journal.append(self.journal.latest(), &edits.0, &Records::default());
        edits.0.into_iter().for_each(|change| catalog.apply(change));
        Some(position)
    }

    pub fn definitions<T: Definition>(&self) -> Result<Vec<T>, OpenError> {
        self.catalog.lock().load()
    }

    pub fn clock_skew(&self) -> Result<Option<i64>, OpenError> {
        let file = match whole_file::read(&self.volume, SKEW_FILE.0, SKEW_FILE.1) {
            // The time line never goes back, so without its skew the broker only misjudges how long it was stopped.
            Err(OpenError::CheckpointLost) => None,
            file => file?,
        };
        Ok(file.and_then(|file| file.payload.try_into().ok()).map(i64::from_le_bytes))
    }

    pub fn store_clock_skew(&self, micros: i64) -> io::Result<()> {
        whole_file::write(&self.volume, SKEW_FILE.0, SKEW_FILE.1, &micros.to_le_bytes()).map(drop)
    }

    /// How many bytes a restart would replay now, counting a message once for each queue that copies it. The next
    /// checkpoint writes no more than that to segments.
    #[inline]
    pub fn replay_bytes(&self) -> u64 {
        // Read in this order, the total cannot be the earlier of the two.
        let checkpointed = self.checkpointed.load(Relaxed);
        self.journal.replay_total().saturating_sub(checkpointed)
    }

    /// The [`Store::replay_bytes`] at which a checkpoint is due. Publishers wait at twice as much, which is never more
    /// than the disk has room for. So a fan-out's copies are reserved on disk before they are written.
    #[inline]
    fn checkpoint_interval(&self) -> u64 {
        let affordable = (self.space().headroom() / 2).max(self.least_checkpoint());
        self.checkpoint_interval.load(Relaxed).min(self.longest_interval.load(Relaxed)).min(affordable)
    }

    /// Less journal than this is not worth a checkpoint.
    #[inline]
    fn least_checkpoint(&self) -> u64 {
        self.sizes.checkpoint_interval / 32
    }

    /// Replay keeps what it reads in memory. This has checkpoints come often enough for that to fit in twice `bytes`.
    pub fn limit_replay(&self, bytes: u64) {
        self.longest_interval.store(bytes.max(self.sizes.checkpoint_interval / 4), Relaxed);
    }

    /// Whether those who add messages should wait, for the journal to be written or for a checkpoint to cut it.
    #[inline]
    pub fn is_congested(&self) -> bool {
        self.journal.uncommitted_bytes() > self.sizes.journal_file / 2
            || self.replay_bytes() > 2 * self.checkpoint_interval()
    }

    /// Whether publishers wait for a checkpoint that cannot be written. That may last, so it raises the disk alarm.
    #[inline]
    pub fn is_stuck(&self) -> bool {
        self.checkpoints_fail.load(Relaxed) && self.is_congested()
    }

    /// `is_quiet` says that nothing has been written for a moment, so that one would hold up nobody.
    pub fn needs_checkpoint(&self, is_quiet: bool) -> bool {
        let due_at = if is_quiet { self.least_checkpoint() } else { self.checkpoint_interval() };
        self.replay_bytes() >= due_at
            || self.segments.awaits_checkpoint()
            || ((is_quiet || self.space().is_low()) && self.replay_bytes() > 0 && self.journal.has_spent_files())
    }

    /// Fixes where replay will start. Add an image of every durable queue, each taken after this call.
    pub fn begin_checkpoint(&self, now: Micros) -> Draft<'_> {
        let mut chain = self.chain.lock();
        let is_full = chain.wants_full(self.sizes.checkpoint_interval / 512);
        (chain.is_unbroken, chain.last_number) = (false, chain.last_number + 1);
        let replaced = self.segments.take_replaced();
        let mut catalog = self.catalog.lock();
        let replay_total = self.journal.replay_total();
        let checkpoint = Checkpoint {
            number: chain.last_number,
            position: self.journal.end(),
            taken_at: now,
            last_queue_id: self.last_queue_id.load(Relaxed),
            definitions: catalog.image(is_full),
            ..Checkpoint::default()
        };
        Draft { checkpoint, is_full, short_pieces: 0, store: self, replay_total, replaced, is_installed: false }
    }

    /// Deletes spent segments and makes up the reserves. `is_idle` says that nothing was written for a while.
    pub fn tidy(&self, is_idle: bool) -> io::Result<()> {
        let deleted = self.segments.delete_unused(&self.journal);
        let stocked = self.journal.stock(is_idle);
        deleted.and(stocked).and(self.volume.restore_reserve(self.sizes.reserve))
    }
}

impl Draft<'_> {
    /// Makes this the checkpoint that recovery starts from, and frees the journal before it. The simulation uses
    /// `between_steps` to interleave other threads' work.
    pub fn install(mut self, mut between_steps: impl FnMut()) -> io::Result<()> {
        let Store { volume, journal, segments, sizes, chain, .. } = self.store;
        segments.sync()?;
        between_steps();
        // The journal comes last. It must hold the other half of any move that the images show one half of, and the
        // settlements that emptied any segment which they name and which was therefore not synced.
        let committed = journal.flush()?;
        assert!(committed.covers(self.checkpoint.span().end), "a checkpoint holds only what is committed");
        between_steps();
        let write = || chain.lock().write(volume, &self.checkpoint, self.is_full);
        let size = match write() {
            Err(_) if volume.space.ran_out() && journal.make_room()? => write()?,
            written => written?,
        };
        self.replaced.clear();
        self.is_installed = true;
        journal.release_before(self.checkpoint.position);
        self.store.checkpointed.store(self.replay_total, Relaxed);
        let (least, cost) = (sizes.checkpoint_interval, 8 * size + (self.short_pieces * sizes.block / 4) as u64);
        self.store.checkpoint_interval.store(cost.clamp(least, 4 * least), Relaxed);
        Ok(())
    }
}

impl Drop for Draft<'_> {
    fn drop(&mut self) {
        self.replaced.iter().for_each(|segment| self.store.segments.replaced(segment));
        self.store.checkpoints_fail.store(!self.is_installed, Relaxed);
    }
}
