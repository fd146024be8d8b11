//! Where each of a block's messages stands, as bitmaps with their counts and bytes.

use std::ops::Range;

use crate::store::{Mask, Run, WordImage, bits};

/// Whether messages outlive a restart. Only the changes to durable ones are journalled.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Durability {
    Durable,
    Transient,
}

impl Durability {
    #[inline]
    pub fn when(is_durable: bool) -> Self {
        if is_durable { Self::Durable } else { Self::Transient }
    }
}

/// A message is *live* until it is settled, and a live one is at one of these stages.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stage {
    Ready,
    /// Its delivery state holds it back, mostly for a retry.
    Waiting,
    /// A consumer or a move has it. Only a leader takes messages, and the journal does not hear of it.
    Taken,
}

/// One bit for each of 64 messages.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Word {
    pub live: u64,
    pub ready: u64,
    pub waiting: u64,
    pub durable: u64,
    /// Those that a client has had, or may have had before a restart.
    pub delivered: u64,
}

impl Word {
    #[inline]
    pub fn taken(self) -> u64 {
        self.live & !self.ready & !self.waiting
    }

    #[inline]
    pub fn of(self, durability: Durability) -> u64 {
        if durability == Durability::Durable { self.durable } else { self.live & !self.durable }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Counts {
    pub live: u16,
    pub ready: u16,
    pub waiting: u16,
    pub durable: u16,
    /// These count bodies only.
    pub durable_bytes: u32,
    pub transient_bytes: u32,
    pub ready_bytes: u32,
}

impl Counts {
    #[inline]
    pub fn taken(&self) -> u16 {
        self.live - self.ready - self.waiting
    }

    #[inline]
    pub fn live_bytes(&self) -> u32 {
        self.durable_bytes + self.transient_bytes
    }

    #[inline]
    fn bytes_mut(&mut self, durability: Durability) -> &mut u32 {
        if durability == Durability::Durable { &mut self.durable_bytes } else { &mut self.transient_bytes }
    }
}

#[derive(Default)]
pub struct Status {
    /// Empty while all messages are ready and of one durability, as in most of a backlog.
    words: Vec<Word>,
    counts: Counts,
    len: u16,
    /// The messages below this index count as delivered, whatever their words say.
    delivered_below: u16,
}

impl Status {
    #[inline]
    pub fn len(&self) -> usize {
        self.len.into()
    }

    #[inline]
    pub fn counts(&self) -> &Counts {
        &self.counts
    }

    #[inline]
    pub fn word_count(&self) -> u8 {
        self.len.div_ceil(64) as u8
    }

    #[inline]
    pub fn word(&self, word: u8) -> Word {
        let mut bitmaps = if self.words.is_empty() {
            let all = bits(word, &(0..self.len()));
            Word { live: all, ready: all, durable: if self.counts.durable > 0 { all } else { 0 }, ..Word::default() }
        } else {
            self.words.get(usize::from(word)).copied().unwrap_or_default()
        };
        if self.delivered_below > 0 {
            bitmaps.delivered |= bits(word, &(0..self.delivered_below.into()));
        }
        bitmaps
    }

    pub fn mask(&self, pick: impl Fn(Word) -> u64) -> Mask {
        Mask::from_words(|word| if word < self.word_count() { pick(self.word(word)) } else { 0 })
    }

    /// The stage of `run`, if all its messages are live and at the same one.
    #[inline]
    pub fn stage_of(&self, run: Run) -> Option<Stage> {
        let word = self.word(run.word);
        let stages = [(word.ready, Stage::Ready), (word.taken(), Stage::Taken), (word.waiting, Stage::Waiting)];
        stages.into_iter().find(|(mask, _)| run.mask != 0 && mask & run.mask == run.mask).map(|(_, stage)| stage)
    }

    pub fn footprint(&self) -> usize {
        self.words.capacity() * size_of::<Word>()
    }

    #[inline]
    fn spell_out(&mut self) {
        if self.words.is_empty() {
            self.words = (0..self.word_count()).map(|word| self.word(word)).collect();
        }
    }

    /// Adds ready messages. The indexes that are skipped belong to transient ones, which a follower never sees.
    #[inline]
    pub(super) fn append(&mut self, added: Range<usize>, durability: Durability, bytes: u32) {
        let is_durable = durability == Durability::Durable;
        let is_uniform = added.start == self.len() && (self.len == 0 || is_durable == (self.counts.durable > 0));
        if !is_uniform || !self.words.is_empty() {
            self.spell_out();
            self.words.resize(added.end.div_ceil(64), Word::default());
            for (n, word) in self.words.iter_mut().enumerate().skip(added.start / 64) {
                let new = bits(n as u8, &added);
                word.live |= new;
                word.ready |= new;
                word.durable |= if is_durable { new } else { 0 };
            }
        }
        let (counts, count) = (&mut self.counts, added.len() as u16);
        self.len = added.end as u16;
        counts.live += count;
        counts.ready += count;
        counts.durable += if is_durable { count } else { 0 };
        counts.ready_bytes += bytes;
        *counts.bytes_mut(durability) += bytes;
    }

    /// Moves messages that are all at the stage `from`, and whose bodies add up to `bytes`.
    #[inline]
    pub(super) fn shift(&mut self, run: Run, from: Stage, to: Stage, bytes: u32) {
        debug_assert_eq!(self.stage_of(run), Some(from));
        self.spell_out();
        let (word, counts, count) = (&mut self.words[usize::from(run.word)], &mut self.counts, run.count() as u16);
        match from {
            Stage::Ready => {
                word.ready &= !run.mask;
                counts.ready -= count;
                counts.ready_bytes -= bytes;
            }
            Stage::Waiting => {
                word.waiting &= !run.mask;
                counts.waiting -= count;
            }
            Stage::Taken => {}
        }
        match to {
            Stage::Ready => {
                word.ready |= run.mask;
                counts.ready += count;
                counts.ready_bytes += bytes;
            }
            Stage::Waiting => {
                word.waiting |= run.mask;
                counts.waiting += count;
            }
            Stage::Taken => {}
        }
    }

    /// Settles messages that are all at the stage `from` and of one durability.
    #[inline]
    pub(super) fn remove(&mut self, run: Run, from: Stage, durability: Durability, bytes: u32) {
        if from != Stage::Taken {
            self.shift(run, from, Stage::Taken, bytes);
        }
        let (word, counts, count) = (&mut self.words[usize::from(run.word)], &mut self.counts, run.count() as u16);
        word.live &= !run.mask;
        word.durable &= !run.mask;
        counts.live -= count;
        counts.durable -= if durability == Durability::Durable { count } else { 0 };
        *counts.bytes_mut(durability) -= bytes;
    }

    /// Settles messages of one durability, whatever their stages, and leaves `kept_bytes` of it. The caller then
    /// [sets the ready bytes](Status::set_ready_bytes).
    pub(super) fn remove_all(&mut self, gone: &Mask, durability: Durability, kept_bytes: u32) {
        if !gone.is_empty() {
            self.spell_out();
        }
        for (n, word) in self.words.iter_mut().enumerate() {
            for bitmap in [&mut word.live, &mut word.ready, &mut word.waiting, &mut word.durable] {
                *bitmap &= !gone.word(n as u8);
            }
        }
        *self.counts.bytes_mut(durability) = kept_bytes;
        self.counts = self.recount();
    }

    pub(super) fn set_ready_bytes(&mut self, bytes: u32) {
        self.counts.ready_bytes = bytes;
    }

    /// The counts as the bitmaps give them.
    pub(super) fn recount(&self) -> Counts {
        let count = |pick: fn(Word) -> u64| self.mask(pick).count() as u16;
        Counts {
            live: count(|word| word.live),
            ready: count(|word| word.ready),
            waiting: count(|word| word.waiting),
            durable: count(|word| word.durable),
            ..self.counts
        }
    }

    /// For taken messages.
    #[inline]
    pub(super) fn note_delivered(&mut self, run: Run) {
        self.words[usize::from(run.word)].delivered |= run.mask;
    }

    pub(super) fn assume_delivered_below(&mut self, index: u16) {
        self.delivered_below = self.delivered_below.max(index.min(self.len));
    }

    pub(super) fn set_delivered(&mut self, messages: &Mask) {
        self.delivered_below = 0;
        if !messages.is_empty() {
            self.spell_out();
        }
        self.words.iter_mut().enumerate().for_each(|(n, word)| word.delivered = messages.word(n as u8));
    }

    /// No words are needed where all messages are durable and `frontier` covers every delivery.
    pub(super) fn image(&self, frontier: u16) -> Vec<WordImage> {
        let past_frontier = self.mask(|word| word.delivered).within(&(frontier.into()..self.len()));
        if self.counts.durable == self.len && past_frontier.is_empty() {
            return Vec::new();
        }
        let image = |n| {
            let word = self.word(n);
            let transient = word.of(Durability::Transient);
            WordImage { durable: word.durable, transient, delivered: past_frontier.word(n) & word.live }
        };
        (0..self.word_count()).map(image).collect()
    }

    /// All its messages are ready.
    pub(super) fn from_image(len: u16, words: &[WordImage], durable_bytes: u32, transient_bytes: u32) -> Self {
        let word = |&WordImage { durable, transient, delivered }: &WordImage| Word {
            live: durable | transient,
            ready: durable | transient,
            waiting: 0,
            durable,
            delivered,
        };
        let ready_bytes = durable_bytes + transient_bytes;
        let counts =
            Counts { live: len, ready: len, waiting: 0, durable: len, durable_bytes, transient_bytes, ready_bytes };
        let mut status = Self { words: words.iter().map(word).collect(), counts, len, delivered_below: 0 };
        if !words.is_empty() {
            status.counts = status.recount();
        }
        status
    }
}
