//! The health checks and enquiries of `rabbitmq-diagnostics`. A check that fails exits with 69.

use std::{
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    time::Duration,
};

use clap::Subcommand;
use leveret::{
    control::{
        endpoint::Endpoint,
        proto::{Empty, Listener, NodeStatus},
    },
    features::listener_protocol,
    tls::expiry_horizon,
};
use serde_json::json;
use tokio::{net::TcpStream, time::timeout};

use super::{
    examples,
    status::{Report, Unit},
};
use crate::{
    context::Context,
    error::{Error, Exit, Result},
    options::Options,
    output::Cell,
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Subcommand)]
#[command(rename_all = "snake_case", defer = true)]
pub enum Command {
    /// Check that the broker has started and is not stopping; its vhosts, definitions and queues run whenever it does
    #[command(
        visible_aliases = [
            "check_virtual_hosts",
            "check_if_metadata_store_is_initialized",
            "check_if_metadata_store_is_initialized_with_data",
        ],
        after_help = examples!["ctl -q check_running"],
    )]
    CheckRunning,

    /// Check that no memory or disk alarm blocks publishers
    #[command(visible_alias = "check_local_alarms", after_help = examples!["ctl -q check_alarms"])]
    CheckAlarms,

    /// Check that each of the broker's ports takes a TCP connection
    #[command(after_help = examples!["ctl -q check_port_connectivity"])]
    CheckPortConnectivity {
        /// Connect to this host, rather than to the address that each port listens on
        #[arg(short, long, value_name = "HOST")]
        address: Option<String>,
    },

    /// Check that the broker listens on a port
    #[command(after_help = examples!["ctl -q check_port_listener 5672"])]
    CheckPortListener {
        /// The port's number
        port: u16,
    },

    /// Check that the broker listens for a protocol
    #[command(after_help = examples!["ctl -q check_protocol_listener amqp"])]
    CheckProtocolListener {
        /// Such as amqp, amqps, http, https or prometheus
        protocol: String,
    },

    /// Check that no certificate which a listener sends expires soon
    #[command(after_help = examples!["ctl -q check_certificate_expiration --within 3 --unit months"])]
    CheckCertificateExpiration {
        /// How soon
        #[arg(long, value_name = "N", default_value_t = 1)]
        within: u32,
        /// days, weeks, months or years
        #[arg(long, default_value = "weeks")]
        unit: String,
    },

    /// Say whether the broker has started and is not stopping
    #[command(after_help = examples!["ctl is_running --formatter json"])]
    IsRunning,

    /// Say whether the broker is still starting; one that is opening its data answers once it has
    #[command(after_help = examples!["ctl is_booting"])]
    IsBooting,

    /// Show the alarms that are in effect
    #[command(after_help = examples!["ctl alarms"])]
    Alarms,

    /// Show where the broker listens
    #[command(after_help = examples!["ctl listeners"])]
    Listeners,

    /// Show what the broker's memory is used for
    #[command(after_help = examples!["ctl memory_breakdown --unit mb"])]
    MemoryBreakdown {
        /// Give every size in this unit; JSON is always in bytes
        #[arg(long, ignore_case = true)]
        unit: Option<Unit>,
    },

    /// Print the RabbitMQ version that the broker matches
    #[command(after_help = examples!["ctl -q server_version"])]
    ServerVersion,
}

impl Command {
    pub async fn run(self, ctx: &Context, options: &Options) -> Result {
        match self {
            Self::CheckRunning => check_running(ctx, "is fully booted and running").await,
            Self::IsRunning | Self::IsBooting => {
                let pong = ctx.client.node().ping(Empty {}).await?.into_inner();
                let state = if pong.ready { "is fully booted and running" } else { "is starting or stopping" };
                let (message, result) =
                    (format!("Node {} {state}", pong.node), pong.ready == matches!(self, Self::IsRunning));
                ctx.out.document(std::slice::from_ref(&message), &json!({"result": result, "message": message}))
            }
            Self::CheckAlarms => {
                let report = Report::fetch(ctx, None).await?;
                match report.alarms().as_slice() {
                    [] => passed(ctx, &report.status.node, "reported no alarms"),
                    alarms => Err(failed(alarms.join("; "))),
                }
            }
            Self::CheckPortConnectivity { address } => {
                let remote = match options.node.as_deref().map(str::parse) {
                    Some(Ok(Endpoint::Tcp { host, .. })) => Some(host),
                    _ => None,
                };
                check_ports(ctx, address.or(remote)).await
            }
            Self::CheckPortListener { port } => {
                check_listener(ctx, &format!("port {port}"), |listener| port != 0 && listener.port == u32::from(port))
                    .await
            }
            Self::CheckProtocolListener { protocol } => {
                let protocol = listener_protocol(&protocol);
                check_listener(ctx, &format!("protocol {protocol}"), |listener| listener.protocol == protocol).await
            }
            Self::CheckCertificateExpiration { within, unit } => check_certificates(ctx, within, &unit).await,
            Self::Alarms => {
                let report = Report::fetch(ctx, None).await?;
                let (node, mut lines) = (&report.status.node, report.alarms());
                let facts =
                    json!({"result": "ok", "node": node, "alarms": report.alarms_json(), "local": lines, "global": []});
                if lines.is_empty() {
                    lines.push(format!("Node {node} reported no alarms"));
                }
                ctx.out.document(&lines, &facts)
            }
            Self::Listeners => {
                let report = Report::fetch(ctx, None).await?;
                let facts = json!({"result": "ok", "node": report.status.node, "listeners": report.listeners_json()});
                ctx.out.document(&report.listeners(), &facts)
            }
            Self::MemoryBreakdown { unit } => {
                let report = Report::fetch(ctx, unit).await?;
                ctx.out.banner(format!("Reporting memory breakdown on node {}", report.status.node))?;
                ctx.out.document(&report.memory_breakdown(), &report.memory_json())
            }
            Self::ServerVersion => {
                let NodeStatus { node, rabbitmq_version: version, .. } = Report::fetch(ctx, None).await?.status;
                ctx.out.banner(format!("Asking node {node} for its RabbitMQ version"))?;
                ctx.out.document(std::slice::from_ref(&version), &json!({"result": "ok", "value": version}))
            }
        }
    }
}

