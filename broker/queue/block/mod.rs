//! A block: up to 1,024 messages of one priority, in memory, on disk or both, and which of them are left.
//!
//! A message is *live* until it is settled. A live one is *ready*, *waiting* for a retry, or *taken*: by a
//! consumer, or by a move to another queue. A block that nobody has touched needs no bitmaps.

mod deadlines;
mod marks;
mod stored;

use std::ops::Range;
use std::sync::Arc;

use self::marks::Marks;
pub use self::marks::ReadMarks;
use crate::clock::{Micros, NEVER};
use crate::store::{Arrival, BlockId, Entry, Extent, Records, Run, Slot};

pub const MOST_MESSAGES: usize = 1024;
/// Roughly what a message takes besides its body.
pub const OVERHEAD_BYTES: u32 = 64;

/// The state of 64 messages.
#[derive(Clone, Copy, Default)]
pub struct Word {
    pub live: u64,
    pub ready: u64,
    pub waiting: u64,
    /// Those that must survive a restart.
    pub durable: u64,
    pub redelivered: u64,
}

impl Word {
    pub fn taken(self) -> u64 {
        self.live & !self.ready & !self.waiting
    }
}

#[derive(Default)]
struct Detail {
    words: Vec<Word>,
    marks: Marks,
    /// Body lengths, kept while messages are taken from a block that is not in memory.
    sizes: Vec<u32>,
    /// By ascending index, where to read each live message whose deadline is before `slots_until`. With these a
    /// block on disk meets its next few deadlines without its directory being read again.
    slots: Vec<Slot>,
    slots_until: Micros,
    /// The messages with deadlines before this have been asked of the disk ahead of time.
    fetched_until: Micros,
}

#[derive(Default)]
pub struct Block {
    records: Option<Arc<Records>>,
    extent: Option<Extent>,
    detail: Option<Box<Detail>>,
    /// Nothing in the block expires or comes due before this.
    pub due: Micros,
    /// When its first message was published.
    pub born: Micros,
    pub live_bytes: u32,
    pub ready_bytes: u32,
    durable_bytes: u32,
    /// [`Block::weight`] when the block was written.
    stored_weight: u32,
    len: u16,
    pub live: u16,
    pub ready: u16,
    pub waiting: u16,
    pub durable: u16,
    all_redelivered: bool,
    has_deadlines: bool,
    /// Read from disk since memory was last short. Such a block is spared once, or it might never be delivered.
    pub just_loaded: bool,
}

/// A block's messages, or where to read them.
#[derive(Clone)]
pub enum Contents {
    Resident(Arc<Records>),
    Stored(Extent),
}

/// The durable part of what was settled, which is what the journal must hear of.
pub struct Settled {
    pub run: Run,
    pub body_bytes: u32,
}

/// The bits of word `word` that stand for the indexes in `range`.
#[inline]
pub fn bits(word: usize, range: &Range<usize>) -> u64 {
    let below = |index: usize| !u64::MAX.unbounded_shl(index.saturating_sub(word * 64) as u32);
    below(range.end) & !below(range.start)
}

impl Block {
    pub fn new() -> Self {
        Self { records: Some(Arc::default()), due: NEVER, ..Self::default() }
    }

    pub fn len(&self) -> usize {
        self.len.into()
    }

    pub fn records(&self) -> Option<&Arc<Records>> {
        self.records.as_ref()
    }

    pub fn extent(&self) -> Option<&Extent> {
        self.extent.as_ref()
    }

    pub fn contents(&self) -> Contents {
        let stored = || Contents::Stored(self.extent.clone().expect("a block leaves memory only once it is stored"));
        self.records.clone().map_or_else(stored, Contents::Resident)
    }

    pub fn taken(&self) -> u16 {
        self.live - self.ready - self.waiting
    }

    #[inline]
    pub fn word(&self, word: u8) -> Word {
        let all_if = |condition: bool| if condition { u64::MAX } else { 0 };
        let state = match &self.detail {
            Some(detail) => detail.words.get(usize::from(word)).copied().unwrap_or_default(),
            None => {
                let all = bits(word.into(), &(0..self.len()));
                Word { live: all, ready: all, durable: all & all_if(self.durable > 0), ..Word::default() }
            }
        };
        Word { redelivered: state.redelivered | all_if(self.all_redelivered), ..state }
    }

