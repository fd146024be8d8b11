//! Queues, exchanges and bindings: declaring and deleting them, and asking where a message would go.

use super::error::invalid;
use super::{Admin, Result};
use crate::error::{BrokerError, Resource, check_short_string};
use crate::queue::spec::{QueueSpec, TYPE_ARGUMENT};
use crate::routing::{self, Binding, DELAY_HEADER, ExchangeSpec, Origin, Scratch};
use crate::vhost::{Actor, Editor};
use crate::wire::{Properties, Table, TableRef};

/// RabbitMQ's JSON may give a queue's `type` beside its arguments. An argument comes first.
pub fn with_queue_type(mut arguments: Table, beside: Option<&str>) -> Table {
    if let Some(kind) = beside.filter(|kind| !kind.is_empty() && arguments.get(TYPE_ARGUMENT).is_none()) {
        arguments.insert(TYPE_ARGUMENT, kind);
    }
    arguments
}

/// By source, destination, key and arguments.
pub(super) fn sorted(mut bindings: Vec<Binding>) -> Vec<Binding> {
    bindings.sort_unstable_by(|a, b| {
        let by_ends = (&a.source, &a.destination, &a.key).cmp(&(&b.source, &b.destination, &b.key));
        by_ends.then_with(|| a.arguments.to_bytes().cmp(&b.arguments.to_bytes()))
    });
    bindings
}

impl Admin {
    /// Runs `edit`, logs `change` if it says that something changed, and waits for the store.
    async fn edit<T>(
        &self,
        vhost: &str,
        change: String,
        edit: impl FnOnce(&mut Editor, Actor) -> Result<(bool, T), BrokerError>,
    ) -> Result<T> {
        let entered = self.enter(vhost)?;
        let ((changed, outcome), position) = {
            let mut editor = entered.vhost.edit()?;
            (edit(&mut editor, entered.actor())?, editor.finish())
        };
        if changed {
            self.log(change);
        }
        self.committed(position).await.map(|()| outcome)
    }

    /// Returns whether the queue is new. One that exists must be equivalent.
    pub async fn declare_queue(&self, vhost: &str, spec: QueueSpec) -> Result<bool> {
        if spec.name.is_empty() {
            return Err(invalid("a queue needs a name"));
        }
        let change = format!("{} was declared", Resource::queue(&spec.name, vhost));
        self.edit(vhost, change, |editor, actor| editor.declare_queue(spec, false, actor).map(|(_, new)| (new, new)))
            .await
    }

    /// Returns how many messages went with it.
    pub async fn delete_queue(&self, vhost: &str, name: &str, if_unused: bool, if_empty: bool) -> Result<u64> {
        let queue = Resource::queue(name, vhost);
        self.edit(vhost, format!("{queue} was deleted"), |editor, actor| {
            Ok((true, editor.delete_queue(name, if_unused, if_empty, actor)?.ok_or_else(|| queue.not_found())?))
        })
        .await
    }

    /// Spares unacknowledged messages. Returns how many were dropped.
    pub async fn purge_queue(&self, vhost: &str, name: &str) -> Result<u64> {
        let entered = self.enter(vhost)?;
        let (purged, position) = entered.vhost.purge(name, entered.actor())?;
        self.log(format_args!("{} was purged of {purged} message(s)", Resource::queue(name, vhost)));
        self.committed(position).await.map(|()| purged)
    }

    /// Returns how many were dropped.
    pub async fn drop_unreadable(&self, vhost: &str, name: &str) -> Result<u64> {
        let entered = self.enter(vhost)?;
        let (dropped, position) = entered.vhost.drop_unreadable(name, entered.actor())?;
        self.log(format_args!("{} gave up {dropped} unreadable message(s)", Resource::queue(name, vhost)));
        self.committed(position).await.map(|()| dropped)
    }

    /// Returns whether the exchange is new. One that exists must be equivalent.
    pub async fn declare_exchange(&self, vhost: &str, spec: ExchangeSpec) -> Result<bool> {
        let change = format!("{} was declared", Resource::exchange(&spec.name, vhost));
        self.edit(vhost, change, |editor, actor| editor.declare_exchange(spec, actor).map(|new| (new, new))).await
    }

    pub async fn delete_exchange(&self, vhost: &str, name: &str, if_unused: bool) -> Result<()> {
        let exchange = Resource::exchange(name, vhost);
        self.edit(vhost, format!("{exchange} was deleted"), |editor, actor| {
            if editor.delete_exchange(name, if_unused, actor)? { Ok((true, ())) } else { Err(exchange.not_found()) }
        })
        .await
    }

    /// Returns whether the binding is new.
    pub async fn bind(&self, vhost: &str, binding: Binding) -> Result<bool> {
        let change = describe(&binding, vhost, "bound to");
        self.edit(vhost, change, |editor, actor| editor.bind(binding, actor).map(|new| (new, new))).await
    }

    /// Returns whether there was such a binding.
    pub async fn unbind(&self, vhost: &str, binding: Binding) -> Result<bool> {
        let change = describe(&binding, vhost, "unbound from");
        self.edit(vhost, change, |editor, actor| editor.unbind(binding, actor).map(|was| (was, was))).await
    }

    /// The queues that a message would reach, sorted. A delayed one is shown as if it were due now.
    pub fn route(&self, vhost: &str, exchange: &str, routing_key: &str, mut headers: Table) -> Result<Vec<String>> {
        check_short_string("the routing key", routing_key)?;
        headers.remove(DELAY_HEADER);
        let headers = headers.to_bytes();
        let properties = &Properties { headers: Some(TableRef::trusted(&headers)), ..Properties::EMPTY };
        let message = routing::Message { routing_key: routing_key.as_bytes(), properties, origin: Origin::Client };
        let (vhost, mut scratch) = (self.enter(vhost)?.vhost, Scratch::default());
        let topology = vhost.topology();
        let routed = topology.router.route(exchange.as_bytes(), message, &mut scratch)?;
        let mut names: Vec<_> = routed.queues().map(|queue| queue.name().to_owned()).collect();
        names.sort_unstable();
        Ok(names)
    }
}

fn describe(Binding { source, destination, key, .. }: &Binding, vhost: &str, change: &str) -> String {
    let (kind, name) = (destination.kind(), destination.name());
    format!("{kind} '{name}' in vhost '{vhost}' was {change} exchange '{source}' with key '{key}'")
}
