//! Writing, merging and expiring a queue's runs of deduplication keys.

use std::io;
use std::sync::Arc;

use foldhash::HashSet;

use super::StoredQueue;
use crate::queue::core::{KeyTable, Keys, Outlook};
use crate::store::{Extent, ImagePart, KeyRun, Lifetime, ReadError, SegmentId};

fn lifetime(queue: &impl StoredQueue) -> Lifetime {
    if queue.is_durable() { Lifetime::Keys } else { Lifetime::Transient }
}

/// Writes the keys that are in memory. Returns false if the disk is full, or a checkpoint is writing the same queue.
pub(in crate::queue) fn write_keys(queue: &impl StoredQueue) -> io::Result<bool> {
    let Some(_turn) = queue.writing().try_lock().filter(|_| !queue.services().store.space().is_exhausted()) else {
        return Ok(false);
    };
    let frozen = queue.edit(|core| Some((core.keys.as_mut()?.freeze(), core.outlook(queue.now()))));
    if let Some((tables, outlook)) = frozen {
        write_tables(queue, &tables, &outlook, false)?;
    }
    Ok(true)
}

/// The caller has the queue's [turn to write](StoredQueue::writing). See [`Keys::add_run`] for the rest.
pub(super) fn write_tables(
    queue: &impl StoredQueue,
    tables: &[Arc<KeyTable>],
    outlook: &Outlook,
    is_imaged: bool,
) -> io::Result<Option<ImagePart>> {
    let services = queue.services();
    let keys = tables.iter().flat_map(|table| table.keys()).filter(|key| outlook.may_need(key));
    let run = KeyRun::write(&services.store.segments, keys.copied().collect(), lifetime(queue))?;
    prepare(queue, run.as_ref());
    Ok(queue.edit(|core| core.keys.as_mut()?.add_run(run, is_imaged)))
}

/// Reads a run's filters, so that no publisher has to. A follower looks up no keys, and does without.
fn prepare(queue: &impl StoredQueue, run: Option<&KeyRun>) {
    let services = queue.services();
    if let Some(run) = run.filter(|_| queue.leads()) {
        run.load_filters(&services.store.segments, &services.memory);
    }
}

/// Runs `change` on the queue's keys. The runs that it returns are kept on disk until no checkpoint names them.
fn replace(queue: &impl StoredQueue, change: impl FnOnce(&mut Keys, &Outlook) -> Vec<Arc<KeyRun>>) {
    let segments = &queue.services().store.segments;
    let old = queue.edit(|core| {
        let outlook = core.outlook(queue.now());
        core.keys.as_mut().map(|keys| change(keys, &outlook))
    });
    old.iter().flatten().flat_map(|run| run.extents()).for_each(|extent| segments.replaced(&extent.segment));
}

fn runs(queue: &impl StoredQueue) -> Vec<(u64, Arc<KeyRun>)> {
    queue.inspect(|core| core.keys.iter().flat_map(|keys| keys.runs()).map(|(id, run)| (id, run.clone())).collect())
}

/// Drops the keys that have expired, and their filters if memory is too short for them.
pub fn expire_keys(queue: &impl StoredQueue) -> io::Result<()> {
    if !queue.inspect(|core| core.keys.as_ref().is_some_and(|keys| !keys.is_empty())) {
        return Ok(());
    }
    replace(queue, |keys, outlook| keys.expire(outlook));
    if queue.services().memory.has_too_many_key_filters() {
        for (id, run) in runs(queue) {
            let bare = run.copy(&queue.services().store.segments, |_| false)?;
            queue.edit(|core| core.keys.as_mut().map(|keys| keys.swap_run(id, bare)));
        }
    }
    Ok(())
}

/// Merges some runs of about the same size, and returns whether there were any.
pub fn merge_keys(queue: &impl StoredQueue, is_cancelled: impl Fn() -> bool) -> io::Result<bool> {
    let chosen = queue.inspect(|core| {
        let chosen = Some(core.keys.as_ref()?.runs_to_merge()).filter(|chosen| !chosen.is_empty())?;
        Some((chosen, core.outlook(queue.now())))
    });
    let Some((chosen, outlook)) = chosen else { return Ok(false) };
    let (store, (ids, runs)): (_, (Vec<_>, Vec<_>)) = (&queue.services().store, chosen.into_iter().unzip());
    if runs.iter().flat_map(|run| run.extents()).map(|extent| u64::from(extent.len)).sum::<u64>()
        > store.space().headroom()
    {
        return Ok(false);
    }
    let is_cancelled = || is_cancelled() || store.space().is_low();
    let merged =
        match KeyRun::merge(&store.segments, &runs, &|key| outlook.may_need(key), lifetime(queue), is_cancelled) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => return Ok(false),
            merged => merged?.map(Arc::new),
        };
    drop(runs);
    replace(queue, |keys, _| keys.replace_runs(&ids, merged.clone()));
    // Only now, so that the old filters and the new are never in memory together.
    prepare(queue, merged.as_deref());
    Ok(true)
}

pub(super) fn relocate_keys(queue: &impl StoredQueue, segments: &HashSet<SegmentId>) -> io::Result<()> {
    let is_there = |extent: &Extent| segments.contains(&extent.segment.id);
    for (id, run) in runs(queue).into_iter().filter(|(_, run)| run.extents().any(is_there)) {
        let moved = match run.copy(&queue.services().store.segments, is_there) {
            Ok(moved) => Arc::new(moved),
            Err(ReadError::Damaged) => continue,
            Err(ReadError::Io(error)) => return Err(error),
        };
        drop(run);
        replace(queue, |keys, _| keys.replace_runs(&[id], Some(moved.clone())));
        prepare(queue, Some(&moved));
    }
    Ok(())
}