    pub fn word_count(&self) -> u8 {
        self.len.div_ceil(64) as u8
    }

    /// The non-empty runs that `pick` selects from each word.
    pub fn runs(&self, block: BlockId, pick: impl Fn(Word) -> u64) -> impl Iterator<Item = Run> {
        let run = move |word| Run { block, word, mask: pick(self.word(word)) };
        (0..self.word_count()).map(run).filter(|run| run.mask != 0)
    }

    pub fn is_live(&self, index: usize) -> bool {
        self.word((index / 64) as u8).live >> (index % 64) & 1 == 1
    }

    fn detail(&mut self) -> &mut Detail {
        if self.detail.is_none() {
            let words = (0..self.word_count()).map(|word| Word { redelivered: 0, ..self.word(word) }).collect();
            self.detail = Some(Box::new(Detail { words, ..Detail::default() }));
        }
        self.detail.as_mut().expect("just made")
    }

    fn word_mut(&mut self, run: Run) -> &mut Word {
        &mut self.detail().words[usize::from(run.word)]
    }

    /// The body bytes of messages that are in memory, taken, marked or in a slot.
    #[inline]
    pub fn bytes_of(&self, run: Run) -> u32 {
        let sizes = self.detail.as_ref().map_or(&[][..], |detail| &detail.sizes);
        match &self.records {
            Some(records) => run.indexes().map(|index| records.entries()[index].body_len).sum(),
            None => {
                let slotted = |index| self.slot(index).map(|slot| slot.body_len);
                let marked = |index| self.mark(index).map(|mark| mark.body_len);
                let len = |index: usize| sizes.get(index).copied().or_else(|| slotted(index)).or_else(|| marked(index));
                run.indexes().filter_map(len).sum()
            }
        }
    }

    /// [`Block::bytes_of`] all that `pick` selects.
    fn bytes_where(&self, pick: impl Fn(Word) -> u64) -> u32 {
        self.runs(0, pick).map(|run| self.bytes_of(run)).sum()
    }

    /// Adds messages at `arrival.index`. Replay may skip indexes, which transient messages had.
    pub fn append(&mut self, arrival: &Arrival, messages: &Records, durable: bool) {
        let added = usize::from(arrival.index)..usize::from(arrival.index + arrival.count);
        if added.start != self.len() || (self.len > 0 && durable != (self.durable > 0)) {
            self.detail();
        }
        if self.live == 0 {
            self.born = messages.get(arrival.messages().start).envelope.published_at;
        }
        let records = Arc::make_mut(self.records.as_mut().expect("only a block in memory is open"));
        (records.len()..added.start).for_each(|_| records.push_gap());
        records.extend(messages, arrival.messages(), |ttl| arrival.at.saturating_add(ttl.min(arrival.queue_ttl)));
        let sum_and_soonest = |(bytes, due), entry: &Entry| (bytes + entry.body_len, entry.deadline.min(due));
        let (bytes, due) = records.entries()[added.clone()].iter().fold((0, NEVER), sum_and_soonest);

        self.len = added.end as u16;
        self.live += arrival.count;
        self.ready += arrival.count;
        self.live_bytes += bytes;
        self.ready_bytes += bytes;
        if durable {
            self.durable += arrival.count;
            self.durable_bytes += bytes;
        }
        self.due = self.due.min(due);
        self.has_deadlines |= due != NEVER;
        if let Some(detail) = &mut self.detail {
            detail.words.resize(added.end.div_ceil(64), Word::default());
            for (n, word) in detail.words.iter_mut().enumerate().skip(added.start / 64) {
                let new = bits(n, &added);
                word.live |= new;
                word.ready |= new;
                word.durable |= if durable { new } else { 0 };
            }
        }
    }

    /// Takes ready messages.
    #[inline]
    pub fn take(&mut self, run: Run) {
        debug_assert_eq!(self.word(run.word).ready & run.mask, run.mask);
        self.word_mut(run).ready &= !run.mask;
        self.ready -= run.count() as u16;
        self.ready_bytes = self.ready_bytes.saturating_sub(self.bytes_of(run));
    }

