//! A block: up to 1,024 messages of one priority, and what has become of them.
//!
//! Each part has one job: [`Status`] says where each message stands, [`Contents`] where its bytes are, [`Deliveries`]
//! how often it came back, and `Deadlines` when the block is next due. A block keeps them in step.

mod apply;
pub(super) mod check;
mod contents;
mod deadlines;
mod deliveries;
mod image;
mod paging;
mod status;
#[cfg(test)]
mod tests;

use self::contents::Contents;
use self::deadlines::{AT_ONCE, Deadlines};
pub use self::deadlines::{Directories, Prefetch};
use self::deliveries::Deliveries;
pub use self::paging::{Request, Unsaved};
pub use self::status::{Counts, Durability, Word};
use self::status::{Stage, Status};
use crate::clock::{Micros, NEVER};
use crate::store::{BlockId, DeliveryState, Mask, Run, Span};

/// Roughly what a message takes besides its body.
pub const OVERHEAD_BYTES: u32 = 64;

#[derive(Default)]
pub struct Block {
    status: Status,
    contents: Contents,
    deliveries: Deliveries,
    deadlines: Deadlines,
    /// The messages that could not be read. Only this node knows of them, and the journal never hears of it.
    unreadable: Option<Box<Unreadable>>,
    /// When its first message was published.
    born: Micros,
    /// The journal says that the messages below this index may have been delivered.
    frontier: u16,
    /// The messages below this index can be sent at once, as what makes them count as delivered is committed.
    cleared: u16,
    pub(super) imaging: Imaging,
    /// It has been read from disk since memory was last short. It is spared once, or it might never be delivered.
    pub just_loaded: bool,
}

#[derive(Default)]
struct Unreadable {
    messages: Mask,
    /// No less than their bodies.
    bytes: u32,
}

/// How the checkpoints on disk stand with a block or an index page.
#[derive(Clone, Copy, Default)]
pub(super) struct Imaging {
    pub is_in_checkpoint: bool,
    pub has_changed: bool,
    /// The checkpoints have the pieces that start below this index.
    pieces_below: u16,
}

/// Taken messages that one change can cover, since they have the same durability and delivery state.
pub struct Alike {
    pub run: Run,
    pub durability: Durability,
    pub body_bytes: u32,
    pub delivery_count: u32,
}

impl Block {
    #[inline]
    pub fn len(&self) -> usize {
        self.status.len()
    }

    /// Unreadable messages count here at the stage that they have.
    #[inline]
    pub fn counts(&self) -> &Counts {
        self.status.counts()
    }

    #[inline]
    pub fn word(&self, word: u8) -> Word {
        self.status.word(word)
    }

    pub fn mask(&self, pick: impl Fn(Word) -> u64) -> Mask {
        self.status.mask(pick)
    }

    #[inline]
    pub fn contents(&self) -> &Contents {
        &self.contents
    }

    pub fn states(&self) -> &[DeliveryState] {
        self.deliveries.all()
    }

    #[inline]
    pub fn delivery_count(&self, index: usize) -> u32 {
        if self.deliveries.all().is_empty() { 0 } else { self.deliveries.delivery_count(index) }
    }

    #[inline]
    pub fn frontier(&self) -> usize {
        self.frontier.into()
    }

    pub fn is_live(&self, index: usize) -> bool {
        self.word((index / 64) as u8).live >> (index % 64) & 1 == 1
    }

    #[inline]
    pub fn set_aside_in(&self, word: u8) -> u64 {
        self.unreadable.as_ref().map_or(0, |unreadable| unreadable.messages.word(word))
    }

    /// The live messages that could not be read.
    pub fn set_aside(&self) -> Mask {
        self.unreadable
            .as_ref()
            .map_or_else(Mask::default, |_| Mask::from_words(|n| self.set_aside_in(n) & self.word(n).live))
    }

    /// The messages that can be delivered.
    pub fn ready(&self) -> Mask {
        self.mask(|word| word.ready).without(&self.set_aside())
    }

    /// The first of those.
    #[inline]
    pub fn head(&self, block: BlockId) -> Option<Run> {
        let ready = |word| Run { block, word, mask: self.word(word).ready & !self.set_aside_in(word) };
        (0..self.status.word_count()).map(ready).find(|run| run.mask != 0)
    }

    /// The front of `run` that lies in one span in memory, if its first message is in memory.
    #[inline]
    pub fn resident_part(&self, run: Run) -> Option<(Run, &Span)> {
        self.contents.span_of(run.start()).map(|span| (run.within(&span.indexes()), span))
    }

