//! The memory that a connection holds outside any queue: bodies still arriving, and uncommitted transactions.
//!
//! Paging cannot free it, and an alarm that it raised would block the very frames that end it. So it is bounded,
//! for the connection and for the broker, and whoever crosses a bound is closed.

use std::sync::Arc;

use crate::node::Node;
use crate::node::clients::Share;
use crate::wire::AmqpError;

/// What one connection may hold beyond one message of the largest size.
const MOST_PER_CONNECTION: u64 = 256 << 20;
/// Transactions may have a quarter of the watermark, and always this.
const LEAST_FOR_TRANSACTIONS: u64 = 16 << 20;
/// The most that is reserved for a body, as a multiple of what has arrived.
const FAR_AHEAD: usize = 16;

pub struct Held {
    node: Arc<Node>,
    share: Share,
    uncommitted: Share,
}

impl Held {
    pub fn new(node: Arc<Node>) -> Self {
        Self { share: node.clients.held.share(), uncommitted: node.clients.uncommitted.share(), node }
    }

    pub fn add_content(&mut self, bytes: usize) -> Result<(), AmqpError> {
        self.share.add(bytes);
        self.check(&self.share, self.most_per_connection().max(self.node.resources.watermark()))
    }

    pub fn add_uncommitted(&mut self, bytes: usize) -> Result<(), AmqpError> {
        self.share.add(bytes);
        self.uncommitted.add(bytes);
        self.check(&self.uncommitted, LEAST_FOR_TRANSACTIONS.max(self.node.resources.watermark() / 4))
    }

    fn most_per_connection(&self) -> u64 {
        MOST_PER_CONNECTION + self.node.config.max_message_size
    }

    fn check(&self, pooled: &Share, most_in_broker: u64) -> Result<(), AmqpError> {
        let (most, scope) = match self.most_per_connection() {
            most if self.share.bytes() > most => (most, "on this connection"),
            _ if pooled.is_excessive(most_in_broker) => (most_in_broker, "in this broker"),
            _ => return Ok(()),
        };
        Err(AmqpError::resource_error(format!(
            "unfinished messages and uncommitted transactions exceed {most} bytes {scope}"
        )))
    }

    pub fn release_content(&mut self, bytes: usize) {
        self.share.release(bytes);
    }

    pub fn release_uncommitted(&mut self, bytes: usize) {
        self.share.release(bytes);
        self.uncommitted.release(bytes);
    }

    /// How much to reserve for a body of which `arrived` bytes are here, since its header is only the client's word.
    /// Reserving far ahead saves copying, and is done while that could take no more than half the watermark.
    pub fn reservation(&self, arrived: usize) -> usize {
        let is_roomy = self.share.total() < self.node.resources.watermark() / (2 * FAR_AHEAD as u64);
        arrived.saturating_mul(if is_roomy { FAR_AHEAD } else { 2 })
    }
}
