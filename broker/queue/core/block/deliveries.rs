//! The delivery counts and retry waits of a block's messages. Those given back together share one entry.

use crate::store::{DeliveryState, Mask, Outcome, Run};

impl DeliveryState {
    /// Whether its messages may not be delivered.
    #[inline]
    pub fn holds_back(&self) -> bool {
        self.outcome != Outcome::Requeued
    }

    pub fn is_leaving(&self) -> bool {
        matches!(self.outcome, Outcome::Leaving(_))
    }
}

/// By ascending word. No message is in two entries, and an entry that holds messages back has one durability.
#[derive(Default)]
pub struct Deliveries(Vec<DeliveryState>);

impl Deliveries {
    #[inline]
    pub fn all(&self) -> &[DeliveryState] {
        &self.0
    }

    #[inline]
    fn span_of(&self, word: u8) -> std::ops::Range<usize> {
        self.0.partition_point(|state| state.word < word)..self.0.partition_point(|state| state.word <= word)
    }

    /// The entries that have any message of `run`.
    #[inline]
    pub fn of(&self, run: Run) -> impl Iterator<Item = &DeliveryState> {
        self.0[self.span_of(run.word)].iter().filter(move |state| state.mask & run.mask != 0)
    }

    #[inline]
    pub fn delivery_count(&self, index: usize) -> u32 {
        self.of(Run::single(0, index)).next().map_or(0, |state| state.delivery_count)
    }

    /// The messages that are held back, and the bytes of their bodies.
    pub fn held_back(&self) -> (Mask, u32) {
        let (mut mask, mut bytes) = (Mask::default(), 0);
        for state in self.0.iter().filter(|state| state.holds_back()) {
            mask.add(Run { block: 0, word: state.word, mask: state.mask });
            bytes += state.body_bytes;
        }
        (mask, bytes)
    }

    pub fn footprint(&self) -> usize {
        self.0.capacity() * size_of::<DeliveryState>()
    }

    /// Adds an entry for messages that have none. `alike` has the word's messages of the same durability.
    pub(super) fn insert(&mut self, new: DeliveryState, alike: u64) {
        // Waits are kept apart, as the deadline of one message may end its wait and must not end another's.
        let joins = |old: &&mut DeliveryState| match new.outcome {
            _ if (old.outcome, old.delivery_count) != (new.outcome, new.delivery_count) => false,
            Outcome::Requeued => true,
            Outcome::RetryAt(_) => false,
            Outcome::Leaving(_) => old.mask & alike != 0,
        };
        let span = self.span_of(new.word);
        match self.0[span.clone()].iter_mut().find(joins) {
            Some(old) => {
                old.mask |= new.mask;
                old.body_bytes += if new.holds_back() { new.body_bytes } else { 0 };
            }
            None => self.0.insert(span.end, new),
        }
    }

    /// Forgets the messages of `run`. If an entry holds them back, it must have them all, and they have `bytes`.
    #[inline]
    pub(super) fn remove(&mut self, run: Run, bytes: u32) {
        if self.0.is_empty() {
            return;
        }
        let is_emptied = |state: &mut DeliveryState| {
            if state.mask & run.mask != 0 && state.holds_back() {
                state.body_bytes -= bytes;
            }
            state.mask &= !run.mask;
            state.mask == 0
        };
        self.0.extract_if(self.span_of(run.word), is_emptied).for_each(drop);
    }

    /// Forgets these messages, among which is all or nothing of each entry that holds messages back.
    pub(super) fn remove_all(&mut self, gone: &Mask) {
        self.0.iter_mut().for_each(|state| state.mask &= !gone.word(state.word));
        self.0.retain(|state| state.mask != 0);
    }
}
