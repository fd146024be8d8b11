//! A background worker's turn with one queue: all that needs the disk or another queue.

use std::io;
use std::sync::Arc;

use super::VHost;
use super::dead_letters::{Moved, Mover};
use crate::clock::Micros;
use crate::queue::{Chore, Queue, Services, State};

/// How long a chore rests after a disk error, while it waits for room, and while it waits for others to catch up.
const AFTER_ERROR: Micros = 1_000_000;
const FOR_ROOM: Micros = 100_000;
const FOR_OTHERS: Micros = 2_000;
/// A draining queue smaller than this would free too little to be worth its dead letters.
const LEAST_TO_GIVE_WAY: u64 = 1 << 20;

impl VHost {
    /// Does a bounded amount of each chore. If more is left, the queue gets in line again.
    pub fn maintain(&self, queue: &Arc<Queue>) {
        let attempt = |chore, work: &mut dyn FnMut() -> io::Result<Option<Micros>>| {
            if queue.update(|step| step.is_paused(chore)) {
                return;
            }
            let pause = work().unwrap_or_else(|error| {
                if queue.update(|step| step.may_warn()) {
                    tracing::error!("queue '{}' in vhost '{}' waits for the disk: {error}", queue.name(), self.name);
                }
                Some(AFTER_ERROR)
            });
            queue.update(|step| step.pause(chore, pause));
        };

        attempt(Chore::Reading, &mut || {
            queue.retry_unreadable();
            queue.sweep_due()?;
            Ok((!queue.load_wanted()?).then_some(FOR_OTHERS))
        });
        attempt(Chore::Moving, &mut || {
            let mut mover = Mover::default();
            for _ in 0..8 {
                if !queue.read(State::has_departures) {
                    break;
                }
                if let Some(pause) = self.obstacle_to_moves() {
                    return Ok(Some(pause));
                }
                match self.move_departures(queue, &mut mover)? {
                    Moved::Freely => {}
                    Moved::AheadOfPaging => return Ok(Some(FOR_OTHERS)),
                    Moved::InPart => return Ok(Some(FOR_ROOM)),
                }
            }
            let waits_for_journal = queue.read(State::has_some_for_back) && self.services().store.is_congested();
            Ok(waits_for_journal.then_some(FOR_OTHERS))
        });
        attempt(Chore::Reading, &mut || queue.fetch_near().map(|()| None));
        attempt(Chore::Paging, &mut || Ok((!queue.page_out()?).then(|| self.pause_of_paging())));

        let (has_expired, is_over) =
            queue.update(|step| (step.has_expired(), step.has_drained() || self.must_give_way(queue, step)));
        if has_expired {
            self.retire_queue(queue, State::has_expired);
        } else if is_over {
            self.end_drained(queue);
        }
    }

    /// Paging is held up by the disk alarm, or else by a checkpoint that is writing the same queue.
    fn pause_of_paging(&self) -> Micros {
        if self.services().store.space().is_low() { FOR_ROOM } else { FOR_OTHERS }
    }

    /// A move that cannot be stored waits at its source.
    fn obstacle_to_moves(&self) -> Option<Micros> {
        let Services { store, memory, .. } = self.services();
        if self.lacks_room() {
            return Some(FOR_ROOM);
        }
        (store.is_congested() || memory.is_over_ceiling()).then_some(FOR_OTHERS)
    }

    /// Whether moves will wait until somebody frees disk space.
    fn lacks_room(&self) -> bool {
        let Services { store, memory, .. } = self.services();
        store.space().is_exhausted() || (store.space().is_low() && memory.is_over_ceiling())
    }

    /// Deleting a queue is how an operator makes room, so a large one that cannot drain does not keep the disk full.
    fn must_give_way(&self, queue: &Queue, state: &State) -> bool {
        let is_stuck = || self.lacks_room() || (state.cannot_be_read() && self.services().store.space().is_low());
        let gives_way = state.is_deleted() && is_stuck() && state.size() >= LEAST_TO_GIVE_WAY;
        if gives_way {
            tracing::warn!(
                "the disk is full, so at least {} dead letter(s) of deleted queue '{}' in vhost '{}' go with it",
                state.stats().departing,
                queue.name(),
                self.name
            );
        }
        gives_way
    }
}
