//! Moving on the messages that leave a queue by themselves: dead letters, and delayed messages that have come due.

use std::io;
use std::sync::Arc;

use foldhash::HashMap;

use super::{Actor, Move, Topology, UNDELIVERABLE, VHost, ttl_of};
use crate::clock::NEVER;
use crate::queue::death::{Death, DeathReason, would_cycle};
use crate::queue::settings::DeadLetter;
use crate::queue::spec::QueueSpec;
use crate::queue::{Departure, Opened, Queue, Sender};
use crate::routing::{self, DELAY_HEADER, Origin, Scratch, delay_ms, elapsed_delay};
use crate::store::{BlockId, Envelope, Message, Run, Slot};
use crate::wire::Properties;

/// Buffers that a worker keeps from one batch to the next.
#[derive(Default)]
pub struct Mover {
    staged: Move,
    properties: Vec<u8>,
    scratch: Scratch,
}

/// One batch on its way out of a queue.
struct Exit<'a> {
    queue: &'a Arc<Queue>,
    /// Absent when the queue is a delayed exchange's holder.
    dead_letter: Option<DeadLetter>,
    unix_seconds: u64,
    batch: &'a [Departure],
    blocks: HashMap<BlockId, Opened>,
}

impl Exit<'_> {
    /// Each message with its place, why it leaves, and the flags that it takes along.
    fn messages(&self) -> impl Iterator<Item = (Run, DeathReason, Message<'_>)> {
        let readable =
            self.batch.iter().filter_map(|departure| Some((departure, self.blocks.get(&departure.run.block)?)));
        readable.flat_map(|(departure, block)| {
            block.intact(departure.run).indexes().map(move |index| {
                let (run, (mut message, deadline)) = (Run::single(departure.run.block, index), block.get(index));
                message.envelope.persistent |= departure.durable & run.mask != 0;
                message.envelope.redelivered |= departure.may_be_repeated(deadline);
                (run, departure.reason, message)
            })
        })
    }

    /// The message as it leaves. Its properties are written to `buffer`.
    #[inline]
    fn rewrite<'m>(&'m self, reason: DeathReason, old: Envelope<'m>, buffer: &'m mut Vec<u8>) -> Envelope<'m> {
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
            properties: buffer,
            ..old
        }
    }

    /// Stages the messages, and returns those that must wait for the next batch because the rest fan out so widely.
    fn route(&self, topology: &Topology, Mover { staged, properties, scratch }: &mut Mover) -> Vec<(Run, DeathReason)> {
        let (exchange, origin) = match &self.dead_letter {
            Some(dead_letter) => (dead_letter.exchange.as_bytes(), Origin::Broker),
            None => (self.queue.name().as_bytes(), Origin::Released),
        };
        let mut messages = self.messages();
        while !staged.is_heavy()
            && let Some((run, reason, message)) = messages.next()
        {
            let envelope = self.rewrite(reason, message.envelope, properties);
            let properties = &Properties::trusted(envelope.properties);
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

impl VHost {
    /// Moves one batch of the messages that are leaving `queue`.
    pub(super) fn move_departures(&self, queue: &Arc<Queue>, mover: &mut Mover) -> io::Result<()> {
        let (batch, dead_letter) = {
            let mut state = queue.lock();
            (state.next_departures(), state.settings().dead_letter.clone())
        };
        if dead_letter.is_none() && !queue.holds_delayed {
            // The policy that named the exchange has been cleared since.
            let mut state = queue.lock();
            batch.iter().for_each(|departure| state.settle(departure.run));
            state.departed(&batch, &[]);
            return Ok(());
        }
        let blocks = open_blocks(queue, &batch).inspect_err(|_| queue.lock().postpone(&batch))?;
        let services = self.services();
        let unix_seconds = services.clock.to_unix(services.clock.now()) / 1_000_000;
        let sender = if queue.holds_delayed { Sender::Publisher } else { Sender::Queue };
        let exit = Exit { queue, dead_letter, unix_seconds, batch: &batch, blocks };

        let left = exit.route(&self.topology(), mover);
        let (mut unplaced, _) = mover.staged.commit(services, queue, sender);
        while !unplaced.is_empty() {
            unplaced = self.keep_undeliverable(&exit, unplaced, mover);
        }
        queue.lock().departed(&batch, &left);
        Ok(())
    }

    /// Returns those that it could not keep, which happens only if the queue for them was deleted just then.
    fn keep_undeliverable(&self, exit: &Exit, unplaced: Vec<Run>, mover: &mut Mover) -> Vec<Run> {
        let declare = || self.edit()?.declare_queue(QueueSpec::new(UNDELIVERABLE), false, Actor::OPERATOR);
        let existing = self.queue(UNDELIVERABLE, Actor::OPERATOR);
        let Ok(keeper) = existing.or_else(|_| declare().map(|(queue, _)| queue)) else { return Vec::new() };
        if exit.queue.lock().may_warn() {
            let (name, vhost) = (exit.queue.name(), &self.name);
            match &exit.dead_letter {
                Some(DeadLetter { exchange, .. }) => tracing::warn!(
                    "dead letters of queue '{name}' in vhost '{vhost}' reach no queue through exchange '{exchange}', \
                     and are kept in {UNDELIVERABLE}"
                ),
                None => tracing::warn!(
                    "delayed messages of exchange '{name}' in vhost '{vhost}' reach no queue, and are kept in {UNDELIVERABLE}"
                ),
            }
        }
        let mut unplaced = unplaced.into_iter().peekable();
        for (run, reason, message) in exit.messages().filter(|(run, ..)| unplaced.next_if_eq(run).is_some()) {
            let envelope = exit.rewrite(reason, message.envelope, &mut mover.properties);
            mover.staged.add(run, &envelope, message.body, NEVER, [&keeper].into_iter());
        }
        mover.staged.commit(self.services(), exit.queue, Sender::Queue).0
    }
}

/// Reads from each block just the messages of the batch, or all of it where their slots are not known.
fn open_blocks(queue: &Arc<Queue>, batch: &[Departure]) -> io::Result<HashMap<BlockId, Opened>> {
    let mut by_block: Vec<_> = batch.iter().collect();
    by_block.sort_by_key(|departure| departure.run.block);
    let open = |departures: &[&Departure]| {
        let slots: Option<Vec<&[Slot]>> = departures.iter().map(|departure| departure.slots.as_deref()).collect();
        let mut slots = slots.map(|slots| slots.concat());
        slots.iter_mut().for_each(|slots| slots.sort_unstable_by_key(|slot| slot.index));
        let Departure { run, contents, .. } = departures[0];
        Ok(queue.open(run.block, contents, slots.as_deref())?.map(|opened| (run.block, opened)))
    };
    by_block.chunk_by(|a, b| a.run.block == b.run.block).map(open).filter_map(Result::transpose).collect()
}
