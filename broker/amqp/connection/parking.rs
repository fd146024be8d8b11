//! Publishes that arrive under an alarm.
//!
//! They are set aside as raw frames, with all that follows on their channels, so that the connection's other
//! channels go on: their acks are what clears the alarm. Once enough is parked the socket is no longer read.

use std::collections::BTreeSet;

use crate::ledger::{Ledger, Share};
use crate::wire::{Frame, FrameKind};

/// What is kept, over all connections, for clients that hung up while blocked.
const MOST_ORPHANED: u64 = 64 << 20;

const BASIC_PUBLISH: [u8; 4] = [0, 60, 0, 40];
const CONNECTION_CLOSE: [u8; 4] = [0, 10, 0, 50];

#[derive(Default)]
pub struct Parking {
    frames: Vec<u8>,
    channels: BTreeSet<u16>,
    /// Once what is parked and what is unread add up to this, the socket is left alone.
    pub most: usize,
    pub unread: usize,
    /// This connection's share of [`MOST_ORPHANED`].
    orphaned: Option<Share>,
}

impl Parking {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.frames.is_empty()
    }

    /// Whether `connection.close` waits behind what is parked.
    pub fn is_closing(&self) -> bool {
        self.channels.contains(&0)
    }

    /// Whether nothing more may be read.
    pub fn is_full(&self) -> bool {
        !self.is_empty() && (self.frames.len() + self.unread >= self.most || self.is_closing())
    }

    /// Parks `frame` if it has to wait, and returns whether it did.
    pub fn park(&mut self, frame: &Frame) -> bool {
        let is = |method| frame.kind == FrameKind::Method && frame.payload.starts_with(method);
        let waits = match frame.channel {
            0 => is(&CONNECTION_CLOSE) && !self.is_empty(),
            channel => is(&BASIC_PUBLISH) || self.channels.contains(&channel),
        };
        if waits {
            self.channels.insert(frame.channel);
            frame.write(&mut self.frames);
        }
        waits
    }

    pub fn take(&mut self) -> Vec<u8> {
        self.channels.clear();
        std::mem::take(&mut self.frames)
    }

    /// Asks to keep what is parked, and `buffered` more, though the client is gone.
    pub fn orphan(&mut self, ledger: &Ledger, buffered: usize) -> bool {
        self.frames.shrink_to_fit();
        let share = self.orphaned.insert(ledger.orphaned_publishes.share());
        // The rest of the connection counts too, so that many with little parked are bounded as well.
        share.add(self.frames.len() + buffered + (16 << 10));
        share.total() <= MOST_ORPHANED
    }
}
