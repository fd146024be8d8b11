//! A block: up to 1,024 messages of one priority, in memory, on disk or both, and which of them are left.
//!
//! A message is *live* until it is settled. A live one is *ready*, *waiting* for a retry, or *taken*: by a
//! consumer, or by a move to another queue. A block that nobody has touched needs no bitmaps.

use std::ops::Range;
use std::sync::Arc;

use crate::clock::{Micros, NEVER};
use crate::store::{Arrival, BlockId, BlockImage, Directory, Entry, Extent, Fate, Mark, Place, Records, Run, Slot};

pub const MOST_MESSAGES: usize = 1024;

/// Roughly what a message takes on disk besides its body.
const OVERHEAD_BYTES: u32 = 64;

/// How many deadlines ahead a block on disk looks, when its directory is read.
const LOOK_AHEAD: usize = 32;

/// The state of 64 messages.
#[derive(Clone, Copy, Default)]
pub struct Word {
    pub live: u64,
    pub ready: u64,
    /// Those that must survive a restart.
    pub durable: u64,
    pub redelivered: u64,
}

#[derive(Default)]
struct Detail {
    words: Vec<Word>,
    /// By ascending index.
    marks: Vec<Mark>,
    /// Body lengths, kept while messages are taken from a block that is not in memory.
    sizes: Vec<u32>,
    waiting: u16,
    /// By ascending index, where to read each live message whose deadline is before `slots_until`. With these a
    /// block on disk meets its next few deadlines without its directory being read again.
    slots: Vec<Slot>,
    slots_until: Micros,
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

    pub fn waiting(&self) -> u16 {
        self.detail.as_ref().map_or(0, |detail| detail.waiting)
    }

    pub fn taken(&self) -> u16 {
        self.live - self.ready - self.waiting()
    }

    pub fn marks(&self) -> &[Mark] {
        self.detail.as_ref().map_or(&[], |detail| &detail.marks)
    }

