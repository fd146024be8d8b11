//! The bytes of packed records: a buffer of their own, or part of one that many queues share.

use std::ops::{Deref, Range};

use bytes::Bytes;

#[derive(Clone, Debug)]
pub(super) enum Packed {
    Own(Vec<u8>),
    Shared(Bytes),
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
            Self::Shared(bytes) => bytes,
        }
    }
}

impl Packed {
    pub fn capacity(&self) -> usize {
        match self {
            Self::Own(bytes) => bytes.capacity(),
            Self::Shared(bytes) => bytes.len(),
        }
    }

    pub fn clear(&mut self) {
        match self {
            Self::Own(bytes) => bytes.clear(),
            Self::Shared(_) => *self = Self::default(),
        }
    }

    /// Copies the bytes first if they are shared.
    #[inline(always)]
    pub fn to_mut(&mut self) -> &mut Vec<u8> {
        if let Self::Shared(bytes) = self {
            *self = Self::Own(bytes.to_vec());
        }
        let Self::Own(bytes) = self else { unreachable!("just copied") };
        bytes
    }

    pub fn share(&mut self) {
        // A copy, so that no queue holds on to a buffer's spare capacity.
        *self = Self::Shared(Bytes::copy_from_slice(self));
    }

    /// Appends part of `source`. If that is shared and this is empty, nothing is copied.
    #[inline]
    pub fn extend(&mut self, source: &Self, span: Range<usize>) {
        match source {
            Self::Shared(bytes) if self.is_empty() && span.len() >= LEAST_SHARED => {
                *self = Self::Shared(bytes.slice(span))
            }
            _ => self.to_mut().extend_from_slice(&source[span]),
        }
    }
}

/// Fewer bytes are cheaper to copy than to give a block of their own.
pub(super) const LEAST_SHARED: usize = 1 << 10;
