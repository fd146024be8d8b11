//! The memory that a connection holds outside any queue: bodies still arriving, and uncommitted transactions.
//!
//! Paging cannot free it, and an alarm that it raised would block the very frames that end it. So it is bounded,
//! for the connection and for the broker, and whoever crosses a bound is closed.

use std::sync::Arc;

use crate::ledger::{Share, Use};
use crate::node::Node;
use crate::wire::AmqpError;

/// What one connection may hold beyond one message of the largest size.
const MOST_PER_CONNECTION: u64 = 256 << 20;
/// The most that is reserved for a body, as a multiple of what has arrived.
const FAR_AHEAD: usize = 16;

pub struct Unfinished {
    node: Arc<Node>,
    share: Share,
    uncommitted: Share,
}

impl Unfinished {
    pub fn new(node: Arc<Node>) -> Self {
        Self { share: node.memory().unfinished_messages.share(), uncommitted: node.memory().transactions.share(), node }
    }

    pub fn add_content(&mut self, bytes: usize) -> Result<(), AmqpError> {
        self.share.add(bytes);
        self.check(&self.share, self.most_per_connection().max(self.node.memory().share(Use::UnfinishedMessages)))
    }

    pub fn add_uncommitted(&mut self, bytes: usize) -> Result<(), AmqpError> {
        self.share.add(bytes);
        self.uncommitted.add(bytes);
        self.check(&self.uncommitted, self.node.memory().share(Use::Transactions))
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
    /// Reserving far ahead saves copying, and is done while that fits its share of memory.
    pub fn reservation(&self, arrived: usize) -> usize {
        let is_roomy = self.share.total() < self.node.memory().share(Use::BodiesAhead) / FAR_AHEAD as u64;
        arrived.saturating_mul(if is_roomy { FAR_AHEAD } else { 2 })
    }
}
