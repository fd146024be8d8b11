//! What must hold of a block after every change. The simulation and the unit tests check it.

use super::{Block, Durability, Word};
use crate::store::{Mask, Outcome, Run};

macro_rules! ensure {
    ($condition:expr, $($problem:tt)*) => {
        if !$condition {
            return Err(format!($($problem)*));
        }
    };
}
pub(in crate::queue::core) use ensure;

impl Block {
    /// Returns what is wrong, if the counts, bitmaps and parts disagree.
    pub fn check(&self) -> Result<(), String> {
        let (counts, live) = (self.counts(), self.mask(|word| word.live));
        ensure!(*counts == self.status.recount(), "{counts:?} are not what the bitmaps give");
        ensure!(counts.ready_bytes == self.derive_ready_bytes(), "{counts:?} do not add up");
        ensure!(counts.ready > 0 || counts.ready_bytes == 0, "{counts:?} have bytes that no message has");
        let stray =
            self.mask(|word| (word.ready & word.waiting) | ((word.ready | word.waiting | word.durable) & !word.live));
        ensure!(stray.is_empty(), "{stray:?} are at two stages, or at one though settled");
        self.check_states(&live)?;
        self.check_contents(&live)
    }

    fn check_states(&self, live: &Mask) -> Result<(), String> {
        let mut seen = Mask::default();
        for state in self.states() {
            let (run, word) = (Run { block: 0, word: state.word, mask: state.mask }, self.word(state.word));
            ensure!(
                run.mask != 0 && run.mask & (seen.word(run.word) | !live.word(run.word)) == 0,
                "{state:?} is stray"
            );
            seen.add(run);
            let (allowed, due) = match state.outcome {
                Outcome::Requeued => (!word.waiting, self.due()),
                Outcome::RetryAt(time) => (word.waiting, time),
                Outcome::Leaving(_) => (!word.ready, self.due()),
            };
            ensure!(run.mask & !allowed == 0 && self.due() <= due, "{state:?} disagrees with {word:?} or the due time");
        }
        let unexplained = self.mask(|word| word.waiting).without(&self.deliveries.held_back().0);
        ensure!(unexplained.is_empty(), "{unexplained:?} wait for nothing");
        Ok(())
    }

    fn check_contents(&self, live: &Mask) -> Result<(), String> {
        let (resident, pieces) = (self.contents.resident(), self.contents.pieces());
        ensure!(resident.is_sorted_by(|a, b| a.indexes().end <= b.first), "spans overlap");
        ensure!(pieces.is_sorted_by(|a, b| a.indexes().end <= b.indexes().start), "pieces overlap");
        let on_disk = live.without(&self.contents.resident_mask());
        let nowhere = pieces.iter().fold(on_disk, |rest, piece| rest.without(&Mask::all_of(&piece.indexes())));
        ensure!(nowhere.is_empty(), "{nowhere:?} are neither in memory nor on disk");

        let watched = self.mask(|word| word.live & !word.taken()).without(&self.set_aside());
        for span in resident {
            let missed =
                watched.within(&span.indexes()).indexes().find(|index| span.entry(*index).deadline < self.due());
            ensure!(missed.is_none(), "the deadline of {missed:?} is before the block's");
        }
        if on_disk.is_empty() {
            let bytes =
                |pick: fn(Word) -> u64| self.mask(pick).runs(0).map(|run| self.contents.body_bytes(run)).sum::<u32>();
            let found =
                [bytes(|word| word.durable), bytes(|word| word.of(Durability::Transient)), bytes(|word| word.ready)];
            let counts = self.counts();
            ensure!(
                found == [counts.durable_bytes, counts.transient_bytes, counts.ready_bytes],
                "{counts:?} are not {found:?}"
            );
        }
        Ok(())
    }
}
