//! The delivery frontier, which lets a new leader mark as redelivered only what may have been delivered.
//!
//! Deliveries are not journalled. Instead the journal is told, somewhat ahead of need, how far they may go, and no
//! message is sent before the frontier that covers it is committed. Once the queue falls idle the journal is told
//! exactly what was delivered.

use super::State;
use crate::clock::{Micros, NEVER};
use crate::queue::core::Durability;
use crate::store::{Arrival, BLOCK_LEN, BlockId, Committed, Position, QueueChange, Run};

/// How many messages the frontier is ahead. It doubles while that lasts for less than [`BRISK`], and halves again.
const LEADS: std::ops::RangeInclusive<u64> = 32..=64 << 10;
const BRISK: Micros = 50_000;
/// After this long without a delivery, a queue with no consumers is idle.
const IDLE: Micros = 1_000_000;

pub(super) struct Frontier {
    lead: u64,
    /// How many more messages may be assigned before it is advanced again.
    credit: u64,
    advanced_at: Micros,
    last_assigned: Option<Micros>,
    /// The last record that a delivery may have to wait for, and whether a later one has yet to be journalled.
    position: Option<Position>,
    is_unjournalled: bool,
}

impl Default for Frontier {
    fn default() -> Self {
        Self {
            lead: *LEADS.start(),
            credit: 0,
            advanced_at: 0,
            last_assigned: None,
            position: None,
            is_unjournalled: false,
        }
    }
}

impl State {
    fn move_frontier(&mut self, block: BlockId, index: usize) {
        self.change(QueueChange::Frontier { block, index: index.min(BLOCK_LEN) as u16 }, Durability::Durable);
    }

    /// Has the frontier take in durable messages that are likely to be delivered at once. As it is in the same record
    /// as they are, their delivery need not wait for it. That of moved ones must wait, since a crash may undo the move
    /// and leave no trace of the delivery.
    #[inline]
    pub(super) fn cover_arrival(&mut self, arrival: &Arrival, is_moved: bool) {
        let is_served =
            !self.consumers.is_empty() || self.frontier.last_assigned.is_some_and(|at| self.now < at + IDLE);
        let is_near_head = is_served && self.totals().ready < self.frontier.lead + u64::from(arrival.count);
        if !is_near_head && !is_moved {
            return;
        }
        let (Some(block), indexes) = (self.backlog().get(arrival.block), arrival.indexes()) else { return };
        let is_alone = block.counts().durable == arrival.count;
        let (advances, was_cleared) =
            (is_near_head && indexes.end > block.frontier(), is_alone || block.is_cleared_below(indexes.start));
        if advances {
            self.move_frontier(arrival.block, indexes.end + self.frontier.lead as usize);
        }
        self.frontier.is_unjournalled |= is_moved || (advances && !was_cleared);
        if let Some(block) = self.core.backlog.annotate(arrival.block).filter(|_| was_cleared && (advances || is_moved))
        {
            block.set_cleared(if is_moved { indexes.start } else { BLOCK_LEN });
        }
    }

    /// Sees that the frontier covers `count` messages of one block that have just been taken for delivery, the last
    /// of them before `end`, and keeps it ahead of the next.
    #[inline]
    pub(super) fn cover_assigned(&mut self, id: BlockId, end: usize, count: u64) {
        if self.totals().durable == 0 {
            return;
        }
        self.frontier.last_assigned = Some(self.now);
        if self.backlog().get(id).is_some_and(|block| end > block.frontier() && block.counts().durable > 0) {
            self.move_frontier(id, end + self.frontier.lead as usize);
            self.frontier.is_unjournalled = true;
        }
        match self.frontier.credit.checked_sub(count) {
            Some(credit) => self.frontier.credit = credit,
            None => self.advance_frontier(),
        }
    }

    fn advance_frontier(&mut self) {
        let frontier = &mut self.frontier;
        let lead = match self.now - std::mem::replace(&mut frontier.advanced_at, self.now) {
            ..BRISK => frontier.lead * 2,
            elapsed => frontier.lead >> (elapsed / IDLE).min(16),
        };
        frontier.lead = lead.clamp(*LEADS.start(), *LEADS.end());
        frontier.credit = frontier.lead / 2;

        let (mut left, mut moves) = (frontier.lead as usize, Vec::new());
        let blocks = self.backlog().with_ready(0).map_while(|id| Some((id, self.backlog().get(id)?)));
        for (id, block) in blocks.take(2 * *LEADS.end() as usize / BLOCK_LEN) {
            let Some(start) = block.head(id).map(Run::start).filter(|_| left > 0) else { break };
            let end = block.len().min(start + left);
            moves.extend((end > block.frontier() && block.counts().durable > 0).then_some((id, end)));
            left -= (end - start).min(block.counts().ready.into());
        }
        self.frontier.is_unjournalled |= !moves.is_empty();
        moves.into_iter().for_each(|(id, end)| self.move_frontier(id, end));
    }

    /// Whether the journal must be told of this step's changes before anything is sent.
    #[inline]
    pub(in crate::queue) fn has_unjournalled_frontier(&self) -> bool {
        self.frontier.is_unjournalled
    }

    /// Notes that the changes made so far are in the record that ends at `position`.
    #[inline]
    pub(in crate::queue) fn note_journalled(&mut self, position: Position) {
        if std::mem::take(&mut self.frontier.is_unjournalled) {
            self.frontier.position = Some(position);
        }
    }

    /// The position that must be committed before the client may get these taken messages.
    #[inline]
    pub(super) fn clearance(&mut self, run: Run, committed: Committed) -> Option<Position> {
        let block = self.core.backlog.annotate(run.block).filter(|block| !block.is_cleared(run))?;
        if committed.covers(self.frontier.position) {
            block.set_cleared(BLOCK_LEN);
            return None;
        }
        self.frontier.position
    }

    /// When the frontier is to be withdrawn, if nothing is delivered before then.
    #[inline]
    pub(in crate::queue) fn idle_at(&self) -> Micros {
        if self.totals().with_frontier == 0 || !self.consumers.is_empty() || self.is_deleted() {
            return NEVER;
        }
        self.frontier.last_assigned.unwrap_or(self.last_used) + IDLE
    }

    /// Tells the journal exactly which messages have been delivered, unless there are consumers.
    pub fn withdraw_frontier(&mut self) {
        if self.totals().with_frontier == 0 || !self.consumers.is_empty() {
            return;
        }
        let blocks = self.backlog().blocks(..).filter(|(_, block)| block.frontier() > 0);
        let facts =
            blocks.map(|(id, block)| (id, block.mask(|word| word.delivered & word.live), block.counts().durable > 0));
        for (block, delivered, is_durable) in facts.collect::<Vec<_>>() {
            self.change(QueueChange::Delivered { block, messages: Box::new(delivered) }, Durability::when(is_durable));
        }
        (self.frontier.lead, self.frontier.credit, self.frontier.last_assigned) = (*LEADS.start(), 0, None);
    }
}
