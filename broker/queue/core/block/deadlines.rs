//! When a block's messages expire or come due, whether they are in memory or on disk.

use super::Block;
use super::status::Stage;
use crate::clock::{Micros, NEVER};
use crate::store::{BlockId, DeliveryState, Mask, Outcome, Piece, Run, Slot};

/// How many deadlines ahead a block on disk looks, when its directories are read.
const LOOK_AHEAD: usize = 32;
/// A time that has always passed, for a block that must be swept at once.
pub(super) const AT_ONCE: Micros = Micros::MIN;

pub(super) struct Deadlines {
    /// Nothing that is ready or waiting expires or comes due before this.
    pub due: Micros,
    /// The earliest deadline that passed while its message was taken. It counts again if the message comes back.
    pub deferred: Micros,
    /// Whether any message has ever had one.
    pub any: bool,
    pub ahead: Option<Box<LookAhead>>,
}

impl Default for Deadlines {
    fn default() -> Self {
        Self { due: NEVER, deferred: NEVER, any: false, ahead: None }
    }
}

/// With this, a block on disk meets its next few deadlines without its directories being read again.
#[derive(Default)]
pub(super) struct LookAhead {
    /// By ascending index, where to read each stored message whose deadline is before `until`.
    slots: Vec<Slot>,
    until: Micros,
    /// The messages with deadlines before this have been asked of the disk ahead of time.
    fetched_until: Micros,
}

/// The directories of a block's pieces, as they were read.
#[derive(Default)]
pub struct Directories {
    pub pieces: Vec<Piece>,
    pub slots: Vec<Slot>,
}

/// Messages of one piece that the disk should start on, or with no slots all of it.
pub type Prefetch = (Piece, Option<Vec<Slot>>);

impl Block {
    /// When it must next be swept.
    #[inline]
    pub fn due(&self) -> Micros {
        self.deadlines.due
    }

    pub fn has_deadlines(&self) -> bool {
        self.deadlines.any
    }

    fn slots(&self) -> &[Slot] {
        self.deadlines.ahead.as_ref().map_or(&[], |ahead| &ahead.slots)
    }

    pub(super) fn slot(&self, index: usize) -> Option<&Slot> {
        self.slots().binary_search_by_key(&index, |slot| slot.index.into()).ok().map(|at| &self.slots()[at])
    }

    #[inline]
    fn has_deadlines_on_disk(&self) -> bool {
        self.deadlines.any && !self.contents.is_resident(self.status.len())
    }

    /// Every deadline before this is known without reading anything.
    fn known_until(&self) -> Micros {
        if self.has_deadlines_on_disk() {
            self.deadlines.ahead.as_ref().map_or(AT_ONCE, |ahead| ahead.until)
        } else {
            NEVER
        }
    }

    /// The messages that a new leader has yet to send on their way.
    fn stalled_leavers(&self) -> Mask {
        let mut stalled = Mask::default();
        for state in self.deliveries.all().iter().filter(|state| state.is_leaving()) {
            stalled.add(Run { block: 0, word: state.word, mask: state.mask & self.status.word(state.word).waiting });
        }
        stalled.without(&self.set_aside())
    }

    /// The pieces whose directories must be read before it can be swept up to `horizon`.
    pub fn pieces_to_sweep(&self, horizon: Micros) -> Vec<Piece> {
        if self.known_until() > horizon && self.stalled_leavers().without(&self.contents.resident_mask()).is_empty() {
            return Vec::new();
        }
        self.readable_pieces().cloned().collect()
    }

    fn readable_pieces(&self) -> impl Iterator<Item = &Piece> {
        let readable = self.status.mask(|word| word.live).without(&self.set_aside());
        self.contents.pieces().iter().filter(move |piece| !readable.within(&piece.indexes()).is_empty())
    }

    /// Learns the deadlines up to `horizon` and the next few, unless pieces have been written since `read` was.
    fn look_ahead(&mut self, read: &Directories, horizon: Micros) -> bool {
        if !self.readable_pieces().all(|piece| read.pieces.contains(piece)) {
            return false;
        }
        let live = self.status.mask(|word| word.live);
        let slots = || read.slots.iter().filter(|slot| live.contains(slot.index.into()));
        let mut later: Vec<_> = slots().map(|slot| slot.deadline).filter(|deadline| *deadline > horizon).collect();
        let until = if later.len() > LOOK_AHEAD { *later.select_nth_unstable(LOOK_AHEAD).1 } else { NEVER };
        let ahead = self.deadlines.ahead.get_or_insert_default();
        ahead.until = ahead.until.max(until);
        ahead.slots = slots().filter(|slot| slot.deadline < ahead.until).copied().collect();
        true
    }

    /// The earliest deadline of a message that may be on disk and has not been asked for.
    #[inline]
    pub(in crate::queue::core) fn next_to_fetch(&self) -> Micros {
        let fetched_until = || self.deadlines.ahead.as_ref().map_or(AT_ONCE, |ahead| ahead.fetched_until);
        if self.has_deadlines_on_disk() { self.due().max(fetched_until()) } else { NEVER }
    }

