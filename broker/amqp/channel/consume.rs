//! Consumers and `basic.get`: starting and ending them, and writing out their deliveries.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Poll, Waker};

use foldhash::HashSet;

use super::Channel;
use super::reply_to::PSEUDO_QUEUE;
use super::unacked::{Sent, Unacked};
use crate::access::{Permission, ResourceKind};
use crate::amqp::session::{Session, random_name};
use crate::clock::{Micros, NEVER, micros};
use crate::error::{BrokerError, Resource, ValueProblem};
use crate::node::clients::{Client, ConsumerInfo, ConsumerKey, Signal};
use crate::queue::{
    ConsumerId, ConsumerSpec, DELIVERY_COUNT_HEADER, Delivery, Disposition, Fetched, Queue, Recipient, State,
};
use crate::store::{Envelope, Run};
use crate::traffic::{Event, LiveTraffic};
use crate::vhost::Batch;
use crate::wire::{AmqpError, Method, Properties, TableRef, ValueRef};

/// Where a delivery came from.
pub struct Source {
    queue: Arc<Queue>,
    /// Absent for `basic.get`.
    consumer: Option<ConsumerId>,
    /// From the consumer's own `x-consumer-timeout`.
    timeout: Option<Micros>,
}

impl Source {
    /// When a delivery made at `delivered_at` has waited too long for its acknowledgement.
    fn deadline(&self, session: &Session, state: &State, delivered_at: Micros) -> Micros {
        let general = || state.settings().consumer_timeout.or(session.node.config.consumer_timeout).map(micros);
        self.timeout.or_else(general).map_or(NEVER, |timeout| delivered_at.saturating_add(timeout))
    }

    #[inline]
    pub fn settle(&self, batch: &mut Batch, run: Run, how: Disposition, traffic: &LiveTraffic) {
        if matches!(how, Disposition::Ack) {
            traffic.count(Event::Acknowledged, run.count().into());
        }
        batch.settle(&self.queue, run, self.consumer, how);
    }
}

pub struct Consumer {
    tag: Arc<str>,
    id: ConsumerId,
    source: Arc<Source>,
    info: Arc<ConsumerInfo>,
}

impl Consumer {
    /// An auto-delete queue goes with its last consumer, unless that went only because the broker is stopping.
    fn leave_queue(self, session: &Session) {
        let queue = &self.source.queue;
        queue.update(|step| step.remove_consumer(self.id));
        if queue.spec.auto_delete && !session.node.is_stopping() {
            session.vhost.retire_queue(queue, |state| state.stats().consumers == 0);
        }
    }
}

pub struct Request<'a> {
    pub queue: &'a str,
    pub tag: &'a str,
    pub no_ack: bool,
    pub exclusive: bool,
    pub arguments: TableRef<'a>,
}

/// How a queue reaches a consumer's connection.
struct Doorbell {
    client: Arc<Client>,
    key: ConsumerKey,
    info: Arc<ConsumerInfo>,
}

impl Recipient for Doorbell {
    fn deliveries_wait(&self) {
        self.client.signal(Signal::Deliveries(self.key));
    }

    fn queue_deleted(&self) {
        self.client.signal(Signal::QueueDeleted(self.key));
    }

    fn set_active(&self, active: bool) {
        self.info.active.store(active, Relaxed);
    }
}

/// Writes deliveries, and keeps those that are to be acknowledged.
struct Courier<'a> {
    session: &'a mut Session,
    channel: u16,
    last_tag: &'a mut u64,
    /// Absent if no acknowledgement is to follow.
    unacked: Option<(&'a mut Unacked<Arc<Source>>, &'a Arc<Source>)>,
    times_out_at: Micros,
    traffic: &'a LiveTraffic,
    /// What each delivery counts as.
    event: Event,
}

impl Courier<'_> {
    /// `announce` makes the method frame from a message's tag, envelope and whether it is redelivered.
    #[inline(always)]
    fn send<'m>(&mut self, delivery: &Delivery<'m>, announce: impl Fn(u64, &Envelope<'m>, bool) -> Method<'m>) {
        if let Some((unacked, source)) = &mut self.unacked {
            let (run, delivered_at) = (delivery.run, self.session.now);
            unacked.push(Sent {
                first_tag: *self.last_tag + 1,
                run,
                open: run.mask,
                delivered_at,
                source: source.clone(),
            });
            self.session.next_timeout = self.session.next_timeout.min(self.times_out_at);
        }
        self.traffic.count(self.event, delivery.run.count().into());
        let output = &mut self.session.output;
        output.hold_until(delivery.after);
        for (message, redelivered, delivery_count) in delivery.messages() {
            *self.last_tag += 1;
            if redelivered {
                self.traffic.count(Event::Redelivered, 1);
            }
            announce(*self.last_tag, &message.envelope, redelivered).write(self.channel, output.frames());
            if delivery_count == 0 {
                output.content(self.channel, message.envelope.properties, message.body);
            } else {
                let (count, mut counted) = (ValueRef::I64(delivery_count.into()), Vec::new());
                Properties::trusted(message.envelope.properties)
                    .write_edited(&[(DELIVERY_COUNT_HEADER, Some(count))], &mut counted);
                output.content(self.channel, &counted, message.body);
            }
        }
    }
}

