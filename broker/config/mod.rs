//! The broker's settings, from a TOML or rabbitmq.conf file and the command line.
//!
//! Either syntax is first reduced to [`Entry`]s of dotted key and text, so one table of keys serves both.

mod foreign;
mod keys;
mod syntax;
#[cfg(test)]
mod tests;
pub mod values;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::access::{HashAlgorithm, Pattern};
use crate::logging::{LogFormat, LogLevel};
use crate::queue::spec::QueueType;
use crate::tls::TlsSettings;
use syntax::{Entry, Syntax};

const AMQP_PORT: u16 = 5672;
const HTTP_PORT: u16 = 15672;
const HTTPS_PORT: u16 = 15671;

/// Every setting. docs/configuration.md describes each under its key.
#[derive(Clone, Debug)]
pub struct Config {
    pub data_dir: PathBuf,
    pub cluster_name: String,
    pub listeners: Listeners,
    pub tls: TlsSettings,
    /// Used for HTTPS in place of `tls` once any of it is set.
    pub https_tls: TlsSettings,

    /// Seconds; 0 proposes none.
    pub heartbeat: u16,
    pub frame_max: u32,
    pub channel_max: u16,
    pub max_message_size: u64,
    pub handshake_timeout: Duration,
    pub max_connections: Option<usize>,
    pub consumer_max_per_channel: usize,
    pub consumer_timeout: Option<Duration>,
    pub default_queue_type: QueueType,

    pub memory_watermark: Sourced<Watermark>,
    pub paging_ratio: f64,
    pub total_memory_override: Option<u64>,
    pub disk_free_limit: Sourced<DiskLimit>,

    pub first_boot: FirstBoot,
    pub load_definitions: Option<PathBuf>,
    pub loopback_users: BTreeSet<String>,
    pub password_hashing: HashAlgorithm,

    pub log_level: LogLevel,
    pub log_format: LogFormat,
}

/// Where the broker listens. AMQP listeners are keyed by the label that the file gave them.
#[derive(Clone, Debug)]
pub struct Listeners {
    pub amqp: BTreeMap<String, SocketAddr>,
    pub amqps: BTreeMap<String, SocketAddr>,
    pub http: Option<SocketAddr>,
    pub https: Option<SocketAddr>,
    /// When no socket is named, the `broker` binary fills in the place where `ctl` looks.
    pub control_socket: Option<PathBuf>,
    pub control_tcp: Option<SocketAddr>,
    pub control_tls: Option<SocketAddr>,
    pub backlog: u32,
    pub keepalive: bool,
}

/// What an empty data folder is given, unless definitions are loaded instead.
#[derive(Clone, Debug)]
pub struct FirstBoot {
    pub vhost: String,
    pub user: String,
    pub password: Secret,
    pub tags: BTreeSet<String>,
    pub configure: Pattern,
    pub write: Pattern,
    pub read: Pattern,
}

/// Text that `Debug` does not show.
#[derive(Clone, PartialEq)]
pub struct Secret(pub String);

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("(hidden)")
    }
}

/// A limit, and who set it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sourced<T> {
    pub value: T,
    pub source: Source,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Default,
    File,
    Command,
}

/// The memory use at which publishers are blocked: a fraction of total memory, or bytes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Watermark {
    Relative(f64),
    Absolute(u64),
}

/// The free disk space below which publishers are blocked: bytes, or a multiple of total memory.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DiskLimit {
    Absolute(u64),
    Relative(f64),
}

