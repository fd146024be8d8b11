//! The topology: declaring, binding, removing and listing. Each change costs in proportion to what it touches.

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::HashMap;
use slab::Slab;

use super::index::Index;
use super::target::{BindingId, Target};
use super::{Binding, Destination, ExchangeSpec};
use crate::error::{BrokerError, RESERVED_PREFIX, Resource, check_short_string};
use crate::traffic::LiveTraffic;

/// Values with a name for clients and a small number for bindings.
#[derive(Debug)]
pub(super) struct Named<T> {
    slots: Slab<T>,
    ids: HashMap<Box<[u8]>, u32>,
}

impl<T> Named<T> {
    fn new() -> Self {
        Self { slots: Slab::new(), ids: HashMap::default() }
    }

    #[inline]
    pub fn id(&self, name: impl AsRef<[u8]>) -> Option<u32> {
        self.ids.get(name.as_ref()).copied()
    }

    #[inline]
    pub fn at(&self, id: u32) -> &T {
        &self.slots[id as usize]
    }

    fn at_mut(&mut self, id: u32) -> &mut T {
        &mut self.slots[id as usize]
    }

    fn get(&self, name: &str) -> Option<&T> {
        self.id(name).map(|id| self.at(id))
    }

    fn get_mut(&mut self, name: &str) -> Option<&mut T> {
        self.id(name).map(|id| self.at_mut(id))
    }

    fn insert(&mut self, name: &str, value: T) {
        self.ids.insert(name.as_bytes().into(), self.slots.insert(value) as u32);
    }

    fn remove(&mut self, name: &str) -> Option<T> {
        self.ids.remove(name.as_bytes()).map(|id| self.slots.remove(id as usize))
    }
}

#[derive(Debug)]
pub struct Exchange<Q> {
    pub(super) spec: ExchangeSpec,
    pub(super) index: Index,
    pub(super) alternate: Option<Box<[u8]>>,
    pub(super) holder: Option<Q>,
    traffic: Arc<LiveTraffic>,
    outgoing: BTreeSet<BindingId>,
    incoming: BTreeSet<BindingId>,
}

impl<Q> Exchange<Q> {
    pub fn spec(&self) -> &ExchangeSpec {
        &self.spec
    }

    /// What clients have published to it. Routing does not count; publishers do.
    pub fn traffic(&self) -> &Arc<LiveTraffic> {
        &self.traffic
    }

    /// Where a delayed exchange keeps messages until they are due.
    pub fn holder(&self) -> Option<&Q> {
        self.holder.as_ref()
    }

    /// The alternate exchange in effect, from the argument or else from a policy.
    pub fn alternate(&self) -> Option<&str> {
        str::from_utf8(self.alternate.as_deref()?).ok()
    }
}

#[derive(Debug)]
pub(super) struct QueueEntry<Q> {
    pub handle: Q,
    incoming: BTreeSet<BindingId>,
}

#[derive(Debug)]
struct Edge {
    binding: Arc<Binding>,
    source: u32,
    target: Target,
}

/// Everything that one change removed, auto-delete cascades included.
#[derive(Debug)]
pub struct Removed<Q> {
    pub bindings: Vec<Binding>,
    pub exchanges: Vec<Exchange<Q>>,
}

impl<Q> Default for Removed<Q> {
    fn default() -> Self {
        Self { bindings: Vec::new(), exchanges: Vec::new() }
    }
}

/// The topology at one moment, to be looked through at leisure once its lock is released.
pub struct Snapshot<Q> {
    pub queues: Vec<Q>,
    /// Each with the alternate exchange in effect.
    pub exchanges: Vec<(ExchangeSpec, Option<String>)>,
    pub bindings: Vec<Arc<Binding>>,
}

/// One vhost's exchanges, bindings and queue handles.
#[derive(Debug)]
pub struct Router<Q> {
    pub(super) vhost: String,
    pub(super) exchanges: Named<Exchange<Q>>,
    pub(super) queues: Named<QueueEntry<Q>>,
    edges: Slab<Edge>,
    edge_ids: HashMap<Arc<Binding>, BindingId>,
}

fn check_not_default(exchange: &str) -> Result<(), BrokerError> {
    if exchange.is_empty() {
        return Err(BrokerError::DefaultExchange);
    }
    Ok(())
}

fn check_ends_not_default(binding: &Binding) -> Result<(), BrokerError> {
    if let Destination::Exchange(name) = &binding.destination {
        check_not_default(name)?;
    }
    check_not_default(&binding.source)
}

