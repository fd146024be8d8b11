//! What one publisher has sent through each exchange, kept in plain integers until its batch is committed.

use std::sync::Arc;

use foldhash::HashMap;

use crate::traffic::{Event, LiveTraffic};

/// Names a tally until [`Tallies::forget`].
#[derive(Clone, Copy, Default)]
pub(super) struct TallyId(u32);

struct Tally {
    exchange: Arc<LiveTraffic>,
    published: u64,
    routed: u64,
    returned: u64,
    dropped: u64,
}

#[derive(Default)]
pub(super) struct Tallies {
    all: Vec<Tally>,
    /// By the address of the exchange's counts, which the tally keeps from being reused.
    ids: HashMap<usize, TallyId>,
    /// Those that have something to publish.
    changed: Vec<TallyId>,
}

impl Tallies {
    pub fn of(&mut self, exchange: &Arc<LiveTraffic>) -> TallyId {
        *self.ids.entry(Arc::as_ptr(exchange).addr()).or_insert_with(|| {
            self.all.push(Tally { exchange: exchange.clone(), published: 0, routed: 0, returned: 0, dropped: 0 });
            TallyId(self.all.len() as u32 - 1)
        })
    }

    /// Counts a run of one or more messages, each of which went to so many `queues`.
    #[inline]
    pub fn count(&mut self, id: TallyId, messages: u64, queues: u64) {
        let tally = &mut self.all[id.0 as usize];
        if tally.published == 0 {
            self.changed.push(id);
        }
        tally.published += messages;
        tally.routed += messages * queues;
    }

    /// Says what became of the unroutable message that was just counted.
    pub fn count_unroutable(&mut self, id: TallyId, returned: bool) {
        let tally = &mut self.all[id.0 as usize];
        *(if returned { &mut tally.returned } else { &mut tally.dropped }) += 1;
    }

    /// Adds the tallies to their exchanges' counts.
    pub fn publish(&mut self) {
        for id in self.changed.drain(..) {
            let Tally { exchange, published, routed, returned, dropped } = &mut self.all[id.0 as usize];
            exchange.count_shared(Event::Published, std::mem::take(published));
            exchange.count_shared(Event::Routed, std::mem::take(routed));
            exchange.count_shared(Event::Returned, std::mem::take(returned));
            exchange.count_shared(Event::Dropped, std::mem::take(dropped));
        }
    }

    pub fn forget(&mut self) {
        self.publish();
        self.all.clear();
        self.ids.clear();
    }
}
