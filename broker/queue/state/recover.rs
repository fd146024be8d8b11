//! A queue as a checkpoint stores it, and its rebuilding from that and the journal.

use foldhash::HashMap;

use super::State;
use crate::queue::backlog::serial_of;
use crate::queue::block::{Block, Settled};
use crate::store::{Fate, Position, QueueChange, QueueId, QueueImage, Records, Recovery, Run, Segments};

/// The queues found in the store, until their definitions claim them. The rest had been deleted.
#[derive(Default)]
pub struct Recovered(HashMap<QueueId, (State, Position)>);

impl Recovered {
    pub fn claim(&mut self, id: QueueId) -> State {
        self.0.remove(&id).unwrap_or_default().0
    }

    pub fn highest_id(&self) -> QueueId {
        self.0.keys().copied().max().unwrap_or(0)
    }
}

impl Recovery for Recovered {
    fn restore(&mut self, image: QueueImage, segments: &Segments) {
        let mut state = State { blocks_made: image.blocks_made, ..State::default() };
        for block in image.blocks {
            state.backlog.insert(block.id, Block::from_image(block, segments));
        }
        image.keys.into_iter().for_each(|key| state.replay(QueueChange::Key(key), &Records::default()));
        self.0.insert(image.id, (state, image.position));
    }

    fn replay(&mut self, position: Position, queue: QueueId, change: QueueChange, messages: &Records) {
        let (state, imaged_at) = self.0.entry(queue).or_default();
        if position >= *imaged_at {
            state.replay(change, messages);
            state.backlog.ended.clear();
        }
    }
}

impl State {
    fn replay(&mut self, change: QueueChange, messages: &Records) {
        match change {
            QueueChange::Append(arrival) => {
                self.blocks_made = self.blocks_made.max(serial_of(arrival.block) + 1);
                if self.backlog.get(arrival.block).is_none() {
                    self.backlog.insert(arrival.block, Block::new());
                }
                self.backlog.edit(arrival.block, |block| block.append(&arrival, messages, true));
            }
            QueueChange::Settle { run, body_bytes } => {
                self.backlog.edit(run.block, |block| block.replay(Settled { run, body_bytes }));
            }
            QueueChange::DropBlocks { first, last } => self.backlog.remove(first..=last),
            QueueChange::Mark { block, mark } => {
                self.backlog.edit(block, |block| block.replay_mark(mark));
            }
            QueueChange::Key(key) => self.seen_keys.get_or_insert_default().insert(key, true),
        }
    }

    /// Picks up where the last run left off: retries wait on, and rejected messages resume their way out.
    pub(in crate::queue) fn resume(&mut self, stopped_cleanly: bool) {
        let mut unfinished = Vec::new();
        for id in self.backlog.range(..).map(|(id, _)| id).collect::<Vec<_>>() {
            self.backlog.edit(id, |block| {
                if !stopped_cleanly {
                    block.assume_delivered();
                }
                if block.missing_marks().is_some() && !block.marks().is_empty() {
                    // A sweep brings old and new marks together, so that they can be stored again.
                    block.due = 0;
                }
                let fates = block.marks().iter().map(|mark| (Run::single(id, mark.index.into()), mark.fate));
                for (run, fate) in fates.filter(|(_, fate)| *fate != Fate::Requeued).collect::<Vec<_>>() {
                    block.take(run);
                    unfinished.push((run, fate));
                }
            });
        }
        unfinished.into_iter().for_each(|(run, fate)| self.follow(run, fate));
    }

    /// The queue as it must be found if the journal ended at `position`. Blocks not yet on disk have no place.
    pub(in crate::queue) fn image(&self, position: Position) -> QueueImage {
        let durable = self.backlog.range(..).filter(|(_, block)| block.durable > 0);
        let blocks = durable.map(|(id, block)| block.image(id)).collect();
        let keys = self.seen_keys.as_ref().map(|keys| keys.durable()).unwrap_or_default();
        QueueImage { id: self.id, position, blocks_made: self.blocks_made, blocks, keys }
    }
}
