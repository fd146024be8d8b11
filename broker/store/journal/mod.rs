//! One journal for all queues: every durable change, in one order.
//!
//! Anyone may append to its buffer. One thread writes what has gathered, syncs once, and wakes all who waited.

mod files;
mod format;
mod replay;
mod writer;

use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use self::files::Files;
use self::writer::{Synced, Writer};
use super::OpenError;
use super::change::{self, Change};
use super::records::Records;
use super::volume::Volume;

/// How many bytes of records came before, since the data folder was made.
pub type Position = u64;

/// How long records that nobody waits for, such as acks, may stay in memory. A sync for each would delay confirms.
const LINGER: Duration = Duration::from_millis(10);
/// Past this size they are written at once.
const LINGER_BYTES: usize = 1 << 20;
/// After this much silence the journal gives back its buffers and vouches for its last group.
const QUIET: Duration = Duration::from_millis(200);
const RETRY_PAUSE: Duration = Duration::from_millis(100);

/// Upper bounds of the buckets in which syncs are counted by their duration.
pub const SYNC_BUCKETS: [Duration; 12] = {
    let mut bounds = [Duration::ZERO; 12];
    let mut n = 0;
    while n < bounds.len() {
        bounds[n] = Duration::from_micros(250 << n);
        n += 1;
    }
    bounds
};

#[derive(Clone, Default)]
pub struct SyncTimes {
    /// One for each of [`SYNC_BUCKETS`], and a last for slower ones.
    pub counts: [u64; SYNC_BUCKETS.len() + 1],
    pub total: Duration,
}

#[derive(Default)]
struct Pending {
    records: Vec<u8>,
    waiters: Vec<(Position, Waker)>,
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
    synced: AtomicU64,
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
        apply: impl FnMut(Position, &[u8]),
    ) -> Result<Self, OpenError> {
        let files = Files { volume, size: file_size, inventory: Mutex::default() };
        let replayed = replay::replay(&files, names, known, apply)?;
        Ok(Self {
            files,
            pending: Mutex::default(),
            work: Condvar::new(),
            flight: Mutex::new(Flight { writer: Writer::new(replayed.next_generation), records: Vec::new() }),
            end: replayed.end.into(),
            synced: replayed.end.into(),
            copies: 0.into(),
            sync_times: Mutex::default(),
        })
    }

    /// Adds one record, which a crash leaves whole or not at all, and returns the position after it.
    /// The caller holds the lock of every queue that it changes, so the journal has their changes in order.
    pub fn append(&self, changes: &[Change], messages: &Records) -> Position {
        self.count_copies(change::extra_copies(changes, messages));
        self.append_with(|out| change::encode(changes, messages, out))
    }

    fn append_with(&self, payload: impl FnOnce(&mut Vec<u8>)) -> Position {
        let mut pending = self.pending.lock();
        let before = pending.records.len();
        format::frame(&mut pending.records, payload);
        let after = pending.records.len();
        let end = self.end() + (after - before) as u64;
        self.end.store(end, Ordering::Release);
        drop(pending);
        if before == 0 || (before < LINGER_BYTES && after >= LINGER_BYTES) {
            self.work.notify_one();
        }
        end
    }

    #[inline]
    pub fn end(&self) -> Position {
        self.end.load(Ordering::Acquire)
    }

    #[inline]
    pub fn synced(&self) -> Position {
        self.synced.load(Ordering::Acquire)
    }

    pub(super) fn count_copies(&self, bytes: u64) {
        if bytes > 0 {
            self.copies.fetch_add(bytes, Ordering::Relaxed);
        }
    }

    /// A running total of the work and memory that replay takes.
    #[inline]
    pub(super) fn replay_total(&self) -> u64 {
        self.end() + self.copies.load(Ordering::Relaxed)
    }

    /// Bytes that wait in memory to be written.
    #[inline]
    pub fn unsynced_bytes(&self) -> u64 {
        self.end().saturating_sub(self.synced())
    }

    /// Asks for all before `position` to be synced now, and for `waker` to be woken then.
    pub fn poll_synced(&self, position: Position, waker: &Waker) -> Poll<()> {
        if position <= self.synced() {
            return Poll::Ready(());
        }
        let mut pending = self.pending.lock();
        if position <= self.synced() {
            return Poll::Ready(());
        }
        pending.waiters.push((position, waker.clone()));
        pending.wanted = pending.wanted.max(position);
        drop(pending);
        self.work.notify_one();
        Poll::Pending
    }

    pub async fn wait_synced(&self, position: Position) {
        std::future::poll_fn(|context| self.poll_synced(position, context.waker())).await;
    }

    /// Writes and syncs all that was appended before the call, on this thread.
    pub fn flush(&self) -> io::Result<()> {
        let wanted = self.end();
        let flight = &mut *self.flight.lock();
        while self.synced() < wanted {
            if flight.records.is_empty() {
                std::mem::swap(&mut flight.records, &mut self.pending.lock().records);
            }
            let began = Instant::now();
            let synced = flight.writer.store(&self.files, &mut flight.records, self.synced())?;
            flight.records.clear();
            self.release(&synced);
            let (took, mut times) = (began.elapsed(), self.sync_times.lock());
            times.counts[SYNC_BUCKETS.partition_point(|bound| *bound < took)] += 1;
            times.total += took;
        }
        Ok(())
    }

    fn release(&self, synced: &Synced) {
        let mut pending = self.pending.lock();
        self.synced.store(synced.through(), Ordering::Release);
        let done: Vec<_> = pending.waiters.extract_if(.., |(position, _)| *position <= synced.through()).collect();
        drop(pending);
        done.into_iter().for_each(|(_, waker)| waker.wake());
    }

    /// The journal thread. Returns after [`Journal::stop`], or when the store has failed for good.
    pub fn run(&self) {
        let mut failing = false;
        while self.files.volume.failure().is_none() && self.await_work() {
            match self.flush() {
                Ok(()) if std::mem::take(&mut failing) => tracing::info!("the journal is being written again"),
                Ok(()) => {}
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
        let idle = |pending: &mut Pending| self.unsynced_bytes() == 0 && !pending.stopping;
        let mut pending = self.pending.lock();
        if self.work.wait_while_for(&mut pending, idle, QUIET).timed_out() && idle(&mut pending) {
            drop(pending);
            self.go_quiet();
            pending = self.pending.lock();
            self.work.wait_while(&mut pending, idle);
        }
        let unhurried = |pending: &mut Pending| {
            pending.wanted <= self.synced() && pending.records.len() < LINGER_BYTES && !pending.stopping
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
        self.files.release_before(position);
    }

    pub(super) fn stock(&self, idle: bool) -> io::Result<()> {
        self.files.stock(idle)
    }

    /// Trades a spare file for free space, keeping one for the journal itself.
    pub(super) fn make_room(&self) -> io::Result<bool> {
        self.files.give_up_spare(1)
    }
}