impl Channel {
    /// Returns the consumer's tag.
    pub(super) fn consume(&mut self, session: &mut Session, request: &Request) -> Result<Arc<str>, AmqpError> {
        let tag: Arc<str> = if request.tag.is_empty() { random_name("amq.ctag-").into() } else { request.tag.into() };
        if self.consumer_tags.contains_key(&tag)
            || self.reply_address.as_ref().is_some_and(|own| own.consumer_tag == tag)
        {
            return Err(AmqpError::not_allowed(format!("attempt to reuse consumer tag '{tag}'")));
        }
        let most = session.node.config.consumer_max_per_channel;
        if self.consumers.len() >= most {
            return Err(AmqpError::not_allowed(format!("reached maximum ({most}) of consumers per channel")));
        }
        if request.queue == PSEUDO_QUEUE {
            return self.consume_replies(session, tag.clone(), request.no_ack).map(|()| tag);
        }
        let queue = session.vhost.readable_queue(&self.queue_name(request.queue)?, session.actor())?;
        let resource = Resource::queue(queue.name(), &queue.vhost);
        let integer = |name: &str| {
            let invalid = |value: ValueRef| BrokerError::InvalidArgument {
                resource: resource.clone(),
                argument: name.into(),
                problem: ValueProblem::NotInteger(value.type_name()),
            };
            request.arguments.get(name).map(|value| value.as_i64().ok_or_else(|| invalid(value))).transpose()
        };
        let priority = integer("x-priority")?.unwrap_or(0);
        let timeout =
            integer("x-consumer-timeout")?.and_then(|ms| u64::try_from(ms).ok()).map(|ms| ms.saturating_mul(1000));

        let Request { no_ack, exclusive, .. } = *request;
        let info = Arc::new(ConsumerInfo {
            queue: queue.name().to_owned(),
            ack_required: !no_ack,
            exclusive,
            arguments: request.arguments.into(),
            prefetch: self.prefetch.into(),
            active: true.into(),
        });
        session.consumers_made += 1;
        let key = (self.number, session.consumers_made);
        let recipient = Arc::new(Doorbell { client: session.client.clone(), key, info: info.clone() });
        let spec = ConsumerSpec {
            recipient,
            no_ack,
            exclusive,
            priority,
            prefetch: self.prefetch,
            shared: self.shared_prefetch.clone(),
        };
        let id = queue.update(|step| match step.is_deleted() {
            true => Err(resource.clone().not_found().into()),
            false => {
                step.add_consumer(spec).ok_or_else(|| AmqpError::access_refused(format!("{resource} in exclusive use")))
            }
        })?;
        self.info.consumers.lock().insert(tag.clone(), info.clone());
        self.consumer_tags.insert(tag.clone(), key.1);
        let source = Arc::new(Source { queue, consumer: Some(id), timeout });
        self.consumers.insert(key.1, Consumer { tag: tag.clone(), id, source, info });
        Ok(tag)
    }

    /// Writes what a consumer was assigned, while the output has room. Returns whether more is waiting.
    #[inline]
    pub fn collect(&mut self, session: &mut Session, consumer: u64) -> bool {
        let Some(Consumer { tag, id, source, info }) = self.consumers.get(&consumer) else { return false };
        let unacked = info.ack_required.then_some((&mut self.unacked, source));
        let (traffic, event) =
            (&self.info.traffic, if info.ack_required { Event::Delivered } else { Event::DeliveredNoAck });
        let more = source.queue.update(|step| {
            let times_out_at = source.deadline(session, step, session.now);
            let mut courier = Courier {
                session,
                channel: self.number,
                last_tag: &mut self.last_tag,
                unacked,
                times_out_at,
                traffic,
                event,
            };
            step.collect(*id, |delivery| {
                courier.send(delivery, |delivery_tag, &Envelope { exchange, routing_key, .. }, redelivered| {
                    Method::BasicDeliver { consumer_tag: tag, delivery_tag, redelivered, exchange, routing_key }
                });
                courier.session.output.has_room()
            })
        });
        self.info.unacknowledged.store(self.unacked.count(), Relaxed);
        more
    }

    pub(super) fn get(
        &mut self,
        session: &mut Session,
        queue: &str,
        no_ack: bool,
        waker: &Waker,
    ) -> Result<Poll<()>, AmqpError> {
        if !session.output.has_room() {
            return Ok(Poll::Pending);
        }
        let queue = session.vhost.readable_queue(&self.queue_name(queue)?, session.actor())?;
        let source = Arc::new(Source { queue, consumer: None, timeout: None });
        let unacked = (!no_ack).then_some((&mut self.unacked, &source));
        let (traffic, event) = (&self.info.traffic, if no_ack { Event::GotNoAck } else { Event::Got });
        let fetched = source.queue.update(|step| {
            let times_out_at = source.deadline(session, step, session.now);
            let mut courier = Courier {
                session,
                channel: self.number,
                last_tag: &mut self.last_tag,
                unacked,
                times_out_at,
                traffic,
                event,
            };
            step.get(no_ack, waker, |delivery, left| {
                courier.send(delivery, |delivery_tag, &Envelope { exchange, routing_key, .. }, redelivered| {
                    let message_count = left.try_into().unwrap_or(u32::MAX);
                    Method::BasicGetOk { delivery_tag, redelivered, exchange, routing_key, message_count }
                });
            })
        });
        match fetched {
            Fetched::Delivered => self.info.unacknowledged.store(self.unacked.count(), Relaxed),
            Fetched::Empty => {
                self.info.traffic.count(Event::GotNothing, 1);
                self.reply(session, false, Method::BasicGetEmpty);
            }
            Fetched::Loading => return Ok(Poll::Pending),
        }
        Ok(Poll::Ready(()))
    }

