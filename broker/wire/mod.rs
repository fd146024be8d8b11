//! The AMQP 0-9-1 codec, for both broker and client. Decoding borrows from its input; encoding appends to a `Vec`.

mod cursor;
mod error;
pub mod frame;
mod json;
mod method;
mod properties;
mod table;
mod table_ref;
#[cfg(test)]
mod tests;

pub use cursor::MAX_SHORT_STRING;
pub use error::{AmqpError, DecodeError, ReplyCode};
pub use frame::{Frame, FrameKind};
pub use json::JsonError;
pub use method::{LongStr, Method};
pub use properties::{BASIC_CLASS, ContentHeader, Properties};
pub use table::{Table, Value};
pub use table_ref::{ArrayRef, ArrayWriter, MAX_NESTING, TableRef, TableWriter, ValueRef};