fn failed(why: String) -> Error {
    Error::new(Exit::Unavailable, why)
}

/// `finding` completes "Node NAME ...".
fn passed(ctx: &Context, node: &str, finding: &str) -> Result {
    let message = format!("Node {node} {finding}");
    ctx.out.outcome(&message, &json!({"result": "ok", "node": node, "message": message}))
}

/// Passes with `finding`, which completes "Node NAME ...", if the broker has started and is not stopping.
pub async fn check_running(ctx: &Context, finding: &str) -> Result {
    let pong = ctx.client.node().ping(Empty {}).await?.into_inner();
    if pong.ready {
        passed(ctx, &pong.node, finding)
    } else {
        Err(failed(format!("node {} is starting or stopping", pong.node)))
    }
}

async fn check_listener(ctx: &Context, wanted: &str, is_wanted: impl Fn(&Listener) -> bool) -> Result {
    let NodeStatus { node, listeners, .. } = Report::fetch(ctx, None).await?.status;
    if listeners.iter().any(is_wanted) {
        return passed(ctx, &node, &format!("has a listener for {wanted}"));
    }
    let found: Vec<_> = on_ports(&listeners).map(|one| format!("{} on port {}", one.protocol, one.port)).collect();
    Err(failed(format!("node {node} has no listener for {wanted}; it has {}", found.join(", "))))
}

async fn check_certificates(ctx: &Context, within: u32, unit: &str) -> Result {
    let horizon = expiry_horizon(within, unit).map_err(|why| Error::new(Exit::Usage, why))?;
    let NodeStatus { node, listeners, .. } = Report::fetch(ctx, None).await?.status;
    let expiring: Vec<_> = listeners
        .iter()
        .filter_map(|listener| {
            let moment = listener.certificate_expires_at.filter(|millis| Duration::from_millis(*millis) < horizon)?;
            Some(format!("a certificate of port {} expires at {}", listener.port, Cell::Time(moment).readable()))
        })
        .collect();
    if !expiring.is_empty() {
        return Err(failed(expiring.join("; ")));
    }
    passed(ctx, &node, &format!("has no certificate that expires within {within} {unit}"))
}

fn on_ports(listeners: &[Listener]) -> impl Iterator<Item = &Listener> {
    listeners.iter().filter(|listener| listener.port != 0)
}

async fn check_ports(ctx: &Context, host: Option<String>) -> Result {
    let NodeStatus { node, listeners, .. } = Report::fetch(ctx, None).await?.status;
    let mut ports = Vec::new();
    for Listener { protocol, interface, port, .. } in on_ports(&listeners) {
        let host = host.clone().unwrap_or_else(|| local_address(interface));
        let attempt = timeout(CONNECT_TIMEOUT, TcpStream::connect((host.as_str(), *port as u16))).await;
        if let Err(error) = attempt.unwrap_or_else(|elapsed| Err(elapsed.into())) {
            return Err(failed(format!("cannot connect to port {port} ({protocol}) of {host}: {error}")));
        }
        ports.push(port.to_string());
    }
    passed(ctx, &node, &format!("took connections to ports {}", ports.join(", ")))
}

/// Where a program on the broker's machine reaches a listener that is bound to `interface`.
fn local_address(interface: &str) -> String {
    match interface.parse() {
        Ok(IpAddr::V4(Ipv4Addr::UNSPECIFIED)) => Ipv4Addr::LOCALHOST.to_string(),
        Ok(IpAddr::V6(Ipv6Addr::UNSPECIFIED)) => Ipv6Addr::LOCALHOST.to_string(),
        _ => interface.into(),
    }
}
