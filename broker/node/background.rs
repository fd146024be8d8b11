//! The threads that do the blocking work, so that the runtime's threads never wait for the disk.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use super::{Node, Upkeep};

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
        ];
        for _ in 0..WORKERS {
            threads.push(spawn("queues", node, &stopping, tend_queues)?);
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
        self.upkeep.join().map_err(panicked)?.finish(&self.node)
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

fn tend_queues(node: &Node, _: &AtomicBool) {
    while let Some(queue) = node.services().scheduler.next(node.clock()) {
        node.tend(&queue);
    }
}

fn watch(node: &Node, stopping: &AtomicBool) {
    let mut brisk_until = Instant::now();
    while !stopping.load(Relaxed) {
        node.watch_clock();
        let before = node.services().memory.paged_out();
        if node.resources.measure() {
            node.squeeze();
        }
        thread::park_timeout(if Instant::now() < brisk_until { BRISK } else { RELAXED });
        if node.services().memory.paged_out() > before || node.services().memory.is_over_ceiling() {
            brisk_until = Instant::now() + 10 * RELAXED;
        }
    }
}

fn keep_up(node: &Node, stopping: &AtomicBool) -> Upkeep {
    let (mut upkeep, mut failing) = (Upkeep::default(), false);
    while !stopping.load(Relaxed) {
        let outcome = upkeep.step(node);
        if let Err(error) = &outcome
            && !failing
        {
            tracing::error!("the store's upkeep failed, and will be tried again: {error}");
        }
        failing = outcome.is_err();
        thread::park_timeout(if outcome.is_ok_and(|busy| busy) { BRISK } else { RELAXED });
    }
    upkeep
}
