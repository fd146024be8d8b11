//! Connections, channels and consumers.

use axum::http::HeaderMap;
use serde_json::{Value, json};

use super::done;
use super::traffic::{self, with_rates};
use crate::admin::{ChannelRow, ClientFilter, ConnectionRow, ConsumerRow, Counted};
use crate::http::call::Call;
use crate::http::error::{Refusal, Reply, Result};
use crate::http::listing::{self, Row, Shown, shown};
use crate::http::tag::Tag;

impl Row for Shown<'_, ConnectionRow> {
    fn name(&self) -> &str {
        &self.row.name
    }

    fn whole(&self) -> Value {
        let (row, profile) = (&self.row, self.row.profile());
        let (counted, counts) = (Counted::Connection(row.id), row.traffic());
        let mut connection = json!({
            "name": row.name,
            "node": self.call.admin.setup().node_name,
            "vhost": profile.vhost,
            "user": profile.user,
            "user_provided_name": row.property("connection_name"),
            "state": row.state.name(),
            "type": "network",
            "protocol": "AMQP 0-9-1",
            "auth_mechanism": profile.mechanism,
            "ssl": profile.ends.tls,
            "ssl_protocol": row.tls().map(|tls| &tls.protocol).filter(|text| !text.is_empty()),
            "ssl_key_exchange": row.tls().map(|tls| &tls.key_exchange).filter(|text| !text.is_empty()),
            "ssl_cipher": row.tls().map(|tls| &tls.cipher).filter(|text| !text.is_empty()),
            "peer_cert_subject": row.tls().map(|tls| &tls.peer_subject).filter(|text| !text.is_empty()),
            "peer_cert_issuer": row.tls().map(|tls| &tls.peer_issuer).filter(|text| !text.is_empty()),
            "peer_cert_validity": row.tls().map(|tls| &tls.peer_validity).filter(|text| !text.is_empty()),
            "host": profile.ends.local.ip(),
            "port": profile.ends.local.port(),
            "peer_host": profile.ends.peer.ip(),
            "peer_port": profile.ends.peer.port(),
            "channels": row.channel_count,
            "channel_max": profile.channel_max,
            "frame_max": profile.frame_max,
            "timeout": profile.heartbeat_seconds,
            "connected_at": profile.connected_at_unix_ms,
            "message_stats": with_rates(self.call, &counted, &counts, traffic::OF_CLIENTS),
            "client_properties": profile.properties.to_json(),
        });
        traffic::extend(&mut connection, with_rates(self.call, &counted, &counts, traffic::BYTES));
        connection
    }
}

impl Row for Shown<'_, ChannelRow> {
    fn name(&self) -> &str {
        &self.row.name
    }

    fn whole(&self) -> Value {
        let (row, connection) = (&self.row, &self.row.connection);
        let (profile, peer) = (connection.profile(), connection.profile().ends.peer);
        let counted = Counted::Channel(connection.id, row.number);
        json!({
            "name": row.name,
            "node": self.call.admin.setup().node_name,
            "number": row.number,
            "vhost": profile.vhost,
            "user": profile.user,
            "state": connection.state.name(),
            "confirm": row.confirm,
            "transactional": row.transactional,
            "prefetch_count": row.prefetch,
            "consumer_count": row.consumer_count,
            "messages_unacknowledged": row.unacknowledged,
            "messages_unconfirmed": row.unconfirmed,
            "messages_uncommitted": row.uncommitted_messages,
            "acks_uncommitted": row.uncommitted_acks,
            "message_stats": with_rates(self.call, &counted, &row.traffic(), traffic::OF_CLIENTS),
            "connection_details": {"name": connection.name, "peer_host": peer.ip(), "peer_port": peer.port()},
        })
    }
}

