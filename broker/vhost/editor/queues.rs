//! Declaring and deleting queues.
//!
//! A deleted queue loses its name at once. If it still has dead letters to send it *drains* first, out of sight.

use std::sync::Arc;

use super::Editor;
use crate::access::{Permission, ResourceKind};
use crate::clock::Micros;
use crate::error::{BrokerError, Resource};
use crate::policy::Applied;
use crate::queue::settings::QueueSettings;
use crate::queue::spec::{QueueSpec, QueueType};
use crate::queue::{Core, Identity, Queue, State, Step};
use crate::store::QueueId;
use crate::vhost::stored::{StoredDrain, StoredQueue};
use crate::vhost::{Actor, UNDELIVERABLE, VHost};
use crate::wire::Table;

impl VHost {
    /// Deletes a queue of the broker's own accord, if it is still there and `is_due` holds under its lock.
    pub fn retire_queue(&self, queue: &Arc<Queue>, is_due: impl FnOnce(&State) -> bool) {
        if let Ok(mut editor) = self.edit() {
            queue.update(|step| {
                if !step.is_deleted() && is_due(step) {
                    editor.remove_queue(queue, step);
                }
            });
        }
    }

    /// Ends a deleted queue that was draining.
    pub(in crate::vhost) fn end_drained(&self, queue: &Arc<Queue>) {
        if let Ok(mut editor) = self.edit() {
            editor.edits.delete::<StoredDrain>((&self.name, queue.id));
            let drained = editor.topology.draining.remove(&queue.id);
            editor.removed.extend(drained);
        }
    }
}

/// The declaration as it would be kept, or why it is refused. [`UNDELIVERABLE`] can be declared in one way only.
pub fn validate_queue(spec: QueueSpec, vhost: &str, default_type: QueueType) -> Result<QueueSpec, BrokerError> {
    if spec.name == UNDELIVERABLE {
        let fixed = QueueSpec::new(UNDELIVERABLE).validated(vhost, QueueType::Classic)?;
        return fixed.check_equivalent(&spec.validated(vhost, QueueType::Classic)?, vhost).map(|()| fixed);
    }
    spec.validated(vhost, default_type)
}

