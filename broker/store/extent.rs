//! Stretches of segment files, and the references that keep those files from being deleted.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

pub type SegmentId = u64;

/// Where something is stored. Its first bytes are its *head*, which says what the rest is and has this checksum.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Place {
    pub segment: SegmentId,
    pub offset: u32,
    pub len: u32,
    pub(super) head_len: u32,
    pub(super) head_checksum: u32,
}

/// A segment file. When the last reference to it is dropped, it is listed for deletion.
pub struct Segment {
    pub id: SegmentId,
    /// Whether a checkpoint may name it. The others hold only transient messages and are never synced.
    pub durable: bool,
    pub(super) size: AtomicU32,
    pub(super) synced: AtomicU32,
    pub(super) unused: Arc<Mutex<Vec<Unused>>>,
}

pub(super) struct Unused {
    pub id: SegmentId,
    pub size: u32,
    pub durable: bool,
}

impl Segment {
    pub fn size(&self) -> u32 {
        self.size.load(Relaxed)
    }
}

impl Drop for Segment {
    fn drop(&mut self) {
        self.unused.lock().push(Unused { id: self.id, size: self.size(), durable: self.durable });
    }
}

/// A [`Place`] that keeps its segment from being deleted.
#[derive(Clone)]
pub struct Extent {
    pub segment: Arc<Segment>,
    pub(super) offset: u32,
    pub len: u32,
    pub(super) head_len: u32,
    pub(super) head_checksum: u32,
}

impl Extent {
    pub fn new(segment: Arc<Segment>, Place { offset, len, head_len, head_checksum, .. }: Place) -> Self {
        Self { segment, offset, len, head_len, head_checksum }
    }

    pub fn place(&self) -> Place {
        let Self { offset, len, head_len, head_checksum, .. } = *self;
        Place { segment: self.segment.id, offset, len, head_len, head_checksum }
    }
}

impl PartialEq for Extent {
    fn eq(&self, other: &Self) -> bool {
        self.place() == other.place()
    }
}

impl std::fmt::Debug for Extent {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.place().fmt(f)
    }
}
