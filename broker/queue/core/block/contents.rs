//! Where a block's messages are: in memory, on disk or both.

use std::ops::Range;
use std::sync::Arc;

use crate::clock::{Micros, NEVER};
use crate::store::{Arrival, Mask, Piece, Records, Run, Span};

/// This many pieces of about the same size are merged into one, so a message is written at most a few times.
const MERGED_AT_ONCE: usize = 8;
/// The sizes below which pieces count as about the same. Past the last, a read is efficient enough.
const SIZE_CLASSES: [u32; 3] = [256, 2 << 10, 16 << 10];

#[derive(Default)]
pub struct Contents {
    /// Both ascend and do not overlap. Each live message is in one or both.
    resident: Vec<Span>,
    pieces: Vec<Piece>,
    /// For each word with taken messages that are not in memory, their body lengths.
    taken_lengths: Vec<(u8, Box<[u32; 64]>)>,
    /// The messages from this index on have not been written.
    stored_len: u16,
    is_fragmented: bool,
}

impl Contents {
    pub(super) fn stored(pieces: Vec<Piece>, len: u16) -> Self {
        let mut contents = Self { pieces, stored_len: len, ..Self::default() };
        contents.is_fragmented = contents.fragments().is_some();
        contents
    }

    #[inline]
    pub fn resident(&self) -> &[Span] {
        &self.resident
    }

    #[inline]
    pub fn pieces(&self) -> &[Piece] {
        &self.pieces
    }

    #[inline]
    pub fn span_of(&self, index: usize) -> Option<&Span> {
        match &self.resident[..] {
            [only] => only.indexes().contains(&index).then_some(only),
            spans => Span::find(spans, index),
        }
    }

    /// Whether all of a block of `len` messages is known to be in memory.
    #[inline]
    pub fn is_resident(&self, len: usize) -> bool {
        self.pieces.is_empty() || self.resident.iter().map(|span| span.records.len()).sum::<usize>() == len
    }

    pub fn resident_mask(&self) -> Mask {
        self.resident.iter().fold(Mask::default(), |mask, span| mask.with(&Mask::all_of(&span.indexes())))
    }

    /// The bytes of memory that hold messages, and the part of that which is on disk too.
    #[inline]
    pub fn memory(&self) -> (u64, u64) {
        let mut memory = (0, 0);
        for span in &self.resident {
            let bytes = span.records.footprint() as u64;
            memory.0 += bytes;
            memory.1 += if span.indexes().end <= self.stored_len.into() { bytes } else { 0 };
        }
        memory
    }

    /// The memory that it takes apart from messages.
    #[inline]
    pub fn footprint(&self) -> usize {
        self.pieces.capacity() * size_of::<Piece>() + self.taken_lengths.len() * size_of::<[u32; 64]>()
    }

    /// The body bytes of messages that are in memory or taken.
    #[inline]
    pub fn body_bytes(&self, run: Run) -> u32 {
        if let Some(span) = self.span_of(run.start()).filter(|span| run.end() <= span.indexes().end) {
            return run.indexes().map(|index| span.entry(index).body_len).sum();
        }
        let lengths = self.taken_lengths.iter().find(|(word, _)| *word == run.word);
        let body_len = |index: usize| match self.span_of(index) {
            Some(span) => span.entry(index).body_len,
            None => lengths.expect("a taken message's length is kept").1[index % 64],
        };
        run.indexes().map(body_len).sum()
    }

    /// Must come before a message is taken that may not be in memory.
    pub(super) fn note_length(&mut self, index: usize, body_len: u32) {
        let word = (index / 64) as u8;
        let at = self.taken_lengths.iter().position(|(other, _)| *other == word).unwrap_or_else(|| {
            self.taken_lengths.push((word, Box::new([0; 64])));
            self.taken_lengths.len() - 1
        });
        self.taken_lengths[at].1[index % 64] = body_len;
    }

    #[inline]
    pub(super) fn forget_lengths(&mut self, has_taken: impl Fn(u8) -> bool) {
        if !self.taken_lengths.is_empty() {
            self.taken_lengths.retain(|(word, _)| has_taken(*word));
            if self.taken_lengths.is_empty() {
                self.taken_lengths = Vec::new();
            }
        }
    }

