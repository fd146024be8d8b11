//! Meeting deadlines.
//!
//! Expiry, delay and retry are one mechanism. Each block knows its earliest deadline, and the backlog keeps blocks
//! in that order. When one is due it is *swept*: its deadlines are looked through, and its next one found. A block
//! on disk has its deadlines in its directories, so a sweep reads no message that stays.

use super::State;
use super::depart::MOST_DEPARTING;
use crate::clock::{Micros, NEVER};
use crate::queue::core::{Directories, Durability, Prefetch};
use crate::queue::death::DeathReason;
use crate::store::{BlockId, Outcome, Piece, QueueChange, Run};

/// Bounds the time for which a sweep holds the queue's lock.
const BLOCKS_AT_ONCE: usize = 32;
/// A queue whose deadlines are this far overdue slows its publishers.
const MOST_LATENESS: Micros = 50_000;
/// How long before their deadlines messages are asked of the disk, which may be slow to find so many at random.
const FETCH_AHEAD: Micros = 5_000_000;

/// Blocks to look at up to a horizon, each with the pieces whose directories must be read for that.
pub(in crate::queue) struct Chosen {
    pub horizon: Micros,
    pub blocks: Vec<(BlockId, Vec<Piece>)>,
}

impl State {
    /// Expires messages that arrived just now with a TTL of zero, and found no consumer.
    #[inline]
    pub(super) fn expire_newborn(&mut self) {
        while self.backlog().next_due() == self.now && !self.holds_delayed {
            let next = self.backlog().by_due().next();
            if next.is_none_or(|(_, id)| self.sweep(self.now, vec![(id, Directories::default())]) == 0) {
                return;
            }
        }
    }

    /// Expires those of the first ready messages that are overdue, and returns whether there were any.
    pub(super) fn expire_head(&mut self, head: Run) -> bool {
        let now = self.now;
        let overdue = self.core.backlog.edit(head.block, |block| block.take_overdue(head, now));
        overdue.filter(|run| run.mask != 0).map(|run| self.depart(run, DeathReason::Expired)).is_some()
    }

    /// An index page among `ids` is to be read first, and its blocks are looked at after that.
    fn choose(&mut self, horizon: Micros, ids: Vec<BlockId>) -> Chosen {
        let mut blocks = Vec::new();
        for id in ids {
            match self.backlog().get(id) {
                Some(block) => blocks.push((id, block.pieces_to_sweep(horizon))),
                None => self.want(id, 0),
            }
        }
        Chosen { horizon, blocks }
    }

    /// The next blocks whose deadlines are near.
    pub(in crate::queue) fn near_blocks(&mut self) -> Chosen {
        let horizon = self.now + FETCH_AHEAD;
        let near = self.backlog().to_fetch().take_while(|(deadline, _)| *deadline <= horizon);
        let ids = near.take(BLOCKS_AT_ONCE).map(|(_, id)| id).collect();
        self.choose(horizon, ids)
    }

    /// What to ask of the disk for these blocks. Messages that will only be dropped are never read.
    pub(in crate::queue) fn plan_fetches(
        &mut self,
        horizon: Micros,
        blocks: Vec<(BlockId, Directories)>,
    ) -> Vec<Prefetch> {
        let are_read = self.moves_on();
        let plan =
            |(id, read)| self.core.backlog.edit(id, |block| block.plan_fetch(&read, horizon, horizon + FETCH_AHEAD));
        blocks.into_iter().filter_map(plan).flatten().filter(|_| are_read).collect()
    }

    /// The next blocks to sweep. The horizon stops at the first that is left out, so that messages leave in the order
    /// of their deadlines.
    pub(in crate::queue) fn due_blocks(&mut self) -> Chosen {
        let is_due = |(due, _): &(Micros, BlockId)| *due <= self.now && self.departing_count < MOST_DEPARTING;
        let (mut horizon, mut ids) = (self.now, Vec::new());
        for (due, id) in self.backlog().by_due().take_while(is_due) {
            if ids.len() == BLOCKS_AT_ONCE {
                horizon = due;
                break;
            }
            ids.push(id);
            if self.backlog().get(id).is_none() {
                horizon = due;
                break;
            }
        }
        self.choose(horizon, ids)
    }

    /// Returns how many of the blocks it could sweep.
    pub(in crate::queue) fn sweep(&mut self, horizon: Micros, blocks: Vec<(BlockId, Directories)>) -> usize {
        let (mut expired, mut swept) = (Vec::new(), 0);
        for (id, read) in blocks {
            let Some(over) = self.core.backlog.edit(id, |block| block.begin_sweep(&read, horizon)).flatten() else {
                continue;
            };
            for state in over {
                let run = Run { block: id, word: state.word, mask: state.mask };
                let is_durable =
                    self.backlog().get(id).is_some_and(|block| block.word(run.word).durable & run.mask != 0);
                match state.outcome {
                    Outcome::Leaving(exit) => self.leave(run, exit),
                    _ => self.change(QueueChange::Wake(run), Durability::when(is_durable)),
                }
            }
            self.core.backlog.edit(id, |block| block.finish_sweep(id, horizon, &mut expired));
            swept += 1;
        }
        expired.sort_unstable();
        let mut singles = expired.into_iter().map(|(_, block, index)| Run::single(block, index.into())).peekable();
        while let Some(mut run) = singles.next() {
            while singles.next_if(|next| run.absorb(*next)).is_some() {}
            self.depart(run, DeathReason::Expired);
        }
        swept
    }

    /// When there will next be something to sweep, or to fetch for a sweep.
    #[inline]
    pub(in crate::queue) fn next_sweep(&self) -> Micros {
        let fetch =
            self.backlog().to_fetch().next().map_or(NEVER, |(deadline, _)| deadline.saturating_sub(FETCH_AHEAD));
        let due = if self.departing_count < MOST_DEPARTING { self.backlog().next_due() } else { NEVER };
        match due.min(fetch) {
            next if !self.is_deleted() => next,
            // Its time stands still, so what is not due never will be.
            next if next <= self.now => Micros::MIN,
            _ => NEVER,
        }
    }

    /// Whether messages come in faster than they can be expired or moved on.
    #[inline]
    pub(in crate::queue) fn is_running_late(&self) -> bool {
        self.departing_count > 4 * MOST_DEPARTING || self.backlog().next_due().saturating_add(MOST_LATENESS) < self.now
    }
}
