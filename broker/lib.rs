//! The Leveret message broker.

pub mod control;

pub mod amqp;
