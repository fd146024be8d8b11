//! Changes to a vhost's topology, whoever asks for them: their checks, their effects and their journal record.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use parking_lot::RwLockWriteGuard;

use super::stored::{StoredBinding, StoredExchange, StoredPolicy, StoredQueue};
use super::{Actor, Topology, UNDELIVERABLE, VHost, VHostSpec};
use crate::access::{Permission, ResourceKind};
use crate::amqp::wire::{AmqpError, Resource, Value};
use crate::policy::{Policy, PolicyKind, Target};
use crate::queue::settings::QueueSettings;
use crate::queue::spec::{QueueSpec, QueueType};
use crate::queue::{Guard, Identity, Queue, State};
use crate::routing::{Binding, Destination, ExchangeKind, ExchangeSpec, Removed};
use crate::store::{Edits, Position, QueueId};

/// Has the topology to itself. Its changes are journalled as one record when it is finished or dropped, before
/// anyone can route by them.
pub struct Editor<'a> {
    vhost: &'a VHost,
    topology: RwLockWriteGuard<'a, Topology>,
    /// A caller may add its own, to have them stored with the vhost's.
    pub edits: Edits,
    /// Deleted holders and queues, which keep their messages until the journal has the deletion.
    removed: Vec<Arc<Queue>>,
    /// Whether anything durable was asked for, even if it was already so.
    durable: bool,
    /// Exchanges follow when the editor is dropped, so that many policies cost one pass.
    policies_changed: bool,
}

impl VHost {
    pub fn edit(&self) -> Result<Editor<'_>, AmqpError> {
        let topology = self.topology.write();
        if topology.deleted {
            return Err(AmqpError::not_found(format!("no vhost '{}'", self.name)));
        }
        Ok(Editor {
            vhost: self,
            topology,
            edits: Edits::default(),
            removed: Vec::new(),
            durable: false,
            policies_changed: false,
        })
    }

    /// Deletes a queue of the broker's own accord, if it is still there and `is_due` holds under its lock.
    pub fn retire_queue(&self, queue: &Arc<Queue>, is_due: impl FnOnce(&State) -> bool) {
        self.finish_departures(queue);
        if let Ok(mut editor) = self.edit() {
            let mut state = queue.lock();
            if !state.is_deleted() && is_due(&state) {
                editor.remove_queue(queue, &mut state);
            }
        }
    }

    /// Brings each queue's settings in line with the policies. Call it after an [`Editor`] has changed those.
    /// Publishers and declarations go on meanwhile.
    pub fn apply_policies(&self) {
        let queues: Vec<_> = self.topology().router.queues().cloned().collect();
        for queue in queues {
            let topology = self.topology();
            let settings = topology.settings_of(&queue.spec);
            queue.lock().set_settings(settings);
        }
    }
}

