//! Where a command departs from the usual exit code of a refusal, because rabbitmqctl does.

use leveret::control::proto::Reason;

use crate::{
    error::{Error, Exit, Result},
    output,
};

pub trait Refusal<T> {
    fn exit_on(self, reason: Reason, exit: Exit) -> Result<T>;

    /// Makes this refusal a warning.
    fn tolerate(self, reason: Reason) -> Result<Option<T>>;
}

impl<T, E: Into<Error>> Refusal<T> for std::result::Result<T, E> {
    fn exit_on(self, refusal: Reason, exit: Exit) -> Result<T> {
        match self.map_err(Into::into) {
            Err(Error::Failed { message, reason, .. }) if reason == Some(refusal) => {
                Err(Error::Failed { exit, message, reason })
            }
            other => other,
        }
    }

    fn tolerate(self, refusal: Reason) -> Result<Option<T>> {
        match self.map_err(Into::into) {
            Err(Error::Failed { message, reason, .. }) if reason == Some(refusal) => {
                output::warn(&message);
                Ok(None)
            }
            other => other.map(Some),
        }
    }
}
