//! Declaring, binding and deleting exchanges.

use std::sync::Arc;

use super::Editor;
use crate::access::{Permission, ResourceKind};
use crate::error::BrokerError;
use crate::policy::Target;
use crate::queue::settings::QueueSettings;
use crate::queue::spec::QueueSpec;
use crate::queue::{Identity, Queue, State};
use crate::routing::{Binding, Destination, ExchangeKind, ExchangeSpec, Removed};
use crate::store::QueueId;
use crate::vhost::Actor;
use crate::vhost::stored::{StoredBinding, StoredExchange};
use crate::wire::Value;

impl Editor<'_> {
    /// Returns whether the exchange is new.
    pub fn declare_exchange(&mut self, spec: ExchangeSpec, actor: Actor) -> Result<bool, BrokerError> {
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

    pub(in crate::vhost) fn add_exchange(
        &mut self,
        spec: ExchangeSpec,
        holder: impl FnOnce() -> Option<(QueueId, State)>,
    ) -> Result<bool, BrokerError> {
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

    pub(super) fn apply_exchange_policy(&mut self, name: &str) {
        let policy = self.topology.policies.matching(name, Target::Exchange).policy;
        let alternate = policy.as_ref().and_then(|policy| policy.definition.get("alternate-exchange")?.as_str());
        self.topology.router.set_policy_alternate(name, alternate);
        self.routes_changed();
    }

    /// Returns whether there was such an exchange.
    pub fn delete_exchange(&mut self, name: &str, if_unused: bool, actor: Actor) -> Result<bool, BrokerError> {
        actor.may(Permission::Configure, ResourceKind::Exchange, name)?;
        let removed = self.topology.router.delete_exchange(name, if_unused)?;
        let existed = !removed.exchanges.is_empty();
        self.durable |= !existed;
        self.forget(removed);
        Ok(existed)
    }

    /// Returns whether the binding is new.
    pub fn bind(&mut self, binding: Binding, actor: Actor) -> Result<bool, BrokerError> {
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
    pub fn unbind(&mut self, binding: Binding, actor: Actor) -> Result<bool, BrokerError> {
        self.check_binding(&binding, actor)?;
        self.durable |= self.is_durable(&binding);
        let removed = self.topology.router.unbind(binding)?;
        let existed = !removed.bindings.is_empty();
        self.forget(removed);
        Ok(existed)
    }

    fn check_binding(&self, binding: &Binding, actor: Actor) -> Result<(), BrokerError> {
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

    pub(super) fn forget(&mut self, removed: Removed<Arc<Queue>>) {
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
}
