//! One publishing connection.

use std::cell::Cell;
use std::convert::Infallible;
use std::io::IoSlice;
use std::rc::Rc;
use std::time::{Duration, Instant};

use leveret::wire::{FrameKind, Method};
use tokio::sync::Notify;

use super::connection::{CHANNEL, CLOSE_CHANNEL, Connection, Reader, Writer};
use super::error::{Error, Result};
use super::latency::{NS_PER_MS, now_ns};
use super::ledger::Seen;
use super::options::{Phase, Shape};
use super::ring::{Arrival, Ring};
use super::tally::{Stage, Tally, add};

const WRITE_BYTES: usize = 256 << 10;
/// About what a message's frames add to its body.
const ENVELOPE_BYTES: usize = 64;
const FILL_CONFIRM_WINDOW: usize = 10_000;
/// 2^64 over the golden ratio. Its multiples jump about, yet cover the range evenly.
const GOLDEN: u64 = 0x9E37_79B9_7F4A_7C15;

pub struct Publisher {
    connection: Connection,
    ring: Ring,
    flow: Flow,
}

/// When to send, and how many.
struct Flow {
    tally: Rc<Tally>,
    index: u64,
    batch: u64,
    /// The most messages unconfirmed or uncommitted.
    window: Option<u64>,
    sent: Cell<u64>,
    confirmed: Cell<u64>,
    more_confirmed: Notify,
}

impl Publisher {
    pub async fn connect(tally: Rc<Tally>, index: usize) -> Result<Self> {
        let shape = &tally.topology.shape;
        let mut connection = Connection::open(&tally.target).await?;
        let when_filling = (tally.phase == Some(Phase::Fill)).then_some(FILL_CONFIRM_WINDOW);
        let window = shape.transaction.or(shape.confirm).or(when_filling).map(|window| window as u64);
        if shape.transaction.is_some() {
            connection.call(Method::TxSelect).await?;
        } else if window.is_some() {
            connection.call(Method::ConfirmSelect { no_wait: false }).await?;
        }
        let batch = batch_size(shape);
        let ring = Ring::new(&tally.topology, index, batch, connection.frame_max);
        let (sent, confirmed, more_confirmed) = Default::default();
        let flow = Flow { tally, index: index as u64, batch: batch as u64, window, sent, confirmed, more_confirmed };
        Ok(Self { connection, ring, flow })
    }

    pub async fn run(mut self) -> Result<()> {
        tokio::select! {
            // Reading comes first: the broker's reason for closing says more than a failed write.
            biased;
            Err(error) = self.flow.listen(&mut self.connection.reader) => return Err(error),
            sent = self.flow.send(&mut self.ring, &mut self.connection.writer) => sent?,
        }
        self.connection.call(CLOSE_CHANNEL).await?;
        self.flow.tally.publisher_finished();
        self.connection.close().await
    }
}

fn batch_size(shape: &Shape) -> usize {
    // Half of a publisher's share of the window, so that one write is under way while another is consumed.
    let share = shape.window() / shape.copies() / shape.publishers / 2;
    let wanted = shape.per_write.unwrap_or(WRITE_BYTES / (shape.size + ENVELOPE_BYTES));
    shape.transaction.unwrap_or(wanted.min(share).max(1))
}

impl Flow {
    async fn send(&self, ring: &mut Ring, writer: &mut Writer) -> Result<()> {
        let shape = &self.tally.topology.shape;
        let mut commit = Vec::new();
        Method::TxCommit.write(CHANNEL, &mut commit);
        let (started, started_ns) = (Instant::now(), now_ns());
        while let Some(count) = self.next_batch(started).await {
            let sent_ns = if shape.is_timed() { now_ns() } else { 0 };
            let mut number = self.tally.published.get();
            let mut slices = ring.take(count as usize, || {
                number += 1;
                let after_ms = self.due_ns(started_ns, number).saturating_sub(sent_ns) / NS_PER_MS;
                Arrival { after_ms, at_ns: sent_ns.saturating_add(after_ms * NS_PER_MS) }
            });
            slices.extend(shape.transaction.map(|_| IoSlice::new(&commit)));
            add(&self.sent, count);
            add(&self.tally.published, count);
            writer.write_vectored(&mut slices).await?;
            // Tokio allows over a hundred writes in a row, and so many large ones would starve the consumers.
            if count as usize * (shape.size + ENVELOPE_BYTES) > WRITE_BYTES / 8 {
                tokio::task::yield_now().await;
            }
        }
        while self.window.is_some() && self.confirmed.get() < self.sent.get() {
            self.more_confirmed.notified().await;
        }
        Ok(())
    }