impl Editor<'_> {
    /// See [`validate_queue`].
    pub fn validate_queue(&self, spec: QueueSpec) -> Result<QueueSpec, BrokerError> {
        let default_type = self.topology.spec.default_queue_type.unwrap_or(self.vhost.shared.default_queue_type);
        validate_queue(spec, &self.vhost.name, default_type)
    }

    /// Returns the queue, and whether it is new. `server_named` allows a new name under the reserved prefix.
    pub fn declare_queue(
        &mut self,
        spec: QueueSpec,
        server_named: bool,
        actor: Actor,
    ) -> Result<(Arc<Queue>, bool), BrokerError> {
        self.authorize(actor, |grant| grant.check(Permission::Configure, ResourceKind::Queue, &spec.name))?;
        let spec = self.validate_queue(spec)?;
        self.durable |= spec.durable && !spec.exclusive;
        self.vhost.shared.queue_churn.lock().declared += 1;
        if let Some(queue) = self.equivalent_queue(&spec, actor)? {
            return Ok((queue, false));
        }
        if !server_named {
            Resource::queue(&spec.name, &self.vhost.name).check_unreserved()?;
        }
        if let Some(exchange) = spec.arguments.get("x-dead-letter-exchange") {
            self.authorize(actor, |grant| {
                grant.check(Permission::Read, ResourceKind::Queue, &spec.name)?;
                grant.check(Permission::Write, ResourceKind::Exchange, &exchange.to_string())
            })?;
        }
        let applied = self.match_policies(|policies| policies.for_queue(&spec))?;
        let (queue, is_new) = self.put_queue(spec, applied, actor)?;
        queue.start();
        Ok((queue, is_new))
    }

    /// The queue of this name, if there is one. It must be as `spec` says.
    fn equivalent_queue(&self, spec: &QueueSpec, actor: Actor) -> Result<Option<Arc<Queue>>, BrokerError> {
        let Some(queue) = self.topology.router.queue(&spec.name) else { return Ok(None) };
        actor.may_use(queue)?;
        queue.spec.check_equivalent(spec, &self.vhost.name)?;
        Ok(Some(queue.clone()))
    }

    /// The last step of a declaration. Somebody else may have made the queue while the lock was released.
    pub(super) fn put_queue(
        &mut self,
        spec: QueueSpec,
        applied: Applied,
        actor: Actor,
    ) -> Result<(Arc<Queue>, bool), BrokerError> {
        if let Some(queue) = self.equivalent_queue(&spec, actor)? {
            return Ok((queue, false));
        }
        self.topology.spec.check_queue_limit(&self.topology.router, &spec.name)?;
        self.vhost.shared.queue_churn.lock().created += 1;
        let owner = actor.connection.filter(|_| spec.exclusive);
        let queue = self.insert_queue(self.next_queue_id(), spec, owner, applied, Core::default());
        if queue.is_stored() {
            self.edits.put(&StoredQueue { vhost: self.name(), id: queue.id, spec: queue.spec.clone() });
        }
        Ok((queue, true))
    }

    pub(super) fn next_queue_id(&self) -> QueueId {
        self.vhost.services().store.next_queue_id()
    }

    pub(super) fn make_queue(&self, identity: Identity, settings: QueueSettings, core: Core) -> Arc<Queue> {
        self.vhost.services().store.note_queue_id(identity.id);
        Queue::new(identity, settings, core, self.vhost.shared.services.clone())
    }

    /// Puts back a stored queue at start, when nobody waits for the lock.
    pub(in crate::vhost) fn restore_queue(&mut self, id: QueueId, spec: QueueSpec, core: Core) {
        let applied = self.topology.policies.for_queue(&spec);
        self.insert_queue(id, spec, None, applied, core);
    }

    fn insert_queue(
        &mut self,
        id: QueueId,
        spec: QueueSpec,
        owner: Option<u64>,
        applied: Applied,
        core: Core,
    ) -> Arc<Queue> {
        let settings = applied.settings(&spec);
        self.keep_queue_policies(&spec.name, applied);
        let queue =
            self.make_queue(Identity { id, vhost: self.name(), spec, owner, holds_delayed: false }, settings, core);
        self.topology.router.add_queue(queue.name(), queue.clone());
        self.routes_changed = true;
        queue
    }

    /// Has a queue that was draining when the broker stopped go on with that.
    pub(in crate::vhost) fn add_draining(&mut self, id: QueueId, spec: QueueSpec, deleted_at: Micros, core: Core) {
        let settings = QueueSettings::resolve(&spec, &Table::new(), &Table::new());
        let identity = Identity { id, vhost: self.name(), spec, owner: None, holds_delayed: false };
        let queue = self.make_queue(identity, settings, core);
        queue.update(|step| step.delete(deleted_at));
        self.topology.draining.insert(id, queue);
    }

    /// A declaration whose arguments say all that its policies do now, as those may change before it has drained.
    fn with_policies(&self, spec: &QueueSpec) -> QueueSpec {
        let mut whole = spec.clone();
        for setting in self.topology.explain(spec) {
            whole.arguments.insert(format!("x-{}", setting.key), setting.value);
        }
        whole
    }

    /// Returns how many messages the queue held, not counting unacknowledged ones, or `None` if there is none.
    pub fn delete_queue(
        &mut self,
        name: &str,
        if_unused: bool,
        if_empty: bool,
        actor: Actor,
    ) -> Result<Option<u64>, BrokerError> {
        self.authorize(actor, |grant| grant.check(Permission::Configure, ResourceKind::Queue, name))?;
        let Some(queue) = self.topology.router.queue(name).cloned() else {
            self.durable = true;
            return Ok(None);
        };
        actor.may_use(&queue)?;
        queue.update(|step| {
            let stats = step.stats();
            let count = stats.ready + stats.delayed + stats.unreadable;
            if if_empty && count > 0 {
                return Err(BrokerError::NotEmpty(Resource::queue(name, &queue.vhost)));
            }
            if if_unused && stats.consumers > 0 {
                return Err(BrokerError::InUse(Resource::queue(name, &queue.vhost)));
            }
            self.remove_queue(&queue, step);
            Ok(Some(count))
        })
    }

    fn remove_queue(&mut self, queue: &Arc<Queue>, step: &mut Step) {
        if let Some((_, removed)) = self.topology.router.remove_queue(queue.name()) {
            self.forget(removed);
        }
        let (deleted_at, drains) = (step.now(), step.has_pending_dead_letters());
        if queue.is_stored() {
            self.edits.delete::<StoredQueue>((&queue.vhost, queue.name()));
            if drains {
                let spec = self.with_policies(&queue.spec);
                self.edits.put(&StoredDrain { vhost: self.name(), id: queue.id, spec, deleted_at });
            }
        }
        self.topology.queue_policies.remove(queue.name());
        self.vhost.shared.queue_churn.lock().deleted += 1;
        self.store();
        *self.vhost.shared.retired.lock() += *step.counters();
        if drains {
            step.delete(deleted_at);
            step.settle_unacknowledged();
            self.topology.draining.insert(queue.id, queue.clone());
        } else {
            step.end();
        }
    }
}
