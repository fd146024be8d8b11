//! Segment files, which hold the blocks that left memory or that a checkpoint names. All queues share them.
//!
//! Each block on disk holds its segment through an [`Extent`]. When the last is dropped the file is deleted,
//! once the journal has synced the settlements that made it needless.

use std::collections::HashMap;
use std::io;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::change::Mark;
use super::directory::{Directory, Loaded, Slot};
use super::disk::File;
use super::journal::{Journal, Position};
use super::records::Records;
use super::volume::{PREAMBLE_LEN, Volume, number_in, preamble};

const PREFIX: &str = "segment-";
const MAGIC: &[u8; 8] = b"LEVERETS";
const MOST_OPEN_FOR_READING: usize = 128;
/// A place that gives an I/O error this often in a row counts as damaged, so that its queue can move on.
const MOST_FAILED_READS: u32 = 10;
const BLOCK_LOST: &str = "a block is not delivered";
const MARKS_LOST: &str = "a block's delivery counts start again, and its retries wait no longer";

pub type SegmentId = u64;

/// Where a block is stored.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Place {
    pub segment: SegmentId,
    pub offset: u32,
    pub len: u32,
    directory_len: u32,
    directory_checksum: u32,
}

/// A [`Place`] that keeps its segment from being deleted.
#[derive(Clone)]
pub struct Extent {
    segment: Arc<Segment>,
    offset: u32,
    len: u32,
    directory_len: u32,
    directory_checksum: u32,
}

impl Extent {
    pub fn place(&self) -> Place {
        let Self { offset, len, directory_len, directory_checksum, .. } = *self;
        Place { segment: self.segment.id, offset, len, directory_len, directory_checksum }
    }

    pub fn segment_size(&self) -> u32 {
        self.segment.size.load(Relaxed)
    }
}

struct Segment {
    id: SegmentId,
    /// Whether a checkpoint may name it. The others hold only transient messages and are never synced.
    durable: bool,
    size: AtomicU32,
    synced: AtomicU32,
    unused: Arc<Mutex<Vec<Unused>>>,
}

struct Unused {
    id: SegmentId,
    size: u32,
    /// The journal position to wait for. It is looked up later, as a `Drop` cannot reach the journal.
    after: Option<Position>,
}

impl Drop for Segment {
    fn drop(&mut self) {
        let after = (!self.durable).then_some(0);
        self.unused.lock().push(Unused { id: self.id, size: *self.size.get_mut(), after });
    }
}

fn name(id: SegmentId) -> String {
    format!("{PREFIX}{id}")
}

pub enum Part {
    Directory,
    Messages(Vec<Slot>),
    Whole,
}

#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    /// Nothing of the block can be trusted. It has been reported and set aside.
    #[error("the block is damaged")]
    Damaged,
    /// The read may succeed later.
    #[error(transparent)]
    Io(#[from] io::Error),
}

type Active = (Arc<Segment>, Arc<dyn File>);

#[derive(Default)]
struct Writing {
    next_id: SegmentId,
    /// The segments being filled: for transient blocks, and for durable ones.
    active: [Option<Active>; 2],
    /// These stay open until synced, because only an open descriptor is sure to hear of a failed write-back.
    unsynced: Vec<(Weak<Segment>, Arc<dyn File>)>,
}

pub struct Segments {
    volume: Arc<Volume>,
    target_size: u32,
    writing: Mutex<Writing>,
    readers: Mutex<HashMap<SegmentId, Arc<dyn File>>>,
    failed_reads: Mutex<HashMap<(SegmentId, u32), u32>>,
    unused: Arc<Mutex<Vec<Unused>>>,
    /// Segments found at the start, held until recovery has claimed those that it needs.
    found: Mutex<HashMap<SegmentId, Arc<Segment>>>,
    bytes_on_disk: AtomicU64,
}

impl Segments {
    pub(super) fn open(volume: Arc<Volume>, names: &[String], target_size: u32) -> io::Result<Self> {
        let segments = Self {
            volume,
            target_size,
            writing: Mutex::default(),
            readers: Mutex::default(),
            failed_reads: Mutex::default(),
            unused: Arc::default(),
            found: Mutex::default(),
            bytes_on_disk: 0.into(),
        };
        for id in names.iter().filter_map(|name| number_in(name, PREFIX)) {
            let size = segments.volume.open(&name(id))?.size()?;
            segments.found(id, size as u32);
        }
        Ok(segments)
    }

