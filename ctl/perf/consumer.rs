//! One consuming connection, with any number of consumers on its channel.

use std::rc::Rc;
use std::time::Duration;

use leveret::wire::{ContentHeader, FrameKind, Method, Properties, TableRef};

use super::connection::{CLOSE_CHANNEL, Connection, Reader, Writer};
use super::error::{Error, Result};
use super::latency::now_ns;
use super::ledger::{Fault, STAMP_LEN, Subscription};
use super::options::Ack;
use super::tally::{Stage, Tally};
use super::topology::PIPELINE;

const EMPTY_QUEUE_PAUSE: Duration = Duration::from_millis(1);

pub struct Consumer {
    tally: Rc<Tally>,
    /// A consumer's tag is its index here.
    subscriptions: Vec<Subscription>,
    subscribed: usize,
    /// The subscription whose turn it is for basic.get.
    polled: usize,
    /// How many queues in a row basic.get has found empty.
    found_empty: usize,
    incoming: Delivery,
    /// Delivery tags to acknowledge at the end.
    held: Vec<u64>,
    closing: bool,
    closed: bool,
}

/// A message whose frames are arriving.
#[derive(Default)]
struct Delivery {
    subscription: usize,
    tag: u64,
    redelivered: bool,
    stamp: u64,
    due_ns: u64,
    body_left: usize,
}

impl Consumer {
    /// The connection with this index, out of so many.
    pub fn new(tally: Rc<Tally>, index: usize, connections: usize) -> Self {
        let shape = &tally.topology.shape;
        let queues = (index..shape.subscriptions()).step_by(connections).map(|each| each / shape.consumers);
        let subscriptions =
            queues.map(|queue| tally.ledger.borrow().subscribe(queue, shape.first_stream(queue))).collect();
        tally.unready.update(|unready| unready + 1);
        Self {
            tally,
            subscriptions,
            subscribed: 0,
            polled: 0,
            found_empty: 0,
            incoming: Delivery::default(),
            held: Vec::new(),
            closing: false,
            closed: false,
        }
    }

    pub async fn run(mut self, mut connection: Connection) -> Result<()> {
        let Connection { reader, writer, .. } = &mut connection;
        let tally = Rc::clone(&self.tally);
        let mut all_arrived = std::pin::pin!(tally.reached(Stage::Closing));
        self.push_qos(writer);
        while !self.closed {
            if self.found_empty >= self.subscriptions.len() {
                self.found_empty = 0;
                tokio::time::sleep(EMPTY_QUEUE_PAUSE).await;
            }
            writer.flush().await?;
            tokio::select! {
                biased;
                () = &mut all_arrived, if !self.closing => self.close(writer),
                filled = reader.fill() => {
                    filled?;
                    self.receive(reader, writer)?;
                }
            }
        }
        connection.close().await
    }

    /// Checks and settles all that has been read.
    #[inline(never)]
    fn receive(&mut self, reader: &mut Reader, writer: &mut Writer) -> Result<()> {
        let tally = Rc::clone(&self.tally);
        let shape = &tally.topology.shape;
        let (mut ledger, mut latencies) = (tally.ledger.borrow_mut(), tally.latencies.borrow_mut());
        let arrived_ns = shape.is_timed().then(now_ns);
        let mut delivered = 0;
        reader.drain(|frame| {
            let whole = match frame.kind {
                FrameKind::Method => self.on_method(frame.payload, writer).map(|()| false)?,
                FrameKind::Header => {
                    self.incoming.on_header(frame.payload, shape.size).map_err(|it| self.faulty(it))?
                }
                FrameKind::Body => self.incoming.on_body(frame.payload, shape.size).map_err(|it| self.faulty(it))?,
                FrameKind::Heartbeat => false,
            };
            if whole && self.settle(shape.ack, writer) {
                let subscription = &mut self.subscriptions[self.incoming.subscription];
                ledger.record(subscription, self.incoming.stamp).map_err(|fault| self.faulty(fault))?;
                if let Some(arrived_ns) = arrived_ns {
                    latencies.record(self.incoming.due_ns, arrived_ns);
                }
                delivered += 1;
            }
            Ok(())
        })?;
        tally.delivered(delivered);
        Ok(())
    }

    #[inline(always)]
    fn on_method(&mut self, payload: &[u8], writer: &mut Writer) -> Result<()> {
        if self.incoming.body_left > 0 {
            return Err(Error::Unexpected("method in the middle of a message"));
        }
        match Delivery::announced_by(payload) {
            Some(delivery) if delivery.subscription < self.subscriptions.len() => self.incoming = delivery,
            _ => self.on_reply(payload, writer)?,
        }
        Ok(())
    }

    #[inline(never)]
    fn on_reply(&mut self, payload: &[u8], writer: &mut Writer) -> Result<()> {
        match Method::parse(payload)? {
            Method::BasicGetOk { delivery_tag: tag, redelivered, .. } => {
                self.found_empty = 0;
                self.incoming = Delivery { subscription: self.polled, tag, redelivered, ..Delivery::default() };
            }
            Method::BasicQosOk => self.subscribe_more(writer),
            Method::BasicGetEmpty => {
                self.found_empty += 1;
                self.push_get(writer);
            }
            Method::ChannelCloseOk => self.closed = true,
            Method::ConnectionBlocked { .. } | Method::ConnectionUnblocked => {}
            other => return Err(Error::unexpected(other)),
        }
        Ok(())
    }

