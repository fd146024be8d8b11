//! Why a run failed.

use std::io;
use std::time::Duration;

use humantime::format_duration;
use leveret::wire::{DecodeError, Method};

use super::ledger::Fault;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Usage(String),
    #[error("cannot connect to {address}: {cause}; start the broker, or name it with --url")]
    Unreachable { address: String, cause: io::Error },
    #[error("TLS with {address} failed: {cause}")]
    Tls { address: String, cause: io::Error },
    #[error("the connection to the broker broke: {0}")]
    Broken(#[from] io::Error),
    #[error("the broker closed the connection without a reason")]
    HungUp,
    #[error("the server does not speak AMQP 0-9-1 correctly: {0}")]
    Malformed(#[from] DecodeError),
    #[error("the broker refused: {code} {text}")]
    Refused { code: u16, text: String },
    #[error("the broker sent an unexpected {0}")]
    Unexpected(&'static str),
    #[error("the broker did not answer for {}", format_duration(*.0))]
    Silent(Duration),
    #[error("nothing moved for {}: {state}", format_duration(*waited))]
    Stalled { waited: Duration, state: String },
    #[error("queue {queue}: {fault}")]
    Faulty { queue: String, fault: Fault },
    #[error("{arrived} messages arrived where {expected} were expected")]
    Miscounted { arrived: u64, expected: u64 },
    #[error("{0} messages were still queued after all had been delivered")]
    LeftOver(u64),
    #[error("queue {0} already holds messages; drain it, or use --phase remove")]
    AlreadyFilled(String),
    #[error("timed out after {}", format_duration(*.0))]
    TimedOut(Duration),
    #[error("cannot watch for signals")]
    NoSignals,
    #[error("interrupted")]
    Interrupted,
}

impl Error {
    /// The error for a method that the caller was not waiting for.
    #[cold]
    pub fn unexpected(method: Method<'_>) -> Self {
        match method {
            Method::ConnectionClose { reply_code, reply_text, .. }
            | Method::ChannelClose { reply_code, reply_text, .. } => {
                Self::Refused { code: reply_code, text: reply_text.to_owned() }
            }
            other => Self::Unexpected(other.name()),
        }
    }
}
