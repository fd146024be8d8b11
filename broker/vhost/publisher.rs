//! A client's publishes: checked, routed and staged. AMQP, gRPC and HTTP all come in here.

use std::ops::Range;
use std::sync::Arc;

use foldhash::HashMap;

use super::VHost;
use super::batch::{Batch, Receipt, stage};
use super::tallies::{Tallies, TallyId};
use crate::access::{Grant, Permission, ResourceKind};
use crate::clock::{Micros, NEVER};
use crate::error::{BrokerError, ValueProblem};
use crate::queue::Queue;
use crate::queue::keys::MAX_TTL_MS;
use crate::routing::{self, BCC_HEADER, Origin, Scratch};
use crate::store::{Body, Envelope};
use crate::wire::{Properties, ValueRef};

/// Bounds the route cache: its keys and their queues, counted together.
const MOST_CACHED: usize = 32 << 10;

/// One message as a client sent it.
pub struct Publish<'a> {
    pub exchange: &'a [u8],
    pub routing_key: &'a [u8],
    /// `encoded`, as [`Properties::parse`] read it.
    pub properties: &'a Properties<'a>,
    pub encoded: &'a [u8],
    pub body: Body<'a>,
}

#[derive(Clone)]
struct Route {
    /// Its part of [`RouteCache::queues`].
    queues: Range<usize>,
    tally: TallyId,
}

/// Routes that depend only on exchange and routing key. A hit takes no lock, and repeats no permission check.
#[derive(Default)]
struct RouteCache {
    version: u64,
    routes: HashMap<Box<[u8]>, Route>,
    queues: Vec<Arc<Queue>>,
    /// The last exchange and routing key, as a key of `routes`, and its route if it has one there.
    key: Vec<u8>,
    route: Option<Route>,
}

impl RouteCache {
    #[inline]
    fn is_last(&self, exchange: &[u8], routing_key: &[u8]) -> bool {
        self.key.split_first().is_some_and(|(len, rest)| {
            usize::from(*len) == exchange.len() && rest.strip_prefix(exchange).is_some_and(|rest| rest == routing_key)
        })
    }

    #[inline]
    fn select(&mut self, exchange: &[u8], routing_key: &[u8]) {
        self.key.clear();
        self.key.push(exchange.len() as u8);
        self.key.extend_from_slice(exchange);
        self.key.extend_from_slice(routing_key);
        self.route = self.routes.get(&self.key[..]).cloned();
    }

    fn remember<'q>(&mut self, queues: impl Iterator<Item = &'q Arc<Queue>>, tally: TallyId) {
        if self.routes.len() + self.queues.len() >= MOST_CACHED {
            self.forget();
        }
        let start = self.queues.len();
        self.queues.extend(queues.cloned());
        let route = Route { queues: start..self.queues.len(), tally };
        self.routes.insert(self.key[..].into(), route.clone());
        self.route = Some(route);
    }

    fn forget(&mut self) {
        self.routes.clear();
        self.queues.clear();
        self.route = None;
    }
}

pub struct Publisher {
    vhost: Arc<VHost>,
    /// Absent for an operator.
    grant: Option<Arc<Grant>>,
    may_impersonate: bool,
    batch: Batch,
    cache: RouteCache,
    /// Messages from this index on follow the cache's last route, and are not yet listed with its queues.
    unsent: u32,
    /// See [`Publisher::take_had_extra_keys`].
    had_extra_keys: bool,
    /// These are forgotten with the cache when the topology changes, so that deleted exchanges leave nothing behind.
    tallies: Tallies,
    /// That of the last message to reach no queue.
    unroutable: TallyId,
    scratch: Scratch,
}

/// A message's own TTL, from its `expiration` property.
#[inline]
pub fn ttl_of(properties: &Properties) -> Result<Micros, BrokerError> {
    let Some(text) = properties.expiration else { return Ok(NEVER) };
    let problem = match str::from_utf8(text).ok().and_then(|text| text.parse::<i64>().ok()) {
        Some(ms) if ms < 0 => ValueProblem::Negative(ms),
        Some(ms) if ms as u64 > MAX_TTL_MS => ValueProblem::TooManyMillis(ms),
        Some(ms) => return Ok(ms as u64 * 1000),
        None => ValueProblem::NotNumeric,
    };
    Err(BrokerError::InvalidExpiration { text: String::from_utf8_lossy(text).into(), problem })
}

impl Publisher {
    pub fn new(vhost: Arc<VHost>, grant: Option<Arc<Grant>>, may_impersonate: bool) -> Self {
        let (batch, cache, tallies, unroutable, scratch) = Default::default();
        Self {
            vhost,
            grant,
            may_impersonate,
            batch,
            cache,
            unsent: 0,
            had_extra_keys: false,
            tallies,
            unroutable,
            scratch,
        }
    }

    /// A publisher with the same rights, nothing staged and no buffers.
    pub fn fresh(&self) -> Self {
        Self::new(self.vhost.clone(), self.grant.clone(), self.may_impersonate)
    }

    /// Whether it holds buffers that [`Publisher::fresh`] would do without.
    pub fn is_grown(&self) -> bool {
        self.batch.messages.footprint() > 0 || !self.cache.routes.is_empty()
    }

    pub fn share_rights(&mut self, other: &Self) {
        self.set_rights(other.grant.clone(), other.may_impersonate);
    }

    pub fn set_rights(&mut self, grant: Option<Arc<Grant>>, may_impersonate: bool) {
        self.send_unsent();
        self.cache.forget();
        (self.grant, self.may_impersonate) = (grant, may_impersonate);
    }

