//! A store whose queues only follow a journal. Every start opens one, and then promotes it.

use std::io;
use std::sync::Arc;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::upkeep::Backlogs;
use crate::clock::{Clock, Micros};
use crate::ledger::Ledger;
use crate::queue::{PassiveQueue, PassiveQueues, Scheduler, Services};
use crate::store::disk::Disk;
use crate::store::{Definition, Edits, OpenError, Position, Sizes, Store};

/// Formats 1 and 2 kept the clock's skew among the definitions.
#[derive(Serialize, Deserialize)]
struct OldSkew {
    micros: i64,
}

impl Definition for OldSkew {
    const KIND: &str = "clock";

    fn key(&self) -> impl Serialize {}
}

/// It writes nothing of its own into its journal, and runs no timers. It pages and takes checkpoints by itself.
pub struct Replica {
    services: Arc<Services>,
    queues: Arc<Mutex<PassiveQueues>>,
}

impl Replica {
    /// Recovers from `disk`. `clock` is given the stored skew.
    pub fn open(disk: Arc<dyn Disk>, sizes: Sizes, clock: impl FnOnce(i64) -> Clock) -> Result<Self, OpenError> {
        let mut queues = PassiveQueues::default();
        let store = Store::open(disk, sizes, &mut queues)?;
        let old_skew = store.definitions::<OldSkew>()?.pop().map(|skew| skew.micros);
        let clock = clock(store.clock_skew()?.or(old_skew).unwrap_or(0));
        let services = Arc::new(Services { store, clock, scheduler: Scheduler::default(), memory: Ledger::default() });
        Ok(Self { services, queues: Arc::new(queues.into()) })
    }

    pub fn store(&self) -> &Store {
        &self.services.store
    }

    /// Stores and applies the committed record that a leader's journal has at `position`.
    pub fn receive(&self, position: Position, payload: &[u8]) -> io::Result<()> {
        self.store().receive(position, payload, &mut *self.queues.lock())
    }

    /// The memory that [`Replica::page_out`] can free.
    pub fn memory(&self) -> u64 {
        self.queues.lock().memory()
    }

    pub fn page_out(&self) -> io::Result<()> {
        self.backlogs().iter().try_for_each(PassiveQueue::page_out)
    }

    /// Stops following, and hands over what a leader is made of.
    pub(super) fn resign(self) -> Result<(Arc<Services>, PassiveQueues), OpenError> {
        let Services { store, clock, .. } = &*self.services;
        if let Some(OldSkew { micros }) = store.definitions()?.pop()
            && (store.clock_skew()?.is_some() || store.store_clock_skew(micros).is_ok())
        {
            let mut edits = Edits::default();
            edits.delete::<OldSkew>(());
            store.define(edits);
        }
        clock.resume_from(store.journal.latest());
        let queues = std::mem::take(&mut *self.queues.lock());
        Ok((self.services, queues))
    }
}

impl Backlogs for Replica {
    type Queue = PassiveQueue;

    fn services(&self) -> &Services {
        &self.services
    }

    fn now(&self) -> Micros {
        self.store().journal.latest()
    }

    fn backlogs(&self) -> Vec<PassiveQueue> {
        PassiveQueue::list(&self.queues, &self.services)
    }
}
