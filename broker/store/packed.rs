//! The bytes of packed records: a buffer of their own, or part of one that many queues share.

use std::io;
use std::ops::{Deref, Range};
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;

use super::extent::Extent;
use super::segments::{Lifetime, Segments};

/// Fewer bytes are cheaper to copy than to share.
pub(super) const LEAST_SHARED: usize = 1 << 10;

/// Bytes that any number of queues may hold, and that are kept once in memory and once on disk.
#[derive(Debug)]
pub(super) struct SharedBytes {
    pub bytes: Bytes,
    stored: Mutex<Option<Extent>>,
}

impl SharedBytes {
    pub fn new(bytes: Bytes) -> Arc<Self> {
        Arc::new(Self { bytes, stored: Mutex::default() })
    }

    /// Whether another queue holds them, or has already stored them.
    pub fn has_other_users(self: &Arc<Self>) -> bool {
        Arc::strong_count(self) > 1 || self.stored.lock().is_some()
    }

    /// Where they are on disk, after writing them if nobody has.
    pub fn store(&self, segments: &Segments, lifetime: Lifetime) -> io::Result<Extent> {
        let mut stored = self.stored.lock();
        match &*stored {
            Some(extent) if extent.segment.durable || lifetime == Lifetime::Transient => Ok(extent.clone()),
            _ => Ok(stored.insert(segments.write(&[], &[&self.bytes], lifetime)?).clone()),
        }
    }
}

#[derive(Clone, Debug)]
pub(super) enum Packed {
    Own(Vec<u8>),
    Shared(Arc<SharedBytes>, Range<usize>),
}

impl Default for Packed {
    fn default() -> Self {
        Self::Own(Vec::new())
    }
}

impl Deref for Packed {
    type Target = [u8];

    #[inline(always)]
    fn deref(&self) -> &[u8] {
        match self {
            Self::Own(bytes) => bytes,
            Self::Shared(whole, part) => &whole.bytes[part.clone()],
        }
    }
}

impl Packed {
    pub fn capacity(&self) -> usize {
        match self {
            Self::Own(bytes) => bytes.capacity(),
            Self::Shared(_, part) => part.len(),
        }
    }

    pub fn clear(&mut self) {
        match self {
            Self::Own(bytes) => bytes.clear(),
            Self::Shared(..) => *self = Self::default(),
        }
    }

    /// Copies the bytes first if they are shared.
    #[inline(always)]
    pub fn to_mut(&mut self) -> &mut Vec<u8> {
        if let Self::Shared(..) = self {
            *self = Self::Own(self.to_vec());
        }
        let Self::Own(bytes) = self else { unreachable!("just copied") };
        bytes
    }

    pub fn share(&mut self) {
        // A copy, so that no queue holds on to a buffer's spare capacity.
        *self = Self::Shared(SharedBytes::new(Bytes::copy_from_slice(self)), 0..self.len());
    }

    /// Appends part of `source`. If that is shared and this is empty, nothing is copied.
    #[inline]
    pub fn extend(&mut self, source: &Self, span: Range<usize>) {
        match source {
            Self::Shared(whole, part) if self.is_empty() && span.len() >= LEAST_SHARED => {
                *self = Self::Shared(whole.clone(), part.start + span.start..part.start + span.end);
            }
            _ => self.to_mut().extend_from_slice(&source[span]),
        }
    }
}