impl Default for Config {
    fn default() -> Self {
        Self {
            data_dir: dirs::data_local_dir().unwrap_or_default().join("leveret"),
            cluster_name: "leveret".into(),
            listeners: Listeners {
                amqp: BTreeMap::from([("default".into(), loopback(AMQP_PORT))]),
                amqps: BTreeMap::new(),
                http: Some(loopback(HTTP_PORT)),
                https: None,
                control_socket: None,
                control_tcp: None,
                control_tls: None,
                backlog: 4096,
                keepalive: false,
            },
            tls: TlsSettings::default(),
            https_tls: TlsSettings::default(),
            heartbeat: 60,
            frame_max: 131_072,
            channel_max: 2047,
            max_message_size: 128 << 20,
            handshake_timeout: Duration::from_secs(10),
            max_connections: None,
            consumer_max_per_channel: 100_000,
            consumer_timeout: None,
            default_queue_type: QueueType::Classic,
            memory_watermark: Sourced { value: Watermark::Relative(0.4), source: Source::Default },
            paging_ratio: 0.5,
            total_memory_override: None,
            disk_free_limit: Sourced { value: DiskLimit::Absolute(50_000_000), source: Source::Default },
            first_boot: FirstBoot {
                vhost: "/".into(),
                user: "guest".into(),
                password: Secret("guest".into()),
                tags: BTreeSet::from(["administrator".into()]),
                configure: Pattern::everything(),
                write: Pattern::everything(),
                read: Pattern::everything(),
            },
            load_definitions: None,
            loopback_users: BTreeSet::from(["guest".into()]),
            password_hashing: HashAlgorithm::Sha256,
            log_level: LogLevel::Info,
            log_format: LogFormat::Text,
        }
    }
}

fn loopback(port: u16) -> SocketAddr {
    (Ipv4Addr::LOCALHOST, port).into()
}

/// Something wrong with a configuration file, fatal or not, and where it is.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{}{}: {message}", file.display(), line.map(|line| format!(":{line}")).unwrap_or_default())]
pub struct Problem {
    pub file: PathBuf,
    pub line: Option<usize>,
    pub message: String,
}

impl Config {
    /// Reads `file`, as rabbitmq.conf if its name ends in `.conf` and otherwise as TOML. Also returns warnings.
    pub fn load(file: &Path) -> Result<(Self, Vec<Problem>), Problem> {
        let text = std::fs::read_to_string(file).map_err(|error| Problem {
            file: file.into(),
            line: None,
            message: format!("cannot read it: {error}"),
        })?;
        Self::parse(file, &text)
    }

    /// As [`Config::load`], given the text. Relative paths in it start at `file`'s folder.
    pub fn parse(file: &Path, text: &str) -> Result<(Self, Vec<Problem>), Problem> {
        let problem = |line, message| Problem { file: file.into(), line: Some(line), message };
        let about = |entry: &Entry, message| problem(entry.line, format!("{}: {message}", entry.key.escape_debug()));
        let mut entries = Syntax::of(file).entries(text).map_err(|(line, message)| problem(line, message))?;
        // Ports go last, so that one that is `none` closes its listener wherever the address stands.
        entries.sort_by_key(|entry| entry.key.ends_with(".port"));

        let mut config = Self::default();
        if entries.iter().any(|entry| entry.key.starts_with("listeners.tcp")) {
            config.listeners.amqp.clear();
        }
        let folder = file.parent().unwrap_or(Path::new(""));
        let mut warnings = Vec::new();
        let mut warned = BTreeSet::new();
        for entry in &entries {
            let warning = keys::apply(&mut config, entry, folder).map_err(|message| about(entry, message))?;
            let is_quoted = entry.value.starts_with('"') && entry.value.ends_with('"');
            let warning = warning.or(is_quoted.then(|| "the double quotes are taken as part of the value".into()));
            warnings.extend(warning.filter(|_| warned.insert(&entry.key)).map(|message| about(entry, message)));
        }
        for (key, tls) in [("ssl_options", &config.tls), ("management.ssl", &config.https_tls)] {
            let demand = entries.iter().find(|entry| entry.key.strip_suffix(".fail_if_no_peer_cert") == Some(key));
            if let Some(entry) = demand.filter(|_| tls.require_peer && !tls.verify_peer) {
                warnings.push(about(entry, format!("no certificate is asked for without {key}.verify = verify_peer")));
            }
        }
        warnings.sort_by_key(|warning| warning.line);
        Ok((config, warnings))
    }

    /// Each key with the value in force, secrets hidden.
    pub fn describe(&self) -> Vec<(&'static str, String)> {
        keys::KEYS.iter().map(|key| (key.name, (key.show)(self))).collect()
    }

    /// The TLS settings of the HTTPS listener.
    pub fn tls_for_https(&self) -> &TlsSettings {
        if self.https_tls == TlsSettings::default() { &self.tls } else { &self.https_tls }
    }
}