    /// When the next message to be delivered was published. If it is on disk, when the block's first was.
    pub fn head_published_at(&self) -> Micros {
        let in_memory = self.head(0).and_then(|head| self.resident_part(head));
        in_memory.map_or(self.born, |(run, span)| span.records.get(run.start() - span.first).envelope.published_at)
    }

    /// The first of the taken messages in `run`, with those that are like it.
    #[inline]
    pub fn first_alike(&self, run: Run) -> Option<Alike> {
        let word = self.word(run.word);
        let mut run = Some(run.with_mask(run.mask & word.taken())).filter(|run| run.mask != 0)?;
        let first = run.first(1).mask;
        let (durability, mut delivery_count) = (Durability::when(word.durable & first != 0), 0);
        run.mask &= word.of(durability);
        if !self.deliveries.all().is_empty() {
            for state in self.deliveries.of(run) {
                if state.mask & first == 0 {
                    run.mask &= !state.mask;
                } else {
                    (run.mask, delivery_count) = (run.mask & state.mask, state.delivery_count);
                }
            }
        }
        Some(Alike { run, durability, body_bytes: self.contents.body_bytes(run), delivery_count })
    }

    /// Takes ready messages that are in memory, or whose lengths have been noted.
    #[inline]
    pub fn take(&mut self, run: Run) {
        self.status.shift(run, Stage::Ready, Stage::Taken, self.contents.body_bytes(run));
    }

    /// Takes those of `run` that are ready, wherever they are now. `body_len` is from when they were read.
    pub fn take_read(&mut self, run: Run, body_len: impl Fn(usize) -> u32) -> Run {
        let run = run.with_mask(run.mask & self.word(run.word).ready).without(self.set_aside_in(run.word));
        if run.mask != 0 {
            run.indexes().for_each(|index| self.contents.note_length(index, body_len(index)));
            self.take(run);
        }
        run
    }

    /// Returns taken messages to the stage at which a follower has them.
    pub fn release(&mut self, mut run: Run) {
        while let Some(Alike { run: part, body_bytes, .. }) = self.first_alike(run) {
            let is_leaving = self.deliveries.of(part).any(DeliveryState::holds_back);
            self.status.shift(part, Stage::Taken, if is_leaving { Stage::Waiting } else { Stage::Ready }, body_bytes);
            self.deadlines.due = if is_leaving { AT_ONCE } else { self.deadlines.due.min(self.deadlines.deferred) };
            run = run.without(part.mask);
        }
    }

    /// Notes that a client has been sent these taken messages.
    #[inline]
    pub fn note_delivered(&mut self, run: Run) {
        self.status.note_delivered(run);
    }

    /// Whether the durable messages of `run` can be sent without waiting for the journal.
    #[inline]
    pub fn is_cleared(&self, run: Run) -> bool {
        run.end() <= self.cleared.into() || self.word(run.word).durable & run.mask == 0
    }

    /// Whether every durable message below `index` is.
    #[inline]
    pub fn is_cleared_below(&self, index: usize) -> bool {
        index <= self.cleared.into()
    }

    /// Clears the messages below `index`, as far as the frontier allows.
    #[inline]
    pub fn set_cleared(&mut self, index: usize) {
        self.cleared = self.frontier.min(index as u16);
    }

    /// For a new leader, which cannot know what the last one delivered before the frontier.
    pub(super) fn assume_delivered(&mut self) {
        self.status.assume_delivered_below(self.frontier);
    }

    /// How many of the ready and waiting messages are unreadable, and the ready bytes without them.
    #[inline]
    pub(super) fn unreadable_share(&self) -> ([u16; 2], u32) {
        let Some(unreadable) = &self.unreadable else { return ([0; 2], self.counts().ready_bytes) };
        let count = |pick: fn(Word) -> u64| self.mask(pick).among(&unreadable.messages).count();
        // Their lengths may be what cannot be read. Counting too few bytes never makes a length limit drop a message.
        let ready_bytes = self.counts().ready_bytes - unreadable.bytes.min(self.counts().ready_bytes);
        ([count(|word| word.ready) as u16, count(|word| word.waiting) as u16], ready_bytes)
    }

    /// The memory that it takes apart from its messages.
    #[inline]
    pub(super) fn footprint(&self) -> u64 {
        (size_of::<Self>() + self.status.footprint() + self.contents.footprint() + self.deliveries.footprint()) as u64
    }

    /// Drops what it no longer needs to know.
    #[inline]
    pub(super) fn tidy(&mut self) {
        if self.counts().taken() == 0 {
            self.deadlines.deferred = NEVER;
        }
        self.contents.forget_lengths(|word| self.status.word(word).taken() != 0);
    }
}
