//! What the tasks of a run share. They all run on one thread, and touch this once for each read or write.

use std::cell::{Cell, RefCell};

use tokio::sync::{Semaphore, watch};

use super::error::Error;
use super::latency::Latencies;
use super::ledger::{Fault, Ledger};
use super::options::{Ack, Options, Phase};
use super::target::Target;
use super::topology::Topology;

#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Stage {
    Loading,
    /// No new work starts, and what was published is awaited.
    Stopping,
    /// All of it has arrived.
    Closing,
}

pub struct Tally {
    pub target: Target,
    pub topology: Topology,
    pub phase: Option<Phase>,
    pub count: Option<u64>,
    stage: watch::Sender<Stage>,
    /// A permit for each delivery that publishers may yet get ahead by. None if messages are meant to pile up.
    pub credit: Option<Semaphore>,
    pub published: Cell<u64>,
    /// What a rate counts: deliveries, operations, or confirms when filling.
    pub done: Cell<u64>,
    pub publishers_left: Cell<usize>,
    /// Consumer connections that have not yet subscribed to all their queues.
    pub unready: Cell<usize>,
    /// Queues that may exist.
    pub queues: Cell<usize>,
    /// Why the broker blocks publishers, while it does.
    pub blocked: RefCell<Option<String>>,
    pub ledger: RefCell<Ledger>,
    pub latencies: RefCell<Latencies>,
}

pub fn add(counter: &Cell<u64>, more: u64) {
    counter.set(counter.get() + more);
}

impl Tally {
    pub fn new(options: &Options, target: Target) -> Self {
        let shape = options.operation.map_or_else(|| options.shape.clone(), |it| it.scaffold(&options.shape));
        let piles_up = options.phase.is_some() || shape.due.is_some() || shape.ack == Ack::Shuffled;
        let publishes = options.operation.is_none() && options.phase != Some(Phase::Drain);
        Self {
            target,
            phase: options.phase,
            count: options.length.count,
            stage: watch::Sender::new(Stage::Loading),
            credit: (!piles_up).then(|| Semaphore::new(shape.window() + shape.backlog.unwrap_or(0) * shape.copies())),
            published: Cell::new(0),
            done: Cell::new(0),
            publishers_left: Cell::new(if publishes { shape.publishers } else { 0 }),
            unready: Cell::new(0),
            queues: Cell::new(shape.queues),
            blocked: RefCell::new(None),
            ledger: RefCell::new(Ledger::new(shape.queues, shape.lanes(), shape.is_ordered())),
            latencies: RefCell::new(Latencies::new(shape.due.is_some())),
            topology: Topology::new(options.name.as_deref(), shape),
        }
    }

    /// What `done` should come to, given what has been published. Unknown when draining for a time.
    pub fn expected(&self) -> Option<u64> {
        let copies = self.topology.shape.copies() as u64;
        match self.phase {
            None => Some(self.published.get() * copies),
            Some(Phase::Fill) => Some(self.published.get()),
            Some(Phase::Drain | Phase::Remove) => self.count.map(|count| count * copies),
        }
    }

    pub fn is_loading(&self) -> bool {
        *self.stage.borrow() == Stage::Loading
    }

    pub async fn reached(&self, stage: Stage) {
        self.stage.subscribe().wait_for(|now| *now >= stage).await.expect("the sender is ours");
    }

    pub fn stop(&self) {
        self.enter(Stage::Stopping);
        if let Some(credit) = &self.credit {
            credit.close();
        }
        self.close_if_complete();
    }

    pub fn delivered(&self, count: usize) {
        add(&self.done, count as u64);
        if let Some(credit) = &self.credit {
            credit.add_permits(count);
        }
        self.close_if_complete();
    }

    pub fn publisher_finished(&self) {
        self.publishers_left.update(|left| left - 1);
        self.close_if_complete();
    }

    pub fn faulty(&self, queue: usize, fault: Fault) -> Error {
        Error::Faulty { queue: self.topology.outlet(queue), fault }
    }

    fn close_if_complete(&self) {
        let all_arrived = self.expected().map_or(!self.is_loading(), |expected| self.done.get() >= expected);
        if all_arrived && self.publishers_left.get() == 0 {
            self.enter(Stage::Closing);
        }
    }

    fn enter(&self, stage: Stage) {
        if *self.stage.borrow() < stage {
            self.stage.send_replace(stage);
        }
    }
}
