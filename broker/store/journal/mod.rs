//! One journal for all queues: every durable change, in one order.
//!
//! Anyone may append to its buffer. One thread writes what has gathered, syncs once, and wakes all who waited.

mod files;
mod format;
mod page_buffer;
mod reader;
mod replay;
mod sync_times;
mod waiters;
mod writer;

use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use self::files::Files;
use self::reader::Reader;
pub use self::sync_times::{SYNC_BUCKETS, SyncTimes};
use self::waiters::Waiters;
use self::writer::Writer;
use super::OpenError;
use super::change::{self, Change};
use super::position::{Committed, Position};
use super::records::Records;
use super::volume::Volume;
use crate::clock::Micros;

/// How long records that nobody waits for, such as acks, may stay in memory. A sync for each would delay confirms.
const LINGER: Duration = Duration::from_millis(10);
/// Past this size they are written at once.
const LINGER_BYTES: usize = 1 << 20;
/// After this much silence the journal gives back its buffers and vouches for its last group.
const QUIET: Duration = Duration::from_millis(200);
const RETRY_PAUSE: Duration = Duration::from_millis(100);

#[derive(Default)]
struct Pending {
    records: Vec<u8>,
    waiters: Waiters,
    /// The furthest position that anyone has waited for.
    wanted: Position,
    stopping: bool,
}

struct Flight {
    writer: Writer,
    /// The group being written. It stays here after a failure, to be written again.
    records: Vec<u8>,
}

pub struct Journal {
    files: Files,
    pending: Mutex<Pending>,
    work: Condvar,
    flight: Mutex<Flight>,
    end: AtomicU64,
    committed: AtomicU64,
    /// The time of the latest record.
    latest: AtomicU64,
    /// Bytes that replay would copy to a second or further queue.
    copies: AtomicU64,
    sync_times: Mutex<SyncTimes>,
}

impl Journal {
    /// Replays the records from the start of `known`, which is absent if there is no checkpoint.
    pub(super) fn open(
        volume: Arc<Volume>,
        names: &[String],
        file_size: u64,
        known: Option<Range<Position>>,
        apply: impl FnMut(Position, u32, &[u8]) -> io::Result<()>,
    ) -> Result<Self, OpenError> {
        let files = Files { volume, size: file_size, inventory: Mutex::default() };
        files.inventory.lock().checkpointed = known.clone().unwrap_or_default().start;
        let replayed = replay::replay(&files, names, known, apply)?;
        let writer = Writer::new(replayed.next_generation, replayed.interrupted);
        Ok(Self {
            files,
            pending: Mutex::default(),
            work: Condvar::new(),
            flight: Mutex::new(Flight { writer, records: Vec::new() }),
            end: replayed.end.0.into(),
            committed: replayed.end.0.into(),
            latest: 0.into(),
            copies: 0.into(),
            sync_times: Mutex::default(),
        })
    }

    /// Adds one record, which a crash leaves whole or not at all, and returns the position after it.
    /// The caller holds the lock of every queue that it changes, so the journal has their changes in order.
    pub fn append(&self, at: Micros, changes: &[Change], messages: &Records) -> Position {
        self.count(at, change::extra_copies(changes, messages));
        self.append_with(|out| change::encode(at, changes, messages, out))
    }

    pub(super) fn append_with(&self, payload: impl FnOnce(&mut Vec<u8>)) -> Position {
        let mut pending = self.pending.lock();
        let before = pending.records.len();
        format::frame(&mut pending.records, payload);
        let after = pending.records.len();
        let end = self.end() + (after - before) as u64;
        self.end.store(end.0, Ordering::Release);
        drop(pending);
        if before == 0 || (before < LINGER_BYTES && after >= LINGER_BYTES) {
            self.work.notify_one();
        }
        end
    }

    #[inline]
    pub fn end(&self) -> Position {
        Position(self.end.load(Ordering::Acquire))
    }

    #[inline]
    pub fn committed(&self) -> Committed {
        Committed(Position(self.committed.load(Ordering::Acquire)))
    }

    /// The last moment that the store knows to have passed.
    pub fn latest(&self) -> Micros {
        self.latest.load(Ordering::Relaxed)
    }

    /// Notes a record's time, and the bytes that replaying it would copy to further queues.
    pub(super) fn count(&self, at: Micros, copies: u64) {
        self.latest.fetch_max(at, Ordering::Relaxed);
        if copies > 0 {
            self.copies.fetch_add(copies, Ordering::Relaxed);
        }
    }

    /// A running total of the work and memory that replay takes.
    #[inline]
    pub(super) fn replay_total(&self) -> u64 {
        self.end().0 + self.copies.load(Ordering::Relaxed)
    }

    /// Bytes that wait in memory to be written.
    #[inline]
    pub fn uncommitted_bytes(&self) -> u64 {
        // Read in this order, the end cannot be the earlier of the two.
        let committed = self.committed().position();
        self.end() - committed
    }

    /// Asks for all before `position` to be committed now, and for `waker` to be woken then.
    pub fn poll_committed(&self, position: Position, waker: &Waker) -> Poll<()> {
        if self.committed().covers(position) {
            return Poll::Ready(());
        }
        let mut pending = self.pending.lock();
        if self.committed().covers(position) {
            return Poll::Ready(());
        }
        pending.waiters.add(position, waker);
        pending.wanted = pending.wanted.max(position);
        drop(pending);
        self.work.notify_one();
        Poll::Pending
    }

