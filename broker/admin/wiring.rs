//! A vhost as a graph: every way in which a message can pass from one exchange or queue to another.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use super::Admin;
use crate::routing::Destination::{self, Exchange, Queue};
use crate::routing::{Binding, Snapshot};
use crate::vhost::{UNDELIVERABLE, VHost};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum WireKind {
    Binding,
    Alternate,
    DeadLetter,
}

/// The far end of an alternate or a dead-letter wire may not exist.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Wire {
    pub kind: WireKind,
    pub from: Destination,
    pub to: Destination,
    /// The binding's key, or the one that dead letters are given. Empty if there is none.
    pub key: String,
}

impl Admin {
    /// Sorted. The default exchange is left out: dead letters that pass through it are wired to their queue.
    pub(super) fn wiring(&self, vhost: &VHost) -> Vec<Wire> {
        let Snapshot { queues, exchanges, bindings } = vhost.topology().router.snapshot();
        let mut wires = Vec::new();
        for Binding { source, destination, key, .. } in bindings.into_iter().map(Arc::unwrap_or_clone) {
            wires.push(Wire { kind: WireKind::Binding, from: Exchange(source), to: destination, key });
        }
        wires.extend(exchanges.into_iter().filter_map(|(spec, alternate)| {
            Some(Wire {
                kind: WireKind::Alternate,
                from: Exchange(spec.name),
                to: Exchange(alternate?),
                key: String::new(),
            })
        }));
        for queue in queues {
            let Some(dead_letter) = vhost.topology().settings_of(&queue.spec).dead_letter else { continue };
            let (to, key) = match (dead_letter.exchange, dead_letter.routing_key) {
                (exchange, key) if exchange.is_empty() => (Queue(key.unwrap_or_else(|| queue.name().into())), None),
                (exchange, key) => (Exchange(exchange), key),
            };
            let (from, key) = (Queue(queue.name().into()), key.unwrap_or_default());
            wires.push(Wire { kind: WireKind::DeadLetter, from, to, key });
        }
        wires.sort_unstable();
        wires
    }

    /// The names of the queues that dead letters may reach, whatever their keys.
    pub(super) fn dead_letter_queues(&self, vhost: &VHost) -> BTreeSet<String> {
        let (mut onward, mut pending) = (HashMap::<_, Vec<_>>::new(), Vec::new());
        for Wire { kind, from, to, .. } in self.wiring(vhost) {
            if kind == WireKind::DeadLetter { &mut pending } else { onward.entry(from).or_default() }.push(to);
        }
        let mut queues = BTreeSet::from([UNDELIVERABLE.to_owned()]);
        while let Some(next) = pending.pop() {
            match next {
                Queue(name) => _ = queues.insert(name),
                exchange => pending.extend(onward.remove(&exchange).unwrap_or_default()),
            }
        }
        queues
    }
}