    /// See [`Batch::weight`].
    #[inline]
    pub fn weight(&self) -> usize {
        self.batch.weight()
    }

    /// See [`Batch::is_heavy`].
    #[inline]
    pub fn is_heavy(&self) -> bool {
        self.batch.is_heavy()
    }

    /// For settlements that are to be committed with the publishes.
    #[inline]
    pub fn batch(&mut self) -> &mut Batch {
        &mut self.batch
    }

    /// Stages a message, and returns its index in the batch, or `None` if it reaches no queue.
    #[inline]
    pub fn stage(&mut self, message: &Publish, now: Micros) -> Result<Option<u32>, BrokerError> {
        let Publish { exchange, routing_key, properties, encoded, body } = *message;
        let ttl = ttl_of(properties)?;
        if let Some(claimed) = properties.user_id {
            self.check_user_id(claimed)?;
        }
        let (persistent, priority) = (properties.is_persistent(), properties.priority.unwrap_or(0));
        let envelope = Envelope {
            persistent,
            priority,
            redelivered: false,
            hops: 0,
            published_at: now,
            exchange,
            routing_key,
            blind_keys: &[],
            properties: encoded,
        };

        let version = self.vhost.version();
        if version != self.cache.version || !self.cache.is_last(exchange, routing_key) {
            self.send_unsent();
            if std::mem::replace(&mut self.cache.version, version) != version {
                self.cache.forget();
                self.tallies.forget();
            }
            self.cache.select(exchange, routing_key);
        }
        let has_more_keys =
            || properties.headers.is_some_and(|all| all.iter().any(|(name, _)| matches!(name, b"CC" | b"BCC")));
        match &self.cache.route {
            Some(route) if !has_more_keys() => {
                if route.queues.is_empty() {
                    self.tallies.count(route.tally, 1, 0);
                    self.unroutable = route.tally;
                    return Ok(None);
                }
                self.batch.messages.push(&envelope, body, ttl);
                self.batch.weigh(&envelope, body, route.queues.len());
                Ok(Some(self.batch.len() - 1))
            }
            _ => self.route(envelope, properties, body, ttl),
        }
    }

    /// Says what became of the message for which [`Publisher::stage`] has just returned `None`.
    pub fn count_unroutable(&mut self, returned: bool) {
        self.tallies.count_unroutable(self.unroutable, returned);
    }

    /// Whether a message with a CC or BCC header was staged since the last call.
    #[inline]
    pub fn take_had_extra_keys(&mut self) -> bool {
        std::mem::take(&mut self.had_extra_keys)
    }

    fn route(
        &mut self,
        envelope: Envelope,
        properties: &Properties,
        body: Body,
        ttl: Micros,
    ) -> Result<Option<u32>, BrokerError> {
        self.send_unsent();
        // Patterns are matched before the lock is taken, although only the topology can say whether topics matter.
        let (exchange, mut topic_verdict) = (String::from_utf8_lossy(envelope.exchange), Ok(()));
        if let Some(grant) = &self.grant {
            grant.check(Permission::Write, ResourceKind::Exchange, &exchange)?;
            if grant.restricts_topics(&exchange) {
                let mut keys = routing::all_keys(envelope.routing_key, properties);
                topic_verdict = keys.try_for_each(|key| grant.check_topic(Permission::Write, &exchange, key));
            }
        }
        let topology = self.vhost.topology();
        if topic_verdict.is_err() && topology.router.exchange(&exchange).is_some_and(|one| one.spec().routes_by_topic())
        {
            topic_verdict?;
        }
        let message = routing::Message { routing_key: envelope.routing_key, properties, origin: Origin::Client };
        let routed = topology.router.route(envelope.exchange, message, &mut self.scratch)?;
        let tally = self.tallies.of(routed.exchange().traffic());
        self.tallies.count(tally, 1, routed.queues().len() as u64);
        self.unroutable = tally;
        self.had_extra_keys = routed.has_extra_keys;
        if routed.cacheable {
            self.cache.remember(routed.queues(), tally);
        }
        let (mut envelope, mut without_bcc) = (envelope, Vec::new());
        if routed.has_bcc {
            properties.write_edited(&[(BCC_HEADER, None)], &mut without_bcc);
            let blind_keys = properties.header(BCC_HEADER).and_then(ValueRef::as_array).unwrap_or_default().as_bytes();
            envelope = Envelope { blind_keys, properties: &without_bcc, ..envelope };
        }
        let copies = stage(&mut self.batch, &envelope, body, ttl, routed.queues());
        self.unsent = copies.end;
        Ok(copies.into_iter().next())
    }

    fn check_user_id(&self, claimed: &[u8]) -> Result<(), BrokerError> {
        match self.grant.as_ref().map(|grant| grant.user()) {
            Some(user) if user.as_bytes() != claimed && !self.may_impersonate => {
                Err(BrokerError::WrongUserId { claimed: String::from_utf8_lossy(claimed).into(), user: user.clone() })
            }
            _ => Ok(()),
        }
    }

    #[inline]
    fn send_unsent(&mut self) {
        let unsent = std::mem::replace(&mut self.unsent, self.batch.len())..self.batch.len();
        if let Some(route) = self.cache.route.clone().filter(|_| !unsent.is_empty()) {
            self.tallies.count(route.tally, unsent.len() as u64, route.queues.len() as u64);
            self.cache.queues[route.queues].iter().for_each(|queue| self.batch.send(queue, unsent.clone()));
        }
    }

    pub fn commit(&mut self) -> Receipt {
        self.send_unsent();
        self.unsent = 0;
        self.tallies.publish();
        self.batch.commit(self.vhost.services())
    }
}
