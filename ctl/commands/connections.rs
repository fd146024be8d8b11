//! Connections, channels and consumers.

use std::time::Duration;

use clap::Subcommand;
use leveret::control::proto::{Channel, CloseConnectionsRequest, Connection, Consumer, Empty, Reason};
use serde_json::json;

use super::{examples, refusal::Refusal};
use crate::{
    client::collect,
    context::Context,
    error::Result,
    listing::{Column, Columns, Reach, Row},
    output::{Cell, counted},
};

#[derive(Subcommand)]
#[command(rename_all = "snake_case", defer = true)]
pub enum Command {
    /// List the connections of every vhost
    #[command(after_help = examples!["ctl list_connections pid user vhost state"])]
    ListConnections(Columns<Connection>),

    /// List the channels of every vhost
    #[command(after_help = examples!["ctl list_channels name prefetch_count messages_unacknowledged"])]
    ListChannels(Columns<Channel>),

    /// List consumers
    #[command(after_help = examples!["ctl list_consumers queue_name consumer_tag"])]
    ListConsumers {
        #[command(flatten)]
        columns: Columns<Consumer>,
        #[command(flatten)]
        reach: Reach,
    },

    /// Close a connection; its unacknowledged messages are requeued
    #[command(after_help = examples!["ctl close_connection '<leveret.17.0>' 'stuck worker'"])]
    CloseConnection {
        /// From `list_connections pid`
        #[arg(value_parser = parse_pid)]
        pid: u64,
        /// What the client is told
        explanation: String,
    },

    /// Close a vhost's connections
    #[command(after_help = examples!["ctl close_all_connections -p shop --limit 10 rebalancing"])]
    CloseAllConnections {
        /// What the clients are told
        explanation: String,
        /// Close those of every vhost
        #[arg(long)]
        global: bool,
        /// Close no more than this many; 0 means all
        #[arg(long, value_name = "N")]
        limit: Option<u64>,
        /// Pause between one and the next
        #[arg(long = "per-connection-delay", value_name = "MILLISECONDS")]
        delay: Option<u64>,
    },

    /// Close a user's connections in every vhost
    #[command(after_help = examples!["ctl close_all_user_connections shop-app 'password changed'"])]
    CloseAllUserConnections {
        /// Whose connections to close
        user: String,
        /// What the clients are told
        explanation: String,
    },
}

/// Shaped like the Erlang process ids that scripts expect. Channel 0 is the connection itself.
pub fn pid(connection: u64, channel: u32) -> Cell {
    Cell::Text(format!("<leveret.{connection}.{channel}>"))
}

fn parse_pid(text: &str) -> std::result::Result<u64, &'static str> {
    let id = text.trim_matches(['<', '>']).strip_prefix("leveret.").and_then(|rest| rest.strip_suffix(".0"));
    id.unwrap_or(text).parse().map_err(|_| "expected a pid from `ctl list_connections pid`")
}

impl Row for Connection {
    const COLUMNS: &[Column<Self>] = &[
        ("pid", |c| pid(c.id, 0)),
        ("name", |c| (&c.name).into()),
        ("user", |c| (&c.user).into()),
        ("vhost", |c| (&c.vhost).into()),
        ("state", |c| (&c.state).into()),
        ("peer_host", |c| Cell::Address(c.peer_host.clone())),
        ("peer_port", |c| c.peer_port.into()),
        ("host", |c| Cell::Address(c.host.clone())),
        ("port", |c| c.port.into()),
        ("ssl", |c| c.tls.into()),
        ("ssl_protocol", |c| (&c.ssl_protocol).into()),
        ("ssl_key_exchange", |c| (&c.ssl_key_exchange).into()),
        ("ssl_cipher", |c| (&c.ssl_cipher).into()),
        ("peer_cert_subject", |c| (&c.peer_cert_subject).into()),
        ("peer_cert_issuer", |c| (&c.peer_cert_issuer).into()),
        ("peer_cert_validity", |c| (&c.peer_cert_validity).into()),
        // Every cipher that the broker offers authenticates its own data.
        ("ssl_hash", |c| if c.tls { "aead" } else { "" }.into()),
        ("protocol", |_| Cell::Tuple(&[0, 9, 1])),
        ("auth_mechanism", |c| (&c.auth_mechanism).into()),
        ("channels", |c| c.channels.into()),
        ("timeout", |c| c.heartbeat_seconds.into()),
        ("frame_max", |c| c.frame_max.into()),
        ("channel_max", |c| c.channel_max.into()),
        ("connected_at", |c| Cell::Time(c.connected_at)),
        ("client_properties", |c| Cell::Fields(c.client_properties.clone())),
        ("recv_oct", |c| Cell::Bytes(c.received_bytes)),
        ("send_oct", |c| Cell::Bytes(c.sent_bytes)),
    ];
    const DEFAULT: &[&str] = &["user", "peer_host", "peer_port", "state"];

    fn key(&self) -> impl Ord {
        self.id
    }
}

