//! The broker's settings, from files in TOML or rabbitmq.conf syntax, the environment and the command line.
//!
//! Every source is first reduced to [`Entry`]s of dotted key and text, so one table of keys serves them all.

mod environment;
mod files;
mod foreign;
mod image;
mod keys;
mod login_reader;
mod overlaps;
mod reader;
mod show;
mod syntax;
#[cfg(test)]
mod tests;
pub mod values;
mod vhost_defaults;
mod volumes;
mod wildcard;

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::time::Duration;

pub use self::environment::Environment;
pub use self::files::Problem;
use self::files::{Entry, Files};
use self::values::loopback;
pub use self::vhost_defaults::VhostDefaults;
use crate::access::{HashAlgorithm, PasswordRule, Pattern};
use crate::logging::{LogFormat, LogLevel, Secret};
use crate::login::settings::LoginSettings;
use crate::queue::spec::QueueType;
use crate::tls::TlsSettings;

const INITIAL_FRAME_MAX: u32 = 16 << 10;
const AMQP_PORT: u16 = 5672;
const HTTP_PORT: u16 = 15672;
const HTTPS_PORT: u16 = 15671;
const PROMETHEUS_PORT: u16 = 15692;
const PROMETHEUS_TLS_PORT: u16 = 15691;

/// Every setting. docs/configuration.md describes each under its key.
#[derive(Clone, Debug)]
pub struct Config {
    pub data_dir: PathBuf,
    pub cluster_name: String,
    pub listeners: Listeners,
    pub tls: TlsSettings,
    /// Used for HTTPS in place of `tls` once any of it is set.
    pub https_tls: TlsSettings,
    /// What every HTTP path starts with: empty, or a path with no slash at its end.
    pub http_path_prefix: String,
    pub prometheus: PrometheusSettings,

    /// Seconds; 0 proposes none.
    pub heartbeat: u16,
    pub frame_max: u32,
    /// The largest frame before tuning. Tokens sent as passwords can be long.
    pub initial_frame_max: u32,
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
    pub password_rule: PasswordRule,
    pub logins: LoginSettings,
    pub vhost_defaults: VhostDefaults,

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
    pub prometheus: Option<SocketAddr>,
    pub prometheus_tls: Option<SocketAddr>,
    /// When no socket is named, the `broker` binary fills in the place where `ctl` looks.
    pub control_socket: Option<PathBuf>,
    pub control_tcp: Option<SocketAddr>,
    pub control_tls: Option<SocketAddr>,
    /// The address of a listener for which only a port is given: loopback, except in the container image.
    pub default_ip: IpAddr,
    pub backlog: u32,
    pub keepalive: bool,
    /// AMQP connections come through a load balancer that says whose they are.
    pub proxy_protocol: bool,
}

/// What is served on the ports that are for Prometheus alone.
#[derive(Clone, Debug, Default)]
pub struct PrometheusSettings {
    /// Empty, or with a slash before each segment.
    pub path: String,
    /// Whether `path` itself has a series for each object, rather than sums.
    pub per_object: bool,
    /// Whether a scrape needs a user with the `monitoring` tag.
    pub needs_login: bool,
    /// Used in place of [`Config::tls`] once any of it is set.
    pub tls: TlsSettings,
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
                prometheus: None,
                prometheus_tls: None,
                control_socket: None,
                control_tcp: None,
                control_tls: None,
                default_ip: Ipv4Addr::LOCALHOST.into(),
                backlog: 4096,
                keepalive: false,
                proxy_protocol: false,
            },
            tls: TlsSettings::default(),
            https_tls: TlsSettings::default(),
            http_path_prefix: String::new(),
            prometheus: PrometheusSettings { path: "/metrics".into(), ..PrometheusSettings::default() },
            heartbeat: 60,
            frame_max: 131_072,
            initial_frame_max: INITIAL_FRAME_MAX,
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
            password_rule: PasswordRule::default(),
            logins: LoginSettings::default(),
            vhost_defaults: VhostDefaults::default(),
            log_level: LogLevel::Info,
            log_format: LogFormat::Text,
        }
    }
}

/// The settings, with what was learned in reading them.
pub struct Loaded {
    pub config: Config,
    pub warnings: Vec<Problem>,
    /// The files that were read, in order.
    pub files: Vec<PathBuf>,
}

