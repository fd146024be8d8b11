//! Messages packed back to back, in the one format that memory, the journal and segments share.

use std::ops::Range;
use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use crc32fast::Hasher;

use super::packed::{LEAST_SHARED, Packed, SharedBytes};
use crate::clock::{Micros, NEVER};

/// From this size a body is shared between queues and sockets rather than copied.
pub const LARGE_BODY: usize = 32 << 10;

/// The most that a wide fan-out copies. Beyond that its queues share the bytes.
const MOST_COPIED: usize = 8 << 20;
/// Narrower ones copy, as one block would keep all that it shares in memory.
const WIDE: usize = 16;

const PERSISTENT: u8 = 1;
const REDELIVERED: u8 = 2;
const BLIND_KEYS: u8 = 4;

/// Flags, priority, hops, the lengths of exchange and routing key, and the time of publishing.
const FIXED_LEN: usize = 13;

/// All of a message but its body.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Envelope<'a> {
    pub persistent: bool,
    /// It may have been delivered before it came to this place.
    pub redelivered: bool,
    pub priority: u8,
    /// Deaths in a row that no client had a hand in, which is what makes a dead-letter cycle.
    pub hops: u8,
    pub published_at: Micros,
    /// At most 255 bytes, as is the routing key.
    pub exchange: &'a [u8],
    pub routing_key: &'a [u8],
    /// The encoded items of its `BCC` header. They are kept apart from the properties, so that no client sees them.
    pub blind_keys: &'a [u8],
    /// AMQP's property flags and values, as they arrived.
    pub properties: &'a [u8],
}

