//! Reading messages and index pages back from segments.

use crate::clock::Micros;
use crate::ledger::Ledger;
use crate::queue::core::{Core, IndexPage, Request};
use crate::store::{BlockId, Mask, Message, Piece, ReadError, Segments, Slot, Span};

/// Messages of one block, readable outside the queue's lock.
pub struct Opened {
    pub block: BlockId,
    resident: Vec<Span>,
    pub(in crate::queue) loaded: Vec<Span>,
    /// Those that were asked for and are not to be looked at.
    pub unreadable: Mask,
    pub(in crate::queue) failures: Vec<Failure>,
}

/// Messages of one piece that could not be read.
pub(in crate::queue) struct Failure {
    pub messages: Mask,
    /// No less than their bodies.
    pub bytes: u32,
    pub cause: ReadError,
}

impl Opened {
    #[inline]
    pub(in crate::queue) fn span_of(&self, index: usize) -> &Span {
        Span::find(&self.resident, index).or_else(|| Span::find(&self.loaded, index)).expect("it was asked for")
    }

    /// A message that was asked for and is readable, with its deadline.
    #[inline]
    pub fn get(&self, index: usize) -> (Message<'_>, Micros) {
        let span = self.span_of(index);
        (span.records.get(index - span.first), span.entry(index).deadline)
    }

    fn new(request: &mut Request) -> Self {
        let resident = std::mem::take(&mut request.resident);
        Self { block: request.block, resident, loaded: Vec::new(), unreadable: Mask::default(), failures: Vec::new() }
    }

    fn fail(&mut self, messages: Mask, bytes: u32, cause: ReadError) {
        self.unreadable = self.unreadable.with(&messages);
        self.failures.push(Failure { messages, bytes, cause });
    }

    /// The slots from the first wanted message of a piece to the last. One read is cheaper than one for each stretch.
    fn locate(&mut self, segments: &Segments, piece: &Piece, wanted: &Mask) -> Vec<Slot> {
        let mut slots = piece.slots(segments).unwrap_or_else(|cause| {
            self.fail(*wanted, piece.size(), cause);
            Vec::new()
        });
        let indexes = wanted.span().unwrap_or_default();
        slots.retain(|slot| indexes.contains(&slot.index.into()));
        slots
    }

    fn take_in(&mut self, slots: &[Slot], wanted: &Mask, outcome: Result<(Span, Mask), ReadError>) {
        let (failed, cause) = match outcome {
            Ok((span, damaged)) => {
                self.loaded.push(span);
                (damaged.among(wanted), ReadError::Damaged)
            }
            Err(cause) => (wanted.within(&(slots[0].index.into()..usize::from(slots[0].index) + slots.len())), cause),
        };
        if !failed.is_empty() {
            let bytes = slots.iter().filter(|slot| failed.contains(slot.index.into())).map(|slot| slot.body_len).sum();
            self.fail(failed, bytes, cause);
        }
    }
}

/// Reads all that `request` asks for.
pub(in crate::queue) fn read(segments: &Segments, mut request: Request) -> Opened {
    let mut opened = Opened::new(&mut request);
    for (piece, wanted, slots) in request.stored {
        let slots = slots.unwrap_or_else(|| opened.locate(segments, &piece, &wanted));
        for stretch in slots.chunk_by(|slot, next| slot.index + 1 == next.index) {
            opened.take_in(stretch, &wanted, piece.read(segments, stretch, None));
        }
    }
    opened
}

/// Reads the front of `request` for consumers: as much as the ledger allows one queue, and at least one message.
/// Returns `None` if that message is large and has to wait for room. Bodies up to `free_bytes` never have to, so
/// consumers that are slow with huge messages hold up no ordinary ones.
pub(in crate::queue) fn read_window(
    segments: &Segments,
    ledger: &Ledger,
    mut request: Request,
    free_bytes: u64,
) -> Option<Opened> {
    const LEAST_WINDOW: u64 = 8 << 10;
    let (mut opened, mut room) = (Opened::new(&mut request), ledger.read_allowance().max(LEAST_WINDOW));
    for (piece, wanted, _) in request.stored {
        let mut slots = opened.locate(segments, &piece, &wanted);
        let fits = |slot: &&Slot| {
            let had_room = room > 0;
            room = room.saturating_sub(slot.size().into());
            had_room
        };
        slots.truncate(slots.iter().take_while(fits).count());
        let large: u64 = slots.iter().map(|slot| u64::from(slot.large_len())).sum();
        let reservation = if large > free_bytes { ledger.reserve_bodies(large) } else { None };
        if large > free_bytes && reservation.is_none() {
            return Some(opened).filter(|opened| !opened.loaded.is_empty());
        }
        if !slots.is_empty() {
            opened.take_in(&slots, &wanted, piece.read(segments, &slots, reservation));
        }
        if room == 0 || !opened.failures.is_empty() {
            break;
        }
    }
    Some(opened)
}

/// Puts an index page's blocks in its place. `edit` gives access to the queue's core once they have been read.
pub(in crate::queue) fn load_page(
    segments: &Segments,
    page: &IndexPage,
    edit: impl FnOnce(&mut dyn FnMut(&mut Core)),
) -> Result<(), ReadError> {
    let mut blocks = page.read(segments)?;
    edit(&mut |core| {
        if core.backlog.replace_with_blocks(page, std::mem::take(&mut blocks)) {
            segments.replaced(&page.extent.segment);
        }
    });
    Ok(())
}
