//! Which queues need a background worker, now or at a set time. A queue has one timer, whatever its backlog.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

use super::Queue;
use crate::clock::{Clock, Micros, NEVER};
use crate::store::QueueId;

/// Timers ring on multiples of this, so that a stream of deadlines is met in batches.
pub(super) const TICK: Micros = 1000;

#[derive(Default)]
struct Agenda {
    timers: BTreeMap<(Micros, QueueId), Weak<Queue>>,
    runnable: VecDeque<Arc<Queue>>,
    /// Whether an idle worker is waiting for the first timer. The others wait without a time-out.
    watched: bool,
    timers_turn: bool,
    stopping: bool,
}

#[derive(Default)]
pub struct Scheduler {
    agenda: Mutex<Agenda>,
    /// For the worker that watches the timers, and for the rest.
    timer_changed: Condvar,
    work: Condvar,
}

enum Job {
    Rung(Micros, Weak<Queue>),
    Runnable(Arc<Queue>),
}

impl Agenda {
    fn first_timer(&self) -> Micros {
        self.timers.first_key_value().map_or(NEVER, |((time, _), _)| *time)
    }

    /// Timers and waiting queues take turns, so that neither a thousand of one nor of the other starves the rest.
    fn pop(&mut self, now: Micros) -> Option<Job> {
        self.timers_turn = self.first_timer() <= now && (!self.timers_turn || self.runnable.is_empty());
        if self.timers_turn {
            return self.timers.pop_first().map(|((time, _), queue)| Job::Rung(time, queue));
        }
        self.runnable.pop_front().map(Job::Runnable)
    }
}

impl Scheduler {
    pub(super) fn run_soon(&self, queue: &Arc<Queue>) {
        self.agenda.lock().runnable.push_back(queue.clone());
        self.wake_a_worker();
    }

    fn wake_a_worker(&self) {
        _ = self.work.notify_one() || self.timer_changed.notify_one();
    }

    /// Moves a queue's timer. Either time may be [`NEVER`].
    pub(super) fn reset_timer(&self, queue: &Arc<Queue>, from: Micros, to: Micros) {
        let mut agenda = self.agenda.lock();
        agenda.timers.remove(&(from, queue.id));
        if to < agenda.first_timer() {
            _ = self.timer_changed.notify_one() || self.work.notify_one();
        }
        agenda.timers.extend((to != NEVER).then(|| ((to, queue.id), Arc::downgrade(queue))));
    }

    /// A queue that needs maintenance now. It is the caller's alone until [`Queue::end_maintenance`].
    pub fn poll(&self, now: Micros) -> Option<Arc<Queue>> {
        loop {
            let job = self.agenda.lock().pop(now)?;
            if let Some(queue) = job.claim() {
                return Some(queue);
            }
        }
    }

    /// As [`Scheduler::poll`], but waits. Returns `None` after [`Scheduler::stop`].
    pub fn next(&self, clock: &Clock) -> Option<Arc<Queue>> {
        let mut agenda = self.agenda.lock();
        while !agenda.stopping {
            let now = clock.now();
            if let Some(job) = agenda.pop(now) {
                if !agenda.watched && !agenda.timers.is_empty() {
                    self.work.notify_one();
                }
                if let Some(queue) = parking_lot::MutexGuard::unlocked(&mut agenda, || job.claim()) {
                    return Some(queue);
                }
            } else if agenda.watched || agenda.timers.is_empty() {
                self.work.wait(&mut agenda);
            } else {
                agenda.watched = true;
                let until_first = Duration::from_micros(agenda.first_timer() - now);
                self.timer_changed.wait_for(&mut agenda, until_first);
                agenda.watched = false;
            }
        }
        None
    }

    pub fn stop(&self) {
        let mut agenda = self.agenda.lock();
        agenda.stopping = true;
        self.work.notify_all();
        self.timer_changed.notify_all();
    }

    /// Lets go of the queues that were waiting, which hold the scheduler in turn.
    pub fn clear(&self) {
        let runnable = std::mem::take(&mut self.agenda.lock().runnable);
        drop(runnable);
    }
}

impl Job {
    fn claim(self) -> Option<Arc<Queue>> {
        match self {
            Self::Rung(time, queue) => queue.upgrade().filter(|queue| queue.timer_rang(time)),
            Self::Runnable(queue) => Some(queue),
        }
    }
}
