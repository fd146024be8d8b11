//! Checkpoints, which bound the journal, and the deleting of files that are no longer needed.

use std::io;

use foldhash::HashSet;

use crate::clock::Micros;
use crate::queue::Services;
use crate::queue::storage::{self, StoredQueue};
use crate::store::{Position, QueueId};

/// After this long without a write, a checkpoint is cheap, and makes the next start quick.
const QUIET: Micros = 300_000;
/// After this long, spare journal files beyond the reserve are deleted.
const IDLE: Micros = 3_000_000;

/// The queues of a leader or a follower.
pub trait Backlogs {
    type Queue: StoredQueue;

    fn services(&self) -> &Services;
    /// The last moment that is known to have passed on the time line.
    fn now(&self) -> Micros;
    /// Everything that holds messages.
    fn backlogs(&self) -> Vec<Self::Queue>;
}

#[derive(Default)]
pub struct Upkeep {
    /// The queues that the checkpoints on disk have.
    imaged: HashSet<QueueId>,
    journal_end: Position,
    last_write: Micros,
}

impl Upkeep {
    /// Does whatever is due. Returns whether the journal is being written to.
    pub fn step(&mut self, node: &impl Backlogs) -> io::Result<bool> {
        let Services { store, clock, .. } = node.services();
        if std::mem::replace(&mut self.journal_end, store.journal.end()) != self.journal_end {
            self.last_write = clock.now();
        }
        let silence = clock.now() - self.last_write;
        // Deleting comes first, as on a full disk it is what lets the rest succeed. If it fails, checkpoints go on.
        let tidied = store.tidy(silence >= IDLE);
        if store.needs_checkpoint(silence >= QUIET) {
            self.checkpoint(node, || {})?;
        }
        tidied.map(|()| silence < QUIET)
    }

    /// Queues are imaged one at a time while the broker runs on. The simulation uses `between_steps` to interleave
    /// other threads' work.
    pub fn checkpoint(&mut self, node: &impl Backlogs, mut between_steps: impl FnMut()) -> io::Result<()> {
        let mut draft = node.services().store.begin_checkpoint(node.now());
        let (queues, mut imaged) = (node.backlogs(), HashSet::default());
        for queue in queues.iter().filter(|queue| queue.is_durable()) {
            between_steps();
            // Without its index pages, the checkpoint is only larger.
            _ = storage::write_index_pages(queue);
            if storage::image(queue, &mut draft)? || self.imaged.contains(&queue.id()) {
                imaged.insert(queue.id());
            }
        }
        if !draft.is_full {
            draft.checkpoint.ended_queues = self.imaged.difference(&imaged).copied().collect();
        }
        self.imaged = imaged;
        between_steps();
        draft.install(between_steps)
    }
}
