//! Segment files, which hold whatever left memory or is named by a checkpoint. All queues share them.
//!
//! Whatever is stored holds its segment through an [`Extent`]. When the last is dropped the file is deleted, once the
//! journal has committed the settlements that made it needless. An extent that is given up for any other reason must
//! be [replaced](Segments::replaced), because the checkpoint on disk still names it.

use std::collections::{HashMap, HashSet};
use std::io;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::disk::File;
use super::extent::{Extent, Place, Segment, SegmentId, Unused};
use super::journal::Journal;
use super::position::Position;
use super::volume::{PREAMBLE_LEN, Volume, is_out_of_space, number_in, preamble};

const PREFIX: &str = "segment-";
const MAGIC: &[u8; 8] = b"LEVERETS";
const MOST_OPEN_FOR_READING: usize = 128;

fn name(id: SegmentId) -> String {
    format!("{PREFIX}{id}")
}

/// Things that live for different lengths of time are written to different segments, so that segments empty whole.
#[derive(Clone, Copy, PartialEq)]
pub enum Lifetime {
    /// Until a restart at most.
    Transient,
    Durable,
    /// Durable deduplication keys, which outlive their messages.
    Keys,
    /// Durable index pages. One that has been loaded keeps its segment until the next checkpoint, which a full disk
    /// may put off. So they stay apart from messages, whose segments a consumer must be able to free.
    Index,
}

