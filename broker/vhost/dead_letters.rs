//! Moving on the messages that leave a queue by themselves: dead letters, and delayed messages that have come due.

use std::io;
use std::sync::Arc;

use foldhash::HashMap;

use super::{Move, Topology, VHost, ttl_of};
use crate::clock::NEVER;
use crate::queue::death::{Death, DeathReason, would_cycle};
use crate::queue::settings::DeadLetter;
use crate::queue::{Departure, Opened, Queue, Sender};
use crate::routing::{self, BCC_HEADER, DELAY_HEADER, Origin, Scratch, delay_ms, elapsed_delay};
use crate::store::{BlockId, Envelope, Message, Run};
use crate::wire::{ArrayRef, Properties, ValueRef};

/// Buffers that a worker keeps from one batch to the next.
#[derive(Default)]
pub struct Mover {
    pub(super) staged: Move,
    pub(super) properties: Vec<u8>,
    /// The properties with their `BCC` header put back, for routing alone.
    with_bcc: Vec<u8>,
    scratch: Scratch,
}

/// One batch on its way out of a queue.
pub(super) struct Outbound<'a> {
    pub queue: &'a Arc<Queue>,
    /// Absent when the queue is a delayed exchange's holder.
    pub dead_letter: Option<DeadLetter>,
    pub at_least_once: bool,
    unix_seconds: u64,
    batch: &'a [Departure],
    blocks: HashMap<BlockId, Opened>,
}

impl Outbound<'_> {
    /// Each message with its place, why it leaves, and the flags that it takes along.
    pub fn messages(&self) -> impl Iterator<Item = (Run, DeathReason, Message<'_>)> {
        self.batch.iter().flat_map(|departure| {
            let opened = &self.blocks[&departure.run.block];
            departure.run.without(opened.unreadable.word(departure.run.word)).indexes().map(move |index| {
                let (run, (mut message, _)) = (Run::single(departure.run.block, index), opened.get(index));
                message.envelope.persistent |= departure.durable & run.mask != 0;
                (run, departure.reason, message)
            })
        })
    }

    /// The message as it leaves. Its properties are written to `buffer`.
    #[inline]
    pub fn rewrite<'m>(&'m self, reason: DeathReason, old: Envelope<'m>, buffer: &'m mut Vec<u8>) -> Envelope<'m> {
        let properties = Properties::trusted(old.properties);
        buffer.clear();
        let Some(DeadLetter { exchange, routing_key }) = &self.dead_letter else {
            properties.write_edited(&[(DELAY_HEADER, delay_ms(&properties).map(elapsed_delay))], buffer);
            return Envelope { properties: buffer, ..old };
        };
        let death = Death {
            queue: self.queue.name(),
            reason,
            unix_seconds: self.unix_seconds,
            exchange: old.exchange,
            routing_key: old.routing_key,
            overrides_key: routing_key.is_some(),
        };
        death.record(&properties, buffer);
        Envelope {
            hops: reason.hops_after(old.hops),
            exchange: exchange.as_bytes(),
            routing_key: routing_key.as_ref().map_or(old.routing_key, |key| key.as_bytes()),
            blind_keys: if routing_key.is_some() { &[] } else { old.blind_keys },
            properties: buffer,
            ..old
        }
    }

    /// Stages the messages, and returns those that must wait for the next batch because the rest fan out so widely.
    fn route(&self, topology: &Topology, mover: &mut Mover) -> Vec<(Run, DeathReason)> {
        let Mover { staged, properties, with_bcc, scratch } = mover;
        let (exchange, origin) = match &self.dead_letter {
            Some(dead_letter) => (dead_letter.exchange.as_bytes(), Origin::Broker),
            None => (self.queue.name().as_bytes(), Origin::Released),
        };
        let mut messages = self.messages();
        while !staged.is_heavy()
            && let Some((run, reason, message)) = messages.next()
        {
            let envelope = self.rewrite(reason, message.envelope, properties);
            let mut properties = Properties::trusted(envelope.properties);
            if !envelope.blind_keys.is_empty() {
                with_bcc.clear();
                properties.write_edited(
                    &[(BCC_HEADER, Some(ValueRef::Array(ArrayRef::trusted(envelope.blind_keys))))],
                    with_bcc,
                );
                properties = Properties::trusted(with_bcc);
            }
            let properties = &properties;
            let request = routing::Message { routing_key: envelope.routing_key, properties, origin };
            let routed = topology.router.route(exchange, request, scratch).ok();
            let cycles = |queue: &Queue| match envelope.hops {
                1 if origin == Origin::Broker => queue.id == self.queue.id,
                hops => !queue.holds_delayed && would_cycle(properties, hops, queue.name()),
            };
            let queues = routed.iter().flat_map(|routed| routed.queues()).filter(|queue| !cycles(queue));
            staged.add(run, &envelope, message.body, ttl_of(properties).unwrap_or(NEVER), queues);
        }
        messages.map(|(run, reason, _)| (run, reason)).collect()
    }
}

/// How a move went.
#[derive(PartialEq)]
pub(super) enum Moved {
    Freely,
    /// A queue that got messages has to page out before it gets more.
    AheadOfPaging,
    /// Some messages have nowhere to go, may not be dropped, and stay where they are.
    InPart,
}

impl VHost {
    /// Moves one batch of the messages that are leaving `queue`.
    pub(super) fn move_departures(&self, queue: &Arc<Queue>, mover: &mut Mover) -> io::Result<Moved> {
        let ((batch, requests), settings) = queue.update(|step| (step.next_departures(), step.settings().clone()));
        if settings.dead_letter.is_none() && !queue.holds_delayed {
            // The policy that named the exchange has been cleared since.
            queue.update(|step| {
                batch.iter().for_each(|departure| step.settle(departure.run));
                step.departed(&batch, &[]);
            });
            return Ok(Moved::Freely);
        }
        let blocks = requests.into_iter().map(|request| queue.open(request).map(|opened| (opened.block, opened)));
        let blocks = blocks.collect::<io::Result<_>>().inspect_err(|_| queue.update(|step| step.postpone(&batch)))?;
        let services = self.services();
        let unix_seconds = services.clock.to_unix(services.clock.now()) / 1_000_000;
        let (dead_letter, at_least_once) = (settings.dead_letter, settings.at_least_once);
        let outbound = Outbound { queue, dead_letter, at_least_once, unix_seconds, batch: &batch, blocks };

        let later = outbound.route(&self.topology(), mover);
        let sender = if queue.holds_delayed { Sender::Delay } else { Sender::Queue };
        let (unplaced, receipt) = mover.staged.commit(services, queue, sender);
        let mut left = self.keep_undeliverable(&outbound, unplaced, mover);
        let moved = match (left.is_empty(), receipt.outruns_paging) {
            (false, _) => Moved::InPart,
            (true, true) => Moved::AheadOfPaging,
            (true, false) => Moved::Freely,
        };
        left.extend(later);
        queue.update(|step| {
            for Departure { run, .. } in &batch {
                step.put_back(run.with_mask(run.mask & outbound.blocks[&run.block].unreadable.word(run.word)));
            }
            step.departed(&batch, &left);
        });
        Ok(moved)
    }
}