    /// The extent of a block that a checkpoint names. Its file is gone if the journal goes on to settle it.
    pub fn claim(&self, place: Place) -> Extent {
        let Place { segment, offset, len, directory_len, directory_checksum } = place;
        Extent { segment: self.found(segment, 0), offset, len, directory_len, directory_checksum }
    }

    fn found(&self, id: SegmentId, size: u32) -> Arc<Segment> {
        let make = || {
            let next_id = &mut self.writing.lock().next_id;
            *next_id = (id + 1).max(*next_id);
            self.bytes_on_disk.fetch_add(size.into(), Relaxed);
            Arc::new(Segment {
                id,
                durable: true,
                size: size.into(),
                synced: u32::MAX.into(),
                unused: self.unused.clone(),
            })
        };
        self.found.lock().entry(id).or_insert_with(make).clone()
    }

    pub(super) fn release_unclaimed(&self) {
        *self.found.lock() = HashMap::new();
    }

    pub fn bytes_on_disk(&self) -> u64 {
        self.bytes_on_disk.load(Relaxed)
    }

    pub fn write(&self, records: &Records, durable: bool) -> io::Result<Extent> {
        let directory = Directory::encode(records);
        let mut parts = vec![&directory[..], &records.packed[..]];
        parts.extend(records.large.iter().map(|(_, body)| &body[..]));
        self.write_parts(&parts, durable)
    }

    /// Marks are stored as a directory with nothing after it.
    pub fn write_marks(&self, marks: &[Mark], durable: bool) -> io::Result<Extent> {
        self.write_parts(&[&postcard::to_stdvec(marks).expect("writing to memory cannot fail")], durable)
    }

    /// The first of `parts` is the directory.
    fn write_parts(&self, parts: &[&[u8]], durable: bool) -> io::Result<Extent> {
        let (directory_len, directory_checksum) = (parts[0].len() as u32, crc32fast::hash(parts[0]));
        let len = parts.iter().map(|part| part.len() as u32).sum::<u32>();
        let mut writing = self.writing.lock();
        let (segment, file) = self.active(&mut writing, durable)?;
        let offset = segment.size.load(Relaxed);
        self.volume.spend(len.into(), || file.write_at(parts, offset.into()))?;
        segment.size.store(offset + len, Relaxed);
        self.bytes_on_disk.fetch_add(len.into(), Relaxed);
        if durable && writing.unsynced.last().is_none_or(|(last, _)| last.as_ptr() != Arc::as_ptr(&segment)) {
            writing.unsynced.push((Arc::downgrade(&segment), file));
        }
        Ok(Extent { segment, offset, len, directory_len, directory_checksum })
    }

    fn active(&self, writing: &mut Writing, durable: bool) -> io::Result<Active> {
        let active = &mut writing.active[usize::from(durable)];
        active.take_if(|(segment, _)| segment.size.load(Relaxed) >= self.target_size);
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
        let segment = Segment { id, durable, size: size.into(), synced: 0.into(), unused: self.unused.clone() };
        Ok(active.insert((Arc::new(segment), file)).clone())
    }

    /// Writes nothing more to a segment, so that it can be emptied.
    pub fn retire(&self, id: SegmentId) {
        for active in &mut self.writing.lock().active {
            active.take_if(|(segment, _)| segment.id == id);
        }
    }

