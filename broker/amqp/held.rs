//! The memory that a connection holds outside any queue: bodies still arriving, and uncommitted transactions.
//!
//! Paging cannot free it, and an alarm that it raised would block the very frames that end it. So it is bounded,
//! for the connection and for the broker, and whoever crosses a bound is closed.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::wire::{AmqpError, ReplyCode};
use crate::node::Node;

/// What one connection may hold beyond one message of the largest size.
const MOST_PER_CONNECTION: u64 = 256 << 20;
/// Transactions may have a quarter of the watermark, and always this.
const LEAST_FOR_TRANSACTIONS: u64 = 16 << 20;

pub struct Held {
    node: Arc<Node>,
    bytes: u64,
}

impl Held {
    pub fn new(node: Arc<Node>) -> Self {
        Self { node, bytes: 0 }
    }

    pub fn add_content(&mut self, bytes: usize) -> Result<(), AmqpError> {
        self.add(bytes, self.most_per_connection().max(self.node.resources.watermark()))
    }

    pub fn add_uncommitted(&mut self, bytes: usize) -> Result<(), AmqpError> {
        self.add(bytes, LEAST_FOR_TRANSACTIONS.max(self.node.resources.watermark() / 4))
    }

    fn most_per_connection(&self) -> u64 {
        MOST_PER_CONNECTION + self.node.config.max_message_size
    }

    fn add(&mut self, bytes: usize, most_in_broker: u64) -> Result<(), AmqpError> {
        self.bytes += bytes as u64;
        let in_broker = self.node.clients.held_bytes.fetch_add(bytes as u64, Relaxed) + bytes as u64;
        let (most, scope) = match self.most_per_connection() {
            most if self.bytes > most => (most, "on this connection"),
            // A connection that holds little is not the one to blame.
            _ if in_broker > most_in_broker && self.bytes > most_in_broker / 256 => (most_in_broker, "in this broker"),
            _ => return Ok(()),
        };
        let text = format!("unfinished messages and uncommitted transactions exceed {most} bytes {scope}");
        Err(AmqpError::new(ReplyCode::ResourceError, text))
    }

    pub fn release(&mut self, bytes: usize) {
        self.bytes -= bytes as u64;
        self.node.clients.held_bytes.fetch_sub(bytes as u64, Relaxed);
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        self.release(self.bytes as usize);
    }
}
