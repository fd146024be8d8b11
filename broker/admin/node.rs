//! The broker as a whole: how it stands, its limits, and stopping it.

use std::fmt;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use rustix::process::{Resource, getrlimit};

use super::{Admin, ClientFilter, Result, Totals};
use crate::config::{Config, DiskLimit, Watermark};
use crate::ledger::Use;
use crate::logging::{self, LogLevel};
use crate::queue::Counters;
use crate::resources::{Alarm, Readings, allocator_use};
use crate::tls::Acceptor;

/// What was settled at start.
pub struct Setup {
    /// `rabbit@HOST`.
    pub node_name: String,
    pub config_file: Option<PathBuf>,
    pub listeners: Vec<Listener>,
}

pub struct Listener {
    /// `amqp`, `amqp/ssl`, `http`, `https`, `control` or `control/ssl`.
    pub protocol: &'static str,
    pub place: Place,
    pub tls: Option<Arc<Acceptor>>,
}

impl Listener {
    /// When the first of the certificates that it sends expires, as the time since the Unix epoch.
    pub fn certificate_expires_at(&self) -> Option<Duration> {
        self.tls.as_ref().map(|tls| tls.expires_at())
    }
}

impl fmt::Display for Listener {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.place {
            Place::Tcp(address) => write!(f, "{} on {address}", self.protocol),
            Place::Socket(path) => write!(f, "{} on {}", self.protocol, path.display()),
        }
    }
}

pub enum Place {
    Tcp(SocketAddr),
    Socket(PathBuf),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Phase {
    #[default]
    Starting,
    /// The AMQP port is open.
    Ready,
    Stopping,
}

pub struct Status {
    pub uptime: Duration,
    pub readings: Readings,
    pub alarms: Vec<Alarm>,
    pub paging: bool,
    pub paged_out_bytes: u64,
    /// These four make up the heap.
    pub message_bytes: u64,
    pub journal_buffer_bytes: u64,
    pub other_allocated_bytes: u64,
    pub allocator_slack_bytes: u64,
    /// On disk.
    pub journal_bytes: u64,
    pub segment_bytes: u64,
    pub totals: Totals,
}

impl Admin {
    pub fn setup(&self) -> &Setup {
        &self.shared.setup
    }

    /// As it was at the start. [`Admin::environment`] has what was set since.
    pub fn config(&self) -> &Config {
        &self.node.config
    }

    /// While there is one, publishers are blocked.
    pub fn alarms(&self) -> Vec<Alarm> {
        self.node.resources.alarms().collect()
    }

    pub fn memory_share(&self, of: Use) -> u64 {
        self.node.memory().share(of)
    }

    /// Memory and disk, against their limits.
    pub fn readings(&self) -> Readings {
        self.node.resources.readings()
    }

    /// The counts of the queues that have been deleted. Read them before those of the live queues, so that a queue
    /// which is deleted meanwhile is not counted twice.
    pub fn retired_counters(&self) -> Counters {
        self.node.retired_counters()
    }

    pub fn phase(&self) -> Phase {
        *self.shared.phase.borrow()
    }

    /// A phase that has passed never comes back.
    pub fn advance_to(&self, phase: Phase) {
        self.shared.phase.send_modify(|current| *current = phase.max(*current));
    }

    pub fn is_under_maintenance(&self) -> bool {
        self.node.clients.is_refusing()
    }

    /// Closes every AMQP connection and refuses new ones, until [`Admin::revive`] or a restart.
    /// Returns how many were closed.
    pub fn drain(&self) -> Result<usize> {
        self.node.clients.set_refusing(true);
        self.log("the broker is under maintenance, and refuses AMQP connections");
        self.close_clients(ClientFilter::default(), usize::MAX, "Node was put into maintenance mode")
    }

    pub fn revive(&self) {
        self.node.clients.set_refusing(false);
        self.log("the broker takes AMQP connections again");
    }

    /// Asks for a clean stop, and returns at once.
    pub fn stop(&self) {
        self.log("the broker was told to stop");
        self.advance_to(Phase::Stopping);
    }

    pub async fn stopping(&self) {
        _ = self.shared.phase.subscribe().wait_for(|phase| *phase == Phase::Stopping).await;
    }

    pub fn status(&self) -> Status {
        let (resources, services) = (&self.node.resources, self.node.services());
        let (allocated, allocator_slack_bytes) = allocator_use();
        let (message_bytes, journal_buffer_bytes) =
            (services.memory.resident(), services.store.journal.uncommitted_bytes());
        Status {
            uptime: self.node.started.elapsed(),
            readings: resources.readings(),
            alarms: self.alarms(),
            paging: resources.is_paging(),
            paged_out_bytes: services.memory.paged_out(),
            message_bytes,
            journal_buffer_bytes,
            other_allocated_bytes: allocated.saturating_sub(message_bytes + journal_buffer_bytes),
            allocator_slack_bytes,
            journal_bytes: services.store.journal.bytes_on_disk(),
            segment_bytes: services.store.segments.bytes_on_disk(),
            totals: Totals::of(&self.all_vhosts(), &self.list_connections(ClientFilter::default())),
        }
    }

    /// The file descriptors that are open, and the most that may be.
    pub fn descriptors(&self) -> (u64, u64) {
        let open = std::fs::read_dir("/dev/fd").map_or(0, Iterator::count);
        (open as u64, getrlimit(Resource::Nofile).current.unwrap_or(u32::MAX.into()))
    }

    /// Acts at once, alarms included, and lasts until a restart.
    pub fn set_watermark(&self, watermark: Watermark) -> Readings {
        self.node.resources.set_watermark(watermark);
        let readings = self.node.resources.readings();
        self.log(format_args!("the memory watermark was set to {} bytes", readings.watermark_bytes()));
        readings
    }

    /// Acts at once, alarms included, and lasts until a restart.
    pub fn set_disk_limit(&self, limit: DiskLimit) -> Readings {
        self.node.resources.set_disk_limit(limit);
        let readings = self.node.resources.readings();
        self.log(format_args!("the free disk limit was set to {} bytes", readings.disk_limit_bytes()));
        readings
    }

    /// Lasts until a restart.
    pub fn set_log_level(&self, level: LogLevel) {
        self.log(format_args!("the log level was set to {}", level.as_str()));
        logging::set_level(level);
    }

    /// Each configuration key with the value in force, secrets hidden.
    pub fn environment(&self) -> Vec<(&'static str, String)> {
        let (mut config, readings) = (self.node.config.clone(), self.node.resources.readings());
        (config.memory_watermark, config.disk_free_limit) = (readings.watermark, readings.disk_limit);
        config.log_level = logging::level().unwrap_or(config.log_level);
        config.cluster_name = self.cluster_name();
        config.describe()
    }
}
