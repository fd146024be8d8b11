//! Connections, channels and consumers.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use axum::http::HeaderMap;
use serde_json::{Value, json};

use super::done;
use crate::admin::ClientFilter;
use crate::http::call::{Call, Tag};
use crate::http::error::{Refusal, Reply, Result};
use crate::http::listing::{self, Row};
use crate::node::clients::{ChannelInfo, Client};

/// A connection, or one of its channels.
pub struct ClientRow<'a> {
    call: &'a Call,
    name: String,
    pub client: Arc<Client>,
    channel: Option<(u16, Arc<ChannelInfo>)>,
}

impl<'a> ClientRow<'a> {
    /// Oldest first.
    pub fn connections(call: &'a Call) -> Result<Vec<Self>> {
        Ok(call.clients()?.into_iter().map(|client| Self::of(call, client)).collect())
    }

    pub fn all_channels(call: &'a Call) -> Result<Vec<Self>> {
        Ok(Self::connections(call)?.iter().flat_map(Self::channels).collect())
    }

    fn of(call: &'a Call, client: Arc<Client>) -> Self {
        Self { call, name: client.name(), client, channel: None }
    }

    pub fn channels(&self) -> Vec<Self> {
        let row = |(number, info)| {
            let name = format!("{} ({number})", self.name);
            Self { call: self.call, name, client: self.client.clone(), channel: Some((number, info)) }
        };
        let channels = self.client.channels.lock().clone();
        channels.into_iter().map(row).collect()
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

    fn describe_channel(&self, number: u16, info: &ChannelInfo) -> Value {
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
            Some((number, info)) => self.describe_channel(*number, info),
        }
    }
}

fn describe_consumers(call: &Call, client: &Client, number: u16, info: &ChannelInfo, only: Option<&str>) -> Vec<Value> {
    let (profile, peer, consumers) = (&client.profile, client.profile.ends.peer, info.consumers.lock());
    let wanted = consumers.iter().filter(|(_, consumer)| only.is_none_or(|queue| queue == consumer.queue));
    let wanted: Vec<_> = wanted.map(|(tag, consumer)| (tag.clone(), consumer.clone())).collect();
    drop(consumers);
    let described = wanted.into_iter().map(|(tag, consumer)| {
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
                "name": format!("{} ({number})", client.name()),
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
    let mut consumers = Vec::new();
    for vhost in call.vhosts()? {
        for client in call.admin.clients(ClientFilter { vhost: Some(&vhost.name), ..ClientFilter::default() }) {
            let channels = client.channels.lock().clone();
            for (number, info) in channels {
                consumers.extend(describe_consumers(call, &client, number, &info, queue));
            }
        }
    }
    Ok(consumers)
}

fn find<'a>(call: &Call, rows: Vec<ClientRow<'a>>) -> Result<ClientRow<'a>> {
    rows.into_iter().find(|row| row.name == call.names.name).ok_or_else(Refusal::not_found)
}

pub fn connections(call: &Call) -> Reply {
    listing::list(ClientRow::connections(call)?, &call.query)
}

pub fn connection(call: &Call) -> Reply {
    listing::one(&find(call, ClientRow::connections(call)?)?, &call.query)
}

pub fn channels(call: &Call) -> Reply {
    listing::list(ClientRow::all_channels(call)?, &call.query)
}

pub fn channels_of_connection(call: &Call) -> Reply {
    listing::list(find(call, ClientRow::connections(call)?)?.channels(), &call.query)
}

pub fn channel(call: &Call) -> Reply {
    let row = find(call, ClientRow::all_channels(call)?)?;
    let mut channel = row.whole();
    if let Some((number, info)) = &row.channel {
        channel["consumer_details"] = describe_consumers(call, &row.client, *number, info, None).into();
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
    let close = move |call: Call| {
        let client = find(&call, ClientRow::connections(&call)?)?.client;
        if !may_close(&call, &client) {
            return Err(Refusal::not_allowed("only an administrator may close another user's connection"));
        }
        let reason = headers.get("x-reason").map(|reason| String::from_utf8_lossy(reason.as_bytes()));
        let filter = ClientFilter { id: Some(client.id), ..ClientFilter::default() };
        call.admin.close_clients(filter, 1, reason.as_deref().unwrap_or("Closed via management plugin"))?;
        done()
    };
    call.read(close).await
}
