//! A block's deadlines, in memory or on disk.

use std::sync::Arc;

use super::{Block, MOST_MESSAGES};
use crate::clock::{Micros, NEVER};
use crate::store::{BlockId, Directory, Fate, Part, Records, Run, Slot};

/// How many deadlines ahead a block on disk looks, when its directory is read.
const LOOK_AHEAD: usize = 32;

impl Block {
    pub(super) fn watch_deadlines(&mut self, run: Run) {
        if self.has_deadlines {
            // Without the records, have the block swept now, which finds its next deadline.
            let soonest = |records: &Arc<Records>| run.indexes().map(|index| records.entries()[index].deadline).min();
            self.due = self.due.min(self.records.as_ref().map_or(Some(0), soonest).unwrap_or(NEVER));
        }
    }

    pub(super) fn slots(&self) -> &[Slot] {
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

    /// The earliest deadline of a message that is on disk and has not been asked for.
    #[inline]
    pub fn next_to_fetch(&self) -> Micros {
        let on_disk = self.records.is_none() && self.has_deadlines;
        if on_disk { self.due.max(self.detail.as_ref().map_or(0, |detail| detail.fetched_until)) } else { NEVER }
    }

    /// What to ask of the disk for the deadlines up to `horizon`. It takes the directory if they are not all known.
    /// A block with many is fetched whole, and not looked at again before `much_later`.
    pub fn plan_fetch(&mut self, directory: Option<&Directory>, horizon: Micros, much_later: Micros) -> Option<Part> {
        let from = self.next_to_fetch();
        if let Some(directory) = directory {
            let is_near = |slot: &Slot| (from..=horizon).contains(&slot.deadline);
            if directory.slots().filter(is_near).count() > LOOK_AHEAD {
                self.detail().fetched_until = much_later;
                return Some(Part::Whole);
            }
            self.look_ahead(directory, horizon);
        }
        let known_until = Some(self.known_until()).filter(|until| *until > horizon)?;
        let deadlines = self.slots().iter().map(|slot| slot.deadline);
        self.detail().fetched_until = deadlines.filter(|deadline| *deadline > horizon).fold(known_until, Micros::min);
        let near = self.slots().iter().filter(|slot| (from..=horizon).contains(&slot.deadline));
        Some(Part::Messages(near.copied().collect()))
    }

    /// Ends the retry waits that are over, and takes the messages whose deadline is not after `horizon`, which must
    /// be before [`Block::known_until`]. Its marks must all be in memory.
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
}
