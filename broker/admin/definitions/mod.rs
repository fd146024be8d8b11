//! Importing and exporting everything but the messages, in RabbitMQ's format.

mod document;
mod export;
mod import;
mod plan;

pub use self::document::*;
pub use self::import::{MAX_DEFINITIONS_BYTES, read_files};
pub use self::plan::ImportReport;