    /// Makes taken or waiting messages ready again.
    pub fn restore(&mut self, run: Run, redelivered: bool) {
        let word = self.word_mut(run);
        let run = run.with_mask(run.mask & word.live & !word.ready);
        let woken = word.waiting & run.mask;
        (word.ready, word.waiting) = (word.ready | run.mask, word.waiting & !woken);
        word.redelivered |= if redelivered { run.mask } else { 0 };
        self.waiting -= woken.count_ones() as u16;
        self.ready += run.count() as u16;
        self.ready_bytes += self.bytes_of(run);
        self.watch_deadlines(run);
    }

    /// Must come before messages are taken from a block that may not be in memory. `entries` may be from before
    /// the block was full.
    pub fn learn_sizes(&mut self, entries: &[Entry]) {
        if self.records.is_none() && self.detail().sizes.len() < entries.len() {
            self.detail().sizes = entries.iter().map(|entry| entry.body_len).collect();
        }
    }

    /// Settles messages in any state. Those already settled are passed over.
    #[inline]
    pub fn settle(&mut self, run: Run) -> Settled {
        let word = self.word(run.word);
        let run = run.with_mask(run.mask & word.live);
        let bytes = self.bytes_of(run);
        let part =
            |mask| if run.mask & mask == run.mask { bytes } else { self.bytes_of(run.with_mask(run.mask & mask)) };
        let (ready_bytes, durable_bytes) = (part(word.ready), part(word.durable));
        self.remove(run, [bytes, ready_bytes, durable_bytes]);
        Settled { run: run.with_mask(run.mask & word.durable), body_bytes: durable_bytes }
    }

    /// Repeats a settlement from the journal, during which every live message is durable and none is taken.
    pub fn replay(&mut self, settled: Settled) {
        if self.word(settled.run.word).waiting & settled.run.mask != 0 {
            // That leaves the ready bytes too few, until a sweep reads the marks.
            self.due = 0;
        }
        self.remove(
            settled.run.with_mask(settled.run.mask & self.word(settled.run.word).live),
            [settled.body_bytes; 3],
        );
    }

    #[inline]
    fn remove(&mut self, run: Run, [live_bytes, ready_bytes, durable_bytes]: [u32; 3]) {
        self.live_bytes = self.live_bytes.saturating_sub(live_bytes);
        self.ready_bytes = self.ready_bytes.saturating_sub(ready_bytes);
        self.durable_bytes = self.durable_bytes.saturating_sub(durable_bytes);
        if run.mask == 0 {
            return;
        }
        let word = self.word_mut(run);
        let before = *word;
        [&mut word.live, &mut word.ready, &mut word.waiting, &mut word.durable]
            .into_iter()
            .for_each(|bits| *bits &= !run.mask);
        self.live -= run.count() as u16;
        self.ready -= (before.ready & run.mask).count_ones() as u16;
        self.durable -= (before.durable & run.mask).count_ones() as u16;
        self.waiting -= (before.waiting & run.mask).count_ones() as u16;
        self.remove_marks(run);
    }

    /// Settles all that is not taken, without reading the block.
    pub fn purge(&mut self, block: BlockId, mut report: impl FnMut(Settled)) {
        // The lengths of single messages may be unknown, so the first durable run answers for all.
        let mut durable_bytes = self.durable_bytes.saturating_sub(self.bytes_where(|word| word.taken() & word.durable));
        (self.live_bytes, self.ready_bytes) = (self.bytes_where(Word::taken), 0);
        for run in self.runs(block, |word| word.ready | word.waiting).collect::<Vec<_>>() {
            let durable = run.with_mask(run.mask & self.word(run.word).durable);
            let body_bytes = if durable.mask == 0 { 0 } else { std::mem::take(&mut durable_bytes) };
            self.remove(run, [0, 0, body_bytes]);
            report(Settled { run: durable, body_bytes });
        }
    }

    /// Drops what the block no longer needs to know.
    #[inline]
    pub fn tidy(&mut self) {
        if self.ready == 0 && self.waiting == 0 {
            self.due = NEVER;
        }
        self.shed_marks();
        let needs_sizes = self.records.is_none() && self.taken() > 0;
        if let Some(detail) = self.detail.as_mut().filter(|detail| !needs_sizes && !detail.sizes.is_empty()) {
            detail.sizes = Vec::new();
        }
    }
}