impl Row for Shown<'_, ConsumerRow> {
    fn name(&self) -> &str {
        &self.row.tag
    }

    fn whole(&self) -> Value {
        let (row, channel) = (&self.row, &self.row.channel);
        let (profile, peer) = (channel.connection.profile(), channel.connection.profile().ends.peer);
        json!({
            "consumer_tag": row.tag,
            "queue": {"name": row.queue(), "vhost": profile.vhost},
            "ack_required": row.ack_required,
            "exclusive": row.exclusive,
            "active": row.active,
            "activity_status": row.activity(),
            "consumer_timeout": self.call.admin.consumer_timeout(row).map_or(0, |timeout| timeout.as_millis() as u64),
            "prefetch_count": row.prefetch,
            "arguments": row.arguments().to_json(),
            "channel_details": {
                "name": channel.name,
                "number": channel.number,
                "node": self.call.admin.setup().node_name,
                "user": profile.user,
                "connection_name": channel.connection.name,
                "peer_host": peer.ip(),
                "peer_port": peer.port(),
            },
        })
    }
}

pub fn consumer_details(call: &Call, consumers: Vec<ConsumerRow>) -> Value {
    shown(call, consumers).iter().map(Row::whole).collect()
}

pub fn all_connections(call: &Call) -> Result<Vec<Shown<'_, ConnectionRow>>> {
    Ok(shown(call, call.admin.list_connections(call.clients()?)))
}

pub fn all_channels(call: &Call) -> Result<Vec<Shown<'_, ChannelRow>>> {
    Ok(shown(call, call.admin.list_channels(call.clients()?)))
}

fn find(call: &Call) -> Result<Shown<'_, ConnectionRow>> {
    listing::named(all_connections(call)?, &call.names.name)
}

pub fn connections(call: &Call) -> Reply {
    listing::list(all_connections(call)?, &call.query)
}

pub fn connections_of_user(call: &Call) -> Reply {
    let mut connections = all_connections(call)?;
    connections.retain(|shown| shown.row.profile().user == call.names.user);
    listing::list(connections, &call.query)
}

pub fn connection(call: &Call) -> Reply {
    listing::one(&find(call)?, &call.query)
}

pub fn channels(call: &Call) -> Reply {
    listing::list(all_channels(call)?, &call.query)
}

pub fn channels_of_connection(call: &Call) -> Reply {
    listing::list(shown(call, find(call)?.row.channels()), &call.query)
}

pub fn channel(call: &Call) -> Reply {
    let found = listing::named(all_channels(call)?, &call.names.name)?;
    let mut channel = found.whole();
    channel["consumer_details"] = consumer_details(call, found.row.consumers(None));
    listing::one(&channel, &call.query)
}

/// Whoever sees a vhost sees its consumers, as in RabbitMQ.
pub fn consumers(call: &Call) -> Reply {
    listing::list(shown(call, call.admin.list_consumers(&call.scope()?, None)), &call.query)
}

pub fn may_close(call: &Call, user: &str) -> bool {
    call.has(Tag::Administrator) || user == call.user.name
}

pub async fn close(call: Call, headers: HeaderMap) -> Reply {
    let close = move |call: &Call| {
        let connection = find(call)?.row;
        close_picked(call, &connection.profile().user, Some(connection.id), &headers)
    };
    call.read(close).await
}

pub async fn close_all_of_user(call: Call, headers: HeaderMap) -> Reply {
    call.read(move |call| close_picked(call, &call.names.user, None, &headers)).await
}

/// Closes one of a user's connections, or with no `id` all of them.
fn close_picked(call: &Call, user: &str, id: Option<u64>, headers: &HeaderMap) -> Reply {
    if !may_close(call, user) {
        return Err(Refusal::not_allowed("only an administrator may close another user's connection"));
    }
    let reason = headers.get("x-reason").map(|reason| String::from_utf8_lossy(reason.as_bytes()));
    let filter = ClientFilter { id, vhost: None, user: Some(user) };
    call.admin.close_clients(filter, usize::MAX, reason.as_deref().unwrap_or("Closed via management plugin"))?;
    done()
}