    /// Adds messages to a block of `len`. Returns the bytes of their bodies and their earliest deadline.
    #[inline]
    pub(super) fn append(&mut self, len: usize, arrival: &Arrival, messages: &Records) -> (u32, Micros) {
        // Bytes that other queues share get a span of their own, as adding to them would copy them.
        let extends = |last: &Span| last.indexes().end == len && !last.records.is_shared();
        if !self.resident.last().is_some_and(extends) || messages.lends(arrival.messages()) {
            self.resident.reserve_exact(1);
            self.resident.push(Span { first: arrival.index.into(), records: Arc::default() });
        }
        let span = self.resident.last_mut().expect("there is one now");
        let (records, start) = (Arc::make_mut(&mut span.records), usize::from(arrival.index) - span.first);
        (records.len()..start).for_each(|_| records.push_gap());
        records.extend(messages, arrival.messages(), |ttl| arrival.at.saturating_add(ttl.min(arrival.queue_ttl)));
        let added = &records.entries()[start..];
        added.iter().fold((0, NEVER), |(bytes, earliest), entry| (bytes + entry.body_len, entry.deadline.min(earliest)))
    }

    /// What is only in memory, in order.
    pub fn unsaved(&self) -> impl Iterator<Item = (&Span, Range<usize>)> {
        let unsaved = |span: &Span| span.first.max(self.stored_len.into())..span.indexes().end;
        self.resident.iter().map(move |span| (span, unsaved(span))).filter(|(_, indexes)| !indexes.is_empty())
    }

    /// Notes that `indexes` have been written, as `piece` if any of them was live.
    pub(super) fn add_piece(&mut self, indexes: Range<usize>, piece: Option<Piece>) {
        if indexes.start >= self.stored_len.into() {
            self.stored_len = indexes.end as u16;
            self.replace_pieces(&indexes, piece);
        }
    }

    /// Puts `new` in place of the pieces within `indexes`, and returns those.
    pub(super) fn replace_pieces(&mut self, indexes: &Range<usize>, new: Option<Piece>) -> Vec<Piece> {
        let at = |index| self.pieces.partition_point(|piece| piece.indexes().start < index);
        let old = self.pieces.splice(at(indexes.start)..at(indexes.end), new).collect();
        self.pieces.shrink_to_fit();
        self.is_fragmented = self.fragments().is_some();
        old
    }

    #[inline]
    pub fn is_fragmented(&self) -> bool {
        self.is_fragmented
    }

    /// The indexes of neighbouring small pieces that are worth merging.
    pub fn fragments(&self) -> Option<Range<usize>> {
        let class_of = |piece: &Piece| match piece.has_shared_parts() {
            true => SIZE_CLASSES.len(),
            false => SIZE_CLASSES.partition_point(|bound| *bound <= piece.size()),
        };
        for class in (0..SIZE_CLASSES.len()).take_while(|_| self.pieces.len() >= MERGED_AT_ONCE) {
            for stretch in self.pieces.split(|piece| class_of(piece) > class) {
                if stretch.iter().filter(|piece| class_of(piece) == class).count() >= MERGED_AT_ONCE {
                    return Some(stretch[0].indexes().start..stretch[stretch.len() - 1].indexes().end);
                }
            }
        }
        None
    }

    /// Takes in messages that were read from disk, unless some of them are in memory by now.
    pub(super) fn load(&mut self, span: Span) {
        let at = self.resident.partition_point(|other| other.indexes().end <= span.first);
        if self.resident.get(at).is_none_or(|next| next.first >= span.indexes().end) {
            self.resident.insert(at, span);
        }
    }

    /// Lets go of the spans that `is_needless` picks, as far as they are on disk, and returns them to be freed.
    pub(super) fn evict(&mut self, taken: &Mask, is_needless: impl Fn(&Span) -> bool) -> Vec<Span> {
        let stored_len = usize::from(self.stored_len);
        let evicted: Vec<_> =
            self.resident.extract_if(.., |span| span.first < stored_len && is_needless(span)).collect();
        for span in &evicted {
            taken
                .within(&span.indexes())
                .indexes()
                .for_each(|index| self.note_length(index, span.entry(index).body_len));
            if span.indexes().end > stored_len {
                let mut tail = Records::default();
                tail.extend(&span.records, stored_len - span.first..span.records.len(), |deadline| deadline);
                self.load(Span { first: stored_len, records: Arc::new(tail) });
            }
        }
        self.resident.shrink_to_fit();
        evicted
    }
}
