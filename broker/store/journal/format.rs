//! The bytes of a journal file: a header page, then records.
//!
//! Files are reused, so they hold old records with good checksums. Each use of a file has its own random salt, and a
//! record starts with its position mixed with that salt: neither an old record nor a message body can pass for one.

use bytes::Buf;

use crate::store::disk::PAGE;
use crate::store::position::Position;
use crate::store::volume::{after_preamble, preamble};

pub const MAGIC: &[u8; 8] = b"LEVERETJ";
pub const FIRST_RECORD_OFFSET: u64 = PAGE as u64;

/// The stamp, the synced position, the payload's length and the checksum.
pub const RECORD_HEADER_LEN: usize = 24;
pub const RECORD_ALIGNMENT: usize = 8;

/// One use of a journal file.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Generation {
    /// The format of its records.
    pub version: u32,
    pub number: u64,
    /// The position of its first record. Whatever the generation before holds from there on is void.
    pub start: Position,
    pub salt: u64,
}

/// A whole record, as found in a file.
pub struct Record<'a> {
    /// All before this position was on disk when the record was written.
    pub synced: Position,
    pub payload: &'a [u8],
    pub len: usize,
}

impl Generation {
    /// The header page. It holds two copies in different sectors, since no record can be read without it.
    pub fn encode(&self) -> Vec<u8> {
        let mut copy = preamble(MAGIC).to_vec();
        copy.extend([self.number, self.start.0, self.salt].into_iter().flat_map(u64::to_le_bytes));
        copy.extend(crc32fast::hash(&copy).to_le_bytes());
        copy.resize(PAGE / 2, 0);
        copy.repeat(2)
    }

    pub fn decode(page: &[u8; PAGE]) -> Option<Self> {
        let decode = |copy: &[u8]| {
            let (version, mut fields) = after_preamble(MAGIC, copy)?;
            let [number, start, salt] = [(); 3].map(|()| fields.get_u64_le());
            let generation = Self { version, number, start: Position(start), salt };
            (fields.get_u32_le() == crc32fast::hash(&copy[..copy.len() - fields.len() - 4])).then_some(generation)
        };
        page.chunks(PAGE / 2).filter_map(decode).max_by_key(|generation| generation.number)
    }

    pub fn offset_of(&self, position: Position) -> u64 {
        FIRST_RECORD_OFFSET + (position - self.start)
    }

    /// Completes the headers of `records`, which start at `synced`.
    pub fn stamp(&self, mut records: &mut [u8], synced: Position) {
        let mut position = synced;
        while let Some((header, rest)) = records.split_first_chunk_mut::<RECORD_HEADER_LEN>() {
            let payload_len = (&header[16..]).get_u32_le() as usize;
            header[..8].copy_from_slice(&(position.0 ^ self.salt).to_le_bytes());
            header[8..16].copy_from_slice(&synced.0.to_le_bytes());
            let checksum = checksum(header, &rest[..payload_len]);
            header[20..].copy_from_slice(&checksum.to_le_bytes());
            let padded_len = payload_len.next_multiple_of(RECORD_ALIGNMENT);
            position += (RECORD_HEADER_LEN + padded_len) as u64;
            records = &mut rest[padded_len..];
        }
    }

    /// The length of the record at `position`, if `bytes` start with what looks like its header.
    #[inline]
    pub fn claimed_len(&self, bytes: &[u8], position: Position) -> Option<usize> {
        let header = bytes.first_chunk::<RECORD_HEADER_LEN>()?;
        let payload_len = || (&header[16..]).get_u32_le() as usize;
        (header[..8] == (position.0 ^ self.salt).to_le_bytes())
            .then(|| RECORD_HEADER_LEN + payload_len().next_multiple_of(RECORD_ALIGNMENT))
    }
}

impl<'a> Record<'a> {
    /// Checks the `bytes` that [`Generation::claimed_len`] measured.
    pub fn verify(bytes: &'a [u8]) -> Option<Self> {
        let (header, rest) = bytes.split_first_chunk::<RECORD_HEADER_LEN>()?;
        let mut fields = &header[8..];
        let (synced, payload) = (Position(fields.get_u64_le()), rest.get(..fields.get_u32_le() as usize)?);
        (fields.get_u32_le() == checksum(header, payload)).then_some(Self { synced, payload, len: bytes.len() })
    }
}

/// Appends a record whose payload `write` provides. Its header lacks what only [`Generation::stamp`] knows.
pub fn frame(out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) {
    let start = out.len();
    out.extend_from_slice(&[0; RECORD_HEADER_LEN]);
    write(out);
    let payload_len = u32::try_from(out.len() - start - RECORD_HEADER_LEN).expect("batches are far below 4 GiB");
    out[start + 16..start + 20].copy_from_slice(&payload_len.to_le_bytes());
    out.resize(out.len().next_multiple_of(RECORD_ALIGNMENT), 0);
}

fn checksum(header: &[u8; RECORD_HEADER_LEN], payload: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(&header[..20]);
    hasher.update(payload);
    hasher.finalize()
}
