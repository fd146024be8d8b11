//! The load generator's command: its examples, output and exit codes.

use std::time::Duration;

use clap::Subcommand;

use super::examples;
use crate::{
    error::{Error, Exit, Result},
    options::Options,
    output::Output,
    perf::{self, Error as Failure},
};

#[derive(Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// Load any AMQP broker, and check that no message is lost, repeated or out of order
    #[command(after_help = examples![
        "ctl perf --workload small",
        "ctl perf --size 1KiB --persistent --confirm 1000 --ack each --prefetch 500 --duration 30s",
        "ctl perf --workload p99-us --url amqps://broker.example.com --formatter json",
        "ctl perf --workload backlog --name big --count 2000000 --phase fill",
        "ctl perf --workload backlog --name big --count 2000000 --phase drain",
        "ctl perf --workload delayed --count 100000 --due-rate 20000",
        "ctl perf --operation idle --clients 1000 --duration 1m",
    ])]
    Perf(Box<perf::Options>),
}

impl Command {
    pub async fn run(self, global: &Options) -> Result {
        let Self::Perf(options) = self;
        let out = Output::new(global);
        let progress = out.progress("{spinner} {elapsed:>3} {prefix} {msg}");
        let report = perf::run(&options, &global.vhost, global.timeout.unwrap_or(Duration::MAX), &progress).await;
        progress.finish_and_clear();
        let report = report?;
        out.document(&report.lines(), &serde_json::json!(report))
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        let exit = match failure {
            Failure::Usage(_) => Exit::Usage,
            Failure::AlreadyFilled(_) => Exit::Data,
            Failure::Faulty { .. } | Failure::Miscounted { .. } | Failure::LeftOver(_) | Failure::Stalled { .. } => {
                Exit::Findings
            }
            Failure::Silent(_) | Failure::TimedOut(_) => Exit::TimedOut,
            Failure::Interrupted => Exit::Interrupted,
            Failure::NoSignals => Exit::Software,
            _ => Exit::Unavailable,
        };
        Self::new(exit, failure.to_string())
    }
}
