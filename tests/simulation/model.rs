//! What must be true of every message, worked out from what its clients did and were told.
//!
//! Each event carries the journal position that the broker gave for it. After a crash the broker must be exactly
//! as it was at some position no earlier than the last one synced, so later events are simply struck out.

use std::collections::BTreeMap;

use leveret::clock::Micros;

/// A journal position, as a number so that [`UNCOMMITTED`] and [`TRANSIENT`] can lie past all real ones.
pub type Position = u64;

/// A change that journalled nothing holds from the start.
pub fn position(position: impl Into<Option<leveret::store::Position>>) -> Position {
    position.into().map_or(0, |position| position - leveret::store::Position::START)
}

pub const RETRY_WAIT: Micros = 20_000;
pub const DELIVERY_LIMIT: usize = 2;
pub const KEY_TTL: Micros = 150_000;

/// Queues between which a message moves, and so in exactly one of which it must be.
pub const FLOW: [&str; 7] = ["work", "bounded", "strict", "later", "due", "dead", "leveret.undeliverable"];

pub fn family(queue: &'static str) -> &'static str {
    if FLOW.contains(&queue) { "flow" } else { queue }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Event {
    /// By a publish or an operator's move. It may not leave by itself before `deadline`.
    Entered {
        queue: &'static str,
        deadline: Micros,
    },
    /// From a queue that counts deliveries.
    Requeued {
        at: Micros,
    },
    Rejected,
    Removed,
}

/// One message in one family of queues.
#[derive(Debug)]
pub struct Copy {
    pub size: usize,
    pub priority: u8,
    pub key: u32,
    /// The position from which it must survive a crash.
    pub durable_from: Position,
    pub events: Vec<(Position, Event)>,
    /// The queue from which a client last got it, and the position that had to be committed before it first did.
    pub delivered_from: Option<(&'static str, Position)>,
    /// Whether it has been delivered or has been through a crash, without which it is never marked as redelivered.
    pub may_be_marked: bool,
}

impl Copy {
    pub fn is_alive(&self) -> bool {
        self.events.last().is_some_and(|(_, event)| *event != Event::Removed)
    }

    /// Where it last entered, its deadline there, and what has happened to it since.
    pub fn stay(&self) -> (&'static str, Micros, Vec<Event>) {
        let mut since = Vec::new();
        for (_, event) in self.events.iter().rev() {
            match *event {
                Event::Entered { queue, deadline } => return (queue, deadline, since),
                other => since.push(other),
            }
        }
        unreachable!("a live message has entered somewhere")
    }

    /// Checks that it may be ready in `queue` at `now`, and returns how often it has been requeued there.
    pub fn check_place(&self, queue: &str, now: Micros) -> usize {
        assert!(self.is_alive(), "{queue} holds a message that was settled or lost: {self:?}");
        let (entered, deadline, since) = self.stay();
        let requeues = since.iter().filter(|event| matches!(event, Event::Requeued { .. })).count();
        let doomed = since.contains(&Event::Rejected) || (entered == "work" && requeues > DELIVERY_LIMIT);
        let allowed = match (entered, queue) {
            ("work", "work") => {
                !doomed
                    && !matches!(since.first(), Some(Event::Requeued { at }) if now < at + RETRY_WAIT.min(deadline - at.min(&deadline)))
            }
            ("work", "dead") => doomed || deadline <= now,
            ("strict", "strict") => !doomed,
            ("strict", "dead") => doomed,
            ("later", "due") => deadline <= now,
            ("bounded", "leveret.undeliverable") => true,
            _ => entered == queue,
        };
        assert!(allowed, "{queue} holds a message that may not be there at {now}: {self:?}");
        if queue == entered { requeues } else { 0 }
    }
}

#[derive(Default)]
pub struct Model {
    pub copies: BTreeMap<(&'static str, u32), Copy>,
    /// The keys that the queue with a key TTL has taken: from which position they are durable, and until when.
    pub timed_keys: Vec<(u32, Position, Micros)>,
    /// Each declaration and deletion of the queue that comes and goes.
    pub temporary: Vec<(Position, bool)>,
}

impl Model {
    pub fn copy(&mut self, queue: &'static str, id: u32) -> &mut Copy {
        self.copies
            .get_mut(&(family(queue), id))
            .unwrap_or_else(|| panic!("{queue} holds {id}, which it was never sent"))
    }

    pub fn alive(&self, family: &'static str) -> impl Iterator<Item = (u32, &Copy)> {
        self.copies
            .range((family, 0)..=(family, u32::MAX))
            .filter(|(_, copy)| copy.is_alive())
            .map(|((_, id), copy)| (*id, copy))
    }

    pub fn is_repeat(&self, queue: &'static str, key: u32, is_durable: bool, now: Micros) -> bool {
        // A transient original does not make a durable message a repeat.
        let counts = |durable_from: Position| durable_from != TRANSIENT || !is_durable;
        match queue {
            "once" => self.alive(queue).any(|(_, copy)| copy.key == key && counts(copy.durable_from)),
            "once-in-a-while" => {
                self.timed_keys.iter().any(|(seen, from, until)| *seen == key && counts(*from) && now < *until)
            }
            _ => false,
        }
    }

    pub fn has_temporary(&self) -> bool {
        self.temporary.last().is_some_and(|(_, exists)| *exists)
    }

    /// Gives a position to the events that were waiting for their batch to be committed.
    pub fn committed(&mut self, committed: Option<leveret::store::Position>) {
        let position = position(committed);
        let stamp = |at: &mut Position| *at = if *at == UNCOMMITTED { position } else { *at };
        for copy in self.copies.values_mut() {
            stamp(&mut copy.durable_from);
            copy.events.iter_mut().for_each(|(at, _)| stamp(at));
        }
        self.timed_keys.iter_mut().for_each(|(_, at, _)| stamp(at));
    }

    /// The broker has restarted with its journal ending at `cut`.
    pub fn restart(&mut self, cut: Position, is_clean: bool) {
        self.copies.retain(|_, copy| copy.durable_from <= cut);
        for copy in self.copies.values_mut() {
            copy.events.retain(|(position, _)| *position <= cut);
            copy.delivered_from.take_if(|(_, after)| *after > cut);
            copy.may_be_marked |= !is_clean;
        }
        self.timed_keys.retain(|(_, position, _)| *position <= cut);
        self.temporary.retain(|(position, _)| *position <= cut);
    }
}

/// The position of an event in a batch that is still being put together.
pub const UNCOMMITTED: Position = Position::MAX - 1;
/// [`Copy::durable_from`] of a transient message.
pub const TRANSIENT: Position = Position::MAX;
