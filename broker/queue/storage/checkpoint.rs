//! A queue's part of a checkpoint, and the index pages that keep that part small.

use std::io;

use super::StoredQueue;
use super::keys::write_tables;
use super::page_out::save;
use crate::clock::Micros;
use crate::ledger::Pressure;
use crate::queue::core::CoreImage;
use crate::store::{BLOCK_LEN, Draft, ImagePart, QueueImage};

/// Blocks that are due within this time stay in memory.
const SOON: Micros = 30_000_000;
/// When memory is short, index pages are this much smaller, so that many queues of middling length give some back.
const SMALLER_UNDER_PRESSURE: u64 = 16;

/// Adds the queue to `draft` if it has changed, after writing the messages and keys that were only in memory.
/// Returns whether it did.
pub fn image(queue: &impl StoredQueue, draft: &mut Draft) -> io::Result<bool> {
    if !draft.is_full && !queue.inspect(|core| core.has_changed()) {
        return Ok(false);
    }
    let (store, _turn) = (&queue.services().store, queue.writing().lock());
    let (position, outlook, CoreImage { blocks_made, parts: drafts, key_tables }) = queue.edit(|core| {
        let image = core.image(draft.is_full);
        (store.journal.end(), (!image.key_tables.is_empty()).then(|| core.outlook(queue.now())), image)
    });
    let mut parts = Vec::with_capacity(drafts.len());
    for (mut part, unsaved) in drafts {
        if let ImagePart::Block(block) = &mut part {
            for messages in unsaved {
                let Some(piece) = save(queue, block.id, messages, true)? else { continue };
                let is_short = piece.indexes().len() < BLOCK_LEN && (piece.size() as usize) < store.sizes.block / 2;
                draft.short_pieces += usize::from(is_short);
                block.pieces.push(piece.image());
            }
            block.pieces.retain(|piece| piece.durable);
        }
        parts.push(part);
    }
    if let Some(outlook) = outlook {
        parts.extend(write_tables(queue, &key_tables, &outlook, true)?);
    }
    draft.checkpoint.queues.push(QueueImage { id: queue.id(), position, blocks_made, parts });
    Ok(true)
}

/// Replaces the queue's idle blocks by index pages, if it has enough of them.
pub fn write_index_pages(queue: &impl StoredQueue) -> io::Result<()> {
    let services = queue.services();
    let least_bytes = match services.memory.pressure() {
        Pressure::None => services.store.sizes.index_page,
        _ => services.store.sizes.index_page / SMALLER_UNDER_PRESSURE,
    };
    if services.store.space().is_exhausted() || queue.inspect(|core| core.totals().index_memory) < least_bytes {
        return Ok(());
    }
    let busy_until = if queue.leads() { queue.now() + SOON } else { Micros::MIN };
    let _turn = queue.writing().lock();
    for draft in queue.edit(|core| core.backlog.draft_pages(least_bytes, busy_until)) {
        let page = draft.write(&services.store.segments)?;
        queue.edit(|core| core.backlog.replace_with_page(&draft, page));
    }
    Ok(())
}
