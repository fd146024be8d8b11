//! Following one message from an exchange to its queues.

use foldhash::HashSet;

use super::index::IndexScratch;
use super::target::Target;
use super::{Exchange, Router, delay_ms};
use crate::error::{BrokerError, Resource};
use crate::wire::{ArrayRef, Properties, ValueRef};

/// The default exchange is the first that a router is given, and cannot be deleted.
const DEFAULT_EXCHANGE: u32 = 0;

/// An array of further routing keys.
pub const CC_HEADER: &str = "CC";
/// Like [`CC_HEADER`], but to be removed before the message is stored.
pub const BCC_HEADER: &str = "BCC";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    /// A publish, which may not name an internal exchange or carry a CC or BCC that is not an array.
    Client,
    /// The broker's own, such as a dead letter.
    Broker,
    /// Due at the delayed exchange named in the request, which now routes it instead of holding it.
    Released,
}

#[derive(Debug, Clone, Copy)]
pub struct Message<'a> {
    pub routing_key: &'a [u8],
    pub properties: &'a Properties<'a>,
    pub origin: Origin,
}

/// Buffers that routing reuses, so that it stops allocating once they have grown.
#[derive(Debug, Default)]
pub struct Scratch {
    /// Queues reached, and as `Target::Exchange` the delayed exchanges that hold the message.
    found: Vec<Target>,
    /// What the bindings of the exchange being visited lead to.
    matched: Vec<Target>,
    pending: Vec<u32>,
    seen: HashSet<u32>,
    index: IndexScratch,
}

/// Where a message goes.
#[derive(Debug)]
pub struct Routed<'r, Q> {
    router: &'r Router<Q>,
    found: &'r [Target],
    /// The exchange that the message was sent to.
    entry: u32,
    /// Until the topology changes, every message with this exchange and routing key, and no CC or BCC, goes here.
    pub cacheable: bool,
    /// The message has a CC or BCC header.
    pub has_extra_keys: bool,
    /// The message has a BCC header to remove.
    pub has_bcc: bool,
}

impl<'r, Q> Routed<'r, Q> {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.found.is_empty()
    }

    #[inline]
    pub fn exchange(&self) -> &'r Exchange<Q> {
        self.router.exchanges.at(self.entry)
    }

    /// Each queue once, then the holder of each delayed exchange where the message has to wait.
    #[inline]
    pub fn queues(&self) -> impl ExactSizeIterator<Item = &'r Q> + use<'r, Q> {
        let router = self.router;
        self.found.iter().map(move |target| match *target {
            Target::Queue(id) => &router.queues.at(id).handle,
            Target::Exchange(id) => router.exchanges.at(id).holder().expect("found only if it has a holder"),
        })
    }
}

#[derive(Default)]
struct ExtraKeys<'a> {
    cc: Option<ArrayRef<'a>>,
    bcc: Option<ArrayRef<'a>>,
}

impl<'a> ExtraKeys<'a> {
    #[inline]
    fn of(message: &Message<'a>) -> Result<Self, BrokerError> {
        let mut keys = Self::default();
        for (name, value) in message.properties.headers.unwrap_or_default().iter() {
            let (header, slot) = match name {
                b"CC" => (CC_HEADER, &mut keys.cc),
                b"BCC" => (BCC_HEADER, &mut keys.bcc),
                _ => continue,
            };
            *slot = slot.or(value.as_array());
            if slot.is_none() && message.origin == Origin::Client {
                return Err(BrokerError::RoutingHeaderNotArray { header, found: value.type_name() });
            }
        }
        Ok(keys)
    }

    #[inline]
    fn any(&self) -> bool {
        self.cc.is_some() || self.bcc.is_some()
    }

    fn iter(&self) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        [self.cc, self.bcc].into_iter().flatten().flat_map(ArrayRef::iter).filter_map(ValueRef::as_bytes)
    }
}

