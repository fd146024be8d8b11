//! One chunk of a run of keys, as a segment holds it: a filter, the end and checksum of each bucket, then the keys.

use std::io;
use std::sync::OnceLock;

use bytes::Buf;

use super::filter::{Filter, Line};
use super::{KEY_LEN, StoredKey};
use crate::ledger::{Ledger, Share};
use crate::store::extent::Extent;
use crate::store::segments::{Lifetime, ReadError, Segments};

/// Looking up a key reads one bucket.
const KEYS_PER_BUCKET: usize = 32;
/// A bucket's first key, its end and its checksum, a `u32` each.
const BUCKET_LEN: usize = 12;

pub struct Chunk {
    pub extent: Extent,
    pub count: u32,
    /// Read on first need, if the ledger has room. Without it, every lookup reads a bucket.
    filter: OnceLock<(Filter, Share)>,
}

/// Scales `fraction` of 2⁶⁴ to `0..parts`. Returns the part, and how far into it the fraction lies.
#[inline]
pub fn part_of(fraction: u64, parts: usize) -> (usize, u64) {
    let scaled = u128::from(fraction) * parts as u128;
    ((scaled >> 64) as usize, scaled as u64)
}

impl Chunk {
    pub fn new(extent: Extent, count: u32) -> Self {
        Self { extent, count, filter: OnceLock::new() }
    }

    fn buckets(count: usize) -> usize {
        count / KEYS_PER_BUCKET + 1
    }

    /// Writes sorted keys as one of `chunks` chunks.
    pub fn write(
        segments: &Segments,
        keys: &[StoredKey],
        chunks: usize,
        bits_per_key: usize,
        lifetime: Lifetime,
    ) -> io::Result<Self> {
        let mut filter = Filter::new(bits_per_key * keys.len());
        let mut encoded = Vec::with_capacity(keys.len() * KEY_LEN);
        for key in keys {
            filter.insert(key.digest);
            key.encode(&mut encoded);
        }
        let (buckets, mut index, mut start) = (Self::buckets(keys.len()), Vec::new(), 0);
        for bucket in 0..buckets {
            let is_in_bucket = |key: &&StoredKey| part_of(part_of(key.prefix(), chunks).1, buckets).0 == bucket;
            let end = start + keys[start..].iter().take_while(is_in_bucket).count();
            let checksum = Self::checksum(bucket, &encoded[start * KEY_LEN..end * KEY_LEN]);
            index.extend([start as u32, end as u32, checksum].into_iter().flat_map(u32::to_le_bytes));
            start = end;
        }
        Ok(Self::new(segments.write(&filter.to_bytes(), &[&index, &encoded], lifetime)?, keys.len() as u32))
    }

    /// It starts from the bucket's number, so that zeros do not pass for an empty bucket.
    fn checksum(bucket: usize, keys: &[u8]) -> u32 {
        let mut hasher = crc32fast::Hasher::new_with_initial(bucket as u32 + 1);
        hasher.update(keys);
        hasher.finalize()
    }

    /// Reads the filter if it is not in memory and there is room. A chunk whose filter cannot be read works without.
    pub fn load_filter(&self, segments: &Segments, ledger: &Ledger) {
        if self.filter.get().is_none()
            && let Some(share) = ledger.reserve_key_filter(self.extent.head_len.into())
            && let Ok(bytes) = tokio::task::block_in_place(|| segments.read_head(&self.extent))
        {
            _ = self.filter.set((Filter::from_bytes(&bytes), share));
        }
    }

    #[inline]
    pub fn filter_line(&self, digest: u128) -> &Line {
        self.filter.get().map_or(&Line::FULL, |(filter, _)| filter.line(digest))
    }

    fn keys_at(&self) -> u32 {
        self.extent.head_len + (Self::buckets(self.count as usize) * BUCKET_LEN) as u32
    }

    /// The bytes that a bucket's entry in the index names, counted from the first key, and their checksum.
    fn locate(&self, mut entry: &[u8]) -> Option<(std::ops::Range<usize>, u32)> {
        let [start, end, checksum] = [(); 3].map(|()| entry.get_u32_le());
        (start <= end && end <= self.count).then_some((start as usize * KEY_LEN..end as usize * KEY_LEN, checksum))
    }

    /// Adds to `found` the keys with this digest, which lies at `fraction` of the chunk's range.
    pub fn find(
        &self,
        segments: &Segments,
        digest: u128,
        fraction: u64,
        found: &mut Vec<StoredKey>,
    ) -> Result<(), ReadError> {
        let (bucket, _) = part_of(fraction, Self::buckets(self.count as usize));
        let mut entry = [0; BUCKET_LEN];
        segments.read_politely(&self.extent, self.extent.head_len + (bucket * BUCKET_LEN) as u32, &mut entry)?;
        let (bytes, checksum) = self.locate(&entry).ok_or_else(|| segments.damaged(&self.extent))?;
        let mut keys = vec![0; bytes.len()];
        segments.read_politely(&self.extent, self.keys_at() + bytes.start as u32, &mut keys)?;
        if Self::checksum(bucket, &keys) != checksum {
            return Err(segments.damaged(&self.extent));
        }
        found.extend(keys.as_chunks().0.iter().map(StoredKey::decode).filter(|key| key.digest == digest));
        Ok(())
    }

    /// All its keys, in order. Those of a damaged bucket are reported and left out, as nothing can bring them back.
    pub fn read_all(&self, segments: &Segments) -> io::Result<Vec<StoredKey>> {
        let mut bytes = vec![0; (self.extent.len - self.extent.head_len) as usize];
        let mut all = Vec::with_capacity(self.count as usize);
        let mut outcome = segments.read(&self.extent, self.extent.head_len, &mut bytes);
        let (index, keys) = bytes.split_at((self.keys_at() - self.extent.head_len) as usize);
        for (bucket, entry) in index.chunks(BUCKET_LEN).enumerate().take(if outcome.is_ok() { usize::MAX } else { 0 }) {
            match self.locate(entry).map(|(range, checksum)| (&keys[range], checksum)) {
                Some((keys, checksum)) if Self::checksum(bucket, keys) == checksum => {
                    all.extend(keys.as_chunks().0.iter().map(StoredKey::decode));
                }
                _ => outcome = Err(segments.damaged(&self.extent)),
            }
        }
        match outcome {
            Err(ReadError::Io(error)) => Err(error),
            _ => Ok(all),
        }
    }
}
