//! Measuring a stretch of a run, and showing the result.

use std::time::{Duration, Instant};

use bytesize::ByteSize;
use indicatif::HumanCount;
use serde::Serialize;
use sysinfo::{Pid, ProcessRefreshKind, ProcessesToUpdate, System};

use super::error::{Error, Result};
use super::latency::Percentiles;
use super::tally::Tally;

#[derive(Serialize)]
pub struct Report {
    /// What the runs count: messages delivered or confirmed, or operations.
    pub unit: &'static str,
    /// The count over the whole test, warm-up and wind-down included.
    pub total: u64,
    pub runs: Vec<Run>,
}

#[derive(Serialize)]
pub struct Run {
    seconds: f64,
    count: u64,
    per_second: f64,
    latency: Option<Percentiles>,
    /// The share of one core that the generator took. Near 1, it may be the limit.
    generator_cpu: f64,
    broker_cpu_ns_each: Option<f64>,
    broker_rss_bytes: Option<u64>,
    /// Since before the first connection.
    broker_rss_growth_bytes: Option<i64>,
}

#[derive(Clone, Copy, Default)]
struct Usage {
    cpu: Duration,
    rss_bytes: u64,
}

impl Usage {
    fn of(pid: u32) -> Option<Self> {
        let (pid, mut system) = (Pid::from_u32(pid), System::new().ok()?);
        let wanted = ProcessRefreshKind::nothing().with_cpu().with_memory().without_tasks();
        system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), false, wanted);
        let process = system.process(pid)?;
        Some(Self { cpu: Duration::from_millis(process.accumulated_cpu_time()), rss_bytes: process.memory() })
    }
}

struct Reading {
    at: Instant,
    done: u64,
    generator: Usage,
    broker: Option<Usage>,
}

impl Reading {
    fn now(done: u64, broker_pid: Option<u32>) -> Self {
        let generator = Usage::of(std::process::id()).unwrap_or_default();
        Self { at: Instant::now(), done, generator, broker: broker_pid.and_then(Usage::of) }
    }
}

pub struct Meter {
    broker_pid: Option<u32>,
    broker_at_rest: Option<Usage>,
    last: Reading,
}

impl Meter {
    pub fn new(broker_pid: Option<u32>) -> Result<Self> {
        let last = Reading::now(0, broker_pid);
        match (broker_pid, last.broker) {
            (Some(pid), None) => Err(Error::Usage(format!("--broker-pid: there is no process {pid}"))),
            _ => Ok(Self { broker_pid, broker_at_rest: last.broker, last }),
        }
    }

    /// Ends one stretch and starts the next.
    pub fn lap(&mut self, tally: &Tally) -> Run {
        let before = std::mem::replace(&mut self.last, Reading::now(tally.done.get(), self.broker_pid));
        let now = &self.last;
        let (seconds, count) = ((now.at - before.at).as_secs_f64(), now.done - before.done);
        let cpu = |now: Usage, before: Usage| now.cpu.saturating_sub(before.cpu).as_secs_f64();
        let broker_cpu = now.broker.zip(before.broker).map(|(now, before)| cpu(now, before));
        let rss = now.broker.map(|usage| usage.rss_bytes);
        Run {
            seconds,
            count,
            per_second: count as f64 / seconds,
            latency: tally.latencies.borrow_mut().take(),
            generator_cpu: cpu(now.generator, before.generator) / seconds,
            broker_cpu_ns_each: broker_cpu.filter(|_| count > 0).map(|cpu| cpu * 1e9 / count as f64),
            broker_rss_bytes: rss,
            broker_rss_growth_bytes: rss.zip(self.broker_at_rest).map(|(now, was)| now as i64 - was.rss_bytes as i64),
        }
    }
}

impl Report {
    pub fn lines(&self) -> Vec<String> {
        let runs = self.runs.iter().flat_map(|run| [Some(run.summary(self.unit)), run.latency.as_ref().map(spread)]);
        runs.flatten().chain([format!("{} {} in all", HumanCount(self.total), self.unit)]).collect()
    }
}

impl Run {
    fn summary(&self, unit: &str) -> String {
        let parts = [
            Some(format!("{} {unit}/s over {:.2} s", HumanCount(self.per_second.round() as u64), self.seconds)),
            Some(format!("generator {:.0}% of a core", self.generator_cpu * 100.0)),
            self.broker_cpu_ns_each.map(|cpu_ns| format!("broker {:.3} µs of CPU each", cpu_ns / 1000.0)),
            self.broker_rss_bytes.map(|rss| format!("{} resident", ByteSize(rss))),
        ];
        parts.into_iter().flatten().collect::<Vec<_>>().join("; ")
    }
}

fn spread(Percentiles { p50_us, p99_us, p999_us, max_us, early }: &Percentiles) -> String {
    let figures = format!("in µs: p50 {p50_us:.0}, p99 {p99_us:.0}, p99.9 {p999_us:.0}, max {max_us:.0}");
    match early {
        Some(early) => format!("  lateness {figures}; {early} early"),
        None => format!("  latency {figures}"),
    }
}