    /// Waits until some messages may be sent, and returns how many. None at the end.
    async fn next_batch(&self, started: Instant) -> Option<u64> {
        let shape = &self.tally.topology.shape;
        let (publishers, sent) = (shape.publishers as u64, self.sent.get());
        let quota = self.tally.count.map_or(u64::MAX, |count| (count + publishers - 1 - self.index) / publishers);
        let mut count = self.batch.min(quota - sent);
        if count == 0 {
            return None;
        }
        if let Some(rate) = shape.rate {
            let interval = publishers as f64 / rate as f64;
            let next =
                started + Duration::from_secs_f64((sent as f64 + self.index as f64 / publishers as f64) * interval);
            tokio::select! {
                () = sleep_until(next) => {}
                () = self.tally.reached(Stage::Stopping) => return None,
            }
            count = count.min(1 + (next.elapsed().as_secs_f64() / interval) as u64);
        }
        if let Some(window) = self.window {
            while sent - self.confirmed.get() == window {
                self.more_confirmed.notified().await;
            }
            count = count.min(window - (sent - self.confirmed.get()));
        }
        if let Some(credit) = &self.tally.credit {
            credit.acquire_many(u32::try_from(count * shape.copies() as u64).ok()?).await.ok()?.forget();
        }
        self.tally.is_loading().then_some(count)
    }

    /// When a message should come due, or zero if it has no deadline.
    fn due_ns(&self, started_ns: u64, number: u64) -> u64 {
        let shape = &self.tally.topology.shape;
        let Some(count) = shape.due.and(self.tally.count) else { return 0 };
        let place = number.wrapping_mul(GOLDEN) as f64 / u64::MAX as f64;
        let seconds = shape.due_after.as_secs_f64() + place * count as f64 / shape.due_rate as f64;
        started_ns.saturating_add((seconds * 1e9) as u64)
    }

    async fn listen(&self, reader: &mut Reader) -> Result<Infallible> {
        let mut acked = Seen::default();
        loop {
            reader.fill().await?;
            reader.drain(|frame| {
                if frame.kind != FrameKind::Method {
                    return Ok(());
                }
                let sent = self.sent.get();
                match Method::parse(frame.payload)? {
                    Method::BasicAck { delivery_tag, multiple } if (1..=sent).contains(&delivery_tag) => {
                        if multiple {
                            acked.insert_below(delivery_tag);
                        } else if !acked.insert(delivery_tag - 1) {
                            return Err(Error::Unexpected("second confirm of a message"));
                        }
                    }
                    Method::TxCommitOk => acked.insert_below(sent),
                    Method::ConnectionBlocked { reason } => *self.tally.blocked.borrow_mut() = Some(reason.into()),
                    Method::ConnectionUnblocked => *self.tally.blocked.borrow_mut() = None,
                    other => return Err(Error::unexpected(other)),
                }
                Ok(())
            })?;
            let newly = acked.count() - self.confirmed.replace(acked.count());
            if self.tally.phase == Some(Phase::Fill) {
                add(&self.tally.done, newly);
            }
            self.more_confirmed.notify_one();
        }
    }
}

/// Tokio's timers tick in milliseconds, which would bunch a fast, steady rate into bursts. A thread sleeps finer.
async fn sleep_until(deadline: Instant) {
    match deadline.saturating_duration_since(Instant::now()) {
        Duration::ZERO => {}
        wait if wait < Duration::from_millis(1) => {
            tokio::task::spawn_blocking(move || std::thread::sleep(deadline - Instant::now())).await.ok();
        }
        _ => tokio::time::sleep_until(deadline.into()).await,
    }
}
