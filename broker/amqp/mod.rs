//! AMQP 0-9-1: connections and channels as state machines, and the task that gives one a socket.

mod channel;
mod connection;
mod input;
mod output;
mod refusals;
mod session;
mod socket;
mod unfinished;
mod unread;

pub use connection::Connection;
pub use socket::{Transport, serve};
