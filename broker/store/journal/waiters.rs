//! The tasks that wait for the journal.

use std::task::Waker;

use foldhash::HashMap;

use crate::store::position::{Committed, Position};

/// A task has one entry however often it asks, so a sync that stalls costs no memory.
#[derive(Default)]
pub struct Waiters(HashMap<(usize, usize), (Position, Waker)>);

impl Waiters {
    /// A task that waits for several positions is woken at the first, and then asks again for the others.
    pub fn add(&mut self, position: Position, waker: &Waker) {
        let task = (waker.data().addr(), std::ptr::from_ref(waker.vtable()).addr());
        let (first, _) = self.0.entry(task).or_insert_with(|| (position, waker.clone()));
        *first = position.min(*first);
    }

    pub fn take_covered(&mut self, committed: Committed) -> Vec<Waker> {
        let done = self.0.extract_if(|_, (position, _)| committed.covers(*position)).map(|(_, (_, waker))| waker);
        let done: Vec<_> = done.collect();
        // Each sync looks through the whole table, so a crowd that has left must not keep it large.
        self.0.shrink_to(64.max(4 * (self.0.len() + done.len())));
        done
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_task_that_asks_again_and_again_is_woken_once_at_its_first_position() {
        let mut waiters = Waiters::default();
        (10..1000).for_each(|bytes| waiters.add(Position::START + bytes, Waker::noop()));
        let mut woken = |bytes| waiters.take_covered(Committed::assumed(Position::START + bytes)).len();
        assert_eq!([woken(9), woken(10), woken(1000)], [0, 1, 0]);
    }
}
