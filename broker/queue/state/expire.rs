//! Deadlines, and the messages that must leave for another queue.
//!
//! Expiry, delay and retry are one mechanism. Each block knows its earliest deadline, and the backlog keeps blocks
//! in that order. When one is due it is *swept*: its deadlines are looked through, and its next one found. A block
//! on disk has its deadlines in its directory, so a sweep reads no message that stays.

use super::State;
use crate::clock::{Micros, NEVER};
use crate::queue::block::{Block, Contents, ReadMarks};
use crate::queue::death::DeathReason;
use crate::store::{BlockId, Directory, Extent, Part, Place, Run, Slot};

/// Bounds the time for which a sweep holds the queue's lock, and a move its memory.
const BLOCKS_AT_ONCE: usize = 32;
const MOVE_BYTES: u64 = 512 << 10;
const MOVE_MESSAGES: u32 = 2048;
/// Past this many, sweeps wait for the moves to catch up.
const MOST_DEPARTING: u64 = 16 << 10;
/// A queue whose deadlines are this far overdue slows its publishers.
const MOST_LATENESS: Micros = 50_000;

/// How long before their deadlines messages are asked of the disk, which may be slow to find so many at random.
const FETCH_AHEAD: Micros = 5_000_000;

/// A block to look at, and what must be read for that.
pub struct Chosen {
    pub id: BlockId,
    pub directory: Option<Extent>,
    pub marks: Option<Extent>,
}

/// The same block, with what was read and from where.
pub struct Prepared {
    pub id: BlockId,
    pub directory: Option<(Place, Directory)>,
    pub marks: Option<ReadMarks>,
}

/// Taken messages to be dead-lettered or released.
pub struct Departure {
    pub run: Run,
    pub reason: DeathReason,
    /// Those of the run that are durable here, and so must be wherever they go.
    pub durable: u64,
    pub contents: Contents,
    /// Where to read just these messages, if their block is on disk and that is known.
    pub slots: Option<Vec<Slot>>,
    /// Messages with a deadline up to this may have left once already, in a move that a crash undid.
    repeated_through: Option<Micros>,
}

impl Departure {
    pub fn may_be_repeated(&self, deadline: Micros) -> bool {
        self.repeated_through.is_some_and(|through| deadline <= through)
    }
}

/// A directory, unless compaction has moved its block since it was read.
fn current(block: &Block, read: Option<(Place, Directory)>) -> Option<Directory> {
    read.filter(|(place, _)| block.extent().map(Extent::place) == Some(*place)).map(|(_, directory)| directory)
}

impl State {
    /// Sends taken messages on their way, or drops them if they have nowhere to go.
    #[inline]
    pub(super) fn depart(&mut self, run: Run, reason: DeathReason) {
        self.counters.died[reason as usize] += u64::from(run.count());
        if self.settings.dead_letter.is_none() && !self.holds_delayed {
            return self.settle(run);
        }
        self.departing_count += u64::from(run.count());
        if !self.departing.back_mut().is_some_and(|(last, why)| *why == reason && last.absorb(run)) {
            self.departing.push_back((run, reason));
        }
    }

    /// Expires messages that arrived just now with a TTL of zero, and found no consumer.
    #[inline]
    pub(super) fn expire_newborn(&mut self) {
        while self.backlog.next_due() == self.now && !self.holds_delayed {
            let next = self.backlog.by_due().next();
            if !next.is_some_and(|(_, id)| self.sweep_resident(id, self.now)) {
                return;
            }
        }
    }

    /// Sweeps one block, if that takes no reading.
    pub(super) fn sweep_resident(&mut self, id: BlockId, horizon: Micros) -> bool {
        self.sweep(horizon, vec![Prepared { id, directory: None, marks: None }]) > 0
    }

    fn choose(&self, id: BlockId, horizon: Micros) -> Chosen {
        let block = self.backlog.get(id);
        let directory = block.filter(|block| block.known_until() <= horizon).and_then(Block::extent).cloned();
        Chosen { id, directory, marks: block.and_then(Block::missing_marks).cloned() }
    }

    /// The next blocks whose deadlines are near, and how far ahead to fetch for them.
    pub(in crate::queue) fn near_blocks(&self) -> (Micros, Vec<Chosen>) {
        let horizon = self.now + FETCH_AHEAD;
        let near = self.backlog.to_fetch().take_while(|(deadline, _)| *deadline <= horizon);
        (horizon, near.take(BLOCKS_AT_ONCE).map(|(_, id)| Chosen { marks: None, ..self.choose(id, horizon) }).collect())
    }

    /// What to ask of the disk for these blocks. Messages that will only be dropped are never read.
    pub(in crate::queue) fn plan_fetches(&mut self, horizon: Micros, blocks: Vec<Prepared>) -> Vec<(Extent, Part)> {
        let are_read = self.settings.dead_letter.is_some() || self.holds_delayed;
        let plan = |Prepared { id, directory, .. }| {
            self.backlog.edit(id, |block| {
                let part = block.plan_fetch(current(block, directory).as_ref(), horizon, horizon + FETCH_AHEAD);
                block.extent().cloned().zip(part)
            })?
        };
        blocks.into_iter().filter_map(plan).filter(|_| are_read).collect()
    }

