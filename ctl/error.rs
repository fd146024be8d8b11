//! Failures, and the exit code that rabbitmqctl gives each.

use std::{io, iter, path::Path, process::ExitCode};

use leveret::control::proto::Reason;
use tonic::{Code, Status};

pub type Result<T = ()> = std::result::Result<T, Error>;

/// The codes of `sysexits.h`, which rabbitmqctl uses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Findings = 1,
    Usage = 64,
    Data = 65,
    NoUser = 67,
    Unavailable = 69,
    Software = 70,
    Io = 74,
    TimedOut = 75,
    NoPermission = 77,
    Interrupted = 130,
}

#[derive(Debug)]
pub enum Error {
    /// The command line is wrong, or asks for help.
    Arguments(clap::Error),
    /// Whoever read the output has seen enough.
    ClosedPipe,
    Failed {
        exit: Exit,
        message: String,
        reason: Option<Reason>,
    },
}

impl Error {
    pub fn new(exit: Exit, message: impl Into<String>) -> Self {
        Self::Failed { exit, message: message.into(), reason: None }
    }

    pub fn reading(path: &Path, error: &io::Error) -> Self {
        Self::new(Exit::Data, format!("cannot read {}: {error}", path.display()))
    }

    /// A failure to write to standard output.
    pub fn writing(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::BrokenPipe => Self::ClosedPipe,
            _ => Self::new(Exit::Io, format!("cannot write the output: {error}")),
        }
    }

    /// Why the broker refused, if it did.
    pub fn reason(&self) -> Option<Reason> {
        if let Self::Failed { reason, .. } = self { *reason } else { None }
    }
}

impl From<Status> for Error {
    fn from(status: Status) -> Self {
        let reason = Reason::of(&status);
        let message = match (std::error::Error::source(&status), status.code()) {
            (Some(source), _) => format!("lost the connection to the broker: {}", root_cause(source)),
            (None, Code::Unimplemented) => "the broker does not know this command; it is older than this ctl".into(),
            (None, _) => status.message().to_owned(),
        };
        Self::Failed { exit: reason.map_or(Exit::Unavailable, Exit::from), message, reason }
    }
}

impl From<Reason> for Exit {
    fn from(reason: Reason) -> Self {
        match reason {
            Reason::NoSuchVhost
            | Reason::NoSuchQueue
            | Reason::NoSuchExchange
            | Reason::NoSuchConnection
            | Reason::Protected
            | Reason::WrongPassword => Self::Data,
            Reason::NoSuchUser => Self::NoUser,
            Reason::Invalid
            | Reason::NoSuchPolicy
            | Reason::NoSuchParameter
            | Reason::Conflict
            | Reason::Unavailable => Self::Unavailable,
            Reason::UserExists | Reason::Unspecified => Self::Software,
            Reason::Forbidden | Reason::Unauthenticated => Self::NoPermission,
        }
    }
}

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        Self::from(exit as u8)
    }
}

/// The innermost error. The layers around it say only "transport error".
pub fn root_cause<'a>(error: &'a (dyn std::error::Error + 'static)) -> &'a (dyn std::error::Error + 'static) {
    iter::successors(error.source(), |error| error.source()).last().unwrap_or(error)
}
