//! A block as a segment holds it: a directory, the packed records, then the large bodies.
//!
//! The directory has a checksum for each page of records and for each large body. So one message can be read
//! and trusted without the rest of its block, and damage costs only the messages that it touches.

use std::io;
use std::ops::Range;

use bytes::{Buf, Bytes};

use super::disk::PAGE;
use super::records::{Entry, Records};

const ENTRY_LEN: usize = 16;

pub struct Directory {
    entries: Vec<Entry>,
    checksums: Vec<u32>,
}

/// Records read from a segment. Only those that were asked for, and are not `damaged`, may be looked at.
pub struct Loaded {
    pub records: Records,
    pub damaged: Vec<usize>,
}

impl Directory {
    pub(super) fn encode(records: &Records) -> Vec<u8> {
        let mut out = Vec::with_capacity(8 + records.len() * ENTRY_LEN + records.packed.len() / PAGE * 4);
        out.extend_from_slice(&(records.len() as u32).to_le_bytes());
        for entry in &records.entries {
            out.extend_from_slice(&entry.end.to_le_bytes());
            out.extend_from_slice(&entry.body_len.to_le_bytes());
            out.extend_from_slice(&entry.deadline.to_le_bytes());
        }
        for piece in records.packed.chunks(PAGE).chain(records.large.iter().map(|(_, body)| &body[..])) {
            out.extend_from_slice(&crc32fast::hash(piece).to_le_bytes());
        }
        out
    }

    pub(super) fn decode(mut bytes: &[u8]) -> Option<Self> {
        let count = bytes.try_get_u32_le().ok()? as usize;
        let (entries, checksums) = bytes.split_at_checked(count * ENTRY_LEN)?;
        let entry = |bytes: &[u8; ENTRY_LEN]| {
            let all = u128::from_le_bytes(*bytes);
            Entry { end: all as u32, body_len: (all >> 32) as u32, deadline: (all >> 64) as u64 }
        };
        Some(Self {
            entries: entries.as_chunks().0.iter().map(entry).collect(),
            checksums: checksums.as_chunks().0.iter().map(|bytes| u32::from_le_bytes(*bytes)).collect(),
        })
    }

    pub fn entries(&self) -> &[Entry] {
        &self.entries
    }

    /// Reads the records in `wanted`. `read` fills a buffer from an offset counted from the directory's end.
    pub(super) fn load(
        &self,
        wanted: Range<usize>,
        read: impl Fn(&mut [u8], u64) -> io::Result<()>,
    ) -> io::Result<Loaded> {
        let mut records = Records { entries: self.entries.clone(), ..Records::default() };
        let packed_len = records.start(records.len()) as usize;
        let pages_of = |records: &Records, range: Range<usize>| {
            records.start(range.start) as usize / PAGE..(records.start(range.end) as usize).div_ceil(PAGE)
        };
        let pages = pages_of(&records, wanted.clone());
        records.skipped = (pages.start * PAGE) as u32;
        records.packed = vec![0; packed_len.min(pages.end * PAGE) - pages.start * PAGE];
        read(&mut records.packed, records.skipped.into())?;

        let mut damaged = Vec::new();
        for (page, bytes) in pages.zip(records.packed.chunks(PAGE)) {
            if crc32fast::hash(bytes) != self.checksums[page] {
                damaged.extend(wanted.clone().filter(|&index| pages_of(&records, index..index + 1).contains(&page)));
            }
        }

        let mut offset = packed_len as u64;
        let large = self.entries[..wanted.end].iter().enumerate().filter(|(_, entry)| entry.is_large());
        for ((index, entry), checksum) in large.zip(&self.checksums[packed_len.div_ceil(PAGE)..]) {
            if wanted.contains(&index) {
                let mut body = vec![0; entry.body_len as usize];
                read(&mut body, offset)?;
                if crc32fast::hash(&body) != *checksum {
                    damaged.push(index);
                }
                records.keep_large(index, Bytes::from(body));
            }
            offset += u64::from(entry.body_len);
        }
        damaged.sort_unstable();
        damaged.dedup();
        Ok(Loaded { records, damaged })
    }
}