    /// Makes every durable block written so far safe to name in a checkpoint.
    pub(super) fn sync(&self) -> io::Result<()> {
        let with_size = |(segment, file): (Weak<Segment>, _)| {
            segment.upgrade().map(|segment| (segment.size.load(Relaxed), segment, file))
        };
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

    /// Has the system start reading part of a block, so that many reads are in flight at once and none is waited for.
    pub fn will_read(&self, extent: &Extent, part: &Part) {
        let Ok(file) = self.reader(extent.segment.id) else { return };
        let hint = |offset: u32, len: u32| file.will_read(u64::from(extent.offset + offset), len.into());
        match part {
            Part::Directory => hint(0, extent.directory_len),
            Part::Whole => hint(0, extent.len),
            Part::Messages(slots) => {
                slots.iter().flat_map(Slot::spans).for_each(|(at, len)| hint(extent.directory_len + at, len))
            }
        }
    }

    pub fn read_directory(&self, extent: &Extent) -> Result<Directory, ReadError> {
        self.read_head(extent, BLOCK_LOST).map(Directory::new)
    }

    /// Damaged marks are reported, and read as none.
    pub fn read_marks(&self, extent: &Extent) -> io::Result<Vec<Mark>> {
        match self.read_head(extent, MARKS_LOST) {
            Ok(bytes) => {
                self.was_read(extent);
                postcard::from_bytes(&bytes).map_err(io::Error::other)
            }
            Err(ReadError::Damaged) => Ok(Vec::new()),
            Err(ReadError::Io(error)) => Err(error),
        }
    }

    fn read_head(&self, extent: &Extent, loss: &str) -> Result<Vec<u8>, ReadError> {
        let mut bytes = vec![0; extent.directory_len as usize];
        self.reading(extent, loss, |file| file.read_at(&mut bytes, extent.offset.into()))?;
        let whole = crc32fast::hash(&bytes) == extent.directory_checksum;
        whole.then_some(bytes).ok_or_else(|| self.damaged(extent, loss))
    }

    pub fn read(&self, extent: &Extent, slots: &[Slot]) -> Result<Loaded, ReadError> {
        let start = u64::from(extent.offset + extent.directory_len);
        let loaded = self
            .reading(extent, BLOCK_LOST, |file| Loaded::read(slots, |buffer, at| file.read_at(buffer, start + at)))?;
        if !loaded.damaged.is_empty()
            && let error @ ReadError::Io(_) =
                self.damaged(extent, &format!("{} of a block's messages are not delivered", loaded.damaged.len()))
        {
            return Err(error);
        }
        self.was_read(extent);
        Ok(loaded)
    }

    fn was_read(&self, extent: &Extent) {
        self.failed_reads.lock().remove(&(extent.segment.id, extent.offset));
    }

    fn reading<T>(
        &self,
        extent: &Extent,
        loss: &str,
        read: impl FnOnce(&dyn File) -> io::Result<T>,
    ) -> Result<T, ReadError> {
        self.reader(extent.segment.id).and_then(|file| read(&*file)).map_err(|error| {
            let gone = matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::UnexpectedEof);
            let keeps_failing = error.raw_os_error() == Some(rustix::io::Errno::IO.raw_os_error()) && {
                let mut failed_reads = self.failed_reads.lock();
                let failures = failed_reads.entry((extent.segment.id, extent.offset)).or_default();
                *failures += 1;
                *failures >= MOST_FAILED_READS
            };
            match gone || keeps_failing {
                true => self.damaged(extent, &format!("{error}, so {loss}")),
                false => error.into(),
            }
        })
    }

    fn reader(&self, id: SegmentId) -> io::Result<Arc<dyn File>> {
        if let Some(file) = self.readers.lock().get(&id) {
            return Ok(file.clone());
        }
        // Descriptors may be what is lacking, and the next try can have these.
        let file = self.volume.open(&name(id)).inspect_err(|_| self.readers.lock().clear())?;
        let mut readers = self.readers.lock();
        if readers.len() >= MOST_OPEN_FOR_READING {
            readers.extract_if(|_, _| true).next();
        }
        readers.insert(id, file.clone());
        Ok(file)
    }

    fn damaged(&self, extent: &Extent, loss: &str) -> ReadError {
        let name = name(extent.segment.id);
        if extent.segment.durable && extent.offset >= extent.segment.synced.load(Relaxed) {
            // No checkpoint relies on this block yet, so a restart finds a good copy and nothing need be given up.
            let cause = format!("{name} lost what was written at offset {}", extent.offset);
            self.volume.fail(cause.clone());
            return io::Error::other(cause).into();
        }
        self.volume.set_aside(&name, &name, extent.offset.into(), loss);
        ReadError::Damaged
    }

    /// Deletes the files that nothing needs any more.
    pub(super) fn delete_unused(&self, journal: &Journal) -> io::Result<()> {
        {
            let mut writing = self.writing.lock();
            for active in &mut writing.active {
                // A small one is worth keeping, or a queue that pages now and then would make a file each time.
                let spent = |segment: &Segment| segment.size.load(Relaxed) > self.target_size / 32;
                active.take_if(|(segment, _)| Arc::strong_count(segment) == 1 && spent(segment));
            }
            writing.unsynced.retain(|(segment, _)| segment.strong_count() > 0);
        }
        let mut unused = std::mem::take(&mut *self.unused.lock());
        let mut outcome = Ok(());
        unused.retain_mut(|segment| {
            if *segment.after.get_or_insert_with(|| journal.end()) > journal.synced() {
                return true;
            }
            self.readers.lock().remove(&segment.id);
            match self.volume.remove(&name(segment.id)) {
                Err(error) if error.kind() != io::ErrorKind::NotFound => outcome = Err(error),
                _ => {
                    self.bytes_on_disk.fetch_sub(segment.size.into(), Relaxed);
                    return false;
                }
            }
            true
        });
        self.unused.lock().append(&mut unused);
        outcome
    }
}
