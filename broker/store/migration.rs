//! Reading formats 1 and 2. Their checkpoint and journal records are translated as they are read, and the first
//! checkpoint then replaces them. Their segments are read as they are: each old block is one piece.

use std::collections::{BTreeMap, HashMap};
use std::io;

use serde::Deserialize;

use super::OpenError;
use super::change::{
    self, Arrival, Change, DeliveryState, Digest, Exit, KeyExpiry, Outcome, QueueChange, QueueId, SeenKey,
};
use super::checkpoint::Checkpoint;
use super::extent::Place;
use super::image::{BlockImage, ImagePart, PieceImage, QueueImage, WordImage};
use super::position::Position;
use super::records::Records;
use super::run::{BlockId, Run};
use super::segments::{ReadError, Segments};
use crate::clock::{Micros, NEVER};

/// The newest format that needs translating.
pub const LAST_OLD_FORMAT: u32 = 2;
/// The file whose presence said that the checkpoint knew every delivery.
pub const CLEAN_STOP: &str = "stopped-cleanly";

#[derive(Deserialize)]
struct OldCheckpoint {
    position: Position,
    catalog: Vec<(String, String)>,
    queues: Vec<OldQueue>,
}

#[derive(Deserialize)]
struct OldQueue {
    id: QueueId,
    position: Position,
    blocks_made: u64,
    blocks: Vec<OldBlock>,
    keys: Vec<OldKey>,
}

#[derive(Deserialize)]
struct OldBlock {
    id: BlockId,
    place: Place,
    len: u16,
    body_bytes: u32,
    born: Micros,
    due: Micros,
    redelivered: bool,
    /// For each 64 messages, which are unsettled and which may have been delivered.
    words: Vec<(u64, u64)>,
    marks: Vec<OldMark>,
}

/// Format 2 lists one of these, or none, for each block, after the rest of the checkpoint.
#[derive(Deserialize)]
struct OldStoredMarks {
    place: Place,
    /// Which messages still wait, whatever their marks say.
    waiting: Vec<u64>,
    _waiting_bytes: u32,
}

#[derive(Clone, Copy, Deserialize)]
struct OldMark {
    index: u16,
    body_len: u32,
    delivery_count: u32,
    fate: OldFate,
}

#[derive(Clone, Copy, Deserialize)]
enum OldFate {
    Requeued,
    RetryAt(Micros),
    Rejected,
    OverDeliveryLimit,
}

#[derive(Deserialize)]
struct OldKey {
    digest: Digest,
    expiry: KeyExpiry,
}

#[derive(Deserialize)]
enum OldChange {
    Define { key: String, value: String },
    Undefine { key: String },
    Queue(QueueId, OldQueueChange),
}

#[derive(Deserialize)]
enum OldQueueChange {
    Append(Arrival),
    Settle { run: Run, body_bytes: u32 },
    DropBlocks { first: BlockId, last: BlockId },
    Mark { block: BlockId, mark: OldMark },
    Key(OldKey),
}

impl From<OldMark> for DeliveryState {
    fn from(OldMark { index, body_len, delivery_count, fate }: OldMark) -> Self {
        let outcome = match fate {
            OldFate::Requeued => Outcome::Requeued,
            OldFate::RetryAt(time) => Outcome::RetryAt(time),
            OldFate::Rejected => Outcome::Leaving(Exit::Rejected),
            OldFate::OverDeliveryLimit => Outcome::Leaving(Exit::OverDeliveryLimit),
        };
        let Run { word, mask, .. } = Run::single(0, index.into());
        Self { word, mask, body_bytes: body_len, delivery_count, outcome }
    }
}

pub struct Migration {
    stopped_cleanly: bool,
    /// How many keys each queue has had.
    key_serials: HashMap<QueueId, u64>,
    /// The marks of messages that are on their way to a dead-letter exchange.
    leaving: HashMap<(QueueId, BlockId, usize), OldMark>,
    /// The old checkpoint's keys, each with the position of its queue's image.
    pub keys: Vec<(Position, QueueId, QueueChange)>,
}