    /// What to ask of the disk for the deadlines up to `horizon`. A block with many is fetched whole, and not looked
    /// at again before `much_later`.
    pub fn plan_fetch(&mut self, read: &Directories, horizon: Micros, much_later: Micros) -> Vec<Prefetch> {
        let from = self.next_to_fetch();
        let is_near = |slot: &&Slot| (from..=horizon).contains(&slot.deadline);
        if read.slots.iter().filter(is_near).count() > LOOK_AHEAD {
            self.deadlines.ahead.get_or_insert_default().fetched_until = much_later;
            return read.pieces.iter().map(|piece| (piece.clone(), None)).collect();
        }
        if self.known_until() <= horizon && !self.look_ahead(read, horizon) {
            return Vec::new();
        }
        let later = self.slots().iter().map(|slot| slot.deadline).filter(|deadline| *deadline > horizon);
        let fetched_until = later.fold(self.known_until(), Micros::min);
        self.deadlines.ahead.get_or_insert_default().fetched_until = fetched_until;
        let near_in = |piece: &Piece| {
            let is_inside = |slot: &&Slot| piece.indexes().contains(&slot.index.into());
            let slots: Vec<_> = self.slots().iter().filter(is_near).filter(is_inside).copied().collect();
            (!slots.is_empty()).then(|| (piece.clone(), Some(slots)))
        };
        self.contents.pieces().iter().filter_map(near_in).collect()
    }

    /// The first half of a sweep. Returns the delivery states that are over by `horizon`, having taken the messages
    /// of those that are leaving, or `None` if more must be read than `read` has.
    pub fn begin_sweep(&mut self, read: &Directories, horizon: Micros) -> Option<Vec<DeliveryState>> {
        if self.known_until() <= horizon && !self.look_ahead(read, horizon) {
            return None;
        }
        if self.counts().waiting == 0 {
            return Some(Vec::new());
        }
        let stalled = self.stalled_leavers();
        let unknown = stalled.without(&self.contents.resident_mask());
        let lengths: Vec<_> = read.slots.iter().filter(|slot| unknown.contains(slot.index.into())).collect();
        if lengths.len() < unknown.count() as usize {
            return None;
        }
        lengths.into_iter().for_each(|slot| self.contents.note_length(slot.index.into(), slot.body_len));
        stalled.runs(0).for_each(|run| self.status.shift(run, Stage::Waiting, Stage::Taken, 0));
        let over = |state: &DeliveryState| match state.outcome {
            Outcome::Leaving(_) => Some(DeliveryState { mask: state.mask & stalled.word(state.word), ..*state }),
            _ => (self.wait_ends(state) <= horizon).then_some(*state),
        };
        Some(self.deliveries.all().iter().filter_map(over).filter(|state| state.mask != 0).collect())
    }

    /// A wait ends early for a message that expires during it.
    fn wait_ends(&self, state: &DeliveryState) -> Micros {
        let Outcome::RetryAt(time) = state.outcome else { return NEVER };
        let first = Run { block: 0, word: state.word, mask: state.mask }.start();
        let on_disk = || self.slot(first).map_or(NEVER, |slot| slot.deadline);
        time.min(self.contents.span_of(first).map_or_else(on_disk, |span| span.entry(first).deadline))
    }

    /// The second half, once the waits that are over have been ended: takes the ready messages whose deadlines are
    /// not after `horizon`, lists them in `expired`, and finds when the block is due next.
    pub fn finish_sweep(&mut self, block: BlockId, horizon: Micros, expired: &mut Vec<(Micros, BlockId, u16)>) {
        let waits = self.deliveries.all().iter().map(|state| self.wait_ends(state));
        let (mut due, mut deferred) = (waits.fold(self.known_until(), Micros::min), NEVER);
        if self.deadlines.any {
            let (aside, resident) = (self.set_aside(), self.contents.resident_mask());
            let (unheld, ready) = (self.status.mask(|word| word.live & !word.waiting).without(&aside), self.ready());
            let (mut over, mut lengths) = (Mask::default(), Vec::new());
            let mut judge = |index: usize, deadline: Micros| {
                if deadline > horizon {
                    due = due.min(deadline);
                    return false;
                }
                deferred = deferred.min(deadline);
                if ready.contains(index) {
                    over.insert(index);
                    expired.push((deadline, block, index as u16));
                }
                true
            };
            for span in self.contents.resident() {
                unheld.within(&span.indexes()).indexes().for_each(|index| _ = judge(index, span.entry(index).deadline));
            }
            let on_disk = unheld.without(&resident);
            for slot in self.slots().iter().filter(|slot| on_disk.contains(slot.index.into())) {
                if judge(slot.index.into(), slot.deadline) {
                    lengths.push((slot.index.into(), slot.body_len));
                }
            }
            lengths.into_iter().for_each(|(index, body_len)| self.contents.note_length(index, body_len));
            over.runs(block).for_each(|run| self.take(run));
        }
        (self.deadlines.due, self.deadlines.deferred) = (due, deferred);
    }

    /// Takes those of `run`, which are ready and in one span, whose deadlines are before `now`. This needs no sweep.
    pub fn take_overdue(&mut self, run: Run, now: Micros) -> Run {
        let mut overdue = run.with_mask(0);
        if let Some(span) = self.contents.span_of(run.start()) {
            run.indexes()
                .filter(|index| span.entry(*index).deadline < now)
                .for_each(|index| overdue.mask |= 1 << (index % 64));
        }
        if overdue.mask != 0 {
            self.take(overdue);
        }
        overdue
    }
}
