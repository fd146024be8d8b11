//! Messages as an operator sees them, and publishing them.

use bytes::Bytes;

use super::error::{invalid, stopping};
use super::{Admin, Caller, Entered, Result};
use crate::clock::{Clock, Micros};
use crate::error::check_short_string;
use crate::queue::DELIVERY_COUNT_HEADER;
use crate::store::{self, Body};
use crate::vhost::{Publish, Publisher};
use crate::wire::{Properties, ValueRef};

/// What a content header frame takes besides the properties.
const HEADER_FRAME_OVERHEAD: usize = 20;
/// How much is published or delivered under one taking of a queue's lock.
pub(super) const BATCH_BYTES: usize = 256 << 10;
/// Messages that are returned all at once stop coming when they take this much memory.
pub(super) const GATHERED_BYTES: usize = 32 << 20;

/// A copy of a message. Times are milliseconds since the Unix epoch.
pub struct Message {
    pub exchange: Vec<u8>,
    pub routing_key: Vec<u8>,
    encoded_properties: Vec<u8>,
    pub body: Bytes,
    pub redelivered: bool,
    pub published_at: u64,
    /// When a delayed exchange will route it.
    pub due_at: Option<u64>,
}

impl Message {
    pub(super) fn copy(store::Message { envelope, body }: store::Message, redelivered: bool, clock: &Clock) -> Self {
        Self {
            exchange: envelope.exchange.into(),
            routing_key: envelope.routing_key.into(),
            encoded_properties: envelope.properties.into(),
            body: match body {
                Body::Borrowed(bytes) => Bytes::copy_from_slice(bytes),
                Body::Shared(bytes) => bytes.clone(),
            },
            redelivered,
            published_at: unix_ms(clock, envelope.published_at),
            due_at: None,
        }
    }

    /// Adds the header that tells a consumer how often the message was requeued.
    pub(super) fn counted(mut self, delivery_count: u32) -> Self {
        if delivery_count > 0 {
            let (count, mut counted) = (ValueRef::I64(delivery_count.into()), Vec::new());
            self.properties().write_edited(&[(DELIVERY_COUNT_HEADER, Some(count))], &mut counted);
            self.encoded_properties = counted;
        }
        self
    }

    pub fn properties(&self) -> Properties<'_> {
        Properties::trusted(&self.encoded_properties)
    }

    /// Roughly the memory that it takes.
    pub(super) fn size(&self) -> usize {
        size_of::<Self>()
            + self.exchange.len()
            + self.routing_key.len()
            + self.encoded_properties.len()
            + self.body.len()
    }
}

pub(super) fn unix_ms(clock: &Clock, moment: Micros) -> u64 {
    clock.to_unix(moment) / 1000
}

/// Messages that differ only in their bodies.
pub struct Outgoing<'a> {
    pub exchange: &'a str,
    pub routing_key: &'a str,
    pub properties: Properties<'a>,
    pub bodies: &'a [Bytes],
}

/// Each message counts in one of the three.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Published {
    /// Taken by a queue, held by a delayed exchange, or dropped as a repeat.
    pub taken: u64,
    pub unroutable: u64,
    /// Turned away by a full queue.
    pub refused: u64,
}

impl Admin {
    /// Waits out any alarm, then publishes, and returns when a publisher's confirm would come.
    pub async fn publish(&self, vhost: &str, messages: Outgoing<'_>) -> Result<Published> {
        let Outgoing { exchange, routing_key, properties, mut bodies } = messages;
        let encoded = &encode(&properties)?[..];
        self.check_sizes(&messages, encoded.len())?;
        let properties = &Properties::parse(encoded).map_err(invalid)?;
        let (exchange, routing_key) = (exchange.as_bytes(), routing_key.as_bytes());
        let (mut published, mut position) = (Published::default(), None);
        self.enter(vhost)?;
        while !bodies.is_empty() {
            tokio::select! {
                biased;
                () = self.stopping() => return Err(stopping()),
                () = self.node.resources.admit() => {}
            }
            // Entered again, since the wait may have outlasted the vhost or the permission.
            let Entered { vhost, grant } = self.enter(vhost)?;
            let may_impersonate = matches!(&self.caller, Caller::User(user) if user.may_impersonate(&self.node.access));
            let (mut publisher, now) = (Publisher::new(vhost, grant, may_impersonate), self.node.clock().now());
            let mut routed = 0;
            while publisher.weight() < BATCH_BYTES
                && let Some(body) = bodies.split_off_first()
            {
                let message = Publish { exchange, routing_key, properties, encoded, body: Body::Borrowed(body) };
                match publisher.stage(&message, now)? {
                    Some(_) => routed += 1,
                    None => published.unroutable += 1,
                }
            }
            let committed = publisher.commit();
            let refused = routed.min(committed.refused.len() as u64);
            published.taken += routed - refused;
            published.refused += refused;
            position = committed.position.max(position);
            tokio::task::yield_now().await;
        }
        self.committed(position).await.map(|()| published)
    }

    fn check_sizes(&self, messages: &Outgoing, properties: usize) -> Result<()> {
        check_short_string("the exchange's name", messages.exchange)?;
        check_short_string("the routing key", messages.routing_key)?;
        let config = &self.node.config;
        if properties + HEADER_FRAME_OVERHEAD > config.frame_max as usize {
            return Err(invalid(format!(
                "properties of {properties} bytes do not fit frame_max, {}",
                config.frame_max
            )));
        }
        match messages.bodies.iter().map(Bytes::len).find(|size| *size as u64 > config.max_message_size) {
            Some(size) => Err(invalid(format!(
                "a message of {size} bytes is larger than max_message_size, {}",
                config.max_message_size
            ))),
            None => Ok(()),
        }
    }
}

/// Refuses a property that is longer than AMQP can carry.
fn encode(properties: &Properties) -> Result<Vec<u8>> {
    for (name, text) in [
        ("content_type", properties.content_type),
        ("content_encoding", properties.content_encoding),
        ("correlation_id", properties.correlation_id),
        ("reply_to", properties.reply_to),
        ("expiration", properties.expiration),
        ("message_id", properties.message_id),
        ("type", properties.kind),
        ("user_id", properties.user_id),
        ("app_id", properties.app_id),
        ("cluster_id", properties.cluster_id),
    ] {
        check_short_string(name, &String::from_utf8_lossy(text.unwrap_or_default()))?;
    }
    let mut encoded = Vec::new();
    properties.write(&mut encoded);
    Ok(encoded)
}
