//! Keeping the store in shape: checkpoints that bound the journal, and compaction that gives space back.

use std::io;

use foldhash::{HashMap, HashSet};

use super::Engine;
use crate::clock::Micros;
use crate::store::{Extent, Position, SegmentId};

/// After this long without a write, a checkpoint is cheap, and makes the next start quick.
const QUIET: Micros = 300_000;
/// After this long, spare journal files beyond the reserve are deleted.
const IDLE: Micros = 3_000_000;
const SURVEY_INTERVAL: Micros = 2_000_000;
/// The most segments compacted in one go, so that a due checkpoint does not wait long.
const COMPACTED_AT_ONCE: usize = 8;

#[derive(Default)]
pub struct Upkeep {
    /// Where compacted blocks and rewritten marks used to be. The checkpoint on disk still names these.
    vacated: Vec<Extent>,
    /// The segments that were mostly garbage at the last survey.
    sparse: HashSet<SegmentId>,
    next_survey: Micros,
    journal_end: Position,
    last_write: Micros,
}

impl Upkeep {
    /// Does whatever is due. Returns whether the journal is being written to.
    pub fn step(&mut self, engine: &Engine) -> io::Result<bool> {
        let (store, now) = (engine.store(), engine.clock().now());
        if std::mem::replace(&mut self.journal_end, store.journal.end()) != self.journal_end {
            self.last_write = now;
        }
        let silence = now - self.last_write;
        // Deleting comes first: on a full disk it is what lets the rest succeed.
        store.tidy(silence >= IDLE)?;
        if now >= self.next_survey {
            self.next_survey = now + SURVEY_INTERVAL;
            self.store_marks(engine)?;
            self.compact(engine)?;
        }
        let due_at = if silence >= QUIET { store.sizes.checkpoint_interval / 32 } else { store.checkpoint_interval() };
        if store.replay_bytes() >= due_at || !self.vacated.is_empty() {
            self.checkpoint(engine, || {})?;
        }
        Ok(silence < QUIET)
    }

    /// Queues are imaged one at a time while the broker runs on. `meanwhile` is called between the steps.
    pub fn checkpoint(&mut self, engine: &Engine, mut meanwhile: impl FnMut()) -> io::Result<()> {
        // A checkpoint that holds the marks itself is only larger.
        _ = self.store_marks(engine);
        let mut checkpoint = engine.store().begin_checkpoint();
        let mut blocks_closed = 0;
        for queue in engine.all_backlogs().iter().filter(|queue| queue.is_stored()) {
            meanwhile();
            checkpoint.queues.push(queue.checkpoint(&mut blocks_closed)?);
        }
        meanwhile();
        engine.store().commit_checkpoint(&checkpoint, blocks_closed, meanwhile)?;
        self.vacated.clear();
        Ok(())
    }

    fn store_marks(&mut self, engine: &Engine) -> io::Result<()> {
        engine.all_backlogs().iter().try_for_each(|queue| queue.store_marks(&mut self.vacated))
    }

    /// Empties the segments that were mostly garbage in two surveys running. One that consumers are emptying is gone
    /// before the second.
    fn compact(&mut self, engine: &Engine) -> io::Result<()> {
        let store = engine.store();
        if store.segments.bytes_on_disk() == 0 || store.volume.ran_out() {
            return Ok(());
        }
        let queues: Vec<_> = engine.all_backlogs().into_iter().filter(|queue| queue.stats().on_disk).collect();
        let mut use_of = HashMap::<SegmentId, (u64, u64)>::default();
        for queue in &queues {
            queue.survey(|extent, needed| {
                use_of.entry(extent.place().segment).or_insert((0, extent.segment_size().into())).0 += needed
            });
        }
        let worth_it = |&(needed, size): &(u64, u64)| needed < size / 3 && size > u64::from(store.sizes.segment) / 32;
        let mut sparse: Vec<_> =
            use_of.into_iter().filter(|(_, usage)| worth_it(usage)).map(|(id, (needed, _))| (needed, id)).collect();
        sparse.sort_unstable();
        let before = std::mem::replace(&mut self.sparse, sparse.iter().map(|(_, id)| *id).collect());
        let mut budget = COMPACTED_AT_ONCE as u64 * u64::from(store.sizes.segment) / 3;
        let affordable = |(needed, _): &(u64, _)| budget.checked_sub(*needed).map(|left| budget = left).is_some();
        let chosen: HashSet<_> =
            sparse.into_iter().filter(|(_, id)| before.contains(id)).take_while(affordable).map(|(_, id)| id).collect();
        if !chosen.is_empty() {
            chosen.iter().for_each(|id| store.segments.retire(*id));
            queues.iter().try_for_each(|queue| queue.relocate(&chosen, &mut self.vacated))?;
        }
        Ok(())
    }

    /// The end of a clean stop, when nothing else is running.
    pub fn finish(&mut self, engine: &Engine) -> io::Result<()> {
        engine.store().journal.flush()?;
        match self.checkpoint(engine, || {}).and_then(|()| engine.store().mark_clean_stop()) {
            Err(error) if engine.store().volume.failure().is_none() => {
                tracing::warn!("no checkpoint at the stop, so the next start replays the journal: {error}");
                Ok(())
            }
            outcome => outcome,
        }
    }
}
