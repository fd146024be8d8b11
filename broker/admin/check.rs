//! Finding the set-ups that will strand or drop messages.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use petgraph::algo::kosaraju_scc;
use petgraph::graphmap::DiGraphMap;

use super::Admin;
use super::policy_warnings::passing_over;
use crate::policy::PassedOver;
use crate::queue::Queue;
use crate::queue::settings::{DeadLetter, Overflow, QueueSettings};
use crate::routing::{Destination, ExchangeKind, Message, Origin, Router, Scratch, Snapshot};
use crate::vhost::{UNDELIVERABLE, VHost};
use crate::wire::Properties;

/// Stands for a routing key that cannot be known. Only a binding that takes every key takes it.
const ANY_KEY: &str = "\0";

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Finding {
    pub subject: Destination,
    /// What is wrong and what will come of it, in one line.
    pub problem: String,
}

struct Survey<'r> {
    router: &'r Router<Arc<Queue>>,
    /// The exchanges from which some queue can be reached.
    fruitful: HashSet<&'r str>,
    /// An edge for each way that messages go from one queue to another with no client's help.
    unattended: DiGraphMap<&'r str, ()>,
    findings: BTreeSet<Finding>,
    scratch: Scratch,
}

impl Admin {
    /// Sorted.
    pub fn check_topology(&self, vhost: &VHost) -> Vec<Finding> {
        let router = &copy_of_router(vhost);
        let (unattended, findings, scratch) = Default::default();
        let mut survey = Survey { router, fruitful: fruitful_exchanges(router), unattended, findings, scratch };
        survey.alternates();
        for queue in router.queues() {
            let applied = vhost.topology().policies_of(&queue.spec);
            for PassedOver { policy, key } in &applied.passed_over {
                let (kind, why) = (policy.kind.as_str(), passing_over(key, queue.name()));
                survey.report(queue.name(), format!("{kind} '{}' matches it but is passed over: {why}", policy.name));
            }
            let settings = applied.settings(&queue.spec);
            if let Some(dead_letter) = &settings.dead_letter {
                survey.dead_letters(queue, dead_letter, dies_unattended(&settings));
            }
        }
        survey.rings();
        survey.findings.into_iter().collect()
    }
}

/// The check routes many messages, which takes too long to do under the vhost's lock.
fn copy_of_router(vhost: &VHost) -> Router<Arc<Queue>> {
    let Snapshot { queues, exchanges, bindings } = vhost.topology().router.snapshot();
    let mut router = Router::new(&*vhost.name);
    queues.iter().for_each(|queue| router.add_queue(queue.name(), queue.clone()));
    // The real router took all of these. Only the default exchange is refused, and a new router has it already.
    for (spec, alternate) in exchanges {
        let name = spec.name.clone();
        _ = router.declare_exchange(spec);
        router.set_policy_alternate(&name, alternate.as_deref());
    }
    bindings.into_iter().for_each(|binding| _ = router.bind(Arc::unwrap_or_clone(binding)));
    router
}

fn dies_unattended(settings: &QueueSettings) -> bool {
    let is_bounded = settings.max_length.or(settings.max_length_bytes).is_some();
    settings.message_ttl.is_some() || (is_bounded && settings.overflow != Overflow::RejectPublish)
}

/// Walks backwards from the queues, along bindings and alternates.
fn fruitful_exchanges(router: &Router<Arc<Queue>>) -> HashSet<&str> {
    let (mut feeds, mut pending) = (DiGraphMap::<&str, ()>::new(), vec![""]);
    for binding in router.bindings() {
        match &binding.destination {
            Destination::Queue(_) => pending.push(&binding.source),
            Destination::Exchange(name) => _ = feeds.add_edge(name, &binding.source, ()),
        }
    }
    for exchange in router.exchanges() {
        exchange.alternate().map(|alternate| feeds.add_edge(alternate, &exchange.spec().name, ()));
    }
    let mut fruitful = HashSet::new();
    while let Some(name) = pending.pop() {
        if fruitful.insert(name) {
            pending.extend(feeds.neighbors(name));
        }
    }
    fruitful
}

impl<'r> Survey<'r> {
    fn report(&mut self, queue: &str, problem: String) {
        self.findings.insert(Finding { subject: Destination::Queue(queue.into()), problem });
    }

    fn alternates(&mut self) {
        for exchange in self.router.exchanges() {
            if let Some(missing) = exchange.alternate().filter(|name| self.router.exchange(name).is_none()) {
                let problem =
                    format!("its alternate exchange '{missing}' does not exist, so what matches no binding is dropped");
                self.findings.insert(Finding { subject: Destination::Exchange(exchange.spec().name.clone()), problem });
            }
        }
    }

    fn dead_letters(&mut self, queue: &'r Queue, dead_letter: &DeadLetter, dies_unattended: bool) {
        let (name, exchange) = (queue.name(), dead_letter.exchange.as_str());
        let stranded = |fault: &str| {
            format!("its dead-letter exchange '{exchange}' {fault}, so dead letters go to {UNDELIVERABLE}")
        };
        if self.router.exchange(exchange).is_none() {
            return self.report(name, stranded("does not exist"));
        }
        if !self.fruitful.contains(exchange) {
            return self.report(name, stranded("leads to no queue"));
        }
        for key in
            dead_letter.routing_key.as_deref().map_or_else(|| self.arrival_keys(name), |key| BTreeSet::from([key]))
        {
            let message =
                Message { routing_key: key.as_bytes(), properties: &Properties::EMPTY, origin: Origin::Broker };
            let Ok(routed) = self.router.route(exchange.as_bytes(), message, &mut self.scratch) else { continue };
            for target in routed.queues().filter(|_| dies_unattended) {
                let target = self.router.queue(target.name()).expect("the copy has no holders");
                self.unattended.add_edge(name, target.name(), ());
            }
            // A route that is not cacheable depends on more than the key.
            if routed.is_empty() && routed.cacheable && key != ANY_KEY {
                self.report(name, stranded(&format!("routes the key '{key}' nowhere")));
            }
        }
    }

    /// The routing keys that messages in `queue` have. One with no bindings is fed by the default exchange.
    fn arrival_keys(&self, queue: &'r str) -> BTreeSet<&'r str> {
        let router = self.router;
        let is_direct = |name| router.exchange(name).is_some_and(|source| source.spec().kind == ExchangeKind::Direct);
        let bindings = router.bindings_to(&Destination::Queue(queue.into()));
        let keys: BTreeSet<_> = bindings.map(|one| if is_direct(&one.source) { &one.key } else { ANY_KEY }).collect();
        if keys.is_empty() { BTreeSet::from([queue]) } else { keys }
    }

    fn rings(&mut self) {
        for group in kosaraju_scc(&self.unattended) {
            let members: HashSet<_> = group.into_iter().collect();
            for &queue in &members {
                if let Some(next) = self.unattended.neighbors(queue).filter(|next| members.contains(next)).min() {
                    let problem = format!(
                        "its dead letters go to '{next}' and come back in a cycle with no consumer in it, \
                         so they end in {UNDELIVERABLE}"
                    );
                    self.report(queue, problem);
                }
            }
        }
    }
}
