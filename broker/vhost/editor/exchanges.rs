//! Declaring, binding and deleting exchanges.

use std::sync::Arc;

use super::Editor;
use crate::access::{Permission, ResourceKind};
use crate::error::BrokerError;
use crate::policy::Policy;
use crate::queue::settings::QueueSettings;
use crate::queue::spec::QueueSpec;
use crate::queue::{Core, Identity, Queue};
use crate::routing::{Binding, Destination, ExchangeKind, ExchangeSpec, Removed};
use crate::store::QueueId;
use crate::vhost::Actor;
use crate::vhost::stored::{StoredBinding, StoredExchange};
use crate::wire::Value;

impl Editor<'_> {
    /// Returns whether the exchange is new.
    pub fn declare_exchange(&mut self, spec: ExchangeSpec, actor: Actor) -> Result<bool, BrokerError> {
        self.authorize(actor, |grant| grant.check(Permission::Configure, ResourceKind::Exchange, &spec.name))?;
        if self.topology.router.exchange(&spec.name).is_some() {
            return self.put_exchange(spec, None);
        }
        if let Some(alternate) = spec.arguments.get("alternate-exchange").and_then(Value::as_str) {
            self.authorize(actor, |grant| {
                grant.check(Permission::Read, ResourceKind::Exchange, &spec.name)?;
                grant.check(Permission::Write, ResourceKind::Exchange, alternate)
            })?;
        }
        let policy = self.match_policies(|policies| policies.for_exchange(&spec.name))?;
        self.put_exchange(spec, policy)
    }

    /// The last step of a declaration. `policy` is used only if the exchange is new.
    pub(super) fn put_exchange(
        &mut self,
        spec: ExchangeSpec,
        policy: Option<Arc<Policy>>,
    ) -> Result<bool, BrokerError> {
        let holder = (spec.kind == ExchangeKind::Delayed).then(|| self.next_queue_id());
        let created = self.insert_exchange(spec.clone(), policy, || holder.map(|id| (id, Core::default())))?;
        // As in RabbitMQ 4.2, a transient exchange is stored too. Losing its bindings would drop messages unnoticed.
        self.durable = true;
        if created {
            self.edits.put(&StoredExchange { vhost: self.name(), holder, spec });
        }
        Ok(created)
    }

    pub(in crate::vhost) fn insert_exchange(
        &mut self,
        spec: ExchangeSpec,
        policy: Option<Arc<Policy>>,
        holder: impl FnOnce() -> Option<(QueueId, Core)>,
    ) -> Result<bool, BrokerError> {
        let name = spec.name.clone();
        if !self.topology.router.declare_exchange(spec)? {
            return Ok(false);
        }
        if let Some((id, core)) = holder() {
            let spec = QueueSpec::new(&name);
            let identity = Identity { id, vhost: self.name(), spec, owner: None, holds_delayed: true };
            let holder = self.make_queue(identity, QueueSettings::default(), core);
            self.topology.router.set_holder(&name, holder);
        }
        self.keep_exchange_policy(&name, policy);
        Ok(true)
    }

    /// Returns whether there was such an exchange.
    pub fn delete_exchange(&mut self, name: &str, if_unused: bool, actor: Actor) -> Result<bool, BrokerError> {
        self.authorize(actor, |grant| grant.check(Permission::Configure, ResourceKind::Exchange, name))?;
        let removed = self.topology.router.delete_exchange(name, if_unused)?;
        let existed = !removed.exchanges.is_empty();
        self.durable |= !existed;
        self.forget(removed);
        Ok(existed)
    }

    /// Returns whether the binding is new.
    pub fn bind(&mut self, binding: Binding, actor: Actor) -> Result<bool, BrokerError> {
        self.check_binding(&binding, actor)?;
        self.put_binding(binding)
    }

    pub(super) fn put_binding(&mut self, binding: Binding) -> Result<bool, BrokerError> {
        let durable = self.is_durable(&binding);
        let added = self.topology.router.bind(binding)?;
        self.durable |= durable;
        let Some(binding) = added else { return Ok(false) };
        if durable {
            self.edits.put(&StoredBinding { vhost: self.name(), binding: Binding::clone(&binding) });
        }
        self.routes_changed = true;
        Ok(true)
    }

    /// Returns whether there was such a binding.
    pub fn unbind(&mut self, binding: Binding, actor: Actor) -> Result<bool, BrokerError> {
        self.check_binding(&binding, actor)?;
        self.durable |= self.is_durable(&binding);
        let removed = self.topology.router.unbind(binding)?;
        let existed = !removed.bindings.is_empty();
        self.forget(removed);
        Ok(existed)
    }

    fn check_binding(&mut self, binding: &Binding, actor: Actor) -> Result<(), BrokerError> {
        let Binding { source, destination, key, .. } = binding;
        let kind =
            if matches!(destination, Destination::Queue(_)) { ResourceKind::Queue } else { ResourceKind::Exchange };
        let mut topic_verdict = Ok(());
        self.authorize(actor, |grant| {
            grant.check(Permission::Write, kind, destination.name())?;
            topic_verdict = grant.check_topic(Permission::Read, source, key.as_bytes());
            grant.check(Permission::Read, ResourceKind::Exchange, source)
        })?;
        let router = &self.topology.router;
        if let Destination::Queue(name) = destination {
            router.queue(name).map_or(Ok(()), |queue| actor.may_use(queue))?;
        }
        if router.exchange(source).is_some_and(|source| source.spec().routes_by_topic()) {
            topic_verdict
        } else {
            Ok(())
        }
    }

    fn is_durable(&self, binding: &Binding) -> bool {
        match &binding.destination {
            Destination::Queue(name) => self.topology.router.queue(name).is_some_and(|queue| queue.is_stored()),
            Destination::Exchange(_) => true,
        }
    }

    /// At start, deletes the transient auto-delete exchanges whose bindings all went with their transient queues.
    pub(in crate::vhost) fn delete_abandoned_exchanges(&mut self) {
        let router = &self.topology.router;
        let fleeting =
            router.exchanges().map(|exchange| exchange.spec()).filter(|spec| spec.auto_delete && !spec.durable);
        let unbound = fleeting.filter(|spec| router.bindings_from(&spec.name).next().is_none());
        for name in unbound.map(|spec| spec.name.clone()).collect::<Vec<_>>() {
            _ = self.delete_exchange(&name, true, Actor::OPERATOR);
        }
    }

    pub(super) fn forget(&mut self, removed: Removed<Arc<Queue>>) {
        let vhost = self.name();
        for binding in removed.bindings {
            self.edits.delete::<StoredBinding>((&vhost, binding));
        }
        for exchange in removed.exchanges {
            self.edits.delete::<StoredExchange>((&vhost, &exchange.spec().name));
            self.topology.exchange_policies.remove(&*exchange.spec().name);
            self.removed.extend(exchange.holder().cloned());
        }
        self.routes_changed = true;
    }
}