impl Lifetime {
    pub fn of_messages(durable: bool) -> Self {
        if durable { Self::Durable } else { Self::Transient }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    /// The disk gave other bytes than were written, or the file is gone. It has been reported.
    #[error("the stored data is damaged")]
    Damaged,
    /// The read may succeed later.
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl From<ReadError> for io::Error {
    fn from(error: ReadError) -> Self {
        match error {
            ReadError::Io(error) => error,
            damaged => io::Error::other(damaged),
        }
    }
}

type Active = (Arc<Segment>, Arc<dyn File>);

#[derive(Default)]
struct Writing {
    next_id: SegmentId,
    /// The segment being filled for each [`Lifetime`].
    active: [Option<Active>; 4],
    /// These stay open until synced, because only an open descriptor is sure to hear of a failed write-back.
    unsynced: Vec<(Weak<Segment>, Arc<dyn File>)>,
}

pub struct Segments {
    volume: Arc<Volume>,
    target_size: u32,
    writing: Mutex<Writing>,
    readers: Mutex<HashMap<SegmentId, Arc<dyn File>>>,
    /// The places whose damage is in the log, so that trying them again does not repeat it.
    reported: Mutex<HashSet<(SegmentId, u32)>>,
    unused: Arc<Mutex<Vec<Unused>>>,
    /// Unused segments, each with the position that must be committed before it is deleted.
    doomed: Mutex<Vec<(Unused, Option<Position>)>>,
    /// Segments that the checkpoint on disk may need, though no queue does.
    replaced: Mutex<HashMap<SegmentId, Arc<Segment>>>,
    /// Segments found at the start, held until recovery has claimed those that it needs.
    found: Mutex<HashMap<SegmentId, Arc<Segment>>>,
    bytes_on_disk: AtomicU64,
    bytes_written: AtomicU64,
}

impl Segments {
    pub(super) fn open(volume: Arc<Volume>, names: &[String], target_size: u32) -> Self {
        let segments = Self {
            volume,
            target_size,
            writing: Mutex::default(),
            readers: Mutex::default(),
            reported: Mutex::default(),
            unused: Arc::default(),
            doomed: Mutex::default(),
            replaced: Mutex::default(),
            found: Mutex::default(),
            bytes_on_disk: 0.into(),
            bytes_written: 0.into(),
        };
        for id in names.iter().filter_map(|name| number_in(name, PREFIX)) {
            // One bad file must not stop the start. Its messages are set aside when they are read.
            let size = segments.volume.size_of(&name(id));
            let size = size.inspect_err(|error| tracing::error!("cannot look at {}: {error}", name(id)));
            segments.found(id, size.unwrap_or(PREAMBLE_LEN as u64) as u32);
        }
        segments
    }

    /// A segment that a checkpoint names. Its file is gone if the journal goes on to settle all that is in it.
    pub fn claim_segment(&self, id: SegmentId) -> Arc<Segment> {
        self.found(id, 0)
    }

    pub fn claim(&self, place: Place) -> Extent {
        Extent::new(self.claim_segment(place.segment), place)
    }

    fn found(&self, id: SegmentId, size: u32) -> Arc<Segment> {
        let make = || {
            let next_id = &mut self.writing.lock().next_id;
            *next_id = (id + 1).max(*next_id);
            self.bytes_on_disk.fetch_add(size.into(), Relaxed);
            let (size, synced, unused) = (size.into(), u32::MAX.into(), self.unused.clone());
            Arc::new(Segment { id, durable: true, size, synced, unused })
        };
        self.found.lock().entry(id).or_insert_with(make).clone()
    }

    pub(super) fn release_unclaimed(&self) {
        *self.found.lock() = HashMap::new();
    }

    pub fn bytes_on_disk(&self) -> u64 {
        self.bytes_on_disk.load(Relaxed)
    }

    /// Since the start.
    pub fn bytes_written(&self) -> u64 {
        self.bytes_written.load(Relaxed)
    }

    /// Stores `head` and then the parts of `rest`, back to back.
    pub fn write(&self, head: &[u8], rest: &[&[u8]], lifetime: Lifetime) -> io::Result<Extent> {
        let (head_len, head_checksum) = (head.len() as u32, crc32fast::hash(head));
        let parts = [&[head], rest].concat();
        let len = parts.iter().map(|part| part.len() as u32).sum::<u32>();
        let mut writing = self.writing.lock();
        let (segment, file) = self.active(&mut writing, lifetime)?;
        let offset = segment.size();
        if let Err(error) = self.volume.spend(len.into(), || file.write_at(&parts, offset.into())) {
            // The fault may be this file's alone, so the next try gets another.
            writing.active[lifetime as usize].take_if(|_| !is_out_of_space(&error));
            return Err(error);
        }
        segment.size.store(offset + len, Relaxed);
        self.bytes_on_disk.fetch_add(len.into(), Relaxed);
        self.bytes_written.fetch_add(len.into(), Relaxed);
        if segment.durable && !writing.unsynced.iter().any(|(listed, _)| listed.as_ptr() == Arc::as_ptr(&segment)) {
            writing.unsynced.push((Arc::downgrade(&segment), file));
        }
        Ok(Extent { segment, offset, len, head_len, head_checksum })
    }

    fn active(&self, writing: &mut Writing, lifetime: Lifetime) -> io::Result<Active> {
        let active = &mut writing.active[lifetime as usize];
        active.take_if(|(segment, _)| segment.size() >= self.target_size);
        if let Some(active) = active {
            return Ok(active.clone());
        }
        let (id, size) = (writing.next_id, PREAMBLE_LEN as u32);
        let file = self.volume.spend(size.into(), || {
            let file = self.volume.create(&name(id))?;
            file.write_at(&[&preamble(MAGIC)], 0).map(|()| file)
        })?;
        writing.next_id += 1;
        self.bytes_on_disk.fetch_add(size.into(), Relaxed);
        let durable = lifetime != Lifetime::Transient;
        let segment = Segment { id, durable, size: size.into(), synced: 0.into(), unused: self.unused.clone() };
        Ok(active.insert((Arc::new(segment), file)).clone())
    }

    /// Writes nothing more to a segment, so that it can be emptied.
    pub fn close(&self, id: SegmentId) {
        for active in &mut self.writing.lock().active {
            active.take_if(|(segment, _)| segment.id == id);
        }
    }

    /// Keeps the segment of something that has been stored elsewhere, until a checkpoint no longer names it.
    pub fn replaced(&self, segment: &Arc<Segment>) {
        if segment.durable {
            self.replaced.lock().insert(segment.id, segment.clone());
        }
    }

    pub(super) fn take_replaced(&self) -> Vec<Arc<Segment>> {
        self.replaced.lock().drain().map(|(_, segment)| segment).collect()
    }

    /// Whether a checkpoint would let a file be deleted.
    pub(super) fn awaits_checkpoint(&self) -> bool {
        let writing = self.writing.lock();
        let is_active = |id| writing.active.iter().flatten().any(|(segment, _)| segment.id == id);
        let is_spent = |segment: &Arc<Segment>| Arc::strong_count(segment) == 1 + usize::from(is_active(segment.id));
        self.replaced.lock().values().any(is_spent)
    }

    /// Makes all that is durable and written so far safe to name in a checkpoint.
    pub(super) fn sync(&self) -> io::Result<()> {
        let with_size = |(segment, file): (Weak<Segment>, _)| segment.upgrade().map(|kept| (kept.size(), kept, file));
        let unsynced: Vec<_> = self.writing.lock().unsynced.drain(..).filter_map(with_size).collect();
        if unsynced.iter().any(|(_, segment, _)| segment.synced.load(Relaxed) == 0) {
            self.volume.sync_names()?;
        }
        for (size, segment, file) in unsynced {
            self.volume.sync(&name(segment.id), &*file)?;
            segment.synced.store(size, Relaxed);
        }
        Ok(())
    }

    /// Has the system start reading part of an extent, so that many reads are in flight at once.
    pub(super) fn will_read(&self, extent: &Extent, offset: u32, len: u32) {
        if let Ok(file) = self.reader(extent.segment.id) {
            file.will_read(u64::from(extent.offset + offset), len.into());
        }
    }

    /// Reads and checks an extent's head.
    pub fn read_head(&self, extent: &Extent) -> Result<Vec<u8>, ReadError> {
        self.read_checked(extent, 0)
    }

    /// Stores `bytes` twice, for what cannot be told from the messages themselves if it is lost.
    pub fn write_twice(&self, bytes: &[u8], lifetime: Lifetime) -> io::Result<Extent> {
        self.write(bytes, &[bytes], lifetime)
    }

    pub fn read_either_copy(&self, extent: &Extent) -> Result<Vec<u8>, ReadError> {
        self.read_checked(extent, 0).or_else(|error| match self.read_checked(extent, extent.head_len) {
            Err(ReadError::Damaged) => Err(error),
            second => second,
        })
    }

    fn read_checked(&self, extent: &Extent, offset: u32) -> Result<Vec<u8>, ReadError> {
        let mut bytes = vec![0; extent.head_len as usize];
        self.read(extent, offset, &mut bytes)?;
        if crc32fast::hash(&bytes) == extent.head_checksum { Ok(bytes) } else { Err(self.damaged(extent)) }
    }

    /// Fills `buffer` from `offset` in the extent. The caller checks what it gets.
    pub(super) fn read(&self, extent: &Extent, offset: u32, buffer: &mut [u8]) -> Result<(), ReadError> {
        let at = u64::from(extent.offset) + u64::from(offset);
        self.reader(extent.segment.id).and_then(|file| file.read_at(buffer, at)).map_err(|error| match error.kind() {
            io::ErrorKind::NotFound | io::ErrorKind::UnexpectedEof => self.damaged(extent),
            _ => error.into(),
        })
    }

    /// As [`Segments::read`], for a caller that may be one of the runtime's threads. If the disk has to be waited
    /// for, the thread's other connections are handed to another thread first.
    pub(super) fn read_politely(&self, extent: &Extent, offset: u32, buffer: &mut [u8]) -> Result<(), ReadError> {
        let file = self.readers.lock().get(&extent.segment.id).cloned();
        if file.is_some_and(|file| file.read_if_cached(buffer, u64::from(extent.offset) + u64::from(offset))) {
            return Ok(());
        }
        tokio::task::block_in_place(|| self.read(extent, offset, buffer))
    }

    fn reader(&self, id: SegmentId) -> io::Result<Arc<dyn File>> {
        if let Some(file) = self.readers.lock().get(&id) {
            return Ok(file.clone());
        }
        // Descriptors may be what is lacking, and the next try can have these.
        let file = self.volume.open_for_reading(&name(id)).inspect_err(|_| self.readers.lock().clear())?;
        let mut readers = self.readers.lock();
        if readers.len() >= MOST_OPEN_FOR_READING {
            readers.extract_if(|_, _| true).next();
        }
        readers.insert(id, file.clone());
        Ok(file)
    }

    /// Reports that an extent does not hold what was written to it.
    pub(super) fn damaged(&self, extent: &Extent) -> ReadError {
        let (id, name) = (extent.segment.id, name(extent.segment.id));
        if extent.segment.durable && extent.offset >= extent.segment.synced.load(Relaxed) {
            // No checkpoint relies on this yet, so a restart finds a good copy and nothing need be set aside.
            let cause = format!("{name} lost what was written at offset {}", extent.offset);
            self.volume.fail(cause.clone());
            return io::Error::other(cause).into();
        }
        // The next try opens the file again, in case an operator has put a good copy in its place.
        self.readers.lock().remove(&id);
        if self.reported.lock().insert((id, extent.offset)) {
            self.volume.report_damage(&name, extent.offset.into(), "what is stored there is not used, and is kept");
        }
        ReadError::Damaged
    }

    /// Deletes the files that nothing needs any more. One that cannot be deleted does not hold up the others.
    pub(super) fn delete_unused(&self, journal: &Journal) -> io::Result<()> {
        {
            let mut writing = self.writing.lock();
            for active in &mut writing.active {
                // A small one is worth keeping, or a queue that pages now and then would make a file each time.
                active
                    .take_if(|(segment, _)| Arc::strong_count(segment) == 1 && segment.size() > self.target_size / 32);
            }
            writing.unsynced.retain(|(segment, _)| segment.strong_count() > 0);
        }
        let unused = std::mem::take(&mut *self.unused.lock());
        let (mut doomed, end) = (self.doomed.lock(), journal.end());
        for segment in unused {
            let after = segment.durable.then_some(end);
            doomed.push((segment, after));
        }
        let (committed, mut outcome) = (journal.committed(), Ok(()));
        doomed.retain(|(segment, after)| {
            if !committed.covers(*after) {
                return true;
            }
            self.readers.lock().remove(&segment.id);
            if let Err(error) = self.volume.remove_if_present(&name(segment.id)) {
                outcome = Err(io::Error::new(error.kind(), format!("cannot delete {}: {error}", name(segment.id))));
                return true;
            }
            self.bytes_on_disk.fetch_sub(segment.size.into(), Relaxed);
            self.reported.lock().retain(|(id, _)| *id != segment.id);
            false
        });
        outcome
    }
}
