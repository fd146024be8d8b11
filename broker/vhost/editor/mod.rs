//! Changes to a vhost's topology, whoever asks for them: their checks, their effects and their journal record.

mod exchanges;
mod import;
mod policies;
mod queues;

use std::sync::Arc;
use std::sync::atomic::Ordering;

use parking_lot::RwLockWriteGuard;

pub use self::import::{Additions, import};
pub use self::queues::validate_queue;
use super::stored::{StoredBinding, StoredDrain, StoredExchange, StoredPolicy, StoredQueue};
use super::{Actor, Topology, VHost, VHostSpec};
use crate::access::Grant;
use crate::error::BrokerError;
use crate::policy::PolicyKind;
use crate::queue::Queue;
use crate::routing::Router;
use crate::store::{Edits, Position};

/// Has the topology to itself. Its changes are journalled as one record when it is finished or dropped, before
/// anyone can route by them. It lets go of the lock to match the patterns of permissions and policies.
pub struct Editor<'a> {
    vhost: &'a VHost,
    topology: RwLockWriteGuard<'a, Topology>,
    /// A caller may add its own, to have them stored with the vhost's.
    pub edits: Edits,
    /// Deleted holders and queues, which keep their messages until the journal has the deletion.
    removed: Vec<Arc<Queue>>,
    /// Whether anything durable was asked for, even if it was already so.
    durable: bool,
    /// Cached routes are voided only once the changes are journalled, so publishers go on using them until then.
    routes_changed: bool,
}

impl VHost {
    pub fn edit(&self) -> Result<Editor<'_>, BrokerError> {
        let topology = self.topology.write();
        if topology.deleted {
            return Err(BrokerError::NoSuchVhost(self.name.to_string()));
        }
        Ok(Editor {
            vhost: self,
            topology,
            edits: Edits::default(),
            removed: Vec::new(),
            durable: false,
            routes_changed: false,
        })
    }
}

impl Editor<'_> {
    pub fn topology(&self) -> &Topology {
        &self.topology
    }

    /// Returns the position to wait for before saying that the changes are made.
    pub fn finish(mut self) -> Option<Position> {
        self.store();
        self.vhost.defined_at().filter(|_| self.durable)
    }

    fn store(&mut self) {
        let position = self.vhost.services().store.define(std::mem::take(&mut self.edits));
        self.stored_at(position);
    }

    fn stored_at(&mut self, position: Option<Position>) {
        if position.is_some() {
            (self.durable, *self.vhost.defined_at.lock()) = (true, position);
        }
        if std::mem::take(&mut self.routes_changed) {
            self.vhost.version.fetch_add(1, Ordering::AcqRel);
        }
    }

    /// Runs `work` with the lock released, after journalling what was done so far. The topology may change meanwhile.
    fn unlocked<T>(&mut self, work: impl FnOnce() -> T) -> Result<T, BrokerError> {
        self.store();
        let outcome = RwLockWriteGuard::unlocked(&mut self.topology, work);
        if self.topology.deleted { Err(BrokerError::NoSuchVhost(self.vhost.name.to_string())) } else { Ok(outcome) }
    }

    /// Runs `check` on the actor's grant with the lock released. An operator has none, and passes.
    fn authorize(
        &mut self,
        actor: Actor,
        check: impl FnOnce(&Grant) -> Result<(), BrokerError>,
    ) -> Result<(), BrokerError> {
        actor.grant.map_or(Ok(()), |grant| self.unlocked(|| check(grant))?)
    }

    fn name(&self) -> Arc<str> {
        self.vhost.name.clone()
    }

    pub fn set_spec(&mut self, spec: VHostSpec) {
        self.edits.put(&spec);
        self.topology.spec = spec;
    }

    /// Ends the vhost with all that is in it.
    pub fn delete_vhost(&mut self) {
        let vhost = self.name();
        let Topology { router, policies, draining, .. } = &*self.topology;
        self.edits.delete::<VHostSpec>(&vhost);
        router.queues().for_each(|queue| _ = self.edits.delete::<StoredQueue>((&vhost, queue.name())));
        router
            .exchanges()
            .for_each(|exchange| _ = self.edits.delete::<StoredExchange>((&vhost, &exchange.spec().name)));
        router.bindings().for_each(|binding| _ = self.edits.delete::<StoredBinding>((&vhost, binding)));
        for policy in policies.of_kind(PolicyKind::User).chain(policies.of_kind(PolicyKind::Operator)) {
            self.edits.delete::<StoredPolicy>((&vhost, (policy.kind, &policy.name)));
        }
        draining.keys().for_each(|id| _ = self.edits.delete::<StoredDrain>((&vhost, id)));
        self.vhost.shared.queue_churn.lock().deleted += router.queues().len() as u64;
        self.removed.extend(self.topology.all_queues().cloned());
        self.removed.extend(std::mem::take(&mut self.topology.draining).into_values());
        self.topology.router = Router::new(&*vhost);
        self.topology.deleted = true;
        self.routes_changed = true;
    }
}

impl Drop for Editor<'_> {
    fn drop(&mut self) {
        self.store();
        for queue in &self.removed {
            queue.update(|step| {
                if !queue.holds_delayed && !step.is_deleted() {
                    *self.vhost.shared.retired.lock() += *step.counters();
                }
                step.end();
            });
        }
    }
}