    #[inline]
    pub fn word(&self, word: u8) -> Word {
        let all_if = |condition: bool| if condition { u64::MAX } else { 0 };
        let state = match &self.detail {
            Some(detail) => detail.words.get(usize::from(word)).copied().unwrap_or_default(),
            None => {
                let all = bits(word.into(), &(0..self.len()));
                Word { live: all, ready: all, durable: all & all_if(self.durable > 0), redelivered: 0 }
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
            None if !sizes.is_empty() => run.indexes().map(|index| sizes[index]).sum(),
            None => {
                let marked = |index| self.mark(index).map(|mark| mark.body_len);
                run.indexes()
                    .filter_map(|index| self.slot(index).map(|slot| slot.body_len).or_else(|| marked(index)))
                    .sum()
            }
        }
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

    /// Makes taken messages ready again.
    pub fn restore(&mut self, run: Run, redelivered: bool) {
        let word = self.word_mut(run);
        let run = run.with_mask(run.mask & word.live & !word.ready);
        word.ready |= run.mask;
        word.redelivered |= if redelivered { run.mask } else { 0 };
        self.ready += run.count() as u16;
        self.ready_bytes += self.bytes_of(run);
        self.watch_deadlines(run);
    }

    fn watch_deadlines(&mut self, run: Run) {
        if self.has_deadlines {
            // Without the records, have the block swept now, which finds its next deadline.
            let soonest = |records: &Arc<Records>| run.indexes().map(|index| records.entries()[index].deadline).min();
            self.due = self.due.min(self.records.as_ref().map_or(Some(0), soonest).unwrap_or(NEVER));
        }
    }

    pub fn mark(&self, index: usize) -> Option<&Mark> {
        self.marks().binary_search_by_key(&index, |mark| mark.index.into()).ok().map(|at| &self.marks()[at])
    }

    /// Notes what is known of a message, and changes nothing else.
    pub fn set_mark(&mut self, mark: Mark) {
        let marks = &mut self.detail().marks;
        match marks.binary_search_by_key(&mark.index, |mark| mark.index) {
            Ok(at) => marks[at] = mark,
            Err(at) => marks.insert(at, mark),
        }
    }

    /// Has a taken message, whose mark says so, wait until `retry_at`.
    pub fn hold(&mut self, run: Run, retry_at: Micros) {
        self.detail().waiting += 1;
        self.due = self.due.min(retry_at);
        self.watch_deadlines(run);
    }

    /// Makes ready each waiting message whose mark `is_over`.
    fn wake(&mut self, block: BlockId, is_over: impl Fn(&Self, usize, Micros) -> bool) {
        for at in 0..if self.waiting() > 0 { self.marks().len() } else { 0 } {
            let Mark { index, fate, .. } = self.marks()[at];
            if matches!(fate, Fate::RetryAt(time) if is_over(self, index.into(), time)) {
                let detail = self.detail();
                detail.marks[at].fate = Fate::Requeued;
                detail.waiting -= 1;
                self.restore(Run::single(block, index.into()), true);
            }
        }
    }

    fn slots(&self) -> &[Slot] {
        self.detail.as_ref().map_or(&[], |detail| &detail.slots)
    }

    pub fn slot(&self, index: usize) -> Option<&Slot> {
        self.slots().binary_search_by_key(&index, |slot| slot.index.into()).ok().map(|at| &self.slots()[at])
    }

    /// Every deadline before this is known without reading anything.
    pub fn known_until(&self) -> Micros {
        match &self.detail {
            _ if self.records.is_some() || !self.has_deadlines => NEVER,
            detail => detail.as_ref().map_or(0, |detail| detail.slots_until),
        }
    }

    /// Learns from its directory the deadlines up to `horizon`, and the next few.
    pub fn look_ahead(&mut self, directory: &Directory, horizon: Micros) {
        let live: Vec<_> = (0..self.word_count()).map(|word| self.word(word).live).collect();
        let is_live = |slot: &Slot| live[usize::from(slot.index) / 64] >> (slot.index % 64) & 1 == 1;
        let deadlines = directory.slots().filter(is_live).map(|slot| slot.deadline);
        let mut later: Vec<_> = deadlines.filter(|deadline| *deadline > horizon).collect();
        let until = if later.len() > LOOK_AHEAD { *later.select_nth_unstable(LOOK_AHEAD).1 } else { NEVER };
        let detail = self.detail();
        detail.slots_until = detail.slots_until.max(until);
        detail.slots = directory.slots().filter(|slot| slot.deadline < detail.slots_until && is_live(slot)).collect();
    }

    /// Ends the retry waits that are over, and takes the messages whose deadline is not after `horizon`, which must
    /// be before [`Block::known_until`].
    pub fn sweep(&mut self, block: BlockId, horizon: Micros, expired: &mut Vec<(Micros, BlockId, u16)>) {
        self.wake(block, |this, index, retry_at| retry_at.min(this.deadline(index)) <= horizon);
        let still_waiting = self.marks().iter().filter_map(|mark| match mark.fate {
            Fate::RetryAt(time) => Some(time.min(self.deadline(mark.index.into()))),
            _ => None,
        });
        let mut due = still_waiting.fold(self.known_until(), Micros::min);
        let mut over = [0_u64; MOST_MESSAGES / 64];
        let mut judge = |index: usize, deadline: Micros| {
            if deadline > horizon {
                due = due.min(deadline);
            } else {
                over[index / 64] |= 1 << (index % 64);
                expired.push((deadline, block, index as u16));
            }
        };
        match &self.records {
            _ if !self.has_deadlines => {}
            Some(records) => {
                let ready = self.runs(block, |word| word.ready).flat_map(Run::indexes);
                ready.for_each(|index| judge(index, records.entries()[index].deadline));
            }
            None => {
                let is_ready = |slot: &&Slot| self.word((slot.index / 64) as u8).ready >> (slot.index % 64) & 1 == 1;
                self.slots().iter().filter(is_ready).for_each(|slot| judge(slot.index.into(), slot.deadline));
            }
        }
        self.due = due;
        (0..).zip(over).filter(|(_, mask)| *mask != 0).for_each(|(word, mask)| self.take(Run { block, word, mask }));
    }

    /// A message's deadline, if it is before [`Block::known_until`].
    fn deadline(&self, index: usize) -> Micros {
        match &self.records {
            Some(records) => records.entries()[index].deadline,
            None => self.slot(index).map_or(NEVER, |slot| slot.deadline),
        }
    }

    /// Must come before messages are taken from a block that may not be in memory.
    pub fn learn_sizes(&mut self, entries: &[Entry]) {
        if self.records.is_none() && self.detail().sizes.is_empty() {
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

    /// Repeats a settlement from the journal, during which every live message is ready and durable.
    pub fn replay(&mut self, settled: Settled) {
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
        (word.live, word.ready, word.durable) =
            (word.live & !run.mask, word.ready & !run.mask, word.durable & !run.mask);
        self.live -= run.count() as u16;
        self.ready -= (before.ready & run.mask).count_ones() as u16;
        self.durable -= (before.durable & run.mask).count_ones() as u16;
        let Detail { marks, waiting, .. } = self.detail();
        let in_word = |word: u8| marks.partition_point(|mark| mark.index < u16::from(word) * 64);
        for mark in
            marks.extract_if(in_word(run.word)..in_word(run.word + 1), |mark| run.mask >> (mark.index % 64) & 1 == 1)
        {
            *waiting -= u16::from(matches!(mark.fate, Fate::RetryAt(_)) && before.ready >> (mark.index % 64) & 1 == 0);
        }
    }

    /// Settles all that is not taken, without reading the block.
    pub fn purge(&mut self, block: BlockId, mut report: impl FnMut(Settled)) {
        self.wake(block, |_, _, _| true);
        let kept: u32 = self.runs(block, |word| word.durable & !word.ready).map(|run| self.bytes_of(run)).sum();
        // The lengths of single messages may be unknown, so the first durable run answers for all.
        let mut durable_bytes = self.durable_bytes.saturating_sub(kept);
        self.live_bytes = self.live_bytes.saturating_sub(std::mem::take(&mut self.ready_bytes));
        for run in self.runs(block, |word| word.ready).collect::<Vec<_>>() {
            let durable = run.with_mask(run.mask & self.word(run.word).durable);
            let body_bytes = if durable.mask == 0 { 0 } else { std::mem::take(&mut durable_bytes) };
            self.remove(run, [0, 0, body_bytes]);
            report(Settled { run: durable, body_bytes });
        }
    }

    /// Drops what the block no longer needs to know.
    #[inline]
    pub fn tidy(&mut self) {
        if self.ready == 0 && self.waiting() == 0 {
            self.due = NEVER;
        }
        let needs_sizes = self.records.is_none() && self.taken() > 0;
        if let Some(detail) = self.detail.as_mut().filter(|detail| !needs_sizes && !detail.sizes.is_empty()) {
            detail.sizes = Vec::new();
        }
    }

    fn weight(&self) -> u32 {
        self.live_bytes.saturating_add(u32::from(self.live) * OVERHEAD_BYTES)
    }

    /// An estimate of how many bytes of its extent are still needed.
    pub fn needed_on_disk(&self) -> u64 {
        let len = self.extent.as_ref().map_or(0, |extent| u64::from(extent.place().len));
        len.min(len * u64::from(self.weight()) / u64::from(self.stored_weight.max(1)))
    }

    pub fn set_extent(&mut self, extent: Extent) {
        self.stored_weight = self.weight();
        self.extent = Some(extent);
    }

    /// Notes that `records` have been written again, and returns the extent that the block had before.
    pub fn relocate(&mut self, extent: Extent, records: &Records) -> Option<Extent> {
        if !self.slots().is_empty() {
            self.learn_sizes(records.entries());
        }
        if let Some(detail) = &mut self.detail {
            (detail.slots, detail.slots_until) = Default::default();
        }
        let before = self.extent.take();
        self.set_extent(extent);
        before
    }

    pub fn load(&mut self, records: Arc<Records>) {
        self.records = Some(records);
        self.just_loaded = true;
    }

    /// Lets go of the records, if they are on disk.
    pub fn evict(&mut self) -> Option<Arc<Records>> {
        let records = self.records.take_if(|_| self.extent.is_some())?;
        if self.taken() > 0 {
            self.learn_sizes(records.entries());
        }
        Some(records)
    }

    /// The block as a restart must find it: its durable messages, all ready. `place` is blank until it is stored.
    pub fn image(&self, id: BlockId) -> BlockImage {
        let word = |n| self.word(n);
        let words = (0..self.word_count()).map(word).map(|word| (word.durable, word.redelivered | !word.ready));
        let is_durable = |mark: &&Mark| word((mark.index / 64) as u8).durable >> (mark.index % 64) & 1 == 1;
        BlockImage {
            id,
            place: self.extent.as_ref().map_or_else(Place::default, Extent::place),
            len: self.len,
            body_bytes: self.durable_bytes,
            born: self.born,
            due: if self.has_deadlines && self.taken() > 0 { 0 } else { self.due },
            redelivered: self.all_redelivered,
            words: if self.detail.is_some() { words.collect() } else { Vec::new() },
            marks: self.marks().iter().filter(is_durable).copied().collect(),
        }
    }

    pub fn from_image(image: BlockImage, extent: Extent) -> Self {
        let word = |&(live, redelivered): &(u64, u64)| Word { live, ready: live, durable: live, redelivered };
        let words: Vec<_> = image.words.iter().map(word).collect();
        let live =
            if words.is_empty() { image.len } else { words.iter().map(|word| word.live.count_ones() as u16).sum() };
        let mut block = Self {
            detail: (!words.is_empty()).then(|| Box::new(Detail { words, marks: image.marks, ..Detail::default() })),
            due: image.due,
            born: image.born,
            live_bytes: image.body_bytes,
            ready_bytes: image.body_bytes,
            durable_bytes: image.body_bytes,
            len: image.len,
            live,
            ready: live,
            durable: live,
            all_redelivered: image.redelivered,
            has_deadlines: image.due != NEVER,
            ..Self::default()
        };
        block.set_extent(extent);
        if live < image.len {
            block.stored_weight = image.place.len;
        }
        block
    }

    pub fn has_been_through_a_crash(&self) -> bool {
        self.all_redelivered
    }

    /// After a crash nothing says what was delivered, so everything may have been.
    pub fn assume_delivered(&mut self) {
        self.all_redelivered = true;
    }
}