    pub(super) fn cancel(&mut self, session: &Session, tag: &str) {
        if self.reply_address.as_ref().is_some_and(|own| *own.consumer_tag == *tag) {
            return self.end_replies(session);
        }
        if let Some(consumer) = self.consumer_tags.get(tag).copied().and_then(|key| self.forget(key)) {
            consumer.leave_queue(session);
            self.after_settling();
        }
    }

    fn forget(&mut self, key: u64) -> Option<Consumer> {
        let consumer = self.consumers.remove(&key)?;
        self.consumer_tags.remove(&consumer.tag);
        self.info.consumers.lock().remove(&consumer.tag);
        Some(consumer)
    }

    pub fn queue_deleted(&mut self, session: &mut Session, key: u64) {
        if let Some(consumer) = self.forget(key).filter(|_| session.capabilities.cancel_notify) {
            self.reply(session, false, Method::BasicCancel { consumer_tag: &consumer.tag, no_wait: true });
        }
        self.after_settling();
    }

    /// Has the queues assign nothing more to this channel, while its consumers keep their places.
    pub fn suspend_consumers(&self) {
        self.consumers
            .values()
            .for_each(|consumer| consumer.source.queue.update(|step| step.suspend_consumer(consumer.id)));
    }

    pub(super) fn end_consumers(&mut self, session: &Session) {
        self.end_replies(session);
        while let Some(consumer) = self.consumers.keys().next().copied().and_then(|key| self.forget(key)) {
            consumer.leave_queue(session);
        }
    }

    pub(super) fn set_prefetch(&mut self, session: &Session, count: u16, global: bool) {
        // As in RabbitMQ, a limit for each consumer lifts that of the channel.
        let shared_changes = global || self.shared_prefetch.is_limited();
        self.shared_prefetch.set_limit(if global { count } else { 0 });
        if !global {
            self.prefetch = count;
            self.info.prefetch.store(count, Relaxed);
        }
        let own = (!global && session.capabilities.live_prefetch).then_some(count);
        for consumer in self.consumers.values().filter(|_| shared_changes || own.is_some()) {
            own.into_iter().for_each(|count| consumer.info.prefetch.store(count, Relaxed));
            consumer.source.queue.update(|step| step.reconsider(consumer.id, own));
        }
    }

    /// Offers the channel's freed credit to each consumer, starting with another one each time.
    pub(super) fn offer_shared_credit(&mut self) {
        let in_turn = self.consumers.range(self.last_favoured + 1..).chain(self.consumers.range(..=self.last_favoured));
        for (n, (key, consumer)) in in_turn.enumerate() {
            self.last_favoured = if n == 0 { *key } else { self.last_favoured };
            consumer.source.queue.update(|step| step.reconsider(consumer.id, None));
        }
    }

    /// Fails if a delivery has waited too long for its acknowledgement. Otherwise returns when one will have.
    /// The time-outs are looked up afresh, so a policy reaches deliveries that were made before it was set.
    pub fn check_timeouts(&self, session: &Session) -> Result<Micros, AmqpError> {
        let mut seen = HashSet::default();
        let oldest_of_each =
            self.unacked.iter().filter(|sent| seen.insert((sent.source.queue.id, sent.source.timeout)));
        let deadlines = oldest_of_each
            .map(|sent| sent.source.queue.read(|state| sent.source.deadline(session, state, sent.delivered_at)));
        match deadlines.min().unwrap_or(NEVER) {
            next if next > session.now => Ok(next),
            _ => Err(AmqpError::precondition_failed(format!(
                "delivery acknowledgement on channel {} timed out; the time allowed is set by consumer_timeout",
                self.number
            ))),
        }
    }

    /// Applies a change to the user's permissions. Fails if one of the consumers may no longer read its queue.
    pub fn recheck_permissions(&mut self, session: &Session) -> Result<(), AmqpError> {
        self.transaction.iter_mut().for_each(|transaction| transaction.publisher.share_rights(&session.publisher));
        // As in RabbitMQ, the HTTP back end is asked about a consumer only when it starts.
        if session.grant.asks_service() {
            return Ok(());
        }
        let may_read =
            |consumer: &Consumer| session.grant.check(Permission::Read, ResourceKind::Queue, &consumer.info.queue);
        Ok(self.consumers.values().try_for_each(may_read)?)
    }
}
