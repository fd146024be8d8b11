//! The vhosts and their store, with no thread, socket or system clock: what the crash simulation runs.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use parking_lot::RwLock;

use super::replica::Replica;
use super::upkeep::{Backlogs, Upkeep};
use crate::clock::{Clock, Micros};
use crate::ledger::Ledger;
use crate::policy::Policy;
use crate::queue::spec::QueueType;
use crate::queue::{Counters, PageOut, Queue, Services};
use crate::store::disk::Disk;
use crate::store::{Edits, OpenError, Position, Sizes, Store};
use crate::vhost::{self, Shared, VHost, VHostSpec};

pub struct Engine {
    shared: Arc<Shared>,
    vhosts: RwLock<BTreeMap<Arc<str>, Arc<VHost>>>,
}

impl Engine {
    /// Recovers from `disk`. `clock` is given the stored skew.
    pub fn open(
        disk: Arc<dyn Disk>,
        sizes: Sizes,
        clock: impl FnOnce(i64) -> Clock,
        default_queue_type: QueueType,
    ) -> Result<Self, OpenError> {
        Self::promote(Replica::open(disk, sizes, clock)?, default_queue_type)
    }

    /// Takes the lead of all that `replica` holds.
    pub fn promote(replica: Replica, default_queue_type: QueueType) -> Result<Self, OpenError> {
        let (services, queues) = replica.resign()?;
        let shared = Arc::new(Shared {
            services,
            default_queue_type,
            retired: Default::default(),
            queue_churn: Default::default(),
        });
        Ok(Self { vhosts: vhost::recover(&shared, queues)?.into(), shared })
    }

    #[inline]
    pub fn services(&self) -> &Arc<Services> {
        &self.shared.services
    }

    #[inline]
    pub fn store(&self) -> &Store {
        &self.services().store
    }

    #[inline]
    pub fn memory(&self) -> &Ledger {
        &self.services().memory
    }

    #[inline]
    pub fn clock(&self) -> &Clock {
        &self.services().clock
    }

    pub fn vhost(&self, name: &str) -> Option<Arc<VHost>> {
        self.vhosts.read().get(name).cloned()
    }

    /// By name.
    pub fn vhosts(&self) -> Vec<Arc<VHost>> {
        self.vhosts.read().values().cloned().collect()
    }

    /// Returns the vhost of this name, and whether it is new. A new one is journalled together with its `policies`
    /// and `also`.
    /// Either way, wait for its [`VHost::defined_at`].
    pub fn add_vhost(&self, spec: VHostSpec, policies: Vec<Policy>, also: Edits) -> (Arc<VHost>, bool) {
        let mut vhosts = self.vhosts.write();
        if let Some(existing) = vhosts.get(spec.name.as_str()) {
            return (existing.clone(), false);
        }
        let vhost = VHost::new(spec.clone(), self.shared.clone());
        if let Ok(mut editor) = vhost.edit() {
            editor.edits = also;
            editor.set_spec(spec);
            policies.into_iter().for_each(|policy| _ = editor.set_policy(policy));
        }
        vhosts.insert(vhost.name.clone(), vhost.clone());
        (vhost, true)
    }

    /// A vhost that nobody can find until it is passed to [`Engine::list_vhost`], which follows its journalling.
    pub fn unlisted_vhost(&self, spec: VHostSpec) -> Arc<VHost> {
        VHost::new(spec, self.shared.clone())
    }

    pub fn list_vhost(&self, vhost: &Arc<VHost>) {
        self.vhosts.write().insert(vhost.name.clone(), vhost.clone());
    }

    /// Deletes a vhost with all in it, in one journal record with `also`. Its connections are the caller's to close.
    pub fn delete_vhost(&self, name: &str, also: Edits) -> Option<Position> {
        let mut vhosts = self.vhosts.write();
        let vhost = vhosts.remove(name)?;
        let mut editor = vhost.edit().ok()?;
        editor.edits = also;
        editor.delete_vhost();
        editor.finish()
    }

    /// The [`VHost::all_backlogs`] of every vhost.
    pub fn all_backlogs(&self) -> Vec<Arc<Queue>> {
        self.vhosts().iter().flat_map(|vhost| vhost.all_backlogs()).collect()
    }

    /// The counts of the queues that have been deleted.
    pub fn retired_counters(&self) -> Counters {
        *self.shared.retired.lock()
    }

    pub fn queue_churn(&self) -> vhost::QueueChurn {
        *self.shared.queue_churn.lock()
    }

    /// Gives a queue from the scheduler its turn.
    pub fn maintain(&self, queue: &Arc<Queue>) {
        if let Some(vhost) = self.vhost(&queue.vhost) {
            vhost.maintain(queue);
        }
        queue.end_maintenance();
    }

    /// Has every queue page out.
    pub fn page_out(&self, how_much: PageOut) {
        for queue in self.all_backlogs().iter().filter(|queue| queue.stats().memory_bytes > 0) {
            queue.update(|step| step.ask_to_page_out(how_much));
        }
    }

    /// The end of a clean stop, when nothing else is running.
    pub fn finish(&self, upkeep: &mut Upkeep) -> io::Result<()> {
        self.all_backlogs().iter().for_each(|queue| queue.update(|step| step.withdraw_frontier()));
        self.store().journal.flush()?;
        match upkeep.checkpoint(self, || {}) {
            Err(error) if self.store().volume.failure().is_none() => {
                tracing::warn!("no checkpoint at the stop, so the next start replays the journal: {error}");
                Ok(())
            }
            outcome => outcome,
        }
    }
}

impl Backlogs for Engine {
    type Queue = Arc<Queue>;

    fn services(&self) -> &Services {
        &self.shared.services
    }

    fn now(&self) -> Micros {
        self.clock().now()
    }

    fn backlogs(&self) -> Vec<Arc<Queue>> {
        self.all_backlogs()
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        self.services().scheduler.clear();
    }
}