impl Config {
    /// Reads each of `paths`, a file or a folder of them, and then the `environment`. A later setting wins.
    /// With no paths, the files are those that the environment names. A `data_dir` beats all of them.
    pub fn load(paths: &[PathBuf], data_dir: Option<&Path>, environment: &Environment) -> Result<Loaded, Problem> {
        let image = environment.image();
        let mut files = Files::default();
        let named = if paths.is_empty() { environment.config_paths(&mut files.warnings) } else { paths.into() };
        for path in &named {
            files.read(path)?;
        }
        let mut entries = files.entries()?;
        let mut warnings = files.warnings;
        environment.add_to(&mut entries, &mut warnings, &files.variables_used)?;

        let mut config = Self::default();
        if let Some(image) = &image {
            image.set_defaults(&mut config, &mut entries);
        }
        let names_data_dir = entries.iter().any(|entry| entry.key == "data_dir");
        warnings.extend(config.apply(entries)?);
        match (data_dir, image) {
            (Some(folder), _) => config.data_dir = folder.into(),
            (None, Some(image)) if !names_data_dir => config.data_dir = image.data_dir(&mut warnings)?,
            _ => {}
        }
        Ok(Loaded { config, warnings, files: files.paths })
    }

    /// The settings and warnings that one file with this `text` gives.
    pub fn parse(file: &Path, text: &str) -> Result<(Self, Vec<Problem>), Problem> {
        let (mut config, mut files) = (Self::default(), Files::default());
        files.add(file, text)?;
        let warnings = config.apply(files.entries()?)?;
        Ok((config, files.warnings.into_iter().chain(warnings).collect()))
    }

    /// Returns the warnings, in the order of their files and lines.
    fn apply(&mut self, mut entries: Vec<Entry>) -> Result<Vec<Problem>, Problem> {
        let mut warnings = overlaps::resolve(&mut entries);
        // Ports go last, so that one that is `none` closes its listener wherever the address stands.
        entries.sort_by_key(|entry| entry.key.ends_with(".port"));

        // As in RabbitMQ, these lists replace the default rather than add to it.
        let is_given = |prefix| entries.iter().any(|entry| entry.key.starts_with(prefix));
        if is_given("listeners.tcp") {
            self.listeners.amqp.clear();
        }
        if is_given("default_user_tags.") {
            self.first_boot.tags.clear();
        }

        for entry in &entries {
            let warning = keys::apply(self, entry).map_err(|message| entry.problem(message))?;
            let is_quoted = entry.value.starts_with('"') && entry.value.ends_with('"');
            let warning = warning.or(is_quoted.then(|| "the double quotes are taken as part of the value".into()));
            warnings.extend(warning.map(|message| entry.problem(message)));
        }
        let find = |key: &str| entries.iter().find(|entry| entry.key == key);
        for (key, tls) in
            [("ssl_options", &self.tls), ("management.ssl", &self.https_tls), ("prometheus.ssl", &self.prometheus.tls)]
        {
            if let Some(entry) = find(&format!("{key}.fail_if_no_peer_cert"))
                && tls.require_peer
                && !tls.verify_peer
            {
                warnings.push(entry.problem(format!("no certificate is asked for without {key}.verify = verify_peer")));
            }
        }
        if let Some(entry) = find("credential_validator.validation_backend") {
            self.password_rule.is_complete().map_err(|message| entry.problem(message))?;
        }
        warnings.sort_by(|a, b| a.origin.cmp(&b.origin));
        Ok(warnings)
    }

    /// Each key with the value in force, secrets hidden.
    pub fn describe(&self) -> Vec<(&'static str, String)> {
        keys::KEYS.iter().map(|key| (key.name, (key.show)(self))).collect()
    }

    pub fn tls_for_prometheus(&self) -> &TlsSettings {
        if self.prometheus.tls == TlsSettings::default() { &self.tls } else { &self.prometheus.tls }
    }

    /// The TLS settings of the HTTPS listener.
    pub fn tls_for_https(&self) -> &TlsSettings {
        if self.https_tls == TlsSettings::default() { &self.tls } else { &self.https_tls }
    }
}
