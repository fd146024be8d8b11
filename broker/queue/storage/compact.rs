//! Writing stored messages again: to merge small pieces, and to empty segments that are mostly garbage.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use foldhash::HashSet;

use super::StoredQueue;
use super::keys::relocate_keys;
use super::read::{load_page, read};
use crate::queue::core::{Block, Core, IndexPage};
use crate::store::{BlockId, Layout, Lifetime, Piece, ReadError, Records, Segment, SegmentId, Span};

/// Whether it has anything in a segment, or keys that may expire.
pub fn has_anything_stored(queue: &impl StoredQueue) -> bool {
    queue.inspect(|core| core.totals().stored > 0 || core.keys.as_ref().is_some_and(|keys| !keys.is_empty()))
}

/// Tells `visit` of each segment that the queue uses, and about how many of its bytes the queue still needs.
pub fn survey(queue: &impl StoredQueue, mut visit: impl FnMut(&Segment, u64)) {
    queue.inspect(|core| {
        for (_, block) in core.backlog.blocks(..).take_while(|_| core.totals().stored > 0) {
            block.extents().for_each(|(extent, needed)| visit(&extent.segment, needed));
        }
        for page in core.backlog.pages() {
            visit(&page.extent.segment, page.extent.len.into());
            page.segments.iter().for_each(|(segment, needed)| visit(segment, *needed));
        }
        for (_, run) in core.keys.iter().flat_map(|keys| keys.runs()) {
            run.extents().for_each(|extent| visit(&extent.segment, extent.len.into()));
        }
    });
}

fn blocks_where(core: &Core, is_wanted: impl Fn(&Block) -> bool) -> Vec<BlockId> {
    core.backlog.blocks(..).filter(|(_, block)| is_wanted(block)).map(|(id, _)| id).collect()
}

/// Merges small pieces, and takes the bytes that it writes from `budget`, until that has run out.
pub fn merge_pieces(queue: &impl StoredQueue, budget: &mut u64) -> io::Result<()> {
    let is_fragmented = |block: &Block| block.contents().is_fragmented();
    let list = |core: &Core| if core.totals().fragmented > 0 { blocks_where(core, is_fragmented) } else { Vec::new() };
    for id in queue.inspect(list) {
        if *budget == 0 {
            break;
        }
        let written = rewrite(queue, id, |block| block.contents().fragments())?;
        *budget -= written.unwrap_or(0).min(*budget);
    }
    Ok(())
}

/// Moves all that the queue has in `segments` to others.
pub fn relocate(queue: &impl StoredQueue, segments: &HashSet<SegmentId>) -> io::Result<()> {
    let page_is_there = |page: &&IndexPage| {
        segments.contains(&page.extent.segment.id) || page.segments.iter().any(|(held, _)| segments.contains(&held.id))
    };
    for page in queue.inspect(|core| Vec::from_iter(core.backlog.pages().filter(page_is_there).cloned())) {
        if let Err(ReadError::Io(error)) = load_page(&queue.services().store.segments, &page, |put| queue.edit(put)) {
            return Err(error);
        }
    }
    let is_there = |piece: &&Piece| piece.extents().any(|extent| segments.contains(&extent.segment.id));
    let first_there = |block: &Block| block.contents().pieces().iter().find(is_there).map(Piece::indexes);
    for id in queue.inspect(|core| blocks_where(core, |block| first_there(block).is_some())) {
        while rewrite(queue, id, first_there)?.is_some() {}
    }
    relocate_keys(queue, segments)
}

/// Writes as one piece the live messages of the pieces within the indexes that `choose` gives, and returns its size.
/// Returns `None` if there are no such pieces, or they cannot be read: what is damaged stays where it is.
fn rewrite(
    queue: &impl StoredQueue,
    id: BlockId,
    choose: impl FnOnce(&Block) -> Option<Range<usize>>,
) -> io::Result<Option<u64>> {
    let (segments, _turn) = (&queue.services().store.segments, queue.writing().lock());
    let chosen = queue.inspect(|core| {
        let block = core.backlog.get(id).filter(|block| block.set_aside().is_empty())?;
        let indexes = choose(block)?;
        let live = block.mask(|word| word.live).within(&indexes);
        let is_durable = !block.mask(|word| word.durable).within(&indexes).is_empty();
        Some((block.request(id, &live), indexes, live, is_durable))
    });
    let Some((request, indexes, live, is_durable)) = chosen else { return Ok(None) };
    let mut opened = read(segments, request);
    match opened.failures.pop().map(|failure| failure.cause) {
        Some(ReadError::Io(error)) => return Err(error),
        Some(ReadError::Damaged) => return Ok(None),
        None => {}
    }

    let write = |kept: Range<usize>| {
        let mut records = Records::default();
        for index in kept.clone() {
            if live.contains(index) {
                let span = opened.span_of(index);
                records.extend(&span.records, index - span.first..index - span.first + 1, |deadline| deadline);
            } else {
                records.push_gap();
            }
        }
        let layout = Layout { kept: &live, lifetime: Lifetime::of_messages(is_durable), shares: false };
        Piece::write(segments, &Span { first: kept.start, records: Arc::new(records) }, kept, layout)
    };
    let piece = live.span().map(write).transpose()?;
    let size = piece.as_ref().map_or(0, Piece::size);
    queue.edit(|core| {
        let old = core.backlog.edit(id, |block| block.replace_pieces(&indexes, piece)).unwrap_or_default();
        old.iter().flat_map(Piece::extents).for_each(|extent| segments.replaced(&extent.segment));
    });
    Ok(Some(size.into()))
}
