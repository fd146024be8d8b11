//! Takes a test from its first connection to its last check, and watches that it keeps moving.

use std::rc::Rc;
use std::time::Duration;

use indicatif::{HumanCount, ProgressBar};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

use super::connection::Connection;
use super::consumer::Consumer;
use super::error::{Error, Result};
use super::operations;
use super::options::{Operation, Options, Phase};
use super::publisher::Publisher;
use super::report::{Meter, Run};
use super::tally::Tally;

const DEFAULT_WARMUP: Duration = Duration::from_secs(1);
const DEFAULT_DURATION: Duration = Duration::from_secs(5);
const TICK: Duration = Duration::from_millis(50);

pub struct Driver<'a> {
    options: &'a Options,
    tally: Rc<Tally>,
    progress: &'a ProgressBar,
    meter: Meter,
    tasks: JoinSet<Result<()>>,
    /// Tasks that serve the others, and end only by failing.
    servers: JoinSet<Result<()>>,
}

impl<'a> Driver<'a> {
    pub fn new(options: &'a Options, tally: Rc<Tally>, progress: &'a ProgressBar, meter: Meter) -> Self {
        Self { options, tally, progress, meter, tasks: JoinSet::new(), servers: JoinSet::new() }
    }

    pub async fn run(mut self) -> Result<Vec<Run>> {
        self.progress.set_prefix("connecting");
        let Some(operation) = self.options.operation else {
            self.start_messages().await?;
            let runs = self.measure().await?;
            return self.audit().map(|()| runs);
        };
        self.start_operations(operation).await?;
        self.measure().await
    }

    async fn start_messages(&mut self) -> Result<()> {
        let tally = Rc::clone(&self.tally);
        let shape = &tally.topology.shape;
        let mut publishers = Vec::new();
        for index in 0..tally.publishers_left.get() {
            publishers.push(Publisher::connect(Rc::clone(&tally), index).await?);
        }
        let fills = tally.phase == Some(Phase::Fill);
        let consumers =
            self.connect(if fills { 0 } else { shape.consumer_connections.unwrap_or(shape.subscriptions()) }).await?;

        if let Some(backlog) = shape.backlog {
            self.start_publishers(publishers);
            self.watch("queueing a backlog", None, |tally| tally.published.get() >= backlog as u64).await?;
            self.start_consumers(consumers);
        } else if publishers.is_empty() {
            self.start_consumers(consumers);
        } else {
            self.start_consumers(consumers);
            self.watch("subscribing", None, |tally| tally.unready.get() == 0).await?;
            self.start_publishers(publishers);
        }
        Ok(())
    }

    fn start_publishers(&mut self, publishers: Vec<Publisher>) {
        for publisher in publishers {
            self.tasks.spawn_local(publisher.run());
        }
    }

    fn start_consumers(&mut self, connections: Vec<Connection>) {
        let all = connections.len();
        for (index, connection) in connections.into_iter().enumerate() {
            self.tasks.spawn_local(Consumer::new(Rc::clone(&self.tally), index, all).run(connection));
        }
    }

    async fn start_operations(&mut self, operation: Operation) -> Result<()> {
        let clients = self.connect(self.options.clients.unwrap_or(1)).await?;
        if operation == Operation::Rpc {
            let server = Connection::open(&self.tally.target).await?;
            self.servers.spawn_local(operations::serve(Rc::clone(&self.tally), server));
        }
        for client in clients {
            self.tasks.spawn_local(operation.repeat(Rc::clone(&self.tally), client));
        }
        Ok(())
    }

    async fn connect(&self, count: usize) -> Result<Vec<Connection>> {
        let mut connections = Vec::new();
        for _ in 0..count {
            connections.push(Connection::open(&self.tally.target).await?);
        }
        Ok(connections)
    }

