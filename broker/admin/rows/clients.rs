//! Connections, channels and consumers, as they are listed.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::Scope;
use crate::admin::{Admin, ClientFilter};
use crate::node::clients::{ChannelInfo, Client, ConsumerInfo, Profile};
use crate::tls::TlsSession;
use crate::traffic::Traffic;
use crate::wire::Table;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ClientState {
    Running,
    /// An alarm is on, so its next publish will block it.
    Blocking,
    Blocked,
}

impl ClientState {
    pub fn name(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Blocking => "blocking",
            Self::Blocked => "blocked",
        }
    }
}

#[derive(Clone)]
pub struct ConnectionRow {
    /// Never reused while the broker runs.
    pub id: u64,
    /// `PEER:PORT -> HOST:PORT`.
    pub name: Arc<str>,
    pub state: ClientState,
    pub channel_count: u64,
    pub received_bytes: u64,
    pub sent_bytes: u64,
    client: Arc<Client>,
}

#[derive(Clone)]
pub struct ChannelRow {
    pub connection: ConnectionRow,
    pub number: u16,
    /// The connection's name, then ` (NUMBER)`.
    pub name: Arc<str>,
    pub confirm: bool,
    pub transactional: bool,
    pub prefetch: u16,
    pub consumer_count: u64,
    pub unacknowledged: u64,
    /// Publishes whose confirms wait for the disk.
    pub unconfirmed: u64,
    /// Publishes and acknowledgements that wait for `tx.commit`.
    pub uncommitted_messages: u64,
    pub uncommitted_acks: u64,
    info: Arc<ChannelInfo>,
}

pub struct ConsumerRow {
    pub channel: ChannelRow,
    pub tag: Arc<str>,
    pub ack_required: bool,
    pub exclusive: bool,
    pub prefetch: u16,
    /// False while it waits its turn on a single-active-consumer queue.
    pub active: bool,
    info: Arc<ConsumerInfo>,
}

impl ConnectionRow {
    fn of(client: Arc<Client>, under_alarm: bool) -> Self {
        let state = match under_alarm {
            false => ClientState::Running,
            true if client.blocked.load(Relaxed) => ClientState::Blocked,
            true => ClientState::Blocking,
        };
        let channel_count = client.channels.lock().len() as u64;
        let (received_bytes, sent_bytes) = (client.received_bytes.load(Relaxed), client.sent_bytes.load(Relaxed));
        Self { id: client.id, name: client.name().into(), state, channel_count, received_bytes, sent_bytes, client }
    }

    /// What the handshake settled.
    pub fn profile(&self) -> &Profile {
        &self.client.profile
    }

    pub fn tls(&self) -> Option<&TlsSession> {
        self.client.tls.get().map(Box::as_ref)
    }

    /// One of the client's properties, such as `connection_name` or `product`, if it is text.
    pub fn property(&self, name: &str) -> Option<&str> {
        self.profile().properties.get(name)?.as_str()
    }

    /// Of all its channels, closed ones too, and its bytes.
    pub fn traffic(&self) -> Traffic {
        self.client.usage().traffic
    }

    /// By number.
    pub fn channels(&self) -> Vec<ChannelRow> {
        let open = self.client.channels.lock().clone();
        open.into_iter().map(|(number, info)| ChannelRow::of(self, number, info)).collect()
    }
}

impl ChannelRow {
    fn of(connection: &ConnectionRow, number: u16, info: Arc<ChannelInfo>) -> Self {
        let consumer_count = info.consumers.lock().len() as u64;
        Self {
            connection: connection.clone(),
            number,
            name: format!("{} ({number})", connection.name).into(),
            confirm: info.confirm.load(Relaxed),
            transactional: info.transactional.load(Relaxed),
            prefetch: info.prefetch.load(Relaxed),
            consumer_count,
            unacknowledged: info.unacknowledged.load(Relaxed),
            unconfirmed: info.unconfirmed.load(Relaxed),
            uncommitted_messages: info.uncommitted_messages.load(Relaxed),
            uncommitted_acks: info.uncommitted_acks.load(Relaxed),
            info,
        }
    }

    pub fn traffic(&self) -> Traffic {
        self.info.traffic.read()
    }

    /// Those of one queue, or else all, by tag.
    pub fn consumers(&self, queue: Option<&str>) -> Vec<ConsumerRow> {
        let consumers = self.info.consumers.lock();
        let wanted = consumers.iter().filter(|(_, info)| queue.is_none_or(|name| name == info.queue));
        let row = |(tag, info): (&Arc<str>, &Arc<ConsumerInfo>)| ConsumerRow {
            channel: self.clone(),
            tag: tag.clone(),
            ack_required: info.ack_required,
            exclusive: info.exclusive,
            prefetch: info.prefetch.load(Relaxed),
            active: info.active.load(Relaxed),
            info: info.clone(),
        };
        wanted.map(row).collect()
    }
}

impl ConsumerRow {
    /// As RabbitMQ words it.
    pub fn activity(&self) -> &'static str {
        if self.active { "up" } else { "waiting" }
    }

    pub fn queue(&self) -> &str {
        &self.info.queue
    }

    pub fn arguments(&self) -> &Table {
        &self.info.arguments
    }
}

impl Admin {
    /// Oldest first.
    pub fn list_connections(&self, filter: ClientFilter) -> Vec<ConnectionRow> {
        let under_alarm = !self.alarms().is_empty();
        self.clients(filter).into_iter().map(|client| ConnectionRow::of(client, under_alarm)).collect()
    }

    pub fn list_channels(&self, filter: ClientFilter) -> Vec<ChannelRow> {
        self.list_connections(filter).iter().flat_map(ConnectionRow::channels).collect()
    }

    /// How long the consumer may hold a delivery: by its own argument, or else its queue's setting or the broker's.
    pub fn consumer_timeout(&self, row: &ConsumerRow) -> Option<Duration> {
        let own = row.arguments().get("x-consumer-timeout").and_then(|millis| millis.as_i64()?.try_into().ok());
        let of_queue = || {
            let vhost = self.node.vhost(&row.channel.connection.profile().vhost)?;
            let topology = vhost.topology();
            topology.settings_of(&topology.router.queue(row.queue())?.spec).consumer_timeout
        };
        own.map(Duration::from_millis).or_else(of_queue).or(self.node.config.consumer_timeout)
    }

    /// Those of the queues with this name, or else of all.
    pub fn list_consumers(&self, scope: &Scope, queue: Option<&str>) -> Vec<ConsumerRow> {
        let connections = self.list_connections(ClientFilter::default());
        let in_scope = connections.iter().filter(|connection| scope.contains(&connection.profile().vhost));
        in_scope.flat_map(ConnectionRow::channels).flat_map(|channel| channel.consumers(queue)).collect()
    }
}
