//! Queues that only follow a journal: all of them during a start, and all of them on a follower.

use std::io;
use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;

use super::Services;
use super::core::{Core, Discarded, Durability};
use super::storage::{self, StoredQueue};
use crate::clock::Micros;
use crate::store::{Follower, Position, QueueChange, QueueId, QueueImage, ReadError, Records, Segments};

#[derive(Default)]
struct Followed {
    core: Core,
    /// The core has every change before this position, from a checkpoint.
    imaged_at: Position,
    writing: Arc<Mutex<()>>,
}

#[derive(Default)]
pub struct PassiveQueues(HashMap<QueueId, Followed>);

impl PassiveQueues {
    /// Hands a queue's core to its leader.
    pub fn claim(&mut self, id: QueueId) -> Core {
        self.0.remove(&id).unwrap_or_default().core
    }

    pub fn ids(&self) -> Vec<QueueId> {
        let mut ids: Vec<_> = self.0.keys().copied().collect();
        ids.sort_unstable();
        ids
    }

    /// The memory that paging can free.
    pub fn memory(&self) -> u64 {
        self.0.values().map(|queue| queue.core.memory()).sum()
    }
}

impl Follower for PassiveQueues {
    fn restore(&mut self, image: QueueImage, segments: &Segments) {
        let queue = self.0.entry(image.id).or_default();
        queue.core.restore(image.blocks_made, image.parts, segments);
        queue.imaged_at = image.position;
    }

    fn forget(&mut self, queue: QueueId) {
        self.0.remove(&queue);
    }

    fn follow(
        &mut self,
        position: Position,
        id: QueueId,
        change: &QueueChange,
        messages: &Records,
        segments: &Segments,
    ) -> io::Result<()> {
        let Followed { core, imaged_at, .. } = self.0.entry(id).or_default();
        if position < *imaged_at {
            return Ok(());
        }
        while let Some(page) = core.page_needed(change).cloned() {
            match storage::load_page(segments, &page, |put| put(core)) {
                Ok(()) => {}
                // The page's messages stay as they were. If it is ever read, some may be delivered again.
                Err(ReadError::Damaged) => return Ok(()),
                Err(ReadError::Io(error)) => return Err(error),
            }
        }
        // A change that does not fit follows one that was lost to damage, which has been reported.
        core.apply(change, Durability::Durable, messages);
        core.backlog.discarded = Discarded::default();
        if core.has_ended() {
            self.0.remove(&id);
        }
        Ok(())
    }
}

/// One of a follower's queues, for paging and checkpoints. The lock on `all` is held across each journal record.
pub struct PassiveQueue {
    id: QueueId,
    all: Arc<Mutex<PassiveQueues>>,
    writing: Arc<Mutex<()>>,
    services: Arc<Services>,
}

impl PassiveQueue {
    pub fn list(all: &Arc<Mutex<PassiveQueues>>, services: &Arc<Services>) -> Vec<Self> {
        let queues = all.lock();
        let handle =
            |id| Self { id, all: all.clone(), writing: queues.0[&id].writing.clone(), services: services.clone() };
        queues.ids().into_iter().map(handle).collect()
    }

    /// Takes all of it out of memory, as far as the disk allows.
    pub fn page_out(&self) -> io::Result<()> {
        storage::page_out(self, &self.inspect(|core| Vec::from_iter(core.backlog.resident())), true)?;
        storage::write_keys(self).map(drop)
    }
}

impl StoredQueue for PassiveQueue {
    fn id(&self) -> QueueId {
        self.id
    }

    fn is_durable(&self) -> bool {
        true
    }

    fn services(&self) -> &Services {
        &self.services
    }

    /// A follower runs no timers, and goes by the leader's time.
    fn now(&self) -> Micros {
        self.services.store.journal.latest()
    }

    fn leads(&self) -> bool {
        false
    }

    fn writing(&self) -> &Mutex<()> {
        &self.writing
    }

    fn inspect<T>(&self, look: impl FnOnce(&Core) -> T) -> T {
        self.edit(|core| look(core))
    }

    fn edit<T>(&self, change: impl FnOnce(&mut Core) -> T) -> T {
        let (mut all, mut ended) = (self.all.lock(), Core::default());
        let core = all.0.get_mut(&self.id).map_or(&mut ended, |queue| &mut queue.core);
        let outcome = change(core);
        core.backlog.discarded = Discarded::default();
        outcome
    }
}