    pub async fn wait_committed(&self, position: Position) {
        std::future::poll_fn(|context| self.poll_committed(position, context.waker())).await;
    }

    /// Commits all that was appended before the call, on this thread.
    pub fn flush(&self) -> io::Result<Committed> {
        let wanted = self.end();
        let flight = &mut *self.flight.lock();
        while !self.committed().covers(wanted) {
            if flight.records.is_empty() {
                std::mem::swap(&mut flight.records, &mut self.pending.lock().records);
            }
            let began = Instant::now();
            let synced = flight.writer.store(&self.files, &mut flight.records, self.committed().position())?;
            flight.records.clear();
            self.commit(synced);
            self.sync_times.lock().count(began.elapsed());
        }
        Ok(self.committed())
    }

    fn commit(&self, through: Position) {
        let mut pending = self.pending.lock();
        self.committed.store(through.0, Ordering::Release);
        let done = pending.waiters.take_covered(Committed(through));
        drop(pending);
        done.into_iter().for_each(Waker::wake);
    }

    /// Keeps the records from `position` on, so that a follower can be given them.
    pub fn keep_from(&self, position: Position) {
        self.files.inventory.lock().kept_from = Some(position);
        self.files.release();
    }

    /// Calls `each` with the position and payload of every committed record from `position` on.
    pub fn read_from(
        &self,
        mut position: Position,
        mut each: impl FnMut(Position, &[u8]) -> io::Result<()>,
    ) -> io::Result<()> {
        let end = self.committed().position();
        let in_use = self.files.inventory.lock().in_use.clone();
        let missing = |position| io::Error::other(format!("the journal has no record at position {position}"));
        for (at, &(number, start)) in in_use.iter().enumerate() {
            let file_end = in_use.get(at + 1).map_or(end, |(_, next_start)| end.min(*next_start));
            if !(start..file_end).contains(&position) {
                continue;
            }
            let mut reader = Reader::open(&self.files, number)?.map_err(|_| missing(position))?;
            while position < file_end {
                let record = reader.record_at(position)?.ok_or_else(|| missing(position))?;
                each(position, record.payload)?;
                position += record.len as u64;
            }
        }
        if position < end { Err(missing(position)) } else { Ok(()) }
    }

    /// The journal thread. Returns after [`Journal::stop`], or when the store has failed for good.
    pub fn run(&self) {
        let mut failing = false;
        while self.files.volume.failure().is_none() && self.await_work() {
            match self.flush() {
                Ok(_) if std::mem::take(&mut failing) => tracing::info!("the journal is being written again"),
                Ok(_) => {}
                Err(error) => {
                    if !std::mem::replace(&mut failing, true) {
                        tracing::error!("cannot write the journal, so confirms wait: {error}");
                    }
                    std::thread::sleep(RETRY_PAUSE);
                }
            }
        }
    }

    fn await_work(&self) -> bool {
        let idle = |pending: &mut Pending| self.uncommitted_bytes() == 0 && !pending.stopping;
        let mut pending = self.pending.lock();
        if self.work.wait_while_for(&mut pending, idle, QUIET).timed_out() && idle(&mut pending) {
            drop(pending);
            self.go_quiet();
            pending = self.pending.lock();
            self.work.wait_while(&mut pending, idle);
        }
        let unhurried = |pending: &mut Pending| {
            self.committed().covers(pending.wanted) && pending.records.len() < LINGER_BYTES && !pending.stopping
        };
        self.work.wait_while_for(&mut pending, unhurried, LINGER);
        !pending.stopping
    }

    fn go_quiet(&self) {
        // An empty record says that the group before it was synced, so damage there cannot pass for a torn tail.
        if self.flight.lock().writer.has_written() {
            self.append_with(|_| {});
            _ = self.flush();
        }
        let mut flight = self.flight.lock();
        flight.writer.release_memory();
        flight.records.shrink_to_fit();
        self.pending.lock().records.shrink_to_fit();
    }

    pub fn stop(&self) {
        self.pending.lock().stopping = true;
        self.work.notify_one();
    }

    pub fn sync_times(&self) -> SyncTimes {
        self.sync_times.lock().clone()
    }

    pub fn bytes_on_disk(&self) -> u64 {
        self.files.bytes_on_disk()
    }

    pub(super) fn release_before(&self, position: Position) {
        self.files.inventory.lock().checkpointed = position;
        self.files.release();
    }

    pub(super) fn has_spent_files(&self) -> bool {
        self.files.has_spent_files()
    }

    pub(super) fn stock(&self, idle: bool) -> io::Result<()> {
        self.files.stock(idle)?;
        if (idle || self.files.volume.space.is_low())
            && let Some(mut flight) = self.flight.try_lock().filter(|flight| flight.records.is_empty())
            && self.files.should_leave_last()?
        {
            flight.writer.change_file(&self.files, self.committed().position())?;
            self.files.release();
        }
        Ok(())
    }

    /// Trades a spare file for free space, keeping one for the journal itself.
    pub(super) fn make_room(&self) -> io::Result<bool> {
        self.files.give_up_spare(1)
    }
}
