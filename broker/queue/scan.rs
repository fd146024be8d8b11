//! Looking through a queue's ready messages, in the order of delivery, without changing it.

use std::io;
use std::sync::Arc;

use super::Queue;
use super::backlog::serial_of;
use super::block::{MOST_MESSAGES, Word, bits};
use crate::clock::Micros;
use crate::store::{BlockId, Message, Records, Run};

/// Covers only what was in the queue when it began, so it ends however fast more arrives.
pub struct Scan {
    queue: Arc<Queue>,
    next_block: BlockId,
    blocks_made: u64,
    /// The blocks that were being filled at the start, with their lengths then.
    open: Vec<(BlockId, usize)>,
}

/// The messages of one block that were ready when it was read.
pub struct Page {
    pub records: Arc<Records>,
    block: BlockId,
    /// For each 64 messages: which are ready, durable and redelivered.
    words: Vec<[u64; 3]>,
}

pub struct Scanned<'a> {
    pub message: Message<'a>,
    /// When it expires, or comes due at a delayed exchange.
    pub deadline: Micros,
    pub redelivered: bool,
    pub durable: bool,
    /// Its place in the queue.
    pub run: Run,
}

impl Page {
    pub fn messages(&self) -> impl Iterator<Item = Scanned<'_>> {
        (0..).zip(&self.words).flat_map(move |(word, &[ready, durable, redelivered])| {
            Run { block: self.block, word, mask: ready }.indexes().map(move |index| {
                let run = Run::single(self.block, index);
                let (message, deadline) = (self.records.get(index), self.records.entries()[index].deadline);
                Scanned {
                    message,
                    deadline,
                    redelivered: redelivered & run.mask != 0,
                    durable: durable & run.mask != 0,
                    run,
                }
            })
        })
    }
}

impl Queue {
    pub fn scan(self: &Arc<Self>) -> Scan {
        let state = self.lock();
        Scan { queue: self.clone(), next_block: 0, blocks_made: state.blocks_made(), open: state.open_lengths() }
    }
}

/// Each step may read from disk.
impl Iterator for Scan {
    type Item = io::Result<Page>;

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            let mut state = self.queue.lock();
            let mut blocks = state.backlog().range(self.next_block..);
            let (id, block) = blocks.find(|(id, block)| block.ready > 0 && serial_of(*id) < self.blocks_made)?;
            let words: Vec<_> = (0..block.word_count()).map(|word| block.word(word)).collect();
            let contents = block.contents();
            drop(blocks);
            drop(state);
            self.next_block = id + 1;
            let len = self.open.iter().find(|(open, _)| *open == id).map_or(MOST_MESSAGES, |(_, len)| *len);
            let Some(opened) = self.queue.open(id, &contents, None).transpose() else { continue };
            return Some(opened.map(|opened| {
                let visible = |(word, state): (u8, Word)| {
                    let ready = Run { block: id, word, mask: state.ready & bits(word.into(), &(0..len)) };
                    [opened.intact(ready).mask, state.durable, state.redelivered]
                };
                Page { words: (0..).zip(words).map(visible).collect(), records: opened.records.clone(), block: id }
            }));
        }
    }
}
