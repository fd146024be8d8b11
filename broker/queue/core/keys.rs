//! The deduplication keys that a queue remembers: the newest in a table in memory, and the rest in runs on disk.

use std::collections::{BTreeMap, VecDeque};
use std::ops::RangeInclusive;
use std::sync::Arc;

use super::key_table::KeyTable;
use crate::clock::Micros;
use crate::store::{BlockId, ImagePart, KeyBounds, KeyExpiry, KeyRun, StoredKey, serial_of};

/// This many runs of about the same size are merged into one. More would cost lookups, and fewer would cost writes.
const MERGED_AT_ONCE: usize = 4;
/// From this many keys on, runs are merged in pairs. Their filters err more often, and each error is a read from disk.
const LARGE_RUN: u64 = 1 << 22;
/// A merge holds part of each of its runs in memory.
const MOST_MERGED: usize = 16;

/// Whoever searches the runs without the queue's lock keeps this until they have the lock again. The tables that are
/// written meanwhile stay in memory for them, so that no key is missed between the table and the runs.
#[derive(Clone, Default)]
pub struct Epoch(Arc<()>);

struct ListedRun {
    run: Arc<KeyRun>,
    is_in_checkpoint: bool,
}

#[derive(Default)]
pub struct Keys {
    table: KeyTable,
    last_table_len: usize,
    /// Tables that are being written, or whose writing failed.
    frozen: Vec<Arc<KeyTable>>,
    /// Tables that are in a run by now, oldest first, each with the epoch that ended then.
    written: VecDeque<(Vec<Arc<KeyTable>>, Epoch)>,
    epoch: Epoch,
    runs: BTreeMap<u64, ListedRun>,
    next_run: u64,
    /// The runs that the checkpoints on disk have, and that are gone.
    removed: Vec<u64>,
    pub(super) next_serial: u64,
    /// Keys with a lower serial are forgotten.
    pub(super) oldest_serial: u64,
    has_changed: bool,
}

/// A queue at one moment, for telling which keys will never block a repeat again.
pub struct Outlook {
    pub(super) now: Micros,
    pub(super) oldest_serial: u64,
    pub(super) blocks: Vec<RangeInclusive<BlockId>>,
}

impl Outlook {
    #[inline]
    pub fn may_need(&self, key: &StoredKey) -> bool {
        key.serial() >= self.oldest_serial
            && match key.expiry() {
                KeyExpiry::At(time) => self.now < time,
                KeyExpiry::WithMessage { block, .. } => {
                    let at = self.blocks.partition_point(|range| *range.end() < block);
                    self.blocks.get(at).is_some_and(|range| range.contains(&block))
                }
            }
    }

    fn may_need_any(&self, bounds: &KeyBounds) -> bool {
        let overlaps = |(lowest, highest)| {
            self.blocks.iter().any(|range| serial_of(*range.start()) <= highest && lowest <= serial_of(*range.end()))
        };
        bounds.newest_serial >= self.oldest_serial
            && (bounds.until > Some(self.now) || bounds.blocks.is_some_and(overlaps))
    }
}

impl Keys {
    #[inline]
    pub(super) fn insert(&mut self, key: StoredKey) {
        if self.table.keys().is_empty() {
            // The next table is likely to grow as large as the last, and growing means hashing every key again.
            self.table.reserve(std::mem::take(&mut self.last_table_len));
        }
        self.table.insert(key);
        self.next_serial = self.next_serial.max(key.serial() + 1);
        self.has_changed |= key.is_durable();
    }

    pub(super) fn forget_below(&mut self, serial: u64) {
        (self.oldest_serial, self.next_serial) = (self.oldest_serial.max(serial), self.next_serial.max(serial));
        self.has_changed = true;
    }

    /// Whether `is_wanted` says so of any key in memory that has this digest.
    #[inline]
    pub fn any_in_memory(&self, digest: u128, mut is_wanted: impl FnMut(&StoredKey) -> bool) -> bool {
        let mut has = |table: &KeyTable| table.find(digest).any(&mut is_wanted);
        has(&self.table)
            || self.frozen.iter().any(|table| has(table))
            || self.written.iter().any(|(tables, _)| tables.iter().any(|table| has(table)))
    }

    pub fn is_empty(&self) -> bool {
        self.unwritten() == 0 && self.written.is_empty() && self.runs.is_empty()
    }

    #[inline]
    fn sum_of_unwritten(&self, measure: impl Fn(&KeyTable) -> usize) -> usize {
        measure(&self.table) + self.frozen.iter().map(|table| measure(table)).sum::<usize>()
    }

    /// How many keys have yet to be written.
    #[inline]
    pub fn unwritten(&self) -> usize {
        self.sum_of_unwritten(|table| table.keys().len())
    }

    /// The memory that writing them would free.
    #[inline]
    pub fn memory(&self) -> u64 {
        self.sum_of_unwritten(KeyTable::memory) as u64
    }