/// A message's routing key, then those in its CC and BCC headers.
pub fn all_keys<'a>(routing_key: &'a [u8], properties: &'a Properties<'a>) -> impl Iterator<Item = &'a [u8]> {
    let extra = ExtraKeys::of(&Message { routing_key, properties, origin: Origin::Broker }).unwrap_or_default();
    std::iter::once(routing_key).chain(extra.iter())
}

#[inline]
fn deduplicate(found: &mut Vec<Target>) {
    if found.len() > 1 {
        found.sort_unstable();
        found.dedup();
    }
}

impl<Q> Router<Q> {
    /// Fails if the exchange does not exist, or if a client may not publish this.
    #[inline]
    pub fn route<'r>(
        &'r self,
        exchange: &[u8],
        message: Message<'_>,
        scratch: &'r mut Scratch,
    ) -> Result<Routed<'r, Q>, BrokerError> {
        let extra = ExtraKeys::of(&message)?;
        let mut cacheable = !extra.any();
        let entry = if exchange.is_empty() { DEFAULT_EXCHANGE } else { self.entry(exchange, message.origin)? };
        scratch.found.clear();
        if exchange.is_empty() {
            scratch.found.extend(self.queues.id(message.routing_key).map(Target::Queue));
            if extra.any() {
                scratch.found.extend(extra.iter().filter_map(|key| self.queues.id(key)).map(Target::Queue));
            }
        } else {
            cacheable &= self.walk(entry, &message, &extra, scratch);
        }
        deduplicate(&mut scratch.found);
        Ok(Routed {
            router: self,
            found: &scratch.found,
            entry,
            cacheable,
            has_extra_keys: extra.any(),
            has_bcc: extra.bcc.is_some(),
        })
    }

    #[inline]
    fn entry(&self, name: &[u8], origin: Origin) -> Result<u32, BrokerError> {
        match self.exchanges.id(name) {
            Some(id) if origin != Origin::Client || !self.exchanges.at(id).spec.internal => Ok(id),
            found => {
                let name = String::from_utf8_lossy(name);
                let resource = Resource::exchange(&name, &self.vhost);
                Err(match found {
                    Some(_) => BrokerError::InternalExchange(resource),
                    None => resource.not_found(),
                })
            }
        }
    }

    /// Visits each exchange reachable from `first` once. Returns whether the routing key alone decided the route.
    #[inline]
    fn walk(&self, first: u32, message: &Message<'_>, extra: &ExtraKeys<'_>, scratch: &mut Scratch) -> bool {
        let Scratch { found, matched, pending, seen, index } = scratch;
        let mut by_key_alone = true;
        let mut next = Some(first);
        seen.clear();
        while let Some(id) = next {
            let exchange = self.exchanges.at(id);
            let may_hold = exchange.holder.is_some() && !(id == first && message.origin == Origin::Released);
            by_key_alone &= exchange.holder.is_none() && exchange.index.routes_by_key_alone();
            if may_hold && delay_ms(message.properties).is_some() {
                found.push(Target::Exchange(id));
            } else {
                exchange.index.find(message.routing_key, message.properties, index, matched);
                if extra.any() && exchange.index.matches_keys() {
                    let mut distinct = matched.len();
                    for key in extra.iter() {
                        exchange.index.find(key, message.properties, index, matched);
                        // Thousands of keys may each match thousands of bindings, so repeats must not pile up.
                        if matched.len() > 2 * distinct {
                            deduplicate(matched);
                            distinct = matched.len();
                        }
                    }
                }
                if matched.is_empty() {
                    let alternate = exchange.alternate.as_ref().and_then(|name| self.exchanges.id(name));
                    matched.extend(alternate.map(Target::Exchange));
                }
                for target in matched.drain(..) {
                    match target {
                        Target::Queue(_) => found.push(target),
                        Target::Exchange(onward) if onward != first && seen.insert(onward) => pending.push(onward),
                        Target::Exchange(_) => {}
                    }
                }
            }
            next = pending.pop();
        }
        by_key_alone
    }
}
