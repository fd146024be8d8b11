//! Connections, channels and consumers.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use axum::http::HeaderMap;
use serde_json::{Value, json};

use super::done;
use crate::admin::{ClientFilter, OpenChannel};
use crate::http::call::Call;
use crate::http::error::{Refusal, Reply, Result};
use crate::http::listing::{self, Row};
use crate::http::path::given;
use crate::http::tag::Tag;
use crate::node::clients::Client;

/// A connection, or one of its channels.
pub struct ClientRow<'a> {
    call: &'a Call,
    name: String,
    pub client: Arc<Client>,
    channel: Option<OpenChannel>,
}

impl<'a> ClientRow<'a> {
    /// Oldest first.
    pub fn connections(call: &'a Call) -> Result<Vec<Self>> {
        Ok(call
            .clients()?
            .into_iter()
            .map(|client| Self { call, name: client.name(), client, channel: None })
            .collect())
    }

    pub fn all_channels(call: &'a Call) -> Result<Vec<Self>> {
        Ok(Self::connections(call)?.iter().flat_map(Self::channels).collect())
    }

    pub fn channels(&self) -> Vec<Self> {
        let row = |channel: OpenChannel| Self {
            call: self.call,
            name: channel.name(),
            client: self.client.clone(),
            channel: Some(channel),
        };
        OpenChannel::all_of(self.client.clone()).map(row).collect()
    }

    fn describe_connection(&self) -> Value {
        let (client, profile, admin) = (&self.client, &self.client.profile, &self.call.admin);
        json!({
            "name": self.name,
            "node": admin.setup().node_name,
            "vhost": profile.vhost,
            "user": profile.user,
            "user_provided_name": profile.properties.get("connection_name").and_then(|name| name.as_str()),
            "state": admin.client_state(client),
            "type": "network",
            "protocol": "AMQP 0-9-1",
            "auth_mechanism": profile.mechanism,
            "ssl": profile.ends.tls,
            "host": profile.ends.local.ip(),
            "port": profile.ends.local.port(),
            "peer_host": profile.ends.peer.ip(),
            "peer_port": profile.ends.peer.port(),
            "channels": client.channels.lock().len(),
            "channel_max": profile.channel_max,
            "frame_max": profile.frame_max,
            "timeout": profile.heartbeat_seconds,
            "connected_at": profile.connected_at_unix_ms,
            "recv_oct": client.received_bytes.load(Relaxed),
            "send_oct": client.sent_bytes.load(Relaxed),
            "client_properties": profile.properties.to_json(),
        })
    }

    fn describe_channel(&self, OpenChannel { number, info, .. }: &OpenChannel) -> Value {
        let (profile, admin) = (&self.client.profile, &self.call.admin);
        let peer = profile.ends.peer;
        json!({
            "name": self.name,
            "node": admin.setup().node_name,
            "number": number,
            "vhost": profile.vhost,
            "user": profile.user,
            "state": admin.client_state(&self.client),
            "confirm": info.confirm.load(Relaxed),
            "transactional": info.transactional.load(Relaxed),
            "prefetch_count": info.prefetch.load(Relaxed),
            "consumer_count": info.consumers.lock().len(),
            "messages_unacknowledged": info.unacknowledged.load(Relaxed),
            "connection_details": {"name": self.client.name(), "peer_host": peer.ip(), "peer_port": peer.port()},
        })
    }
}

impl Row for ClientRow<'_> {
    fn name(&self) -> &str {
        &self.name
    }

    fn field(&self, key: &str) -> Option<Value> {
        self.whole().field(key)
    }

    fn whole(&self) -> Value {
        match &self.channel {
            None => self.describe_connection(),
            Some(channel) => self.describe_channel(channel),
        }
    }
}

fn describe_consumers(call: &Call, channel: &OpenChannel, queue: Option<&str>) -> Vec<Value> {
    let OpenChannel { client, number, .. } = channel;
    let (profile, peer) = (&client.profile, client.profile.ends.peer);
    let described = channel.consumers(queue).into_iter().map(|(tag, consumer)| {
        let active = consumer.active.load(Relaxed);
        json!({
            "consumer_tag": tag,
            "queue": {"name": consumer.queue, "vhost": profile.vhost},
            "ack_required": consumer.ack_required,
            "exclusive": consumer.exclusive,
            "active": active,
            "activity_status": if active { "up" } else { "waiting" },
            "prefetch_count": consumer.prefetch.load(Relaxed),
            "arguments": consumer.arguments.to_json(),
            "channel_details": {
                "name": channel.name(),
                "number": number,
                "node": call.admin.setup().node_name,
                "user": profile.user,
                "connection_name": client.name(),
                "peer_host": peer.ip(),
                "peer_port": peer.port(),
            },
        })
    });
    described.collect()
}

/// The consumers of one queue, or else of all. Whoever sees a vhost sees its consumers, as in RabbitMQ.
pub fn consumers_of(call: &Call, queue: Option<&str>) -> Result<Vec<Value>> {
    let vhosts: HashSet<_> = call.vhosts()?.iter().map(|vhost| vhost.name.clone()).collect();
    let channels = call.admin.channels(given(&call.names.vhost));
    let seen = channels.filter(|channel| vhosts.contains(&channel.client.profile.vhost));
    Ok(seen.flat_map(|channel| describe_consumers(call, &channel, queue)).collect())
}

fn find(call: &Call) -> Result<ClientRow<'_>> {
    listing::named(ClientRow::connections(call)?, &call.names.name)
}

pub fn connections(call: &Call) -> Reply {
    listing::list(ClientRow::connections(call)?, &call.query)
}

pub fn connection(call: &Call) -> Reply {
    listing::one(&find(call)?, &call.query)
}

pub fn channels(call: &Call) -> Reply {
    listing::list(ClientRow::all_channels(call)?, &call.query)
}

pub fn channels_of_connection(call: &Call) -> Reply {
    listing::list(find(call)?.channels(), &call.query)
}

pub fn channel(call: &Call) -> Reply {
    let row = listing::named(ClientRow::all_channels(call)?, &call.names.name)?;
    let mut channel = row.whole();
    if let Some(open) = &row.channel {
        channel["consumer_details"] = describe_consumers(call, open, None).into();
    }
    listing::one(&channel, &call.query)
}

pub fn consumers(call: &Call) -> Reply {
    listing::list(consumers_of(call, None)?, &call.query)
}

pub fn may_close(call: &Call, client: &Client) -> bool {
    call.has(Tag::Administrator) || client.profile.user == call.user.name
}

pub async fn close(call: Call, headers: HeaderMap) -> Reply {
    let close = move |call: &Call| {
        let client = find(call)?.client;
        if !may_close(call, &client) {
            return Err(Refusal::not_allowed("only an administrator may close another user's connection"));
        }
        let reason = headers.get("x-reason").map(|reason| String::from_utf8_lossy(reason.as_bytes()));
        let filter = ClientFilter { id: Some(client.id), ..ClientFilter::default() };
        call.admin.close_clients(filter, 1, reason.as_deref().unwrap_or("Closed via management plugin"))?;
        done()
    };
    call.read(close).await
}
