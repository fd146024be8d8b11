//! Opening the store, and following a journal: its own after a restart, or a leader's. Both are the same work.

use std::io;
use std::sync::Arc;

use super::catalog::Catalog;
use super::change::{self, Change, QueueChange, QueueId};
use super::checkpoint::{Chain, Checkpoint};
use super::disk::Disk;
use super::image::QueueImage;
use super::journal::Journal;
use super::migration::{self, LAST_OLD_FORMAT, Migration};
use super::position::Position;
use super::records::Records;
use super::segments::Segments;
use super::space::Space;
use super::volume::{FORMAT_VERSION, Volume};
use super::{Sizes, Store};
use crate::clock::Micros;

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

/// The queues that are rebuilt from a checkpoint and kept up with a journal.
pub trait Follower {
    fn restore(&mut self, image: QueueImage, segments: &Segments);
    /// Forgets a queue that an earlier checkpoint had.
    fn forget(&mut self, queue: QueueId);
    /// Applies one change of the record at `position`.
    fn follow(
        &mut self,
        position: Position,
        queue: QueueId,
        change: &QueueChange,
        messages: &Records,
        segments: &Segments,
    ) -> io::Result<()>;
}

/// What the records that have been applied add up to.
#[derive(Default)]
struct Tally {
    latest: Micros,
    copies: u64,
    last_queue_id: QueueId,
}

/// All that a journal record can change.
struct Targets<'a, F> {
    catalog: &'a mut Catalog,
    follower: &'a mut F,
    segments: &'a Segments,
    tally: Tally,
}

impl<F: Follower> Targets<'_, F> {
    fn restore(&mut self, checkpoint: Checkpoint) {
        self.tally.latest = self.tally.latest.max(checkpoint.taken_at);
        self.tally.last_queue_id = self.tally.last_queue_id.max(checkpoint.last_queue_id);
        checkpoint.definitions.into_iter().for_each(|(key, value)| self.catalog.restore(key, value));
        checkpoint.ended_queues.into_iter().for_each(|queue| self.follower.forget(queue));
        for image in checkpoint.queues {
            self.tally.last_queue_id = self.tally.last_queue_id.max(image.id);
            self.follower.restore(image, self.segments);
        }
    }

    fn apply(
        &mut self,
        position: Position,
        at: Micros,
        changes: Vec<Change>,
        messages: &mut Records,
    ) -> io::Result<()> {
        let copies = change::extra_copies(&changes, messages);
        messages.expect_copies(copies as usize);
        (self.tally.latest, self.tally.copies) = (self.tally.latest.max(at), self.tally.copies + copies);
        for change in changes {
            match change {
                Change::Queue(queue, change) => {
                    self.tally.last_queue_id = self.tally.last_queue_id.max(queue);
                    self.follower.follow(position, queue, &change, messages, self.segments)?;
                }
                definition => self.catalog.apply(definition),
            }
        }
        Ok(())
    }
}

fn unreadable(position: Position) -> io::Error {
    io::Error::other(format!("the journal record at position {position} cannot be read"))
}

impl Store {
    pub fn open(disk: Arc<dyn Disk>, sizes: Sizes, follower: &mut impl Follower) -> Result<Self, OpenError> {
        let names = disk.list()?;
        let volume = Arc::new(Volume::new(disk, &names, Space::new(sizes.journal_file)));
        let full = Chain::read_full(&volume)?;
        let segments = Segments::open(volume.clone(), &names, sizes.segment);
        let mut migration = Migration::new(&names);
        let (chain, checkpoints) = match &full {
            None if Chain::has_increments(&names) => return Err(OpenError::CheckpointLost),
            None => (Chain::default(), Vec::new()),
            Some(old) if old.version <= LAST_OLD_FORMAT => {
                (Chain::default(), vec![migration.checkpoint(&old.payload, &segments)?])
            }
            Some(full) => Chain::read(&volume, &names, full)?,
        };
        let (is_migrated, known) =
            (full.is_some_and(|full| full.version > LAST_OLD_FORMAT), checkpoints.last().map(Checkpoint::span));

        let (mut catalog, mut messages) = (Catalog::default(), Records::default());
        let mut targets = Targets { catalog: &mut catalog, follower, segments: &segments, tally: Tally::default() };
        checkpoints.into_iter().for_each(|checkpoint| targets.restore(checkpoint));
        for (position, queue, key) in std::mem::take(&mut migration.keys) {
            targets.follower.follow(position, queue, &key, &messages, &segments)?;
        }
        let journal =
            Journal::open(volume.clone(), &names, sizes.journal_file, known.clone(), |position, version, payload| {
                let decoded = match version {
                    ..=LAST_OLD_FORMAT => migration.decode(payload, &mut messages),
                    _ => change::decode(payload, &mut messages),
                };
                let (at, changes) = decoded.ok_or_else(|| unreadable(position))?;
                targets.apply(position, at, changes, &mut messages)
            })?;
        let Tally { latest, copies, last_queue_id } = targets.tally;
        journal.count(latest, copies);

        if is_migrated && names.iter().any(|name| name == migration::CLEAN_STOP) {
            volume.remove(migration::CLEAN_STOP)?;
        }
        // What a killed broker left may not be on disk yet, and files are about to be deleted on the strength of it.
        volume.sync_names()?;
        segments.release_unclaimed();
        Ok(Self {
            volume,
            journal,
            segments,
            sizes,
            catalog: catalog.into(),
            chain: chain.into(),
            last_queue_id: last_queue_id.into(),
            checkpointed: known.unwrap_or_default().start.0.into(),
            checkpoint_interval: sizes.checkpoint_interval.into(),
            longest_interval: u64::MAX.into(),
            checkpoints_fail: false.into(),
        })
    }

    /// Adds one committed record of a leader's journal to this store's, at the same position, and applies it.
    /// After a failure the store must be opened again.
    pub fn receive(&self, position: Position, payload: &[u8], follower: &mut impl Follower) -> io::Result<()> {
        if position != self.journal.end() {
            return Err(io::Error::other(format!("position {position} does not follow {}", self.journal.end())));
        }
        let (mut messages, catalog) = (Records::default(), &mut *self.catalog.lock());
        let (at, changes) = match payload {
            [] => Default::default(),
            _ => change::decode(payload, &mut messages).ok_or_else(|| unreadable(position))?,
        };
        self.journal.append_with(|out| out.extend_from_slice(payload));
        let mut targets = Targets { catalog, follower, segments: &self.segments, tally: Tally::default() };
        let applied = targets.apply(position, at, changes, &mut messages);
        self.journal.count(at, targets.tally.copies);
        self.note_queue_id(targets.tally.last_queue_id);
        // A checkpoint of half a record would pass for one of all of it.
        applied
            .inspect_err(|error| self.volume.fail(format!("cannot apply the record at position {position}: {error}")))
    }
}
