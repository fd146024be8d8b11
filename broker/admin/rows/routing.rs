//! Exchanges and bindings, as they are listed.

use std::sync::Arc;

use super::{InVhost, Scope};
use crate::admin::topology::sorted;
use crate::admin::{Admin, Result};
use crate::error::Resource;
use crate::queue::Queue;
use crate::routing::{Binding, Destination, Exchange, ExchangeSpec, Router, Snapshot};
use crate::traffic::Traffic;
use crate::vhost::{Topology, VHost};
use crate::wire::Table;

pub struct ExchangeRow {
    pub vhost: Arc<str>,
    pub spec: ExchangeSpec,
    /// The name of the policy that applies.
    pub policy: Option<String>,
    /// How many messages it holds until they are due. `None` unless it is a delayed exchange.
    pub delayed: Option<u64>,
    /// What clients and operators have published to it. Dead letters and what other exchanges pass on are not counted.
    pub traffic: Traffic,
}

impl ExchangeRow {
    fn of(vhost: &VHost, topology: &Topology, exchange: &Exchange<Arc<Queue>>) -> Self {
        let policy = topology.policy_of_exchange(&exchange.spec().name);
        Self {
            vhost: vhost.name.clone(),
            spec: exchange.spec().clone(),
            policy: policy.map(|policy| policy.name.clone()),
            delayed: exchange.holder().map(|holder| holder.stats().ready),
            traffic: exchange.traffic().read(),
        }
    }
}

fn implicit_binding(queue: &Arc<Queue>) -> Binding {
    let (destination, key) = (Destination::Queue(queue.name().into()), queue.name().into());
    Binding { source: String::new(), destination, key, arguments: Table::new() }
}

/// Sorts what `list` finds, once the topology's lock is released.
fn listed(vhost: &VHost, list: impl FnOnce(&Router<Arc<Queue>>) -> Vec<Binding>) -> Vec<Binding> {
    let bindings = list(&vhost.topology().router);
    sorted(bindings)
}

impl Admin {
    /// By vhost and name, so each vhost's default exchange, whose name is empty, comes first.
    pub fn list_exchanges(&self, scope: &Scope) -> Vec<ExchangeRow> {
        let mut rows = Vec::new();
        for vhost in &scope.0 {
            let topology = vhost.topology();
            rows.extend(topology.router.exchanges().map(|exchange| ExchangeRow::of(vhost, &topology, exchange)));
        }
        rows.sort_unstable_by(|a, b| (&a.vhost, &a.spec.name).cmp(&(&b.vhost, &b.spec.name)));
        rows
    }

    pub fn exchange(&self, vhost: &str, name: &str) -> Result<ExchangeRow> {
        let vhost = self.vhost(vhost)?;
        let topology = vhost.topology();
        let exchange =
            topology.router.exchange(name).ok_or_else(|| Resource::exchange(name, &vhost.name).not_found())?;
        Ok(ExchangeRow::of(&vhost, &topology, exchange))
    }

    /// The default exchange's binding to each queue is among them.
    pub fn list_bindings(&self, scope: &Scope) -> Vec<InVhost<Binding>> {
        scope.gather(|vhost| {
            let Snapshot { queues, bindings, .. } = vhost.topology().router.snapshot();
            sorted(queues.iter().map(implicit_binding).chain(bindings.into_iter().map(Arc::unwrap_or_clone)).collect())
        })
    }

    /// The exchange must exist.
    pub fn bindings_from(&self, vhost: &str, exchange: &str) -> Result<Vec<Binding>> {
        self.exchange(vhost, exchange)?;
        Ok(listed(&*self.vhost(vhost)?, |router| match exchange {
            "" => router.queues().map(implicit_binding).collect(),
            _ => router.bindings_from(exchange).cloned().collect(),
        }))
    }

    /// The destination must exist.
    pub fn bindings_to(&self, vhost: &str, destination: &Destination) -> Result<Vec<Binding>> {
        let implicit = match destination {
            Destination::Queue(name) => Some(implicit_binding(&self.queue(vhost, name)?.queue)),
            Destination::Exchange(name) => self.exchange(vhost, name).map(|_| None)?,
        };
        Ok(listed(&*self.vhost(vhost)?, |router| {
            implicit.into_iter().chain(router.bindings_to(destination).cloned()).collect()
        }))
    }
}
