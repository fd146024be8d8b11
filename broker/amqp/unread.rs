//! Replies that a client has not read. Once they are many it is not read either, so that it can ask for no more.
//!
//! Deliveries do not count. They have their own bound, and a consumer must be able to ack while they wait.

use super::output::Output;
use crate::ledger::{Share, Use};
use crate::node::Node;

const MOST_PER_CONNECTION: usize = 2 << 20;
/// What a connection may always have. Only the rest is pooled, so a client that reads touches nothing shared.
const UNPOOLED: usize = 16 << 10;

pub struct Unread {
    share: Share,
    /// How much of the output is put down to deliveries.
    deliveries: usize,
}

impl Unread {
    pub fn new(node: &Node) -> Self {
        Self { share: node.memory().unread_replies.share(), deliveries: 0 }
    }

    /// Settles how full the output may get before frames are left unhandled.
    #[inline]
    pub fn limit(&mut self, node: &Node, output: &mut Output) {
        self.deliveries = self.deliveries.min(output.packed_len());
        let replies =
            if self.share.total() > node.memory().share(Use::UnreadReplies) { UNPOOLED } else { MOST_PER_CONNECTION };
        output.most_packed = self.deliveries + replies;
    }

    /// For a client that has hung up, whose output is thrown away.
    pub fn forget(&mut self) {
        self.share.set(0);
    }

    /// Counts what waits, `delivered` bytes of which have just been added by deliveries.
    #[inline]
    pub fn count(&mut self, output: &mut Output, delivered: usize) {
        self.deliveries += delivered;
        let pooled = output.packed_len().saturating_sub(self.deliveries + UNPOOLED);
        if pooled == 0 && self.share.bytes() > 0 {
            output.shrink_to(2 * output.delivery_room);
        }
        self.share.set(pooled as u64);
    }
}
