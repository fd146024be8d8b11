//! The vhosts and their store, with no thread, socket or system clock: what the crash simulation runs.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::RwLock;
use serde::{Deserialize, Serialize};

use crate::clock::Clock;
use crate::queue::spec::QueueType;
use crate::queue::{Counters, MessageMemory, Queue, Recovered, Scheduler, Services};
use crate::store::disk::Disk;
use crate::store::{Definition, Edits, OpenError, Position, Sizes, Store};
use crate::vhost::{self, Shared, VHost, VHostSpec};

/// How far the wall clock is ahead of the broker's time line.
#[derive(Serialize, Deserialize)]
struct ClockSkew {
    micros: i64,
}

impl Definition for ClockSkew {
    const KIND: &str = "clock";

    fn key(&self) -> impl Serialize {}
}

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
        let mut recovered = Recovered::default();
        let store = Store::open(disk, sizes, &mut recovered)?;
        let clock = clock(store.definitions::<ClockSkew>()?.first().map_or(0, |skew| skew.micros));
        let services =
            Arc::new(Services { store, clock, scheduler: Scheduler::default(), memory: MessageMemory::default() });
        let shared = Arc::new(Shared {
            services,
            default_queue_type,
            last_queue_id: 0.into(),
            retired: Default::default(),
            queue_churn: Default::default(),
        });
        Ok(Self { vhosts: vhost::recover(&shared, recovered)?.into(), shared })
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

    /// Returns the vhost of this name, and whether it is new. A new one is journalled together with `also`.
    /// Either way, wait for its [`VHost::defined_at`].
    pub fn add_vhost(&self, spec: VHostSpec, also: Edits) -> (Arc<VHost>, bool) {
        let mut vhosts = self.vhosts.write();
        if let Some(existing) = vhosts.get(spec.name.as_str()) {
            return (existing.clone(), false);
        }
        let vhost = VHost::new(spec.clone(), self.shared.clone());
        if let Ok(mut editor) = vhost.edit() {
            editor.edits = also;
            editor.set_spec(spec);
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
        Some(editor.finish())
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

    /// Gives a queue from the [`Scheduler`] its turn.
    pub fn tend(&self, queue: &Arc<Queue>) {
        if let Some(vhost) = self.vhost(&queue.vhost) {
            vhost.tend(queue);
        }
        queue.tended();
    }

    /// Has every queue page out.
    pub fn squeeze(&self) {
        self.all_backlogs()
            .iter()
            .filter(|queue| queue.stats().memory_bytes > 0)
            .for_each(|queue| queue.lock().squeeze());
    }

    /// Stores the skew if the wall clock has been set, so that a restart moves no deadline either.
    pub fn watch_clock(&self) {
        if let Some(micros) = self.clock().notice_jump() {
            tracing::info!("the system clock has been set; deadlines are not affected");
            let mut edits = Edits::default();
            edits.put(&ClockSkew { micros });
            self.store().define(edits);
        }
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        self.services().scheduler.clear();
    }
}
