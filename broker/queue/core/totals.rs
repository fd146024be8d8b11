//! The totals and indexes of a backlog, which save looking through its blocks.

use std::collections::BTreeSet;

use super::block::Block;
use super::index_page::IndexPage;
use crate::clock::{Micros, NEVER};
use crate::store::BlockId;

macro_rules! totals {
    ($($(#[$doc:meta])* $field:ident,)*) => {
        #[derive(Clone, Copy, Debug, Default, PartialEq)]
        pub struct Totals { $($(#[$doc])* pub $field: u64,)* }

        impl Totals {
            #[inline]
            fn replace(&mut self, before: &Self, after: &Self) {
                $(self.$field = self.$field + after.$field - before.$field;)*
            }
        }
    };
}

totals! {
    /// Messages that are not settled.
    live,
    ready,
    /// Messages that their delivery state holds back, mostly for a retry.
    waiting,
    /// Messages that would be ready or waiting if they could be read.
    unreadable,
    durable,
    live_bytes,
    ready_bytes,
    /// Bytes of memory that hold messages.
    memory,
    /// The part of `memory` that is on disk as well.
    cached,
    /// Bytes of memory that the blocks themselves take.
    index_memory,
    /// Blocks and index pages that have something in a segment.
    stored,
    /// Blocks with small pieces that are worth merging.
    fragmented,
    /// Blocks that have a delivery frontier.
    with_frontier,
}

impl Totals {
    #[inline]
    pub fn taken(&self) -> u64 {
        self.live - self.ready - self.waiting - self.unreadable
    }
}

/// What one block or index page adds to the totals and indexes.
pub(super) struct Share {
    totals: Totals,
    due: Micros,
    to_fetch: Micros,
}

/// Where a block or index page stands in the indexes. Most changes leave that as it was.
#[derive(Clone, Copy, PartialEq)]
struct Listing {
    has_ready: bool,
    is_resident: bool,
    due: Micros,
    to_fetch: Micros,
}

impl Share {
    #[inline(always)]
    fn listing(&self) -> Listing {
        let Self { ref totals, due, to_fetch } = *self;
        Listing { has_ready: totals.ready > 0, is_resident: totals.memory > 0, due, to_fetch }
    }

    #[inline(always)]
    pub fn none() -> Self {
        Self { totals: Totals::default(), due: NEVER, to_fetch: NEVER }
    }

    #[inline(always)]
    pub fn of_block(block: &Block) -> Self {
        let counts = block.counts();
        if counts.live == 0 {
            return Self::none();
        }
        let (([unready, unwaiting], ready_bytes), (memory, cached)) =
            (block.unreadable_share(), block.contents().memory());
        let totals = Totals {
            live: counts.live.into(),
            ready: (counts.ready - unready).into(),
            waiting: (counts.waiting - unwaiting).into(),
            unreadable: (unready + unwaiting).into(),
            durable: counts.durable.into(),
            live_bytes: counts.live_bytes().into(),
            ready_bytes: ready_bytes.into(),
            memory,
            cached,
            index_memory: block.footprint(),
            stored: (!block.contents().pieces().is_empty()).into(),
            fragmented: block.contents().is_fragmented().into(),
            with_frontier: (block.frontier() > 0).into(),
        };
        if totals.ready + totals.waiting == 0 {
            return Self { totals, ..Self::none() };
        }
        Self { totals, due: block.due(), to_fetch: block.next_to_fetch() }
    }

    pub fn of_page(page: &IndexPage) -> Self {
        let all = &page.all;
        let totals = Totals {
            live: all.live,
            durable: page.durable.live,
            live_bytes: all.live_bytes,
            stored: 1,
            ..Totals::default()
        };
        if page.is_unreadable {
            return Self { totals: Totals { unreadable: all.live, ..totals }, ..Self::none() };
        }
        let totals = Totals { ready: all.ready, waiting: all.live - all.ready, ready_bytes: all.ready_bytes, ..totals };
        Self { totals, due: page.due, to_fetch: page.due }
    }
}

/// An index page is listed under the id of its first block.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Indexes {
    pub totals: Totals,
    pub with_ready: BTreeSet<BlockId>,
    pub resident: BTreeSet<BlockId>,
    pub by_due: BTreeSet<(Micros, BlockId)>,
    pub to_fetch: BTreeSet<(Micros, BlockId)>,
}

impl Indexes {
    #[inline(always)]
    pub fn update(&mut self, id: BlockId, before: &Share, after: &Share) {
        self.totals.replace(&before.totals, &after.totals);
        let [before, after] = [before.listing(), after.listing()];
        if before != after {
            self.relist(id, before, after);
        }
    }

    fn relist(&mut self, id: BlockId, before: Listing, after: Listing) {
        let keep_listed = |set: &mut BTreeSet<BlockId>, before: bool, after: bool| match (before, after) {
            (false, true) => _ = set.insert(id),
            (true, false) => _ = set.remove(&id),
            _ => {}
        };
        keep_listed(&mut self.with_ready, before.has_ready, after.has_ready);
        keep_listed(&mut self.resident, before.is_resident, after.is_resident);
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