impl<Q> Router<Q> {
    /// A router with the default exchange and the standard `amq.*` ones.
    pub fn new(vhost: impl Into<String>) -> Self {
        let mut router = Self {
            vhost: vhost.into(),
            exchanges: Named::new(),
            queues: Named::new(),
            edges: Slab::new(),
            edge_ids: HashMap::default(),
        };
        for spec in ExchangeSpec::standard() {
            router.insert_exchange(spec).expect("standard exchanges have no arguments to refuse");
        }
        router
    }

    /// Adds a queue, or replaces the handle under this name and keeps its bindings.
    pub fn add_queue(&mut self, name: &str, handle: Q) {
        match self.queues.get_mut(name) {
            Some(entry) => entry.handle = handle,
            None => self.queues.insert(name, QueueEntry { handle, incoming: BTreeSet::new() }),
        }
    }

    pub fn remove_queue(&mut self, name: &str) -> Option<(Q, Removed<Q>)> {
        let bindings = Vec::from_iter(self.queues.get(name)?.incoming.iter().copied());
        let removed = self.cascade(bindings, Vec::new());
        self.queues.remove(name).map(|entry| (entry.handle, removed))
    }

    pub fn queue(&self, name: &str) -> Option<&Q> {
        self.queues.get(name).map(|entry| &entry.handle)
    }

    pub fn queues(&self) -> impl ExactSizeIterator<Item = &Q> {
        self.queues.slots.iter().map(|(_, entry)| &entry.handle)
    }

    /// Returns whether the exchange is new. One that exists must be equivalent.
    pub fn declare_exchange(&mut self, spec: ExchangeSpec) -> Result<bool, BrokerError> {
        check_not_default(&spec.name)?;
        if let Some(current) = self.exchanges.get(&spec.name) {
            return current.spec.check_equivalent(&spec, &self.vhost).map(|()| false);
        }
        spec.validate(&self.vhost)?;
        self.insert_exchange(spec).map(|()| true)
    }

    fn insert_exchange(&mut self, spec: ExchangeSpec) -> Result<(), BrokerError> {
        let name = spec.name.clone();
        let exchange = Exchange {
            index: Index::new(spec.kind, &spec.arguments)?,
            alternate: spec.alternate().map(Box::from),
            holder: None,
            traffic: Arc::default(),
            outgoing: BTreeSet::new(),
            incoming: BTreeSet::new(),
            spec,
        };
        self.exchanges.insert(&name, exchange);
        Ok(())
    }

    /// Deleting an exchange that does not exist succeeds and removes nothing.
    pub fn delete_exchange(&mut self, name: &str, if_unused: bool) -> Result<Removed<Q>, BrokerError> {
        check_not_default(name)?;
        let resource = Resource::exchange(name, &self.vhost);
        if name.starts_with(RESERVED_PREFIX) {
            return Err(BrokerError::SystemExchange(resource));
        }
        let Some(id) = self.exchanges.id(name) else { return Ok(Removed::default()) };
        let exchange = self.exchanges.at(id);
        if if_unused && !exchange.outgoing.is_empty() {
            return Err(BrokerError::InUse(resource));
        }
        Ok(self.cascade(exchange.outgoing.union(&exchange.incoming).copied().collect(), vec![id]))
    }

    /// Gives a delayed exchange the queue that holds its messages. Until then it routes them at once.
    pub fn set_holder(&mut self, exchange: &str, holder: Q) {
        if let Some(exchange) = self.exchanges.get_mut(exchange) {
            exchange.holder = Some(holder);
        }
    }

    /// Sets or clears the alternate exchange that a policy gives. The exchange's own argument beats it.
    pub fn set_policy_alternate(&mut self, exchange: &str, alternate: Option<&str>) {
        if let Some(exchange) = self.exchanges.get_mut(exchange) {
            exchange.alternate = exchange.spec.alternate().or(alternate.map(str::as_bytes)).map(Box::from);
        }
    }

    pub fn exchange(&self, name: &str) -> Option<&Exchange<Q>> {
        self.exchanges.get(name)
    }

    pub fn exchanges(&self) -> impl ExactSizeIterator<Item = &Exchange<Q>> {
        self.exchanges.slots.iter().map(|(_, exchange)| exchange)
    }