    /// Answers a whole message, and returns whether that is the last of it.
    #[inline(always)]
    fn settle(&mut self, ack: Ack, writer: &mut Writer) -> bool {
        let delivery_tag = self.incoming.tag;
        let requeue = ack == Ack::Requeue && !self.incoming.redelivered;
        match ack {
            Ack::None => {}
            _ if self.closing => {}
            _ if requeue => writer.push(Method::BasicNack { delivery_tag, multiple: false, requeue }),
            Ack::Each | Ack::Requeue => writer.push(Method::BasicAck { delivery_tag, multiple: false }),
            Ack::Shuffled => self.held.push(delivery_tag),
        }
        if self.tally.topology.shape.get {
            self.push_get(writer);
        }
        !requeue
    }

    /// Subscribes a few at a time. The reply to a basic.qos after them shows that they are in place.
    fn subscribe_more(&mut self, writer: &mut Writer) {
        let topology = &self.tally.topology;
        let next = self.subscribed..self.subscriptions.len().min(self.subscribed + PIPELINE);
        if next.is_empty() || topology.shape.get || self.closing {
            self.tally.unready.update(|unready| unready - 1);
            if topology.shape.get {
                self.push_get(writer);
            }
            return;
        }
        self.subscribed = next.end;
        for index in next {
            writer.push(Method::BasicConsume {
                queue: &topology.outlet(self.subscriptions[index].queue),
                consumer_tag: &index.to_string(),
                no_local: false,
                no_ack: topology.shape.ack == Ack::None,
                exclusive: false,
                no_wait: true,
                arguments: TableRef::EMPTY,
            });
        }
        self.push_qos(writer);
    }

    fn push_qos(&self, writer: &mut Writer) {
        let prefetch_count = self.tally.topology.shape.prefetch;
        writer.push(Method::BasicQos { prefetch_size: 0, prefetch_count, global: false });
    }

    fn push_get(&mut self, writer: &mut Writer) {
        if !self.closing {
            self.polled = (self.polled + 1) % self.subscriptions.len();
            let topology = &self.tally.topology;
            let queue = &topology.outlet(self.subscriptions[self.polled].queue);
            writer.push(Method::BasicGet { queue, no_ack: topology.shape.ack == Ack::None });
        }
    }

    /// Reading goes on until the channel is closed, so that a late repeat is still caught.
    fn close(&mut self, writer: &mut Writer) {
        fastrand::shuffle(&mut self.held);
        for delivery_tag in self.held.drain(..) {
            writer.push(Method::BasicAck { delivery_tag, multiple: false });
        }
        writer.push(CLOSE_CHANNEL);
        self.closing = true;
    }

    #[cold]
    fn faulty(&self, fault: Fault) -> Error {
        self.tally.faulty(self.subscriptions[self.incoming.subscription].queue, fault)
    }
}

impl Delivery {
    /// Reads just the start of a basic.deliver. Decoding all of it would be a seventh of the generator's work.
    #[inline(always)]
    fn announced_by(method: &[u8]) -> Option<Self> {
        let (&[0, 60, 0, 60, tag_len], rest) = method.split_first_chunk()? else { return None };
        let (consumer_tag, rest) = rest.split_at_checked(tag_len.into())?;
        let &[tag @ .., flags] = rest.first_chunk::<9>()?;
        let append = |number: usize, digit: &u8| number.wrapping_mul(10).wrapping_add(digit.wrapping_sub(b'0').into());
        let subscription = consumer_tag.iter().fold(0, append);
        Some(Self { subscription, tag: u64::from_be_bytes(tag), redelivered: flags & 1 == 1, ..Self::default() })
    }

    /// Like `on_body`, returns whether the message is now whole.
    #[inline(always)]
    fn on_header(&mut self, payload: &[u8], size: usize) -> Result<bool, Fault> {
        let header = ContentHeader::parse(payload).map_err(|_| Fault::Foreign)?;
        if header.body_size != size as u64 {
            return Err(Fault::WrongSize { found: header.body_size, expected: size });
        }
        if size < STAMP_LEN {
            self.stamp = Properties::trusted(header.properties).timestamp.ok_or(Fault::Foreign)?;
        }
        self.body_left = size;
        Ok(size == 0)
    }

    #[inline(always)]
    fn on_body(&mut self, payload: &[u8], size: usize) -> Result<bool, Fault> {
        if self.body_left == size && size >= STAMP_LEN {
            let (stamp, rest) = payload.split_first_chunk().ok_or(Fault::Foreign)?;
            self.stamp = u64::from_be_bytes(*stamp);
            self.due_ns = rest.first_chunk().map_or(0, |time| u64::from_be_bytes(*time));
        }
        self.body_left = self.body_left.checked_sub(payload.len()).ok_or(Fault::Foreign)?;
        Ok(self.body_left == 0 && !payload.is_empty())
    }
}
