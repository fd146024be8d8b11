//! The checkpoint: every definition, and where each queue's blocks are. Recovery starts from it.
//!
//! The file `checkpoint` is a full one. Each `checkpoint-N` after it holds only what has changed since the one before,
//! so that the cost of a checkpoint follows the change and not the backlog.

use std::io;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::OpenError;
use super::change::QueueId;
use super::image::QueueImage;
use super::position::Position;
use super::volume::{Volume, number_in};
use super::whole_file::{self, WholeFile};
use crate::clock::Micros;

const FULL: &str = "checkpoint";
const INCREMENT_PREFIX: &str = "checkpoint-";
const MAGIC: &[u8; 8] = b"LEVERETC";
/// A start opens each increment, so there is a bound on their number as well as on their size.
const MOST_INCREMENTS: u64 = 256;

#[derive(Default, Serialize, Deserialize)]
pub struct Checkpoint {
    /// Counts the checkpoints of the data folder.
    pub(super) number: u64,
    /// Where replay starts. The definitions are as they were there.
    pub(super) position: Position,
    pub(super) taken_at: Micros,
    pub(super) last_queue_id: QueueId,
    /// A key with no value has been deleted.
    pub(super) definitions: Vec<(String, Option<String>)>,
    /// The queues that an earlier checkpoint had and that are gone.
    pub ended_queues: Vec<QueueId>,
    pub queues: Vec<QueueImage>,
}

impl Checkpoint {
    /// The stretch of the journal that was written while the images were taken.
    pub(super) fn span(&self) -> Range<Position> {
        self.position..self.queues.iter().map(|image| image.position).fold(self.position, Position::max)
    }
}

/// The full checkpoint on disk and the increments after it.
#[derive(Default)]
pub(super) struct Chain {
    pub last_number: u64,
    full_bytes: u64,
    increment_bytes: u64,
    increments: u64,
    /// Whether every change since the last full checkpoint has reached the disk in an increment.
    pub is_unbroken: bool,
    /// The increments that a full checkpoint has replaced, or will.
    names: Vec<String>,
}

impl Chain {
    /// Reads the full checkpoint's file, whatever its format.
    pub fn read_full(volume: &Volume) -> Result<Option<WholeFile>, OpenError> {
        whole_file::read(volume, FULL, MAGIC)
    }

    /// `full` and the increments that follow it, in order.
    pub fn read(volume: &Volume, names: &[String], full: &WholeFile) -> Result<(Self, Vec<Checkpoint>), OpenError> {
        let decode = |file: &WholeFile| postcard::from_bytes(&file.payload).map_err(|_| OpenError::CheckpointLost);
        let mut checkpoints: Vec<Checkpoint> = vec![decode(full)?];
        let numbers: Vec<_> = names.iter().filter_map(|name| number_in(name, INCREMENT_PREFIX)).collect();
        let last_number = numbers.iter().copied().fold(checkpoints[0].number, u64::max);
        for number in checkpoints[0].number + 1..=last_number {
            let file = whole_file::read(volume, &increment_name(number), MAGIC)?;
            checkpoints.push(decode(&file.ok_or(OpenError::CheckpointLost)?)?);
        }
        let names = numbers.into_iter().map(increment_name).collect();
        Ok((Self { last_number, names, ..Self::default() }, checkpoints))
    }

    pub fn has_increments(names: &[String]) -> bool {
        names.iter().any(|name| number_in(name, INCREMENT_PREFIX).is_some())
    }

    /// Whether the next checkpoint should be a full one. Below `cheap_bytes`, that costs no more than an increment.
    pub fn wants_full(&self, cheap_bytes: u64) -> bool {
        !self.is_unbroken
            || self.full_bytes < cheap_bytes
            || self.increment_bytes > self.full_bytes
            || self.increments >= MOST_INCREMENTS
    }

    /// Returns the bytes that it takes.
    pub fn write(&mut self, volume: &Volume, checkpoint: &Checkpoint, is_full: bool) -> io::Result<u64> {
        let payload = postcard::to_stdvec(checkpoint).expect("writing to memory cannot fail");
        let name = if is_full { FULL.to_owned() } else { increment_name(checkpoint.number) };
        let bytes = whole_file::write(volume, &name, MAGIC, &payload)?;
        if is_full {
            (self.full_bytes, self.increment_bytes, self.increments) = (bytes, 0, 0);
            // A start passes over these by their numbers, so one that cannot be deleted yet does no harm.
            self.names.retain(|name| volume.remove_if_present(name).is_err());
        } else {
            (self.increment_bytes, self.increments) = (self.increment_bytes + bytes, self.increments + 1);
            self.names.push(name);
        }
        self.is_unbroken = true;
        Ok(bytes)
    }
}

fn increment_name(number: u64) -> String {
    format!("{INCREMENT_PREFIX}{number}")
}