    /// Returns the binding as it is kept, in canonical form, or `None` if it was there already.
    pub fn bind(&mut self, binding: Binding) -> Result<Option<Arc<Binding>>, BrokerError> {
        check_ends_not_default(&binding)?;
        check_short_string("binding key", &binding.key)?;
        let source = self.exchanges.id(&binding.source);
        let source = source.ok_or_else(|| Resource::exchange(&binding.source, &self.vhost).not_found())?;
        let target = self.target(&binding.destination).ok_or_else(|| match &binding.destination {
            Destination::Queue(name) => Resource::queue(name, &self.vhost).not_found(),
            Destination::Exchange(name) => Resource::exchange(name, &self.vhost).not_found(),
        })?;
        let binding = Arc::new(binding.canonical());
        if self.edge_ids.contains_key(&binding) {
            return Ok(None);
        }
        let id = self.edges.vacant_key();
        let exchange = self.exchanges.at_mut(source);
        exchange.index.add(id, &binding, target)?;
        exchange.outgoing.insert(id);
        self.incoming_mut(target).insert(id);
        self.edge_ids.insert(Arc::clone(&binding), id);
        self.edges.insert(Edge { binding: Arc::clone(&binding), source, target });
        Ok(Some(binding))
    }

    /// Removing a binding that does not exist succeeds and removes nothing.
    pub fn unbind(&mut self, binding: Binding) -> Result<Removed<Q>, BrokerError> {
        check_ends_not_default(&binding)?;
        let id = self.edge_ids.get(&binding.canonical()).copied();
        Ok(self.cascade(Vec::from_iter(id), Vec::new()))
    }

    /// Every binding that was made. The default exchange's implicit ones are not among them.
    pub fn bindings(&self) -> impl ExactSizeIterator<Item = &Binding> {
        self.edges.iter().map(|(_, edge)| &*edge.binding)
    }

    /// A copy of the whole topology, which costs a pointer for each queue and binding.
    pub fn snapshot(&self) -> Snapshot<Q>
    where
        Q: Clone,
    {
        let exchanges = self.exchanges().map(|one| (one.spec.clone(), one.alternate().map(str::to_owned)));
        let bindings = self.edges.iter().map(|(_, edge)| edge.binding.clone());
        Snapshot {
            queues: self.queues().cloned().collect(),
            exchanges: exchanges.collect(),
            bindings: bindings.collect(),
        }
    }

    pub fn bindings_from(&self, source: &str) -> impl Iterator<Item = &Binding> + use<'_, Q> {
        self.listed(self.exchanges.get(source).map(|exchange| &exchange.outgoing))
    }

    pub fn bindings_to(&self, destination: &Destination) -> impl Iterator<Item = &Binding> + use<'_, Q> {
        self.listed(self.target(destination).map(|target| match target {
            Target::Queue(id) => &self.queues.at(id).incoming,
            Target::Exchange(id) => &self.exchanges.at(id).incoming,
        }))
    }

    fn listed<'r>(&'r self, ids: Option<&'r BTreeSet<BindingId>>) -> impl Iterator<Item = &'r Binding> {
        ids.into_iter().flatten().map(|&id| &*self.edges[id].binding)
    }

    fn target(&self, destination: &Destination) -> Option<Target> {
        match destination {
            Destination::Queue(name) => self.queues.id(name).map(Target::Queue),
            Destination::Exchange(name) => self.exchanges.id(name).map(Target::Exchange),
        }
    }

    fn incoming_mut(&mut self, target: Target) -> &mut BTreeSet<BindingId> {
        match target {
            Target::Queue(id) => &mut self.queues.at_mut(id).incoming,
            Target::Exchange(id) => &mut self.exchanges.at_mut(id).incoming,
        }
    }

    /// Removes `bindings`, then the `doomed` exchanges. An auto-delete exchange that loses its last binding joins
    /// those, and the bindings into it go too. Either list may name something twice.
    fn cascade(&mut self, mut bindings: Vec<BindingId>, mut doomed: Vec<u32>) -> Removed<Q> {
        let mut removed = Removed::default();
        while let Some(id) = bindings.pop() {
            let Some(Edge { binding, source, target }) = self.edges.try_remove(id) else { continue };
            self.edge_ids.remove(&binding);
            self.incoming_mut(target).remove(&id);
            let exchange = self.exchanges.at_mut(source);
            exchange.index.remove(id, &binding, target);
            exchange.outgoing.remove(&id);
            if exchange.spec.auto_delete && exchange.outgoing.is_empty() {
                bindings.extend(&exchange.incoming);
                doomed.push(source);
            }
            removed.bindings.push(Arc::unwrap_or_clone(binding));
        }
        for id in doomed {
            if let Some(exchange) = self.exchanges.slots.try_remove(id as usize) {
                self.exchanges.ids.remove(exchange.spec.name.as_bytes());
                removed.exchanges.push(exchange);
            }
        }
        removed
    }
}
