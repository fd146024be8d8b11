//! The Leveret message broker.

pub mod control;