#[derive(Clone, Copy, Debug)]
pub enum Body<'a> {
    Borrowed(&'a [u8]),
    Shared(&'a Bytes),
}

impl<'a> Body<'a> {
    #[inline]
    pub fn bytes(self) -> &'a [u8] {
        match self {
            Self::Borrowed(bytes) => bytes,
            Self::Shared(bytes) => bytes,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Message<'a> {
    pub envelope: Envelope<'a>,
    pub body: Body<'a>,
}

/// What a queue needs to know of a message without looking at it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Entry {
    /// Where the record ends among the packed bytes.
    pub(super) end: u32,
    pub body_len: u32,
    /// In a block, when the message expires or comes due. On its way to a queue, how long after arriving.
    pub deadline: Micros,
}

impl Entry {
    #[inline]
    pub(super) fn is_large(&self) -> bool {
        self.body_len as usize >= LARGE_BODY
    }
}

#[derive(Clone, Debug, Default)]
pub struct Records {
    pub(super) entries: Vec<Entry>,
    /// Envelopes, each followed by its body unless that is large.
    pub(super) packed: Packed,
    /// Large bodies, by ascending index.
    pub(super) large: Vec<(u32, Arc<SharedBytes>)>,
    pub(super) large_len: usize,
}

impl Records {
    /// For a journal record that appends nothing.
    pub const NONE: &Self =
        &Self { entries: Vec::new(), packed: Packed::Own(Vec::new()), large: Vec::new(), large_len: 0 };

    #[inline]
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    #[inline]
    pub fn entries(&self) -> &[Entry] {
        &self.entries
    }

    /// The bytes of all envelopes and bodies.
    #[inline]
    pub fn size(&self) -> usize {
        self.packed.len() + self.large_len
    }

    /// The memory held, counting each shared body in full.
    #[inline]
    pub fn footprint(&self) -> usize {
        self.packed.capacity() + self.entries.capacity() * size_of::<Entry>() + self.large_len
    }

    pub fn clear(&mut self) {
        self.entries.clear();
        self.packed.clear();
        self.large.clear();
        self.large_len = 0;
    }

    #[inline(always)]
    pub fn push(&mut self, envelope: &Envelope, body: Body, deadline: Micros) {
        let Envelope { persistent, redelivered, priority, hops, published_at, exchange, routing_key, .. } = *envelope;
        let has_blind_keys = !envelope.blind_keys.is_empty();
        debug_assert!(exchange.len() <= 255 && routing_key.len() <= 255);
        let flag = |is_set: bool, flag: u8| u8::from(is_set) * flag;
        let flags = flag(persistent, PERSISTENT) | flag(redelivered, REDELIVERED) | flag(has_blind_keys, BLIND_KEYS);
        let mut fixed = [0; FIXED_LEN];
        fixed[..5].copy_from_slice(&[flags, priority, hops, exchange.len() as u8, routing_key.len() as u8]);
        fixed[5..].copy_from_slice(&published_at.to_le_bytes());
        let packed = self.packed.to_mut();
        packed.extend_from_slice(&fixed);
        packed.extend_from_slice(exchange);
        packed.extend_from_slice(routing_key);
        if has_blind_keys {
            packed.extend_from_slice(&(envelope.blind_keys.len() as u32).to_le_bytes());
            packed.extend_from_slice(envelope.blind_keys);
        }
        packed.extend_from_slice(envelope.properties);
        self.finish_record(body, deadline);
    }

    #[inline(always)]
    pub(super) fn finish_record(&mut self, body: Body, deadline: Micros) {
        let bytes = body.bytes();
        match body {
            _ if bytes.len() < LARGE_BODY => self.packed.to_mut().extend_from_slice(bytes),
            Body::Borrowed(_) => self.keep_large(self.len(), Bytes::copy_from_slice(bytes)),
            Body::Shared(shared) => self.keep_large(self.len(), shared.clone()),
        }
        self.entries.push(Entry { end: self.packed.len() as u32, body_len: bytes.len() as u32, deadline });
    }

    pub(super) fn keep_large(&mut self, index: usize, body: Bytes) {
        self.share_large(index, SharedBytes::new(body));
    }

    fn share_large(&mut self, index: usize, body: Arc<SharedBytes>) {
        self.large_len += body.bytes.len();
        self.large.push((index as u32, body));
    }

    pub(super) fn large_body(&self, index: usize) -> Option<&Arc<SharedBytes>> {
        self.entries[index].is_large().then(|| &self.large_in(index..index + 1)[0].1)
    }

    /// Holds the place of a message that is not there, so that the others keep their indexes.
    pub fn push_gap(&mut self) {
        self.finish_record(Body::Borrowed(&[]), NEVER);
    }

    /// Prepares for queues to take `bytes` of these records in all, so that no width of fan-out exhausts memory.
    #[inline]
    pub fn expect_copies(&mut self, bytes: usize) {
        if bytes > MOST_COPIED.max(WIDE * self.packed.len()) {
            self.packed.share();
        }
    }

    /// Whether empty records that are extended with `range` will share its bytes.
    #[inline]
    pub fn lends(&self, range: Range<usize>) -> bool {
        self.is_shared() && (self.start(range.end) - self.start(range.start)) as usize >= LEAST_SHARED
    }

    /// Whether other queues have the same bytes, so that adding to them would copy them.
    #[inline]
    pub fn is_shared(&self) -> bool {
        matches!(self.packed, Packed::Shared(..))
    }

    /// Copies a run of records in one piece. `deadline` maps each one's deadline.
    #[inline]
    pub fn extend(&mut self, source: &Records, range: Range<usize>, deadline: impl Fn(Micros) -> Micros) {
        let (first, start) = (self.len(), source.start(range.start));
        let shift = (self.packed.len() as u32).wrapping_sub(start);
        self.packed.extend(&source.packed, start as usize..source.start(range.end) as usize);
        let moved =
            |entry: &Entry| Entry { end: entry.end.wrapping_add(shift), deadline: deadline(entry.deadline), ..*entry };
        self.entries.extend(source.entries[range.clone()].iter().map(moved));
        for (index, body) in source.large_in(range.clone()) {
            self.share_large(first + *index as usize - range.start, body.clone());
        }
    }

    /// The memory that one more copy of these records takes. Large bodies are shared.
    #[inline]
    pub fn copy_cost(&self, range: Range<usize>) -> usize {
        (self.start(range.end) - self.start(range.start)) as usize + range.len() * size_of::<Entry>()
    }

    /// How many records from the start of `range` it takes to reach `size` bytes, or all of them.
    pub fn count_to_fill(&self, range: Range<usize>, size: usize) -> usize {
        let start = self.start(range.start);
        if self.large_in(range.clone()).is_empty() {
            let below = self.entries[range.clone()].partition_point(|entry| ((entry.end - start) as usize) < size);
            return range.len().min(below + 1);
        }
        let mut large = 0;
        let fills = |entry: &Entry| {
            large += if entry.is_large() { entry.body_len as usize } else { 0 };
            (entry.end - start) as usize + large >= size
        };
        self.entries[range.clone()].iter().position(fills).map_or(range.len(), |last| last + 1)
    }

    /// The bytes of the envelopes and bodies in `range`.
    #[inline]
    pub fn size_of(&self, range: Range<usize>) -> usize {
        let large: usize = self.large_in(range.clone()).iter().map(|(_, body)| body.bytes.len()).sum();
        (self.start(range.end) - self.start(range.start)) as usize + large
    }

    #[inline(always)]
    pub fn get(&self, index: usize) -> Message<'_> {
        let (head, body) = self.parts(index);
        let (fixed, rest) = head.split_first_chunk::<FIXED_LEN>().expect("a gap is never looked at");
        let [flags, priority, hops, exchange_len, key_len, published_at @ ..] = *fixed;
        let (exchange, rest) = rest.split_at(exchange_len.into());
        let (routing_key, rest) = rest.split_at(key_len.into());
        let (blind_keys, properties) = match rest.split_first_chunk() {
            Some((len, rest)) if flags & BLIND_KEYS != 0 => rest.split_at(u32::from_le_bytes(*len) as usize),
            _ => (&[][..], rest),
        };
        let (persistent, redelivered) = (flags & PERSISTENT != 0, flags & REDELIVERED != 0);
        let published_at = u64::from_le_bytes(published_at);
        Message {
            envelope: Envelope {
                persistent,
                redelivered,
                priority,
                hops,
                published_at,
                exchange,
                routing_key,
                blind_keys,
                properties,
            },
            body,
        }
    }

    /// The persistence and priority of a message: all that decides where in a queue it goes.
    #[inline]
    pub fn class(&self, index: usize) -> (bool, u8) {
        let at = self.start(index) as usize;
        (self.packed[at] & PERSISTENT != 0, self.packed[at + 1])
    }

    pub(super) fn checksum(&self, index: usize) -> u32 {
        // Making a hasher looks at what the processor can do, which takes longer than hashing a small record.
        static FRESH: LazyLock<Hasher> = LazyLock::new(Hasher::new);
        let mut hasher = FRESH.clone();
        hasher.update(self.bytes(self.start(index)..self.entries[index].end));
        if self.entries[index].is_large() {
            hasher.update(self.parts(index).1.bytes());
        }
        hasher.finalize()
    }

    /// The encoded envelope, and the body.
    #[inline(always)]
    pub(super) fn parts(&self, index: usize) -> (&[u8], Body<'_>) {
        let entry = &self.entries[index];
        let record = self.bytes(self.start(index)..entry.end);
        if entry.is_large() {
            return (record, Body::Shared(&self.large_in(index..index + 1)[0].1.bytes));
        }
        let (head, body) = record.split_at(record.len() - entry.body_len as usize);
        (head, Body::Borrowed(body))
    }

    #[inline]
    pub(super) fn start(&self, index: usize) -> u32 {
        index.checked_sub(1).map_or(0, |previous| self.entries[previous].end)
    }

    #[inline]
    pub(super) fn bytes(&self, span: Range<u32>) -> &[u8] {
        &self.packed[span.start as usize..span.end as usize]
    }

    #[inline]
    fn large_in(&self, range: Range<usize>) -> &[(u32, Arc<SharedBytes>)] {
        let position = |bound: usize| self.large.partition_point(|(index, _)| (*index as usize) < bound);
        &self.large[position(range.start)..position(range.end)]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_run_of_records_survives_being_copied() {
        for seed in 0..100 {
            let mut random = fastrand::Rng::with_seed(seed);
            let sizes = [0, 1, 300, LARGE_BODY - 1, LARGE_BODY];
            let bodies: Vec<_> = (0..12).map(|n| vec![n; random.choice(sizes).unwrap()]).collect();
            let envelope = |n: usize| Envelope {
                persistent: n.is_multiple_of(2),
                priority: n as u8,
                routing_key: &b"abcdefghijkl"[..n],
                blind_keys: &b"Sxy"[..n % 4],
                properties: b"\0\0",
                ..Envelope::default()
            };
            let mut source = Records::default();
            for (n, body) in bodies.iter().enumerate() {
                source.push(&envelope(n), Body::Borrowed(body), n as u64);
            }
            source.expect_copies(random.usize(..2 * MOST_COPIED));
            let (start, end) = (random.usize(0..6), random.usize(6..=12));
            let mut copy = Records::default();
            copy.push_gap();
            copy.extend(&source, start..end, |deadline| deadline + 100);
            assert_eq!(copy.is_shared(), source.lends(start..end), "seed {seed}");
            if random.bool() {
                copy.push_gap();
            }
            for (index, n) in (1..).zip(start..end) {
                let message = copy.get(index);
                assert_eq!((message.envelope, message.body.bytes()), (envelope(n), &bodies[n][..]), "seed {seed}");
                assert_eq!((copy.entries()[index].deadline, copy.class(index).1), (n as u64 + 100, n as u8));
            }
        }
    }
}