impl Migration {
    pub fn new(names: &[String]) -> Self {
        let stopped_cleanly = names.iter().any(|name| name == CLEAN_STOP);
        Self { stopped_cleanly, key_serials: HashMap::new(), leaving: HashMap::new(), keys: Vec::new() }
    }

    pub fn checkpoint(&mut self, payload: &[u8], segments: &Segments) -> Result<Checkpoint, OpenError> {
        let lost = |_| OpenError::CheckpointLost;
        let (old, rest) = postcard::take_from_bytes::<OldCheckpoint>(payload).map_err(lost)?;
        let stored_marks: Vec<_> =
            if rest.is_empty() { Vec::new() } else { postcard::from_bytes(rest).map_err(lost)? };
        let (mut stored_marks, mut queues) = (stored_marks.into_iter(), Vec::new());
        for OldQueue { id, position, blocks_made, blocks, keys } in old.queues {
            let block = |block| self.block(id, block, stored_marks.next().flatten(), segments).map(ImagePart::Block);
            let parts = blocks.into_iter().map(block).collect::<io::Result<_>>()?;
            queues.push(QueueImage { id, position, blocks_made, parts });
            for key in keys {
                let key = self.key(id, key);
                self.keys.push((position, id, key));
            }
        }
        let definitions = old.catalog.into_iter().map(|(key, value)| (key, Some(value))).collect();
        Ok(Checkpoint { position: old.position, definitions, queues, ..Checkpoint::default() })
    }

    fn block(
        &mut self,
        queue: QueueId,
        old: OldBlock,
        stored: Option<OldStoredMarks>,
        segments: &Segments,
    ) -> io::Result<BlockImage> {
        let stored = stored.map_or(Ok(Vec::new()), |stored| read_marks(&stored, segments))?;
        let is_live = |state: &DeliveryState| {
            old.words.get(usize::from(state.word)).is_none_or(|(live, _)| live & state.mask != 0)
        };
        // Those in the checkpoint replace those in a segment.
        let newest: BTreeMap<_, _> = stored.into_iter().chain(old.marks).map(|mark| (mark.index, mark)).collect();
        newest.values().for_each(|mark| self.note_mark(queue, old.id, *mark));
        let states = newest.into_values().map(DeliveryState::from).filter(is_live).collect();
        let word = |&(durable, delivered): &(u64, u64)| WordImage { durable, transient: 0, delivered };
        Ok(BlockImage {
            id: old.id,
            len: old.len,
            born: old.born,
            earliest_deadline: (old.due != NEVER).then_some(old.due),
            frontier: if old.redelivered || !self.stopped_cleanly { old.len } else { 0 },
            durable_bytes: old.body_bytes,
            words: old.words.iter().map(word).collect(),
            states,
            pieces: vec![PieceImage { durable: true, place: old.place, ..PieceImage::default() }],
            ..BlockImage::default()
        })
    }

    fn note_mark(&mut self, queue: QueueId, block: BlockId, mark: OldMark) {
        if matches!(mark.fate, OldFate::Rejected | OldFate::OverDeliveryLimit) {
            self.leaving.insert((queue, block, mark.index.into()), mark);
        }
    }

    /// Makes the messages of `run` ready. A wake would also reach their neighbours that are leaving for the same
    /// reason, and those must still leave, so such messages are taken out one by one first.
    fn wake(&mut self, queue: QueueId, run: Run) -> Vec<QueueChange> {
        let leaving = run.indexes().filter_map(|index| self.leaving.remove(&(queue, run.block, index)));
        let requeue = |mark| QueueChange::SetState {
            block: run.block,
            state: OldMark { fate: OldFate::Requeued, ..mark }.into(),
        };
        leaving.map(requeue).chain([QueueChange::Wake(run)]).collect()
    }

    fn key(&mut self, queue: QueueId, OldKey { digest, expiry }: OldKey) -> QueueChange {
        let next = self.key_serials.entry(queue).or_default();
        *next += 1;
        QueueChange::Key(SeenKey { digest, expiry, serial: *next - 1 })
    }