impl Row for Channel {
    const COLUMNS: &[Column<Self>] = &[
        ("pid", |c| pid(c.connection_id, c.number)),
        ("connection", |c| pid(c.connection_id, 0)),
        ("name", |c| (&c.name).into()),
        ("number", |c| c.number.into()),
        ("user", |c| (&c.user).into()),
        ("vhost", |c| (&c.vhost).into()),
        ("confirm", |c| c.confirm.into()),
        ("transactional", |c| c.transactional.into()),
        ("prefetch_count", |c| c.prefetch_count.into()),
        ("consumer_count", |c| c.consumer_count.into()),
        ("messages_unacknowledged", |c| c.messages_unacknowledged.into()),
        ("messages_unconfirmed", |c| c.messages_unconfirmed.into()),
        ("messages_uncommitted", |c| c.messages_uncommitted.into()),
        ("acks_uncommitted", |c| c.acks_uncommitted.into()),
    ];
    const DEFAULT: &[&str] = &["pid", "user", "consumer_count", "messages_unacknowledged"];

    fn key(&self) -> impl Ord {
        (self.connection_id, self.number)
    }
}

impl Row for Consumer {
    const COLUMNS: &[Column<Self>] = &[
        ("queue_name", |c| (&c.queue).into()),
        ("channel_pid", |c| pid(c.connection_id, c.channel_number)),
        ("consumer_tag", |c| (&c.tag).into()),
        ("ack_required", |c| c.ack_required.into()),
        ("prefetch_count", |c| c.prefetch_count.into()),
        ("active", |c| c.active.into()),
        ("activity_status", |c| (&c.activity_status).into()),
        ("exclusive", |c| c.exclusive.into()),
        ("arguments", |c| Cell::Fields(c.arguments.clone())),
        ("vhost", |c| (&c.vhost).into()),
    ];
    const DEFAULT: &[&str] =
        &["queue_name", "channel_pid", "consumer_tag", "ack_required", "prefetch_count", "active", "arguments"];

    fn key(&self) -> impl Ord {
        (&self.vhost, &self.queue, self.connection_id, &self.tag)
    }
}

impl Command {
    pub async fn run(self, ctx: &Context) -> Result {
        let mut node = ctx.client.node();
        let closed = match self {
            Self::ListConnections(columns) => {
                ctx.out.banner("Listing connections")?;
                return columns.view().print(ctx.out, connections(ctx).await?);
            }
            Self::ListChannels(columns) => {
                ctx.out.banner("Listing channels")?;
                let rows = collect(node.list_channels(Empty {}).await, |batch| batch.rows).await?;
                return columns.view().print(ctx.out, rows);
            }
            Self::ListConsumers { columns, reach } => {
                reach.announce(ctx, "consumers")?;
                let rows = collect(node.list_consumers(reach.scope(ctx)).await, |batch| batch.rows).await;
                return reach.print(ctx, &columns, rows).await;
            }
            Self::CloseConnection { pid: id, explanation } => {
                ctx.out.banner(format!("Closing connection {}", pid(id, 0).exact()))?;
                close(ctx, CloseConnectionsRequest { id: Some(id), explanation, ..Default::default() }).await?
            }
            Self::CloseAllUserConnections { user, explanation } => {
                ctx.out.banner(format!("Closing the connections of user \"{user}\""))?;
                close(ctx, CloseConnectionsRequest { user: Some(user), explanation, ..Default::default() }).await?
            }
            Self::CloseAllConnections { explanation, global, limit, delay } => {
                let vhost = (!global).then(|| ctx.vhost.clone());
                let place = vhost.as_ref().map_or("all vhosts".into(), |vhost| format!("vhost {vhost}"));
                ctx.out.banner(format!("Closing connections in {place}"))?;
                let limit = limit.filter(|&limit| limit > 0);
                let request = CloseConnectionsRequest { vhost, limit, explanation, ..Default::default() };
                match delay {
                    Some(delay) => close_one_by_one(ctx, request, Duration::from_millis(delay)).await?,
                    None => close(ctx, request).await?,
                }
            }
        };
        ctx.out.outcome(format!("Closed {}", counted(closed, "connection")), &json!({"connections": closed}))
    }
}

async fn connections(ctx: &Context) -> Result<Vec<Connection>> {
    collect(ctx.client.node().list_connections(Empty {}).await, |batch| batch.rows).await
}

async fn close(ctx: &Context, request: CloseConnectionsRequest) -> Result<u64> {
    let reply = ctx.client.node().close_connections(request).await.tolerate(Reason::NoSuchConnection)?;
    Ok(reply.map_or(0, |reply| reply.into_inner().count))
}

/// Covers only those open at the start, so that clients which reconnect are left alone.
async fn close_one_by_one(ctx: &Context, request: CloseConnectionsRequest, pause: Duration) -> Result<u64> {
    let mut open = connections(ctx).await?;
    open.retain(|connection| request.vhost.as_ref().is_none_or(|vhost| *vhost == connection.vhost));
    let mut closed = 0;
    for connection in open.iter().take(request.limit.map_or(usize::MAX, |limit| limit as usize)) {
        if closed > 0 {
            tokio::time::sleep(pause).await;
        }
        closed += close(ctx, CloseConnectionsRequest { id: Some(connection.id), ..request.clone() }).await?;
    }
    Ok(closed)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_listed_pid_parses_back_and_a_channels_does_not() {
        assert_eq!([&pid(17, 0).exact(), "leveret.17.0", "17"].map(parse_pid), [Ok(17); 3]);
        assert!(parse_pid(&pid(17, 10).exact()).is_err());
    }
}
