//! A block as a checkpoint or an index page stores it.

use super::deadlines::{AT_ONCE, Deadlines};
use super::{Block, Contents, Durability, Imaging, Status};
use crate::clock::Micros;
use crate::store::{BlockId, BlockImage, Census, DeliveryState, Extent, Mask, Piece, Place};

impl Block {
    /// No deadline of a live message is earlier, whether it is ready, taken or unreadable.
    fn earliest_deadline(&self) -> Micros {
        if self.unreadable.is_some() { AT_ONCE } else { self.deadlines.due.min(self.deadlines.deferred) }
    }

    /// The block with none of its messages taken, and with those of its pieces that start from `pieces_from`.
    pub(in crate::queue::core) fn image(&self, id: BlockId, pieces_from: u16) -> BlockImage {
        let pieces = self.contents.pieces().iter().filter(|piece| piece.indexes().start >= pieces_from.into());
        BlockImage {
            id,
            len: self.len() as u16,
            born: self.born,
            earliest_deadline: self.deadlines.any.then(|| self.earliest_deadline()),
            frontier: self.frontier,
            durable_bytes: self.counts().durable_bytes,
            transient_bytes: self.counts().transient_bytes,
            words: self.status.image(self.frontier),
            states: self.states().to_vec(),
            pieces_from,
            pieces: pieces.map(Piece::image).collect(),
        }
    }

    /// What a checkpoint needs to hear of it, which it then counts as heard.
    pub(in crate::queue::core) fn checkpoint_image(&mut self, id: BlockId, is_full: bool) -> BlockImage {
        let pieces_from = if is_full || !self.imaging.is_in_checkpoint { 0 } else { self.imaging.pieces_below };
        self.imaging = Imaging { is_in_checkpoint: true, has_changed: false, pieces_below: self.len() as u16 };
        self.image(id, pieces_from)
    }

    /// `earlier` is the same block as the checkpoint before had it. `after_restart` leaves out what is transient.
    pub(in crate::queue::core) fn from_image(
        image: &BlockImage,
        earlier: Option<&Self>,
        after_restart: bool,
        claim: &impl Fn(Place) -> Extent,
    ) -> Self {
        let old = earlier.iter().flat_map(|block| block.contents.pieces());
        let old = old.filter(|piece| piece.indexes().start < image.pieces_from.into()).cloned();
        let new = image.pieces.iter().filter(|piece| piece.durable || !after_restart);
        let pieces = old.chain(new.map(|piece| Piece::from_image(piece, claim))).collect();
        let mut deadlines = Deadlines { any: image.earliest_deadline.is_some(), ..Deadlines::default() };
        deadlines.due = image.earliest_deadline.unwrap_or(deadlines.due);
        let mut block = Self {
            status: Status::from_image(image.len, &image.words, image.durable_bytes, image.transient_bytes),
            contents: Contents::stored(pieces, image.len),
            deadlines,
            born: image.born,
            frontier: image.frontier,
            ..Self::default()
        };
        for state in &image.states {
            let word = block.word(state.word);
            for durability in [Durability::Durable, Durability::Transient] {
                block.set_state(DeliveryState { mask: state.mask & word.of(durability), ..*state }, durability);
            }
        }
        if after_restart && block.counts().live > block.counts().durable {
            block.purge(&Mask::default(), Durability::Transient, 0);
        }
        block.assume_delivered();
        block.imaging.has_changed = true;
        block
    }

    /// Whether an index page can stand in for it with nothing lost: all is on disk, and nobody is at work on it.
    pub(in crate::queue::core) fn is_idle(&self) -> bool {
        let is_exposed = || !self.mask(|word| word.ready & !word.delivered).within(&(0..self.frontier())).is_empty();
        self.counts().taken() == 0
            && self.contents.resident().is_empty()
            && !self.contents.is_fragmented()
            && self.unreadable.is_none()
            && (self.frontier == 0 || !is_exposed())
    }

    /// Adds an idle block's messages to the counts of all, and of the durable ones.
    pub(in crate::queue::core) fn add_to(&self, all: &mut Census, durable: &mut Census) {
        let counts = self.counts();
        all.live += u64::from(counts.live);
        all.ready += u64::from(counts.ready);
        all.live_bytes += u64::from(counts.live_bytes());
        all.ready_bytes += u64::from(counts.ready_bytes);
        let held =
            self.states().iter().filter(|state| state.holds_back() && self.word(state.word).durable & state.mask != 0);
        durable.live += u64::from(counts.durable);
        durable.ready += u64::from(self.mask(|word| word.durable & word.ready).count());
        durable.live_bytes += u64::from(counts.durable_bytes);
        durable.ready_bytes += u64::from(counts.durable_bytes - held.map(|state| state.body_bytes).sum::<u32>());
    }

    pub(in crate::queue::core) fn born(&self) -> Micros {
        self.born
    }
}
