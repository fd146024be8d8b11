//! Keeping segments in shape: merging what was written in small parts, and giving back the space of what is gone.

use std::io;

use foldhash::{HashMap, HashSet};

use super::upkeep::Backlogs;
use crate::clock::Micros;
use crate::queue::storage::{self, StoredQueue};
use crate::store::{SegmentId, Store};

const SURVEY_INTERVAL: Micros = 2_000_000;
/// The most segments that are compacted in one go.
const COMPACTED_AT_ONCE: u64 = 8;
/// Merging pieces may write this many bytes for each that others have written. So when thousands of queues fill
/// at the same slow pace, their merges are spread out.
const MERGED_FOR_EACH_WRITTEN: u64 = 2;

#[derive(Default)]
pub struct Compactor {
    /// The segments that were mostly garbage at the last survey.
    sparse: HashSet<SegmentId>,
    next_survey: Micros,
    bytes_written: u64,
    merge_budget: u64,
}

impl Compactor {
    /// Does whatever is due. A long merge ends early once `is_cancelled`.
    pub fn step(&mut self, node: &impl Backlogs, is_cancelled: impl Fn() -> bool) -> io::Result<()> {
        let (services, store) = (node.services(), &node.services().store);
        let (now, fresh) = (services.clock.now(), store.segments.bytes_written() - self.bytes_written);
        let surveys = now >= self.next_survey;
        if surveys {
            self.next_survey = now + SURVEY_INTERVAL;
        }
        if (fresh == 0 && !surveys) || (store.segments.bytes_on_disk() == 0 && services.memory.resident() == 0) {
            return Ok(());
        }
        let earned = MERGED_FOR_EACH_WRITTEN * fresh + if surveys { store.sizes.block as u64 } else { 0 };
        self.merge_budget = (self.merge_budget + earned).min(earned.max(store.sizes.block as u64));

        // One queue's failure holds up no other.
        let (mut queues, mut outcome) = (node.backlogs(), Ok(()));
        queues.retain(storage::has_anything_stored);
        for queue in &queues {
            outcome = outcome.and(self.merge(queue, surveys, &is_cancelled));
        }
        if surveys && !store.space().ran_out() {
            outcome = outcome.and(self.compact(store, &queues));
        }
        self.bytes_written = store.segments.bytes_written();
        outcome
    }

    fn merge(&mut self, queue: &impl StoredQueue, surveys: bool, is_cancelled: &impl Fn() -> bool) -> io::Result<()> {
        if surveys {
            storage::expire_keys(queue)?;
            storage::write_index_pages(queue)?;
        }
        while !is_cancelled() && storage::merge_keys(queue, is_cancelled)? {}
        if !queue.services().store.space().is_low() {
            storage::merge_pieces(queue, &mut self.merge_budget)?;
        }
        Ok(())
    }

    /// Empties the segments that were mostly garbage in two surveys running. One that consumers are emptying is gone
    /// before the second.
    fn compact(&mut self, store: &Store, queues: &[impl StoredQueue]) -> io::Result<()> {
        let mut usage = HashMap::<SegmentId, (u64, u64)>::default();
        for queue in queues {
            storage::survey(queue, |segment, needed| {
                usage.entry(segment.id).or_insert((0, segment.size().into())).0 += needed
            });
        }
        let segment_size = u64::from(store.sizes.segment);
        let is_sparse = |(_, (needed, size)): &(_, (u64, u64))| *needed < size / 3 && *size > segment_size / 32;
        let mut sparse: Vec<_> = usage.into_iter().filter(is_sparse).map(|(id, (needed, _))| (needed, id)).collect();
        sparse.sort_unstable();
        let before = std::mem::replace(&mut self.sparse, sparse.iter().map(|(_, id)| *id).collect());

        let (mut chosen, mut budget) =
            (HashSet::default(), (COMPACTED_AT_ONCE * segment_size / 3).min(store.space().free() / 2));
        for (needed, id) in sparse.into_iter().filter(|(_, id)| before.contains(id)) {
            let Some(left) = budget.checked_sub(needed) else { break };
            budget = left;
            store.segments.close(id);
            chosen.insert(id);
        }
        let relocate = |queue| if chosen.is_empty() { Ok(()) } else { storage::relocate(queue, &chosen) };
        queues.iter().map(relocate).fold(Ok(()), io::Result::and)
    }
}
