//! A piece: neighbouring messages of one block, as a segment holds them. A block that fills at once is one piece. One
//! that fills slowly is written in several, which are merged later.
//!
//! A piece is a directory, the packed records, then the large bodies. The directory has each message's length, deadline
//! and checksum. So deadlines can be met without reading the messages that stay, one message can be read and trusted
//! alone, and damage costs only the messages that it touches. What several queues hold is stored once, apart from the
//! pieces that refer to it.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

use super::extent::{Extent, Place};
use super::image::PieceImage;
use super::packed::Packed;
use super::records::{Entry, LARGE_BODY, Records};
use super::run::Mask;
use super::segments::{Lifetime, ReadError, Segments};
use crate::clock::{Micros, NEVER};
use crate::ledger::Share;

const ENTRY_LEN: usize = 20;

/// Neighbouring messages of one block, in memory.
#[derive(Clone)]
pub struct Span {
    /// The index in the block of the first.
    pub first: usize,
    pub records: Arc<Records>,
}

impl Span {
    #[inline]
    pub fn indexes(&self) -> Range<usize> {
        self.first..self.first + self.records.len()
    }

    #[inline]
    pub fn entry(&self, index: usize) -> &Entry {
        &self.records.entries()[index - self.first]
    }

    /// The one of `spans`, which ascend and do not overlap, that has this index.
    #[inline]
    pub fn find(spans: &[Self], index: usize) -> Option<&Self> {
        spans[..spans.partition_point(|span| span.first <= index)].last().filter(|span| index < span.indexes().end)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Piece {
    first: u16,
    /// How many messages it holds, not counting gaps. A piece that is known only by its image is taken to have no gaps.
    held: u16,
    extent: Extent,
    shared: Option<Box<SharedParts>>,
}

#[derive(Clone, Debug, Default, PartialEq)]
struct SharedParts {
    records: Option<Extent>,
    /// By ascending index in the block.
    bodies: Vec<(u16, Extent)>,
}

/// All that it takes to read one message of a piece.
#[derive(Clone, Copy)]
pub struct Slot {
    /// In the block.
    pub index: u16,
    pub body_len: u32,
    pub deadline: Micros,
    /// Among the packed records.
    start: u32,
    end: u32,
    /// Where a large body that is not shared starts, from the end of the directory.
    large_offset: u32,
    checksum: u32,
}

impl Slot {
    /// The length of its body if that is large, and otherwise 0.
    pub fn large_len(&self) -> u32 {
        if self.body_len as usize >= LARGE_BODY { self.body_len } else { 0 }
    }

    pub fn size(&self) -> u32 {
        self.end - self.start + self.large_len()
    }
}

/// A large body that stays in the memory ledger until its last user, often a socket, lets go of it.
struct CountedBody {
    bytes: Vec<u8>,
    _reservation: Option<Arc<Share>>,
}

impl AsRef<[u8]> for CountedBody {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

/// How to write a piece.
#[derive(Clone, Copy)]
pub struct Layout<'a> {
    /// The messages to write. The others leave gaps.
    pub kept: &'a Mask,
    pub lifetime: Lifetime,
    /// Whether to refer to what other queues hold too. Compaction does not, as that is what it is moving away from.
    pub shares: bool,
}

impl Piece {
    pub fn write(segments: &Segments, span: &Span, indexes: Range<usize>, layout: Layout) -> io::Result<Self> {
        let (records, mut shared) = (&*span.records, SharedParts::default());
        let mut directory = Vec::with_capacity(indexes.len() * ENTRY_LEN);
        let (mut stretches, mut bodies, mut end) = (Vec::<Range<u32>>::new(), Vec::new(), 0);
        for index in indexes.clone() {
            let at = index - span.first;
            let (mut body_len, mut deadline, mut checksum) = (0, NEVER, 0);
            if layout.kept.contains(index) {
                let bytes = records.start(at)..records.entries[at].end;
                (body_len, deadline) = (records.entries[at].body_len, records.entries[at].deadline);
                (end, checksum) = (end + bytes.len() as u32, records.checksum(at));
                match stretches.last_mut() {
                    Some(last) if last.end == bytes.start => last.end = bytes.end,
                    _ => stretches.push(bytes),
                }
                match records.large_body(at) {
                    Some(body) if layout.shares && body.has_other_users() => {
                        shared.bodies.push((index as u16, body.store(segments, layout.lifetime)?));
                    }
                    body => bodies.extend(body.map(|body| &body.bytes[..])),
                }
            }
            directory.extend_from_slice(&end.to_le_bytes());
            directory.extend_from_slice(&body_len.to_le_bytes());
            directory.extend_from_slice(&deadline.to_le_bytes());
            directory.extend_from_slice(&checksum.to_le_bytes());
        }

        if let (Packed::Shared(whole, part), [only], true) = (&records.packed, &stretches[..], layout.shares) {
            let stored = whole.store(segments, layout.lifetime)?;
            let offset = stored.offset + part.start as u32 + only.start;
            shared.records = Some(Extent { offset, len: only.len() as u32, ..stored });
            stretches.clear();
        }
        let parts: Vec<_> = stretches.into_iter().map(|stretch| records.bytes(stretch)).chain(bodies).collect();
        let extent = segments.write(&directory, &parts, layout.lifetime)?;
        let held = layout.kept.within(&indexes).count() as u16;
        Ok(Self { held, ..Self::new(indexes.start as u16, extent, shared) })
    }

    fn new(first: u16, extent: Extent, shared: SharedParts) -> Self {
        let held = (extent.head_len as usize / ENTRY_LEN) as u16;
        Self { first, held, extent, shared: (shared != SharedParts::default()).then(|| Box::new(shared)) }
    }

    pub fn indexes(&self) -> Range<usize> {
        usize::from(self.first)..usize::from(self.first) + self.extent.head_len as usize / ENTRY_LEN
    }

    pub fn held(&self) -> u16 {
        self.held
    }

    pub fn is_durable(&self) -> bool {
        self.extent.segment.durable
    }

    pub fn has_shared_parts(&self) -> bool {
        self.shared.is_some()
    }

    pub fn extents(&self) -> impl Iterator<Item = &Extent> {
        let bodies = self.shared.iter().flat_map(|shared| &shared.bodies).map(|(_, body)| body);
        [&self.extent].into_iter().chain(self.shared_records()).chain(bodies)
    }

    /// Its bytes on disk, counting in full what it shares.
    pub fn size(&self) -> u32 {
        self.extents().map(|extent| extent.len).sum()
    }

    fn shared_records(&self) -> Option<&Extent> {
        self.shared.as_ref()?.records.as_ref()
    }

    fn shared_body(&self, index: u16) -> Option<&Extent> {
        self.shared.as_ref()?.bodies.iter().find(|(of, _)| *of == index).map(|(_, body)| body)
    }

    /// The extent that has the packed records, and where they start in it.
    fn records_at(&self) -> (&Extent, u32) {
        self.shared_records().map_or((&self.extent, self.extent.head_len), |shared| (shared, 0))
    }

    fn body_at(&self, slot: &Slot) -> (&Extent, u32) {
        self.shared_body(slot.index).map_or((&self.extent, self.extent.head_len + slot.large_offset), |body| (body, 0))
    }

    /// Reads the directory.
    pub fn slots(&self, segments: &Segments) -> Result<Vec<Slot>, ReadError> {
        let directory = segments.read_head(&self.extent)?;
        let fields = |bytes: &[u8; ENTRY_LEN]| {
            let words = bytes.as_chunks().0;
            std::array::from_fn::<_, 5, _>(|n| u32::from_le_bytes(words[n]))
        };
        let entries = directory.as_chunks().0;
        let records_len = entries.last().filter(|_| self.shared_records().is_none()).map_or(0, |last| fields(last)[0]);
        let (mut start, mut large_offset) = (0, records_len);
        let slot = |(index, [end, body_len, low, high, checksum]): (u16, [u32; 5])| {
            let deadline = u64::from(high) << 32 | u64::from(low);
            let slot = Slot { index, body_len, deadline, start, end, large_offset, checksum };
            start = end;
            if slot.large_len() > 0 && self.shared_body(index).is_none() {
                large_offset += body_len;
            }
            slot
        };
        Ok((self.first..).zip(entries.iter().map(fields)).map(slot).collect())
    }

    /// Reads the messages of `slots`, which have neighbouring indexes, and says which of them are damaged. The
    /// `reservation` is kept for as long as any of their large bodies is.
    pub fn read(
        &self,
        segments: &Segments,
        slots: &[Slot],
        reservation: Option<Share>,
    ) -> Result<(Span, Mask), ReadError> {
        let (first, last, reservation) = (slots[0], slots[slots.len() - 1], reservation.map(Arc::new));
        let mut packed = vec![0; (last.end - first.start) as usize];
        let (extent, offset) = self.records_at();
        segments.read(extent, offset + first.start, &mut packed)?;
        let entry =
            |slot: &Slot| Entry { end: slot.end - first.start, body_len: slot.body_len, deadline: slot.deadline };
        let entries = slots.iter().map(entry).collect();
        let mut records = Records { packed: Packed::Own(packed), entries, ..Records::default() };
        for (at, slot) in slots.iter().enumerate().filter(|(_, slot)| slot.large_len() > 0) {
            let (mut bytes, (extent, offset)) = (vec![0; slot.body_len as usize], self.body_at(slot));
            segments.read(extent, offset, &mut bytes)?;
            records.keep_large(at, Bytes::from_owner(CountedBody { bytes, _reservation: reservation.clone() }));
        }

        let mut damaged = Mask::default();
        for (_, slot) in slots.iter().enumerate().filter(|(at, slot)| records.checksum(*at) != slot.checksum) {
            damaged.insert(slot.index.into());
        }
        if !damaged.is_empty()
            && let error @ ReadError::Io(_) = segments.damaged(&self.extent)
        {
            return Err(error);
        }
        Ok((Span { first: first.index.into(), records: Arc::new(records) }, damaged))
    }

    /// Has the system start reading the directory, without waiting for it.
    pub fn will_read_directory(&self, segments: &Segments) {
        segments.will_read(&self.extent, 0, self.extent.head_len);
    }

    /// Has the system start reading these messages, or with `None` all of them.
    pub fn will_read(&self, segments: &Segments, slots: Option<&[Slot]>) {
        let Some(slots) = slots else {
            return self.extents().for_each(|extent| segments.will_read(extent, 0, extent.len));
        };
        let (extent, offset) = self.records_at();
        for slot in slots {
            segments.will_read(extent, offset + slot.start, slot.end - slot.start);
            if slot.large_len() > 0 {
                let (extent, offset) = self.body_at(slot);
                segments.will_read(extent, offset, slot.body_len);
            }
        }
    }

    pub fn image(&self) -> PieceImage {
        let bodies = self.shared.iter().flat_map(|shared| &shared.bodies);
        PieceImage {
            first: self.first,
            durable: self.is_durable(),
            place: self.extent.place(),
            shared_records: self.shared_records().map(Extent::place),
            shared_bodies: bodies.map(|(index, body)| (*index, body.place())).collect(),
        }
    }

    pub fn from_image(image: &PieceImage, claim: &impl Fn(Place) -> Extent) -> Self {
        let bodies = image.shared_bodies.iter().map(|(index, place)| (*index, claim(*place))).collect();
        Self::new(image.first, claim(image.place), SharedParts { records: image.shared_records.map(claim), bodies })
    }
}
