//! A block as a segment holds it: a directory, the packed records, then the large bodies.
//!
//! The directory has each message's extent, deadline and checksum. So deadlines can be met without reading the
//! messages that stay, one message can be read and trusted alone, and damage costs only the messages that it touches.

use std::io;

use bytes::Bytes;

use super::packed::Packed;
use super::records::{Entry, LARGE_BODY, Records};
use crate::clock::Micros;

const ENTRY_LEN: usize = 20;

pub struct Directory(Vec<u8>);

/// All that it takes to read one stored message. Offsets count from the end of the directory.
#[derive(Clone, Copy)]
pub struct Slot {
    pub index: u16,
    pub body_len: u32,
    pub deadline: Micros,
    start: u32,
    end: u32,
    large_offset: u32,
    checksum: u32,
}

/// Messages read from a segment, in the order of their slots. `damaged` has the indexes of those not to be looked at.
pub struct Loaded {
    pub records: Records,
    pub damaged: Vec<usize>,
}

impl Directory {
    pub(super) fn encode(records: &Records) -> Vec<u8> {
        let mut out = Vec::with_capacity(records.len() * ENTRY_LEN);
        for (index, entry) in records.entries.iter().enumerate() {
            out.extend_from_slice(&entry.end.to_le_bytes());
            out.extend_from_slice(&entry.body_len.to_le_bytes());
            out.extend_from_slice(&entry.deadline.to_le_bytes());
            out.extend_from_slice(&records.checksum(index).to_le_bytes());
        }
        out
    }

    pub(super) fn new(bytes: Vec<u8>) -> Self {
        Self(bytes)
    }

    pub fn slots(&self) -> impl Iterator<Item = Slot> {
        let fields = |bytes: &[u8; ENTRY_LEN]| {
            let words = bytes.as_chunks().0;
            std::array::from_fn::<_, 5, _>(|n| u32::from_le_bytes(words[n]))
        };
        let entries = self.0.as_chunks().0;
        let (mut next_start, mut next_large) = (0, entries.last().map_or(0, |last| fields(last)[0]));
        (0..).zip(entries.iter().map(fields)).map(move |(index, [end, body_len, low, high, checksum])| {
            let (start, large_offset) = (std::mem::replace(&mut next_start, end), next_large);
            next_large += if body_len as usize >= LARGE_BODY { body_len } else { 0 };
            let deadline = u64::from(high) << 32 | u64::from(low);
            Slot { index, body_len, deadline, start, end, large_offset, checksum }
        })
    }
}

impl Slot {
    /// The offset and length of each part of the message.
    pub(super) fn spans(&self) -> impl Iterator<Item = (u32, u32)> {
        let large = (self.body_len as usize >= LARGE_BODY).then_some((self.large_offset, self.body_len));
        [(self.start, self.end - self.start)].into_iter().chain(large)
    }
}

impl Loaded {
    /// Reads `slots`, with one call of `read` for each stretch of neighbours.
    pub(super) fn read(slots: &[Slot], read: impl Fn(&mut [u8], u64) -> io::Result<()>) -> io::Result<Self> {
        let packed = Packed::Own(vec![0; slots.iter().map(|slot| (slot.end - slot.start) as usize).sum()]);
        let mut records = Records { packed, entries: Vec::with_capacity(slots.len()), ..Records::default() };
        let mut filled = 0;
        for stretch in slots.chunk_by(|slot, next| slot.end == next.start) {
            let (start, end) = (stretch[0].start, stretch[stretch.len() - 1].end);
            read(&mut records.packed.to_mut()[filled as usize..][..(end - start) as usize], start.into())?;
            for slot in stretch {
                let entry = Entry { end: filled + slot.end - start, body_len: slot.body_len, deadline: slot.deadline };
                if entry.is_large() {
                    let mut body = vec![0; slot.body_len as usize];
                    read(&mut body, slot.large_offset.into())?;
                    records.keep_large(records.len(), Bytes::from(body));
                }
                records.entries.push(entry);
            }
            filled += end - start;
        }
        let damaged = slots.iter().enumerate().filter(|(at, slot)| records.checksum(*at) != slot.checksum);
        Ok(Self { damaged: damaged.map(|(_, slot)| slot.index.into()).collect(), records })
    }
}
