//! A queue's blocks, with the totals and indexes that save looking through them.

use std::collections::{BTreeMap, BTreeSet, btree_map};
use std::ops::{RangeBounds, RangeInclusive};

use super::block::Block;
use crate::clock::{Micros, NEVER};
use crate::store::BlockId;

/// A block's id sorts by priority, highest first, and then by age.
pub fn block_id(priority: u8, serial: u64) -> BlockId {
    u64::from(u8::MAX - priority) << 56 | serial
}

pub fn serial_of(id: BlockId) -> u64 {
    id & (u64::MAX >> 8)
}

macro_rules! totals {
    ($($(#[$doc:meta])* $field:ident = |$block:ident| $share:expr;)*) => {
        #[derive(Clone, Copy, Debug, Default, PartialEq)]
        pub struct Totals { $($(#[$doc])* pub $field: u64,)* }

        impl Totals {
            #[inline]
            fn of(block: &Block) -> Self {
                Self { $($field: { let $block = block; $share },)* }
            }

            #[inline]
            fn replace(&mut self, before: &Self, after: &Self) {
                $(self.$field = self.$field + after.$field - before.$field;)*
            }
        }
    };
}

totals! {
    /// Messages that are not settled.
    live = |block| block.live.into();
    ready = |block| block.ready.into();
    /// Messages that wait for a retry.
    waiting = |block| block.waiting.into();
    durable = |block| block.durable.into();
    live_bytes = |block| block.live_bytes.into();
    ready_bytes = |block| block.ready_bytes.into();
    /// Bytes of memory that hold messages.
    memory = |block| block.records().map_or(0, |records| records.footprint() as u64);
    /// The part of `memory` that is on disk as well.
    cached = |block| block.extent().and(block.records()).map_or(0, |records| records.footprint() as u64);
    unsaved_marks = |block| block.unsaved_marks().len() as u64;
    /// Blocks that have their messages or their marks on disk.
    stored_blocks = |block| block.extent().or(block.stored_marks()).is_some().into();
}

/// What one block adds to the totals and indexes.
struct Share {
    totals: Totals,
    due: Micros,
    to_fetch: Micros,
}

impl Share {
    #[inline]
    fn of(block: &Block) -> Self {
        if block.live == 0 {
            Self::none()
        } else {
            Self { totals: Totals::of(block), due: block.due, to_fetch: block.next_to_fetch() }
        }
    }

    fn none() -> Self {
        Self { totals: Totals::default(), due: NEVER, to_fetch: NEVER }
    }
}

#[derive(Default)]
struct Indexes {
    totals: Totals,
    with_ready: BTreeSet<BlockId>,
    resident: BTreeSet<BlockId>,
    by_due: BTreeSet<(Micros, BlockId)>,
    to_fetch: BTreeSet<(Micros, BlockId)>,
}

impl Indexes {
    #[inline]
    fn update(&mut self, id: BlockId, before: &Share, after: &Share) {
        self.totals.replace(&before.totals, &after.totals);
        let keep_listed = |set: &mut BTreeSet<BlockId>, before: u64, after: u64| match (before > 0, after > 0) {
            (false, true) => _ = set.insert(id),
            (true, false) => _ = set.remove(&id),
            _ => {}
        };
        keep_listed(&mut self.with_ready, before.totals.ready, after.totals.ready);
        keep_listed(&mut self.resident, before.totals.memory, after.totals.memory);
        let keep_ordered = |set: &mut BTreeSet<(Micros, BlockId)>, before: Micros, after: Micros| {
            if before != after {
                set.remove(&(before, id));
                set.extend((after != NEVER).then_some((after, id)));
            }
        };
        keep_ordered(&mut self.by_due, before.due, after.due);
        keep_ordered(&mut self.to_fetch, before.to_fetch, after.to_fetch);
    }
}

#[derive(Default)]
pub struct Backlog {
    blocks: BTreeMap<BlockId, Block>,
    indexes: Indexes,
    /// Blocks that have ended. They are freed once the journal has heard why, and outside the queue's lock.
    pub ended: Vec<Block>,
}

impl Backlog {
    #[inline]
    pub fn totals(&self) -> &Totals {
        &self.indexes.totals
    }

    #[inline]
    pub fn get(&self, id: BlockId) -> Option<&Block> {
        self.blocks.get(&id)
    }

    pub fn range(&self, ids: impl RangeBounds<BlockId>) -> impl Iterator<Item = (BlockId, &Block)> {
        self.blocks.range(ids).map(|(id, block)| (*id, block))
    }

    /// The blocks that have ready messages, in the order of delivery.
    #[inline]
    pub fn with_ready(&self) -> impl Iterator<Item = BlockId> {
        self.indexes.with_ready.iter().copied()
    }

    pub fn resident(&self) -> impl DoubleEndedIterator<Item = BlockId> {
        self.indexes.resident.iter().copied()
    }

    /// The blocks that have a deadline, soonest first.
    pub fn by_due(&self) -> impl Iterator<Item = (Micros, BlockId)> {
        self.indexes.by_due.iter().copied()
    }

    /// The blocks on disk, by their earliest deadline that has not been prepared for.
    #[inline]
    pub fn to_fetch(&self) -> impl Iterator<Item = (Micros, BlockId)> {
        self.indexes.to_fetch.iter().copied()
    }

    #[inline]
    pub fn next_due(&self) -> Micros {
        self.indexes.by_due.first().map_or(NEVER, |(due, _)| *due)
    }

    pub fn insert(&mut self, id: BlockId, block: Block) {
        self.indexes.update(id, &Share::none(), &Share::of(&block));
        self.blocks.insert(id, block);
    }

    /// The only way to change a block. It ends with its last live message.
    #[inline]
    pub fn edit<T>(&mut self, id: BlockId, change: impl FnOnce(&mut Block) -> T) -> Option<T> {
        let btree_map::Entry::Occupied(mut entry) = self.blocks.entry(id) else { return None };
        let block = entry.get_mut();
        let before = Share::of(block);
        let outcome = change(block);
        block.tidy();
        self.indexes.update(id, &before, &Share::of(block));
        if block.live == 0 {
            self.ended.push(entry.remove());
        }
        Some(outcome)
    }

    pub fn remove(&mut self, ids: RangeInclusive<BlockId>) {
        for (id, block) in self.blocks.extract_if(ids, |_, _| true) {
            self.indexes.update(id, &Share::of(&block), &Share::none());
            self.ended.push(block);
        }
    }
}
