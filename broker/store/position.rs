//! Places in the journal, and the one watermark that every promise waits for.

use std::fmt;
use std::ops::{Add, AddAssign, Sub};

use serde::{Deserialize, Serialize};

/// A place in the journal: how many bytes of records came before it, since the data folder was made.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Position(pub(super) u64);

impl Position {
    pub const START: Self = Self(0);
}

impl Add<u64> for Position {
    type Output = Self;

    #[inline]
    fn add(self, bytes: u64) -> Self {
        Self(self.0 + bytes)
    }
}

impl AddAssign<u64> for Position {
    #[inline]
    fn add_assign(&mut self, bytes: u64) {
        self.0 += bytes;
    }
}

impl Sub for Position {
    type Output = u64;

    #[inline]
    fn sub(self, earlier: Self) -> u64 {
        self.0 - earlier.0
    }
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Proof that no failure can undo the records before a position. Only the journal makes one.
///
/// Whoever confirms, replies, installs a checkpoint or deletes a segment needs it. On one node it follows the sync.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Committed(pub(super) Position);

impl Committed {
    /// Whether all before `position` is committed. `None` stands for a change that journalled nothing.
    #[inline]
    pub fn covers(self, position: impl Into<Option<Position>>) -> bool {
        position.into() <= Some(self.0)
    }

    pub fn position(self) -> Position {
        self.0
    }

    #[cfg(test)]
    pub fn assumed(position: Position) -> Self {
        Self(position)
    }
}
