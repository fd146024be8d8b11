//! Writing messages to segments, and letting go of them in memory.

use std::io;

use super::StoredQueue;
use crate::queue::core::{Block, Unsaved};
use crate::store::{BlockId, Layout, Lifetime, Piece};

/// Writes part of a block, and returns the piece unless none of its messages is live. `is_imaged` says that this is
/// for a checkpoint. The caller has the queue's [turn to write](StoredQueue::writing).
pub(super) fn save(
    queue: &impl StoredQueue,
    id: BlockId,
    unsaved: Unsaved,
    is_imaged: bool,
) -> io::Result<Option<Piece>> {
    let Unsaved { span, indexes, live, is_durable } = unsaved;
    let layout = Layout { kept: &live, lifetime: Lifetime::of_messages(is_durable), shares: true };
    let write = |kept| Piece::write(&queue.services().store.segments, &span, kept, layout);
    // Settled messages before the first live one would only take room in the directory. Those after the last stay, so
    // that the piece ends where the next one starts.
    let piece = live.span().map(|kept| write(kept.start..indexes.end)).transpose()?;
    drop(span);
    queue.edit(|core| core.backlog.edit(id, |block| block.add_piece(indexes, piece.clone(), is_imaged)));
    Ok(piece)
}

/// Takes blocks out of memory. Unless `may_write`, only as far as they are on disk already. Returns false if some
/// stay because of the disk alarm, or because a checkpoint is writing the same queue.
pub(in crate::queue) fn page_out(queue: &impl StoredQueue, blocks: &[BlockId], may_write: bool) -> io::Result<bool> {
    let (services, mut is_complete) = (queue.services(), true);
    for &id in blocks {
        let turn = queue.writing().try_lock().filter(|_| !services.store.space().is_low());
        let unsaved =
            queue.inspect(|core| core.backlog.get(id).filter(|_| may_write).map(Block::unsaved)).unwrap_or_default();
        is_complete &= unsaved.is_empty() || turn.is_some();
        for part in unsaved.into_iter().filter(|_| turn.is_some()) {
            save(queue, id, part, false)?;
        }
        drop(turn);
        let evicted = queue.edit(|core| core.backlog.edit(id, Block::evict)).unwrap_or_default();
        services.memory.count_paged_out(evicted.iter().map(|span| span.records.size() as u64).sum());
    }
    Ok(is_complete)
}