    async fn measure(&mut self) -> Result<Vec<Run>> {
        let length = &self.options.length;
        if length.count.is_some() {
            self.meter.lap(&self.tally);
            self.watch("running", None, |_| false).await?;
            return Ok(vec![self.meter.lap(&self.tally)]);
        }
        self.watch("warming up", Some(length.warmup.unwrap_or(DEFAULT_WARMUP)), |_| false).await?;
        self.meter.lap(&self.tally);
        let mut runs = Vec::new();
        for _ in 0..length.runs.unwrap_or(1) {
            self.watch("running", Some(length.duration.unwrap_or(DEFAULT_DURATION)), |_| false).await?;
            runs.push(self.meter.lap(&self.tally));
        }
        self.tally.stop();
        self.watch("finishing", None, |_| false).await?;
        Ok(runs)
    }

    /// Lets the tasks work until the time is up, the condition holds, or all have ended.
    async fn watch(
        &mut self,
        doing: &'static str,
        time: Option<Duration>,
        until: impl Fn(&Tally) -> bool,
    ) -> Result<()> {
        self.progress.set_prefix(doing);
        let (started, done_before) = (Instant::now(), self.tally.done.get());
        let deadline = time.map(|time| started + time);
        let (mut position, mut moved_at) = (self.position(), started);
        loop {
            let now = Instant::now();
            if until(&self.tally) || deadline.is_some_and(|deadline| now >= deadline) {
                return Ok(());
            }
            if position != self.position() {
                (position, moved_at) = (self.position(), now);
            } else if self.patience().is_some_and(|patience| now - moved_at > patience) {
                return Err(self.stall(now - moved_at));
            }
            let ended = tokio::select! {
                ended = self.tasks.join_next() => ended,
                Some(failed) = self.servers.join_next() => Some(failed),
                () = sleep_until(deadline.map_or(now + TICK, |deadline| deadline.min(now + TICK))) => {
                    let done = self.tally.done.get();
                    let rate = (done - done_before) as f64 / started.elapsed().as_secs_f64();
                    self.progress.set_message(format!("{} done, {}/s", HumanCount(done), HumanCount(rate as u64)));
                    continue;
                }
            };
            match ended {
                Some(ended) => ended.expect("tasks neither panic nor are cancelled")?,
                None => return Ok(()),
            }
        }
    }

    /// Changes whenever anything gets done.
    fn position(&self) -> (u64, u64, usize, usize) {
        (self.tally.published.get(), self.tally.done.get(), self.tally.unready.get(), self.tasks.len())
    }

    /// How long stillness may last, allowing for the waits that the workload asks for.
    fn patience(&self) -> Option<Duration> {
        let shape = &self.tally.topology.shape;
        let held = shape.due.map(|_| shape.due_after).or(shape.ttl).unwrap_or_default();
        let idling = self.options.operation == Some(Operation::Idle) && self.tally.is_loading();
        (!idling).then_some(self.tally.target.patience + held)
    }

    fn stall(&self, waited: Duration) -> Error {
        let tally = &self.tally;
        let expected = tally.expected().unwrap_or(0);
        let missing = expected.saturating_sub(tally.done.get());
        let state = match &*tally.blocked.borrow() {
            Some(reason) => format!("the broker blocks publishers, being {reason}"),
            None if missing == 0 => "the broker sends nothing".to_owned(),
            None if tally.phase == Some(Phase::Fill) => format!("{missing} of {expected} messages are unconfirmed"),
            None => format!("{missing} of {expected} messages are lost or stuck"),
        };
        Error::Stalled { waited: Duration::from_secs(waited.as_secs()), state }
    }

    fn audit(&self) -> Result<()> {
        let Some(expected) = self.tally.expected() else { return Ok(()) };
        if let Some((queue, fault)) = self.tally.ledger.borrow().first_loss() {
            return Err(self.tally.faulty(queue, fault));
        }
        match self.tally.done.get() {
            arrived if arrived == expected => Ok(()),
            arrived => Err(Error::Miscounted { arrived, expected }),
        }
    }
}
