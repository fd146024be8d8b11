//! A block's way to the disk and back. None of this is journalled: each node pages as it sees fit.

use std::ops::Range;

use super::deadlines::AT_ONCE;
use super::{Block, OVERHEAD_BYTES, Word};
use crate::store::{BlockId, Extent, Mask, Piece, Slot, Span};

/// All that it takes to get at some of a block's messages without its queue's lock.
pub struct Request {
    pub block: BlockId,
    pub resident: Vec<Span>,
    /// Each piece with the messages wanted of it, and their slots if those are known.
    pub stored: Vec<(Piece, Mask, Option<Vec<Slot>>)>,
}

/// Messages that are only in memory, on their way to a segment.
pub struct Unsaved {
    pub span: Span,
    pub indexes: Range<usize>,
    pub live: Mask,
    pub is_durable: bool,
}

impl Block {
    pub fn request(&self, block: BlockId, wanted: &Mask) -> Request {
        let is_wanted = |span: &&Span| !wanted.within(&span.indexes()).is_empty();
        let resident = self.contents.resident().iter().filter(is_wanted).cloned().collect();
        let on_disk = wanted.without(&self.contents.resident_mask());
        let part = |piece: &Piece| {
            let wanted = Some(on_disk.within(&piece.indexes())).filter(|wanted| !wanted.is_empty())?;
            Some((piece.clone(), wanted, wanted.indexes().map(|index| self.slot(index).copied()).collect()))
        };
        Request { block, resident, stored: self.contents.pieces().iter().filter_map(part).collect() }
    }

    /// For the readable messages from `index` up to the next that are in memory.
    pub fn request_from(&self, block: BlockId, index: usize) -> Request {
        let next = self.contents.resident().iter().map(|span| span.first).find(|first| *first > index);
        let wanted =
            self.mask(|word| word.live).without(&self.set_aside()).within(&(index..next.unwrap_or(self.len())));
        let mut request = self.request(block, &wanted);
        request.stored.iter_mut().for_each(|(.., slots)| *slots = None);
        request
    }

    /// Whether a message is live and has to be read before it can be used.
    #[inline]
    pub fn must_read(&self, index: usize) -> bool {
        self.contents.span_of(index).is_none()
            && self.is_live(index)
            && self.set_aside_in((index / 64) as u8) >> (index % 64) & 1 == 0
    }

    /// The first ready message that is not in memory.
    #[inline]
    pub fn first_to_read(&self) -> Option<usize> {
        if self.contents.is_resident(self.len()) {
            return None;
        }
        self.ready().without(&self.contents.resident_mask()).indexes().next()
    }

    /// Takes in messages that were read. Returns the spans that have been used up meanwhile, to be freed.
    pub fn load(&mut self, spans: Vec<Span>) -> Vec<Span> {
        let live = self.mask(|word| word.live);
        let spent = self.contents.evict(&Mask::default(), |span| live.within(&span.indexes()).is_empty());
        spans.into_iter().for_each(|span| self.contents.load(span));
        self.just_loaded = true;
        spent
    }

    /// Lets go of the messages that are on disk, and returns them to be freed.
    pub fn evict(&mut self) -> Vec<Span> {
        self.contents.evict(&self.mask(Word::taken), |_| true)
    }

    pub fn unsaved(&self) -> Vec<Unsaved> {
        let unsaved = |(span, indexes): (&Span, Range<usize>)| Unsaved {
            span: span.clone(),
            live: self.mask(|word| word.live).within(&indexes),
            is_durable: !self.mask(|word| word.durable).within(&indexes).is_empty(),
            indexes,
        };
        self.contents.unsaved().map(unsaved).collect()
    }

    /// Notes that `indexes` have been written. `is_imaged` says that a checkpoint did so, and names the piece.
    pub fn add_piece(&mut self, indexes: Range<usize>, piece: Option<Piece>, is_imaged: bool) {
        if !is_imaged {
            self.note_pieces_changed(indexes.start);
        }
        self.deadlines.ahead = None;
        self.contents.add_piece(indexes, piece);
    }

    /// Notes that the pieces within `indexes` have been written again as `piece`, and returns them.
    pub fn replace_pieces(&mut self, indexes: &Range<usize>, piece: Option<Piece>) -> Vec<Piece> {
        self.note_pieces_changed(indexes.start);
        self.deadlines.ahead = None;
        self.contents.replace_pieces(indexes, piece)
    }

    fn note_pieces_changed(&mut self, from: usize) {
        self.imaging.pieces_below = self.imaging.pieces_below.min(from as u16);
        self.imaging.has_changed = true;
    }

    /// Each of its extents, with an estimate of how many of its bytes are still needed.
    pub fn extents(&self) -> impl Iterator<Item = (&Extent, u64)> {
        let (counts, live) = (self.counts(), self.mask(|word| word.live));
        let body_len = u64::from(counts.live_bytes()) / u64::from(counts.live.max(1)) + u64::from(OVERHEAD_BYTES);
        self.contents.pieces().iter().flat_map(move |piece| {
            let (left, all) = (u64::from(live.within(&piece.indexes()).count()), piece.indexes().len() as u64);
            // Where the piece's gaps are not known, the bodies that are left and the directory give a lower bound.
            let (held, least) = (u64::from(piece.held().max(1)), left * body_len + 20 * all * left.min(1));
            let needed = move |len: u64| len.min((len * left / held).max(least));
            piece.extents().map(move |extent| (extent, needed(extent.len.into())))
        })
    }

    /// Has the queue pass over messages that cannot be read. `bytes` is no less than their bodies.
    pub fn put_aside(&mut self, messages: &Mask, bytes: u32) {
        let unreadable = self.unreadable.get_or_insert_default();
        if !messages.without(&unreadable.messages).is_empty() {
            unreadable.messages = unreadable.messages.with(messages);
            unreadable.bytes = unreadable.bytes.saturating_add(bytes);
        }
    }

    /// For trying again what was set aside. Copies in memory may be the damaged ones, so only the disk is asked.
    pub fn request_unreadable(&self, block: BlockId) -> Request {
        let part = |piece: &Piece| (piece.clone(), self.set_aside().within(&piece.indexes()), None);
        let stored = self.contents.pieces().iter().map(part).filter(|(_, wanted, _)| !wanted.is_empty()).collect();
        Request { block, resident: Vec::new(), stored }
    }

    /// Takes back what was set aside, but for the messages that are `still` unreadable.
    pub fn take_back(&mut self, still: &Mask) -> Vec<Span> {
        if self.set_aside().without(still).is_empty() {
            return Vec::new();
        }
        self.unreadable = self.unreadable.take().filter(|_| !still.is_empty());
        self.unreadable.iter_mut().for_each(|unreadable| unreadable.messages = *still);
        (self.deadlines.due, self.deadlines.ahead) = (AT_ONCE, None);
        self.evict()
    }
}