impl Editor<'_> {
    pub fn topology(&self) -> &Topology {
        &self.topology
    }

    /// Returns the position to wait for before saying that the changes are made.
    pub fn finish(mut self) -> Position {
        self.store();
        if self.durable { self.vhost.defined_at() } else { 0 }
    }

    fn store(&mut self) {
        let position = self.vhost.services().store.define(std::mem::take(&mut self.edits));
        self.durable |= position > 0;
        self.vhost.defined_at.fetch_max(position, Ordering::AcqRel);
    }

    fn name(&self) -> Arc<str> {
        self.vhost.name.clone()
    }

    fn routes_changed(&self) {
        self.vhost.version.fetch_add(1, Ordering::AcqRel);
    }

    pub fn set_spec(&mut self, spec: VHostSpec) {
        self.edits.put(&spec);
        self.topology.spec = spec;
    }

    /// The declaration as it would be kept, or why it is refused.
    pub fn validate_queue(&self, spec: QueueSpec) -> Result<QueueSpec, AmqpError> {
        let vhost = &self.vhost.name;
        if spec.name == UNDELIVERABLE {
            let fixed = QueueSpec::new(UNDELIVERABLE).validated(vhost, QueueType::Classic)?;
            return fixed.check_equivalent(&spec.validated(vhost, QueueType::Classic)?, vhost).map(|()| fixed);
        }
        spec.validated(vhost, self.topology.spec.default_queue_type.unwrap_or(self.vhost.commons.default_queue_type))
    }

    /// Returns the queue, and whether it is new. `server_named` allows a new name under the reserved prefix.
    pub fn declare_queue(
        &mut self,
        spec: QueueSpec,
        server_named: bool,
        actor: Actor,
    ) -> Result<(Arc<Queue>, bool), AmqpError> {
        actor.may(Permission::Configure, ResourceKind::Queue, &spec.name)?;
        let (spec, vhost) = (self.validate_queue(spec)?, self.name());
        self.durable |= spec.durable && !spec.exclusive;
        if let Some(queue) = self.topology.router.queue(&spec.name) {
            actor.may_use(queue)?;
            queue.spec.check_equivalent(&spec, &vhost)?;
            return Ok((queue.clone(), false));
        }
        if !server_named {
            Resource::queue(&spec.name, &vhost).check_unreserved()?;
        }
        if let Some(exchange) = spec.arguments.get("x-dead-letter-exchange") {
            actor.may(Permission::Read, ResourceKind::Queue, &spec.name)?;
            actor.may(Permission::Write, ResourceKind::Exchange, &exchange.to_string())?;
        }
        self.topology.spec.check_queue_limit(&self.topology.router, &spec.name)?;
        let owner = actor.connection.filter(|_| spec.exclusive);
        let queue = self.add_queue(self.next_queue_id(), spec, owner, State::default());
        if queue.is_stored() {
            self.edits.put(&StoredQueue { vhost, id: queue.id, spec: queue.spec.clone() });
        }
        // The first lock sets the timer of `x-expires`.
        drop(queue.lock());
        Ok((queue, true))
    }

    fn next_queue_id(&self) -> QueueId {
        self.vhost.commons.last_queue_id.fetch_add(1, Ordering::Relaxed) + 1
    }

    fn make_queue(&self, identity: Identity, settings: QueueSettings, state: State) -> Arc<Queue> {
        self.vhost.commons.last_queue_id.fetch_max(identity.id, Ordering::Relaxed);
        Queue::new(identity, settings, state, self.vhost.commons.services.clone())
    }

    pub(super) fn add_queue(&mut self, id: QueueId, spec: QueueSpec, owner: Option<u64>, state: State) -> Arc<Queue> {
        let settings = self.topology.settings_of(&spec);
        let queue =
            self.make_queue(Identity { id, vhost: self.name(), spec, owner, holds_delayed: false }, settings, state);
        self.topology.router.add_queue(queue.name(), queue.clone());
        self.routes_changed();
        queue
    }

    /// Returns how many messages the queue held, not counting unacknowledged ones, or `None` if there is none.
    pub fn delete_queue(
        &mut self,
        name: &str,
        if_unused: bool,
        if_empty: bool,
        actor: Actor,
    ) -> Result<Option<u64>, AmqpError> {
        actor.may(Permission::Configure, ResourceKind::Queue, name)?;
        if let Some(queue) = self.topology.router.queue(name).filter(|queue| queue.stats().departing > 0).cloned() {
            self.store();
            RwLockWriteGuard::unlocked(&mut self.topology, || self.vhost.finish_departures(&queue));
        }
        let Some(queue) = self.topology.router.queue(name).cloned() else {
            self.durable = true;
            return Ok(None);
        };
        actor.may_use(&queue)?;
        let mut state = queue.lock();
        let stats = state.stats();
        let refusal =
            |why| Err(AmqpError::precondition_failed(format!("{} {why}", Resource::queue(name, &queue.vhost))));
        if if_empty && stats.ready + stats.delayed + stats.departing > 0 {
            return refusal("not empty");
        }
        if if_unused && stats.consumers > 0 {
            return refusal("in use");
        }
        self.remove_queue(&queue, &mut state);
        Ok(Some(stats.ready + stats.delayed))
    }

    fn remove_queue(&mut self, queue: &Queue, state: &mut Guard) {
        if let Some((_, removed)) = self.topology.router.remove_queue(queue.name()) {
            self.forget(removed);
        }
        if queue.is_stored() {
            self.edits.delete::<StoredQueue>((&queue.vhost, queue.name()));
        }
        self.store();
        *self.vhost.commons.retired.lock() += state.stats().counters;
        state.delete();
    }

    /// Returns whether the exchange is new.
    pub fn declare_exchange(&mut self, spec: ExchangeSpec, actor: Actor) -> Result<bool, AmqpError> {
        actor.may(Permission::Configure, ResourceKind::Exchange, &spec.name)?;
        let alternate = spec.arguments.get("alternate-exchange").and_then(Value::as_str);
        if let Some(alternate) = alternate.filter(|_| self.topology.router.exchange(&spec.name).is_none()) {
            actor.may(Permission::Read, ResourceKind::Exchange, &spec.name)?;
            actor.may(Permission::Write, ResourceKind::Exchange, alternate)?;
        }
        let holder = (spec.kind == ExchangeKind::Delayed).then(|| self.next_queue_id());
        let created = self.add_exchange(spec.clone(), || holder.map(|id| (id, State::default())))?;
        self.durable |= spec.durable;
        if created && spec.durable {
            self.edits.put(&StoredExchange { vhost: self.name(), holder, spec });
        }
        Ok(created)
    }

    pub(super) fn add_exchange(
        &mut self,
        spec: ExchangeSpec,
        holder: impl FnOnce() -> Option<(QueueId, State)>,
    ) -> Result<bool, AmqpError> {
        let (name, durable) = (spec.name.clone(), spec.durable);
        if !self.topology.router.declare_exchange(spec)? {
            return Ok(false);
        }
        if let Some((id, state)) = holder() {
            let spec = QueueSpec { durable, ..QueueSpec::new(&name) };
            let identity = Identity { id, vhost: self.name(), spec, owner: None, holds_delayed: true };
            let holder = self.make_queue(identity, QueueSettings::default(), state);
            self.topology.router.set_holder(&name, holder);
        }
        self.apply_exchange_policy(&name);
        Ok(true)
    }

    fn apply_exchange_policy(&mut self, name: &str) {
        let policy = self.topology.policies.matching(name, Target::Exchange).policy;
        let alternate = policy.as_ref().and_then(|policy| policy.definition.get("alternate-exchange")?.as_str());
        self.topology.router.set_policy_alternate(name, alternate);
        self.routes_changed();
    }

    /// Returns whether there was such an exchange.
    pub fn delete_exchange(&mut self, name: &str, if_unused: bool, actor: Actor) -> Result<bool, AmqpError> {
        actor.may(Permission::Configure, ResourceKind::Exchange, name)?;
        let removed = self.topology.router.delete_exchange(name, if_unused)?;
        let existed = !removed.exchanges.is_empty();
        self.durable |= !existed;
        self.forget(removed);
        Ok(existed)
    }

    /// Returns whether the binding is new.
    pub fn bind(&mut self, binding: Binding, actor: Actor) -> Result<bool, AmqpError> {
        self.check_binding(&binding, actor)?;
        let durable = self.is_durable(&binding);
        let added = self.topology.router.bind(binding)?;
        self.durable |= durable;
        let Some(binding) = added else { return Ok(false) };
        if durable {
            self.edits.put(&StoredBinding { vhost: self.name(), binding: Binding::clone(&binding) });
        }
        self.routes_changed();
        Ok(true)
    }

    /// Returns whether there was such a binding.
    pub fn unbind(&mut self, binding: Binding, actor: Actor) -> Result<bool, AmqpError> {
        self.check_binding(&binding, actor)?;
        self.durable |= self.is_durable(&binding);
        let removed = self.topology.router.unbind(binding)?;
        let existed = !removed.bindings.is_empty();
        self.forget(removed);
        Ok(existed)
    }

    fn check_binding(&self, binding: &Binding, actor: Actor) -> Result<(), AmqpError> {
        let router = &self.topology.router;
        match &binding.destination {
            Destination::Exchange(name) => actor.may(Permission::Write, ResourceKind::Exchange, name)?,
            Destination::Queue(name) => {
                actor.may(Permission::Write, ResourceKind::Queue, name)?;
                router.queue(name).map_or(Ok(()), |queue| actor.may_use(queue))?;
            }
        }
        actor.may(Permission::Read, ResourceKind::Exchange, &binding.source)?;
        let on_topic = router.exchange(&binding.source).is_some_and(|source| source.spec().routes_by_topic());
        let grant = actor.grant.filter(|_| on_topic);
        grant.map_or(Ok(()), |grant| grant.check_topic(Permission::Read, &binding.source, binding.key.as_bytes()))
    }

    fn is_durable(&self, binding: &Binding) -> bool {
        let router = &self.topology.router;
        let durable_exchange = |name| router.exchange(name).is_some_and(|exchange| exchange.spec().durable);
        durable_exchange(&binding.source)
            && match &binding.destination {
                Destination::Queue(name) => router.queue(name).is_some_and(|queue| queue.is_stored()),
                Destination::Exchange(name) => durable_exchange(name),
            }
    }

    fn forget(&mut self, removed: Removed<Arc<Queue>>) {
        let vhost = self.name();
        for binding in removed.bindings {
            self.edits.delete::<StoredBinding>((&vhost, binding));
        }
        for exchange in removed.exchanges {
            self.edits.delete::<StoredExchange>((&vhost, &exchange.spec().name));
            self.removed.extend(exchange.holder().cloned());
        }
        self.routes_changed();
    }

    /// Returns whether the policy is new. Queues follow at [`VHost::apply_policies`].
    pub fn set_policy(&mut self, policy: Policy) -> bool {
        self.edits.put(&StoredPolicy { vhost: self.name(), policy: policy.clone() });
        let replaced = self.topology.policies.put(policy);
        self.policies_changed = true;
        replaced.is_none()
    }

    /// Returns whether there was such a policy. Queues follow at [`VHost::apply_policies`].
    pub fn clear_policy(&mut self, kind: PolicyKind, name: &str) -> bool {
        self.edits.delete::<StoredPolicy>((&self.vhost.name, (kind, name)));
        let removed = self.topology.policies.remove(kind, name);
        self.policies_changed = true;
        removed.is_some()
    }

    fn apply_exchange_policies(&mut self) {
        let names: Vec<_> = self.topology.router.exchanges().map(|exchange| exchange.spec().name.clone()).collect();
        names.iter().for_each(|name| self.apply_exchange_policy(name));
    }

    /// Ends the vhost with all that is in it.
    pub fn delete_vhost(&mut self) {
        let vhost = self.name();
        let Topology { router, policies, .. } = &*self.topology;
        self.edits.delete::<VHostSpec>(&vhost);
        router.queues().for_each(|queue| _ = self.edits.delete::<StoredQueue>((&vhost, queue.name())));
        router
            .exchanges()
            .for_each(|exchange| _ = self.edits.delete::<StoredExchange>((&vhost, &exchange.spec().name)));
        router.bindings().for_each(|binding| _ = self.edits.delete::<StoredBinding>((&vhost, binding)));
        for policy in policies.of_kind(PolicyKind::User).chain(policies.of_kind(PolicyKind::Operator)) {
            self.edits.delete::<StoredPolicy>((&vhost, (policy.kind, &policy.name)));
        }
        self.removed.extend(self.topology.all_queues().cloned());
        self.topology.router = crate::routing::Router::new(&*vhost);
        self.topology.deleted = true;
        self.routes_changed();
    }
}

impl Drop for Editor<'_> {
    fn drop(&mut self) {
        if self.policies_changed {
            self.apply_exchange_policies();
        }
        self.store();
        for queue in &self.removed {
            let mut state = queue.lock();
            if !queue.holds_delayed {
                *self.vhost.commons.retired.lock() += state.stats().counters;
            }
            state.delete();
        }
    }
}
