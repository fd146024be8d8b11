//! The checkpoint: every definition, and where each queue's blocks are. Recovery starts from it.
//!
//! The images are encoded with postcard, so the order of their fields is the stored format.

use std::io;

use serde::{Deserialize, Serialize};

use super::OpenError;
use super::catalog::Catalog;
use super::change::{BlockId, Mark, QueueId, SeenKey};
use super::journal::Position;
use super::segments::Place;
use super::volume::{PREAMBLE_LEN, Volume, after_preamble, newer_format, preamble};
use crate::clock::Micros;

const NAME: &str = "checkpoint";
const DRAFT_NAME: &str = "checkpoint.new";
const MAGIC: &[u8; 8] = b"LEVERETC";

#[derive(Default, Serialize, Deserialize)]
pub struct Checkpoint {
    /// Where replay starts. The catalog is as it was there.
    pub(super) position: Position,
    #[serde(skip)]
    pub(super) replay_total: u64,
    pub(super) catalog: Catalog,
    pub queues: Vec<QueueImage>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct QueueImage {
    pub id: QueueId,
    /// The image holds every change before this position, and none after it.
    pub position: Position,
    pub blocks_made: u64,
    pub blocks: Vec<BlockImage>,
    pub keys: Vec<SeenKey>,
}

#[derive(Serialize, Deserialize)]
pub struct BlockImage {
    pub id: BlockId,
    pub place: Place,
    pub len: u16,
    pub body_bytes: u32,
    pub born: Micros,
    /// No message of the block has an earlier deadline.
    pub due: Micros,
    pub redelivered: bool,
    /// For each 64 messages, which are unsettled and which may have been delivered. Empty when all are
    /// unsettled and `redelivered` holds for each.
    pub words: Vec<(u64, u64)>,
    /// These replace any of the same messages in `stored_marks`.
    pub marks: Vec<Mark>,
    /// Those of all blocks follow the rest of the checkpoint, where format 1 ends.
    #[serde(skip)]
    pub stored_marks: Option<StoredMarks>,
}

/// Where a block's marks are, and as much of them as a start needs to know.
#[derive(Serialize, Deserialize)]
pub struct StoredMarks {
    pub place: Place,
    /// For each 64 messages, which wait for a retry. The others' waits are over, whatever their marks say.
    pub waiting: Vec<u64>,
    /// No less than the bodies of those. If it may be more, the block is due at once.
    pub waiting_bytes: u32,
}

impl Checkpoint {
    /// The stretch of the journal that was written while the images were taken.
    pub(super) fn span(&self) -> std::ops::Range<Position> {
        self.position..self.queues.iter().map(|image| image.position).fold(self.position, Position::max)
    }

    /// Replaces the last checkpoint, and returns the bytes that it takes. The file holds two copies, each with a
    /// checksum, because nothing else could stand in for a damaged one.
    pub(super) fn write(&self, volume: &Volume) -> io::Result<u64> {
        let blocks = self.queues.iter().flat_map(|queue| &queue.blocks);
        let stored_marks: Vec<_> = blocks.map(|block| &block.stored_marks).collect();
        let payload = postcard::to_stdvec(&(self, stored_marks)).expect("writing to memory cannot fail");
        let copy = [&preamble(MAGIC)[..], &crc32fast::hash(&payload).to_le_bytes(), &payload];
        let size = 2 * (PREAMBLE_LEN + 4 + payload.len()) as u64;
        let file = volume.spend(size, || {
            let file = volume.create(DRAFT_NAME)?;
            file.write_at(&[copy, copy].concat(), 0).map(|()| file)
        })?;
        volume.sync(DRAFT_NAME, &*file)?;
        volume.rename(DRAFT_NAME, NAME)?;
        volume.sync_names().map(|()| size)
    }

    pub(super) fn read(volume: &Volume) -> Result<Option<Self>, OpenError> {
        let file = match volume.open(NAME) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            file => file?,
        };
        let half = file.size()? / 2;
        let mut copy = vec![0; half as usize];
        for offset in [0, half] {
            file.read_at(&mut copy, offset)?;
            if let Some(checkpoint) = Self::decode(&copy) {
                if offset > 0 {
                    volume.set_aside(NAME, NAME, 0, "its second copy is whole, so nothing is lost");
                }
                return Ok(Some(checkpoint));
            }
        }
        file.read_at(&mut copy, 0)?;
        Err(newer_format(NAME, MAGIC, &copy).unwrap_or(OpenError::CheckpointLost))
    }

    fn decode(copy: &[u8]) -> Option<Self> {
        let (checksum, payload) = after_preamble(MAGIC, copy)?.split_first_chunk()?;
        let payload = Some(payload).filter(|payload| crc32fast::hash(payload).to_le_bytes() == *checksum)?;
        let (mut checkpoint, rest) = postcard::take_from_bytes::<Self>(payload).ok()?;
        let stored_marks: Vec<_> = if rest.is_empty() { Vec::new() } else { postcard::from_bytes(rest).ok()? };
        let blocks = checkpoint.queues.iter_mut().flat_map(|queue| &mut queue.blocks);
        blocks.zip(stored_marks).for_each(|(block, stored_marks)| block.stored_marks = stored_marks);
        Some(checkpoint)
    }
}
