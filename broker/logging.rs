//! The log: one line for each event on standard error, as text or JSON, at a level that can change while running.

use std::fmt::{self, Write};
use std::str::FromStr;

use parking_lot::Mutex;
use tracing::field::Field;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::field::MakeExt;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::{Writer, debug_fn};
use tracing_subscriber::prelude::*;
use tracing_subscriber::{Registry, reload};

static FILTER: Mutex<Option<(LogLevel, reload::Handle<Targets, Registry>)>> = Mutex::new(None);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LogLevel {
    Debug,
    Info,
    Warning,
    Error,
    None,
}

impl LogLevel {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Debug => "debug",
            Self::Info => "info",
            Self::Warning => "warning",
            Self::Error => "error",
            Self::None => "none",
        }
    }

    /// Libraries are heard only when something is wrong: at `debug` they would log every HTTP/2 frame.
    fn filter(self) -> Targets {
        let level = match self {
            Self::Debug => LevelFilter::DEBUG,
            Self::Info => LevelFilter::INFO,
            Self::Warning => LevelFilter::WARN,
            Self::Error => LevelFilter::ERROR,
            Self::None => LevelFilter::OFF,
        };
        Targets::new().with_target(env!("CARGO_CRATE_NAME"), level).with_default(level.min(LevelFilter::ERROR))
    }
}

impl FromStr for LogLevel {
    type Err = String;

    /// Takes RabbitMQ's finer levels as the nearest of ours.
    fn from_str(text: &str) -> Result<Self, String> {
        match text.to_ascii_lowercase().as_str() {
            "debug" => Ok(Self::Debug),
            "info" | "notice" => Ok(Self::Info),
            "warning" | "warn" => Ok(Self::Warning),
            "error" | "critical" | "alert" | "emergency" => Ok(Self::Error),
            "none" => Ok(Self::None),
            _ => Err(format!("{text:?} is not one of debug, info, warning, error, none")),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LogFormat {
    Text,
    Json,
}

impl LogFormat {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Text => "text",
            Self::Json => "json",
        }
    }
}

/// Text that `Debug` does not show, so that it stays out of the log.
#[derive(Clone, PartialEq)]
pub struct Secret<T = String>(pub T);

impl<T> fmt::Debug for Secret<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("(hidden)")
    }
}

/// Starts the process's log. Call it once.
pub fn init(level: LogLevel, format: LogFormat) {
    let (filter, handle) = reload::Layer::new(level.filter());
    // A closed standard error must not stop the broker, and reporting that failure there would panic.
    let lines = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).log_internal_errors(false);
    let lines = lines.with_target(false).with_ansi(false);
    let lines = match format {
        LogFormat::Text => lines.fmt_fields(debug_fn(write_field).delimited(" ")).boxed(),
        LogFormat::Json => lines.json().flatten_event(true).boxed(),
    };
    tracing_subscriber::registry().with(filter).with(lines).init();
    *FILTER.lock() = Some((level, handle));
}

/// Changes the level of the log that [`init`] started.
pub fn set_level(level: LogLevel) {
    if let Some((current, filter)) = &mut *FILTER.lock() {
        *current = level;
        filter.reload(level.filter()).expect("the global subscriber is never dropped");
    }
}

/// The level in force, once the log has started.
pub fn level() -> Option<LogLevel> {
    FILTER.lock().as_ref().map(|(level, _)| *level)
}

/// `text` as the log would show it, for a line that is printed some other way.
pub fn escaped(text: impl fmt::Display) -> impl fmt::Display {
    fmt::from_fn(move |line| write!(Escaped(line), "{text}"))
}

fn write_field(line: &mut Writer<'_>, field: &Field, value: &dyn fmt::Debug) -> fmt::Result {
    match field.name() {
        "message" => write!(Escaped(line), "{value:?}"),
        name => write!(Escaped(line), "{name}={value:?}"),
    }
}

/// Escapes control characters, so that a name can neither forge a line nor drive the terminal.
struct Escaped<W>(W);

impl<W: Write> Write for Escaped<W> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        text.chars().try_for_each(|c| {
            if c.is_control() { write!(self.0, "{}", c.escape_debug()) } else { self.0.write_char(c) }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_control_characters_are_escaped() {
        let mut line = Escaped(String::new());
        line.write_str("a\nb\x1b[2J \\ 订单").unwrap();
        assert_eq!(line.0, r"a\nb\u{1b}[2J \ 订单");
    }
}