    pub fn runs(&self) -> impl Iterator<Item = (u64, &Arc<KeyRun>)> {
        self.runs.iter().map(|(id, listed)| (*id, &listed.run))
    }

    /// The runs to search.
    pub fn begin_search(&mut self) -> (Vec<Arc<KeyRun>>, Epoch) {
        self.release_written();
        (self.runs().map(|(_, run)| run.clone()).collect(), self.epoch.clone())
    }

    fn release_written(&mut self) {
        while self.written.pop_front_if(|(_, epoch)| Arc::strong_count(&epoch.0) == 1).is_some() {}
    }

    /// The tables to write as a run. They are still searched until [`Keys::add_run`].
    pub fn freeze(&mut self) -> Vec<Arc<KeyTable>> {
        if !self.table.keys().is_empty() {
            self.last_table_len = self.table.keys().len();
            self.frozen.push(Arc::new(std::mem::take(&mut self.table)));
        }
        self.frozen.clone()
    }

    /// Takes in what the frozen tables were written as. With `is_imaged`, returns what the checkpoint needs of it.
    pub fn add_run(&mut self, run: Option<KeyRun>, is_imaged: bool) -> Option<ImagePart> {
        self.written.push_back((std::mem::take(&mut self.frozen), std::mem::take(&mut self.epoch)));
        self.release_written();
        let id = self.list(Arc::new(run?), is_imaged);
        is_imaged.then(|| ImagePart::KeyRun(self.runs[&id].run.image(id)))
    }

    fn list(&mut self, run: Arc<KeyRun>, is_in_checkpoint: bool) -> u64 {
        self.runs.insert(self.next_run, ListedRun { run, is_in_checkpoint });
        self.has_changed |= !is_in_checkpoint;
        self.next_run += 1;
        self.next_run - 1
    }

    /// Puts `new` in the place of the runs with these ids, and returns those.
    pub fn replace_runs(&mut self, ids: &[u64], new: Option<Arc<KeyRun>>) -> Vec<Arc<KeyRun>> {
        let mut old = Vec::new();
        for (id, listed) in ids.iter().filter_map(|id| self.runs.remove_entry(id)) {
            self.removed.extend(listed.is_in_checkpoint.then_some(id));
            self.has_changed = true;
            old.push(listed.run);
        }
        if let Some(run) = new {
            self.list(run, false);
        }
        old
    }

    /// Puts in a run's place a copy that is stored in the same places, and returns the original.
    pub fn swap_run(&mut self, id: u64, copy: KeyRun) -> Option<Arc<KeyRun>> {
        self.runs.get_mut(&id).map(|listed| std::mem::replace(&mut listed.run, Arc::new(copy)))
    }

    /// Drops the table and the runs whose keys have all expired, and returns those runs.
    pub fn expire(&mut self, outlook: &Outlook) -> Vec<Arc<KeyRun>> {
        self.release_written();
        if !outlook.may_need_any(&self.table.bounds) {
            self.table = KeyTable::default();
        }
        let spent: Vec<_> =
            self.runs().filter(|(_, run)| !outlook.may_need_any(&run.bounds)).map(|(id, _)| id).collect();
        self.replace_runs(&spent, None)
    }

    /// The smallest runs that are worth merging.
    pub fn runs_to_merge(&self) -> Vec<(u64, Arc<KeyRun>)> {
        let mut by_size = BTreeMap::<_, Vec<_>>::new();
        for (id, run) in self.runs() {
            let len = run.len();
            let ratio = if len < LARGE_RUN { MERGED_AT_ONCE } else { 2 };
            by_size.entry((len.ilog(ratio as u64), ratio)).or_default().push((id, run.clone()));
        }
        let mut chosen = by_size.into_iter().find(|((_, ratio), runs)| runs.len() >= *ratio).unwrap_or_default().1;
        chosen.truncate(MOST_MERGED);
        chosen
    }

    pub(super) fn has_changed(&self) -> bool {
        self.has_changed
    }

    /// What a checkpoint needs to hear, apart from the keys in memory.
    pub(super) fn image(&mut self, is_full: bool) -> Vec<ImagePart> {
        let removed = std::mem::take(&mut self.removed).into_iter().filter(|_| !is_full);
        let mut parts: Vec<_> = removed.map(ImagePart::KeyRunRemoved).collect();
        parts.push(ImagePart::KeySerials { next: self.next_serial, oldest: self.oldest_serial });
        for (id, listed) in &mut self.runs {
            if !std::mem::replace(&mut listed.is_in_checkpoint, true) || is_full {
                parts.push(ImagePart::KeyRun(listed.run.image(*id)));
            }
        }
        self.has_changed = false;
        parts
    }

    pub(super) fn restore_run(&mut self, id: u64, run: KeyRun) {
        self.runs.insert(id, ListedRun { run: Arc::new(run), is_in_checkpoint: false });
        self.next_run = self.next_run.max(id + 1);
    }
}