    /// As [`change::decode`]. The old formats did not journal the end of a retry's wait, so that is put before
    /// whatever happened next to the same messages.
    pub fn decode(&mut self, payload: &[u8], messages: &mut Records) -> Option<(Micros, Vec<Change>)> {
        let (old, rest) = postcard::take_from_bytes::<Vec<OldChange>>(payload).ok()?;
        change::decode_messages(rest, messages)?;
        // A purge gave the bytes of all its runs to the first, so all are woken before any is settled.
        let mut changes = Vec::new();
        for change in &old {
            if let OldChange::Queue(id, OldQueueChange::Settle { run, .. }) = *change {
                changes.extend(self.wake(id, run).into_iter().map(|change| Change::Queue(id, change)));
            }
        }
        for change in old {
            let (id, change) = match change {
                OldChange::Queue(id, change) => (id, change),
                OldChange::Define { key, value } => {
                    changes.push(Change::Define { key, value });
                    continue;
                }
                OldChange::Undefine { key } => {
                    changes.push(Change::Undefine { key });
                    continue;
                }
            };
            let translated = match change {
                OldQueueChange::Append(arrival) => {
                    // Nothing said what was delivered, so everything may have been.
                    let frontier = QueueChange::Frontier { block: arrival.block, index: arrival.index + arrival.count };
                    vec![QueueChange::Append(arrival), frontier]
                }
                OldQueueChange::Settle { run, body_bytes } => {
                    [self.wake(id, run), vec![QueueChange::Settle { run, body_bytes }]].concat()
                }
                OldQueueChange::DropBlocks { first, last } => vec![QueueChange::DropBlocks { first, last }],
                OldQueueChange::Mark { block, mark } => {
                    let wake = self.wake(id, Run::single(block, mark.index.into()));
                    self.note_mark(id, block, mark);
                    [wake, vec![QueueChange::SetState { block, state: mark.into() }]].concat()
                }
                OldQueueChange::Key(key) => vec![self.key(id, key)],
            };
            changes.extend(translated.into_iter().map(|change| Change::Queue(id, change)));
        }
        // An old record has no time of its own.
        Some((0, changes))
    }
}

/// Marks whose file is gone belong to a block that the journal goes on to settle. Damaged ones are reported, and their
/// messages wait no longer.
fn read_marks(stored: &OldStoredMarks, segments: &Segments) -> io::Result<Vec<OldMark>> {
    let extent = segments.claim(stored.place);
    if extent.segment.size() == 0 {
        return Ok(Vec::new());
    }
    segments.replaced(&extent.segment);
    let mut marks: Vec<OldMark> = match segments.read_head(&extent) {
        Ok(bytes) => postcard::from_bytes(&bytes).map_err(io::Error::other)?,
        Err(ReadError::Damaged) => Vec::new(),
        Err(ReadError::Io(error)) => return Err(error),
    };
    for mark in &mut marks {
        if stored.waiting.get(usize::from(mark.index / 64)).is_none_or(|word| word >> (mark.index % 64) & 1 == 0) {
            mark.fate = OldFate::Requeued;
        }
    }
    Ok(marks)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn settling_a_rejected_message_leaves_its_rejected_neighbour_on_its_way() {
        // As 0.1.0 encoded them: a list of one change to queue 7, whose variant follows.
        let mark = |index| vec![1, 2, 7, 3, 0, index, 5, 1, 2];
        let run = Run::single(0, 0);
        let settle = postcard::to_extend(&(run, 5_u32), vec![1, 2, 7, 1]).unwrap();
        let mut migration = Migration::new(&[]);
        let [.., (_, changes)] =
            [mark(0), mark(1), settle].map(|record| migration.decode(&record, &mut Records::default()).unwrap());
        let state = DeliveryState { word: 0, mask: 1, body_bytes: 5, delivery_count: 1, outcome: Outcome::Requeued };
        assert_eq!(changes[0], Change::Queue(7, QueueChange::SetState { block: 0, state }));
        assert_eq!(changes.last(), Some(&Change::Queue(7, QueueChange::Settle { run, body_bytes: 5 })));
    }
}
