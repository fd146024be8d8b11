//! Deduplication keys on disk: sorted runs, each behind a filter that takes about two bytes of memory for a key.
//!
//! A run is never changed. Small ones are merged into larger ones, and one whose keys have all expired is dropped whole.
//! Digests are spread evenly, so a digest's leading bits say which chunk of a run it is in, and which bucket of that.

mod chunk;
mod filter;

use std::io;
use std::sync::Arc;

use bytes::{Buf, BufMut};

use self::chunk::{Chunk, part_of};
use self::filter::Line;
pub use self::filter::Probe;
use super::change::{KeyExpiry, SeenKey};
use super::extent::Extent;
use super::image::{KeyBounds, KeyRunImage};
use super::run::serial_of;
use super::segments::{Lifetime, ReadError, Segments};
use crate::ledger::Ledger;

const KEY_LEN: usize = 32;
/// A merge holds one chunk of each of its runs in memory.
const KEYS_PER_CHUNK: u64 = 16 << 10;

const SERIAL_BITS: u32 = 50;
const WITH_MESSAGE: u64 = 1 << 62;
const DURABLE: u64 = 1 << 63;

/// The size of a run's filter. Large runs have most of the keys, and so decide the memory. Small ones are most of the
/// runs, and so decide how often a new key is looked for on disk in vain.
fn bits_per_key(keys: u64) -> usize {
    match keys {
        ..4_000_000 => 22,
        4_000_000..16_000_000 => 16,
        _ => 14,
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct StoredKey {
    pub digest: u128,
    /// A time, or the id of a block.
    expiry: u64,
    /// The serial, the index in that block, and two flags.
    rest: u64,
}

impl StoredKey {
    #[inline]
    pub fn new(SeenKey { digest, expiry, serial }: SeenKey, durable: bool) -> Self {
        let (expiry, rest) = match expiry {
            KeyExpiry::At(time) => (time, serial),
            KeyExpiry::WithMessage { block, index } => (block, serial | u64::from(index) << SERIAL_BITS | WITH_MESSAGE),
        };
        Self { digest: u128::from_be_bytes(digest), expiry, rest: rest | if durable { DURABLE } else { 0 } }
    }

    #[inline]
    pub fn expiry(&self) -> KeyExpiry {
        match self.rest & WITH_MESSAGE {
            0 => KeyExpiry::At(self.expiry),
            _ => KeyExpiry::WithMessage { block: self.expiry, index: (self.rest >> SERIAL_BITS) as u16 & 0xfff },
        }
    }

    #[inline]
    pub fn serial(&self) -> u64 {
        self.rest & !(u64::MAX << SERIAL_BITS)
    }

    /// Whether its message was durable. The other keys end with a restart, as their messages do.
    #[inline]
    pub fn is_durable(&self) -> bool {
        self.rest & DURABLE != 0
    }

    #[inline]
    fn prefix(&self) -> u64 {
        (self.digest >> 64) as u64
    }

    #[inline]
    fn encode(&self, out: &mut Vec<u8>) {
        out.put_u128(self.digest);
        out.put_u64_le(self.expiry);
        out.put_u64_le(self.rest);
    }

    #[inline]
    fn decode(bytes: &[u8; KEY_LEN]) -> Self {
        let mut bytes = &bytes[..];
        Self { digest: bytes.get_u128(), expiry: bytes.get_u64_le(), rest: bytes.get_u64_le() }
    }
}

impl KeyBounds {
    #[inline]
    pub fn include(&mut self, key: &StoredKey) {
        self.newest_serial = self.newest_serial.max(key.serial());
        match key.expiry() {
            KeyExpiry::At(time) => self.until = self.until.max(Some(time)),
            KeyExpiry::WithMessage { block, .. } => {
                let serial = serial_of(block);
                let (lowest, highest) = self.blocks.unwrap_or((serial, serial));
                self.blocks = Some((lowest.min(serial), highest.max(serial)));
            }
        }
    }
}

pub struct KeyRun {
    pub bounds: KeyBounds,
    chunks: Vec<Chunk>,
    /// An earlier run of the broker wrote it, so its keys that are not durable count for nothing.
    is_inherited: bool,
}

/// Where a run's keys come from: sorted batches, in order.
struct Source<'a> {
    batches: Box<dyn Iterator<Item = io::Result<Vec<StoredKey>>> + 'a>,
    batch: Vec<StoredKey>,
    used: usize,
}

impl KeyRun {
    /// Returns `None` if there are no keys.
    pub fn write(segments: &Segments, mut keys: Vec<StoredKey>, lifetime: Lifetime) -> io::Result<Option<Self>> {
        keys.sort_unstable_by_key(StoredKey::prefix);
        let count = keys.len() as u64;
        let source = Source { batches: Box::new(std::iter::empty()), batch: keys, used: 0 };
        Self::write_from(segments, vec![source], count, lifetime, || false)
    }

    /// Writes the keys of `runs` that `keep` wants as one run. Fails if `is_cancelled` says so between two chunks.
    pub fn merge(
        segments: &Segments,
        runs: &[Arc<Self>],
        keep: &impl Fn(&StoredKey) -> bool,
        lifetime: Lifetime,
        is_cancelled: impl Fn() -> bool,
    ) -> io::Result<Option<Self>> {
        let mut sources = Vec::new();
        for run in runs {
            let read = move |chunk: &Chunk| {
                let mut keys = chunk.read_all(segments)?;
                keys.retain(|key| run.counts(key) && keep(key));
                Ok(keys)
            };
            sources.push(Source { batches: Box::new(run.chunks.iter().map(read)), batch: Vec::new(), used: 0 });
        }
        Self::write_from(segments, sources, runs.iter().map(|run| run.len()).sum(), lifetime, is_cancelled)
    }

    fn write_from(
        segments: &Segments,
        mut sources: Vec<Source>,
        most: u64,
        lifetime: Lifetime,
        is_cancelled: impl Fn() -> bool,
    ) -> io::Result<Option<Self>> {
        let (parts, bits) = (most.div_ceil(KEYS_PER_CHUNK) as usize, bits_per_key(most));
        let (mut run, mut keys) =
            (Self { bounds: KeyBounds::default(), chunks: Vec::new(), is_inherited: false }, Vec::new());
        for part in 0..parts {
            if is_cancelled() {
                return Err(io::ErrorKind::Interrupted.into());
            }
            keys.clear();
            for source in &mut sources {
                source.take_while(|key| part_of(key.prefix(), parts).0 <= part, &mut keys)?;
            }
            // This sort finds the stretches that are in order already, and merges them.
            keys.sort_by_key(StoredKey::prefix);
            keys.iter().for_each(|key| run.bounds.include(key));
            run.chunks.push(Chunk::write(segments, &keys, parts, bits, lifetime)?);
        }
        Ok((run.len() > 0).then_some(run))
    }

    #[expect(clippy::len_without_is_empty, reason = "a run is never empty")]
    pub fn len(&self) -> u64 {
        self.chunks.iter().map(|chunk| u64::from(chunk.count)).sum()
    }

    pub fn extents(&self) -> impl Iterator<Item = &Extent> {
        self.chunks.iter().map(|chunk| &chunk.extent)
    }

    fn counts(&self, key: &StoredKey) -> bool {
        key.is_durable() || !self.is_inherited
    }

    #[inline]
    fn chunk_of(&self, digest: u128) -> (&Chunk, u64) {
        let (at, fraction) = part_of((digest >> 64) as u64, self.chunks.len());
        (&self.chunks[at], fraction)
    }

    pub fn load_filters(&self, segments: &Segments, ledger: &Ledger) {
        self.chunks.iter().for_each(|chunk| chunk.load_filter(segments, ledger));
    }

    /// Adds to `found` its keys that have the digest of any of `probes`, and returns how many could not be looked up.
    /// It may wait for the disk, and may be called on one of the runtime's threads.
    pub fn find(&self, segments: &Segments, ledger: &Ledger, probes: &[Probe], found: &mut Vec<StoredKey>) -> u64 {
        let lines: Vec<_> =
            probes.iter().map(|probe| self.chunk_of(probe.digest).0.filter_line(probe.digest)).collect();
        Line::fetch(&lines);
        let (before, mut failures) = (found.len(), 0);
        for (probe, line) in probes.iter().zip(lines) {
            if !line.may_contain(probe) {
                continue;
            }
            let (chunk, fraction) = self.chunk_of(probe.digest);
            chunk.load_filter(segments, ledger);
            if chunk.filter_line(probe.digest).may_contain(probe) {
                failures += u64::from(chunk.find(segments, probe.digest, fraction, found).is_err());
            }
        }
        found.extract_if(before.., |key| !self.counts(key)).for_each(drop);
        failures
    }

    /// The same run with no filter in memory, after copying the chunks that `must_move` picks.
    pub fn copy(&self, segments: &Segments, must_move: impl Fn(&Extent) -> bool) -> Result<Self, ReadError> {
        let copy = |Chunk { extent, count, .. }: &Chunk| {
            if !must_move(extent) {
                return Ok(Chunk::new(extent.clone(), *count));
            }
            let (head, mut rest) = (segments.read_head(extent)?, vec![0; (extent.len - extent.head_len) as usize]);
            segments.read(extent, extent.head_len, &mut rest)?;
            let lifetime = if extent.segment.durable { Lifetime::Keys } else { Lifetime::Transient };
            Ok(Chunk::new(segments.write(&head, &[&rest], lifetime)?, *count))
        };
        Ok(Self { chunks: self.chunks.iter().map(copy).collect::<Result<_, ReadError>>()?, ..*self })
    }

    pub fn image(&self, id: u64) -> KeyRunImage {
        let chunks = self.chunks.iter().map(|chunk| (chunk.extent.place(), chunk.count)).collect();
        KeyRunImage { id, bounds: self.bounds, chunks }
    }

    pub fn from_image(image: KeyRunImage, segments: &Segments) -> Self {
        let chunks = image.chunks.into_iter().map(|(place, count)| Chunk::new(segments.claim(place), count)).collect();
        Self { bounds: image.bounds, chunks, is_inherited: true }
    }
}

impl Source<'_> {
    fn take_while(&mut self, belongs: impl Fn(&StoredKey) -> bool, out: &mut Vec<StoredKey>) -> io::Result<()> {
        loop {
            let rest = &self.batch[self.used..];
            let count = rest.partition_point(&belongs);
            out.extend_from_slice(&rest[..count]);
            self.used += count;
            if self.used < self.batch.len() {
                return Ok(());
            }
            let Some(batch) = self.batches.next() else { return Ok(()) };
            (self.batch, self.used) = (batch?, 0);
        }
    }
}
