//! The threads that do the blocking work, so that the runtime's threads never wait for the disk.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use super::{Compactor, Node, Upkeep};
use crate::ledger::Pressure;
use crate::queue::PageOut;

/// Workers spend their time waiting for reads, so there are more of them than a small machine has cores.
const WORKERS: usize = 4;
/// How often the watch and the upkeep look again while there is something going on, and otherwise.
const BRISK: Duration = Duration::from_millis(10);
const RELAXED: Duration = Duration::from_millis(100);

pub struct Background {
    node: Arc<Node>,
    stopping: Arc<AtomicBool>,
    threads: Vec<JoinHandle<()>>,
    upkeep: JoinHandle<Upkeep>,
}

impl Background {
    pub fn start(node: &Arc<Node>) -> io::Result<Self> {
        let stopping = Arc::new(AtomicBool::new(false));
        let mut threads = vec![
            spawn("journal", node, &stopping, |node, _| node.store().journal.run())?,
            spawn("watch", node, &stopping, watch)?,
            spawn("compactor", node, &stopping, compact)?,
        ];
        for _ in 0..WORKERS {
            threads.push(spawn("queues", node, &stopping, maintain_queues)?);
        }
        let upkeep = spawn("upkeep", node, &stopping, keep_up)?;
        Ok(Self { node: node.clone(), stopping, threads, upkeep })
    }

    /// Ends the threads and leaves everything on disk. Blocks; call it once no client can change anything.
    pub fn stop(self) -> io::Result<()> {
        self.stopping.store(true, Relaxed);
        self.node.services().scheduler.stop();
        self.node.store().journal.stop();
        let panicked = |_| io::Error::other("a background thread panicked");
        self.threads.iter().map(JoinHandle::thread).chain([self.upkeep.thread()]).for_each(thread::Thread::unpark);
        self.threads.into_iter().try_for_each(|thread| thread.join().map_err(panicked))?;
        self.node.finish(&mut self.upkeep.join().map_err(panicked)?)
    }
}

fn spawn<T: Send + 'static>(
    name: &str,
    node: &Arc<Node>,
    stopping: &Arc<AtomicBool>,
    run: fn(&Node, &AtomicBool) -> T,
) -> io::Result<JoinHandle<T>> {
    let (node, stopping) = (node.clone(), stopping.clone());
    thread::Builder::new().name(name.into()).spawn(move || run(&node, &stopping))
}

fn maintain_queues(node: &Node, _: &AtomicBool) {
    while let Some(queue) = node.services().scheduler.next(node.clock()) {
        node.maintain(&queue);
    }
}

fn watch(node: &Node, stopping: &AtomicBool) {
    let (memory, mut brisk_until) = (node.memory(), Instant::now());
    let mut had_alarm = false;
    while !stopping.load(Relaxed) {
        let (before, room_wanted) = (memory.paged_out(), memory.take_room_wanted());
        if node.resources.measure() {
            node.page_out(PageOut::All);
        } else if room_wanted {
            node.page_out(PageOut::Cached);
        }
        let has_alarm = memory.pressure() == Pressure::Alarm;
        if std::mem::replace(&mut had_alarm, has_alarm) && !has_alarm {
            // The alarm capped consumers that have no prefetch limit. Any step of their queue lifts that.
            node.all_backlogs().iter().for_each(|queue| queue.update(|_| ()));
        }
        thread::park_timeout(if Instant::now() < brisk_until { BRISK } else { RELAXED });
        if memory.paged_out() > before || memory.is_over_ceiling() || room_wanted {
            brisk_until = Instant::now() + 10 * RELAXED;
        }
    }
}

/// Logs a failure unless it is the same as the `last`.
fn report<T>(outcome: &io::Result<T>, last: &mut Option<String>, work: &str) {
    let failure = outcome.as_ref().err().map(io::Error::to_string);
    if let Some(error) = failure.as_ref().filter(|_| failure != *last) {
        tracing::error!("{work} failed, and will be tried again: {error}");
    }
    *last = failure;
}

fn keep_up(node: &Node, stopping: &AtomicBool) -> Upkeep {
    let (mut upkeep, mut last_failure, mut unsaved_skew) = (Upkeep::default(), None, None);
    while !stopping.load(Relaxed) {
        if let Some(skew) = node.clock().notice_jump() {
            tracing::info!("the system clock has been set; deadlines are not affected");
            unsaved_skew = Some(skew);
        }
        // Once it is stored, a restart moves no deadline either.
        unsaved_skew.take_if(|skew| node.store().store_clock_skew(*skew).is_ok());
        let outcome = upkeep.step(&**node);
        report(&outcome, &mut last_failure, "the store's upkeep");
        let is_busy = outcome.is_ok_and(|is_busy| is_busy);
        thread::park_timeout(if is_busy { BRISK } else { RELAXED });
    }
    upkeep
}

fn compact(node: &Node, stopping: &AtomicBool) {
    let (mut compactor, mut last_failure) = (Compactor::default(), None);
    while !stopping.load(Relaxed) {
        report(&compactor.step(&**node, || stopping.load(Relaxed)), &mut last_failure, "compaction");
        thread::park_timeout(2 * RELAXED);
    }
}
