//! Queues as a checkpoint stores them.
//!
//! These types are encoded with postcard, so the order of their variants and fields is the stored format.

use serde::{Deserialize, Serialize};

use super::change::{DeliveryState, QueueId};
use super::extent::{Place, SegmentId};
use super::position::Position;
use super::run::BlockId;
use crate::clock::Micros;

/// What has changed in a queue since its last image, or all of it in a full checkpoint.
#[derive(Serialize, Deserialize)]
pub struct QueueImage {
    pub id: QueueId,
    /// The image holds every change before this position, and none after it.
    pub position: Position,
    pub blocks_made: u64,
    pub parts: Vec<ImagePart>,
}

#[derive(Serialize, Deserialize)]
pub enum ImagePart {
    /// The block or the index page of this id is gone.
    Removed(BlockId),
    Block(BlockImage),
    IndexPage(IndexPageImage),
    /// The serial of the next deduplication key, and of the oldest that is not forgotten.
    KeySerials {
        next: u64,
        oldest: u64,
    },
    KeyRun(KeyRunImage),
    KeyRunRemoved(u64),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct BlockImage {
    pub id: BlockId,
    pub len: u16,
    /// When its first message was published.
    pub born: Micros,
    /// No message of the block has an earlier deadline. Absent if none has any.
    pub earliest_deadline: Option<Micros>,
    /// The messages below this index may have been delivered.
    pub frontier: u16,
    pub durable_bytes: u32,
    pub transient_bytes: u32,
    /// Empty when all messages are durable and unsettled, and only the frontier says which were delivered.
    pub words: Vec<WordImage>,
    pub states: Vec<DeliveryState>,
    /// The pieces that start below this index are those of the block's last image.
    pub pieces_from: u16,
    pub pieces: Vec<PieceImage>,
}

/// One bit for each of 64 messages.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct WordImage {
    pub durable: u64,
    pub transient: u64,
    pub delivered: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PieceImage {
    pub first: u16,
    /// The others hold only transient messages, and their segments do not outlive a restart.
    pub durable: bool,
    pub place: Place,
    pub shared_records: Option<Place>,
    pub shared_bodies: Vec<(u16, Place)>,
}

/// The messages of an index page's blocks, counted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Census {
    pub live: u64,
    pub ready: u64,
    pub live_bytes: u64,
    pub ready_bytes: u64,
}

/// Stands in for neighbouring blocks whose images are in a segment.
#[derive(Serialize, Deserialize)]
pub struct IndexPageImage {
    pub first: BlockId,
    pub last: BlockId,
    pub place: Place,
    pub born: Micros,
    /// Nothing in its blocks expires or comes due before this.
    pub due: Micros,
    pub durable: Census,
    /// The segments that its blocks are in, and about how many bytes of each they need.
    pub segments: Vec<(SegmentId, u64)>,
}

#[derive(Serialize, Deserialize)]
pub struct KeyRunImage {
    pub id: u64,
    pub bounds: KeyBounds,
    /// Each with the number of its keys.
    pub chunks: Vec<(Place, u32)>,
}

/// Enough about a set of keys to tell when none of them blocks anything.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct KeyBounds {
    pub newest_serial: u64,
    /// The latest expiry of those that have a time.
    pub until: Option<Micros>,
    /// The lowest and highest serial of the blocks whose messages the others last as long as.
    pub blocks: Option<(u64, u64)>,
}