    /// The next blocks to sweep, and the horizon to sweep them to. That stops at the first block left out, so that
    /// messages leave in the order of their deadlines.
    pub(in crate::queue) fn due_blocks(&self) -> (Micros, Vec<Chosen>) {
        let is_due = |(due, _): &(Micros, BlockId)| *due <= self.now && self.departing_count < MOST_DEPARTING;
        let mut due = self.backlog.by_due().take_while(is_due);
        let ids: Vec<_> = due.by_ref().take(BLOCKS_AT_ONCE).map(|(_, id)| id).collect();
        let horizon = due.next().map_or(self.now, |(due, _)| due);
        (horizon, ids.into_iter().map(|id| self.choose(id, horizon)).collect())
    }

    /// Returns how many of the blocks it could sweep.
    pub(in crate::queue) fn sweep(&mut self, horizon: Micros, blocks: Vec<Prepared>) -> usize {
        let (mut expired, mut swept) = (Vec::new(), 0);
        for Prepared { id, directory, marks } in blocks {
            self.backlog.edit(id, |block| {
                current(block, directory).into_iter().for_each(|directory| block.look_ahead(&directory, horizon));
                if block.learn_marks(marks) && horizon < block.known_until() {
                    block.sweep(id, horizon, &mut expired);
                    swept += 1;
                }
            });
        }
        expired.sort_unstable();
        let mut singles = expired.into_iter().map(|(_, block, index)| Run::single(block, index.into())).peekable();
        while let Some(mut run) = singles.next() {
            while singles.next_if(|next| run.absorb(*next)).is_some() {}
            self.depart(run, DeathReason::Expired);
        }
        swept
    }

    /// Takes the next batch to move off the list.
    pub fn next_departures(&mut self) -> Vec<Departure> {
        let mut batch = Vec::<Departure>::new();
        let (mut bytes, mut messages, mut reads) = (0, 0, 0);
        while bytes < MOVE_BYTES
            && messages < MOVE_MESSAGES
            && reads < 2 * BLOCKS_AT_ONCE
            && let Some((listed, reason)) = self.departing.pop_front()
        {
            let block = self.backlog.get(listed.block);
            let word = block.map(|block| block.word(listed.word)).unwrap_or_default();
            let run = listed.with_mask(listed.mask & word.live);
            self.departing_count -= u64::from(listed.count() - run.count());
            let Some(block) = block.filter(|_| run.mask != 0) else { continue };
            (bytes, messages) = (bytes + u64::from(block.bytes_of(run)), messages + run.count());
            reads +=
                usize::from(block.records().is_none() && batch.last().is_none_or(|last| last.run.block != run.block));
            // A delayed message leaves only when it is due. Any other may have been rejected at any time.
            let through = if self.holds_delayed { self.started } else { NEVER };
            let repeated_through = block.has_been_through_a_crash().then_some(through);
            let slots =
                run.indexes().map(|index| block.slot(index).copied().filter(|_| block.records().is_none())).collect();
            batch.push(Departure {
                slots,
                run,
                reason,
                durable: word.durable,
                contents: block.contents(),
                repeated_through,
            });
        }
        self.moving = batch.iter().map(|one| one.run).collect();
        batch
    }

    /// Lists again a batch that cannot be moved yet.
    pub fn postpone(&mut self, batch: &[Departure]) {
        self.departed(batch, &Vec::from_iter(batch.iter().map(|one| (one.run, one.reason))));
    }

    /// Notes that a batch has been dealt with, but for those of it that are `left`, which are the next to go.
    pub fn departed(&mut self, batch: &[Departure], left: &[(Run, DeathReason)]) {
        self.moving = Vec::new();
        if !self.has_ended() {
            left.iter().rev().for_each(|one| self.departing.push_front(*one));
            self.departing_count += left.iter().map(|(run, _)| u64::from(run.count())).sum::<u64>();
            self.departing_count -= batch.iter().map(|one| u64::from(one.run.count())).sum::<u64>();
        }
    }

    #[inline]
    pub fn has_departures(&self) -> bool {
        !self.departing.is_empty()
    }

    /// When there will next be something to sweep, or to fetch for a sweep.
    #[inline]
    pub(in crate::queue) fn next_sweep(&self) -> Micros {
        let fetch = self.backlog.to_fetch().next().map_or(NEVER, |(deadline, _)| deadline.saturating_sub(FETCH_AHEAD));
        let due = if self.departing_count < MOST_DEPARTING { self.backlog.next_due() } else { NEVER };
        match due.min(fetch) {
            next if !self.is_deleted() => next,
            // Its time stands still, so what is not due never will be.
            next if next <= self.now => 0,
            _ => NEVER,
        }
    }

    /// Whether messages come in faster than they can be expired or moved on.
    #[inline]
    pub(in crate::queue) fn is_running_late(&self) -> bool {
        let due = self.backlog.next_due();
        self.departing_count > 4 * MOST_DEPARTING || (due > 0 && due.saturating_add(MOST_LATENESS) < self.now)
    }
}
