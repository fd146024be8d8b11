//! `ctl perf`: a load generator for any AMQP 0-9-1 broker, which checks every message that it counts.
//!
//! All connections share one thread, and costs are paid for each read or write rather than each message.

mod connection;
mod consumer;
mod driver;
mod error;
mod latency;
mod ledger;
mod operations;
mod options;
mod publisher;
mod report;
mod ring;
mod shape;
mod tally;
mod target;
#[cfg(test)]
mod tests;
mod topology;
mod workloads;

use std::rc::Rc;
use std::time::Duration;

use indicatif::ProgressBar;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::task::LocalSet;
use tokio::time::timeout;

use self::connection::Connection;
use self::driver::Driver;
pub use self::error::Error;
use self::error::Result;
pub use self::options::Options;
use self::options::{Ack, Phase, QueueType};
use self::report::{Meter, Report, Run};
use self::tally::Tally;
use self::target::Target;
use crate::input;

/// Runs a test. However it ends, a passed time limit included, it removes the queues that only it knows of.
pub async fn run(options: &Options, vhost: &str, time_limit: Duration, progress: &ProgressBar) -> Result<Report> {
    options.check()?;
    let tally = Rc::new(Tally::new(options, Target::parse(&options.url, vhost, options.length.patience)?));
    let meter = Meter::new(options.broker_pid)?;
    allow_many_connections();

    let connection = Connection::open(&tally.target).await?;
    let tasks = LocalSet::new();
    let limited = timeout(time_limit, tasks.run_until(test(options, &tally, connection, progress, meter)));
    let outcome = unless_interrupted(async { limited.await.map_err(|_| Error::TimedOut(time_limit))? }).await;
    // This closes any connection that a failure left open.
    drop(tasks);

    let drained = options.phase == Some(Phase::Drain) && options.length.count.is_some() && outcome.is_ok();
    let removal = if drained || matches!(options.phase, None | Some(Phase::Remove)) {
        progress.set_prefix("removing queues");
        unless_interrupted(remove(&tally)).await
    } else {
        Ok(0)
    };
    let (runs, left_over) = (outcome?, removal?);
    // RabbitMQ may drop a quorum queue's last acks when their channel closes, and requeue those messages.
    let may_requeue = options.shape.queue_type == Some(QueueType::Quorum) && options.shape.ack != Ack::None;
    let (unit, total) = match options.phase {
        Some(Phase::Remove) => ("messages removed", left_over),
        _ if left_over > 0 && !may_requeue => return Err(Error::LeftOver(left_over)),
        _ if options.operation.is_some() => ("operations", tally.done.get()),
        Some(Phase::Fill) => ("confirms", tally.done.get()),
        Some(Phase::Drain) | None => ("deliveries", tally.done.get()),
    };
    Ok(Report { unit, total, runs })
}

async fn test(
    options: &Options,
    tally: &Rc<Tally>,
    mut connection: Connection,
    progress: &ProgressBar,
    meter: Meter,
) -> Result<Vec<Run>> {
    if matches!(options.phase, None | Some(Phase::Fill)) {
        progress.set_prefix("declaring");
        tally.topology.declare(&mut connection).await?;
    }
    connection.close().await?;
    match options.phase {
        Some(Phase::Remove) => Ok(Vec::new()),
        _ => Driver::new(options, Rc::clone(tally), progress, meter).run().await,
    }
}

/// Uses a new connection, since the others may be blocked or broken.
async fn remove(tally: &Tally) -> Result<u64> {
    let mut connection = Connection::open(&tally.target).await?;
    let held = tally.topology.remove(&mut connection, tally.queues.get()).await?;
    connection.close().await?;
    Ok(held)
}

async fn unless_interrupted<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let interruption = input::interruption().map_err(|_| Error::NoSignals)?;
    tokio::select! {
        result = work => result,
        () = interruption => Err(Error::Interrupted),
    }
}

/// If the limit cannot be raised, the connection that passes it says so.
fn allow_many_connections() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).ok();
}
