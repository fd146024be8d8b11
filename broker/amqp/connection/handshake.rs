//! From the protocol header to `connection.open`.

use std::sync::Arc;

use crate::access::{Grant, User};
use crate::amqp::output::Output;
use crate::amqp::session::Capabilities;
use crate::node::Node;
use crate::node::clients::{Client, ConnectionLimits, Ends, Profile};
use crate::product::{PRODUCT_NAME, PRODUCT_VERSION, RABBITMQ_VERSION};
use crate::vhost::VHost;
use crate::wire::frame::MIN_FRAME_MAX;
use crate::wire::{AmqpError, LongStr, Method, Table, TableRef, Value};

const CAPABILITIES: [&str; 9] = [
    "publisher_confirms",
    "exchange_exchange_bindings",
    "basic.nack",
    "consumer_cancel_notify",
    "connection.blocked",
    "consumer_priorities",
    "authentication_failure_close",
    "per_consumer_qos",
    "direct_reply_to",
];

/// The largest frame before tuning. Tokens sent as passwords can be long.
pub const EARLY_FRAME_MAX: u32 = 16 << 10;

#[derive(Default)]
pub enum Handshake {
    #[default]
    Greeted,
    LoggedIn(Login),
    Tuned(Login, Tuning),
}

pub struct Login {
    user: Arc<User>,
    mechanism: &'static str,
    properties: Table,
}

#[derive(Clone, Copy)]
pub struct Tuning {
    channel_max: u16,
    frame_max: u32,
    heartbeat: u16,
}

pub struct Opened {
    pub client: Arc<Client>,
    pub vhost: Arc<VHost>,
    pub grant: Arc<Grant>,
}

pub struct Refusal {
    /// For the log.
    pub cause: String,
    /// Without one the broker just hangs up, as RabbitMQ does.
    pub reply: Option<AmqpError>,
}

impl From<AmqpError> for Refusal {
    fn from(error: AmqpError) -> Self {
        Self { cause: error.text.clone(), reply: Some(error) }
    }
}

fn hang_up(cause: String) -> Refusal {
    Refusal { cause, reply: None }
}

pub fn greet(node: &Node, output: &mut Output) {
    let mut properties = Table::from_iter([
        ("product", PRODUCT_NAME),
        ("version", RABBITMQ_VERSION),
        ("product_name", PRODUCT_NAME),
        ("product_version", PRODUCT_VERSION),
        ("platform", "Rust"),
        ("cluster_name", &node.cluster_name.lock()),
    ]);
    properties.insert("capabilities", Value::Table(CAPABILITIES.map(|name| (name, true)).into_iter().collect()));
    let properties = properties.to_bytes();
    let start = Method::ConnectionStart {
        version_major: 0,
        version_minor: 9,
        server_properties: TableRef::trusted(&properties),
        mechanisms: LongStr(b"PLAIN AMQPLAIN"),
        locales: LongStr(b"en_US"),
    };
    output.method(0, start);
}

/// The mechanism's name, the user and the password.
fn credentials<'a>(mechanism: &str, response: &'a [u8]) -> Option<(&'static str, &'a [u8], &'a [u8])> {
    match mechanism {
        "PLAIN" => {
            let mut parts = response.splitn(3, |byte| *byte == 0).skip(1);
            Some(("PLAIN", parts.next()?, parts.next()?))
        }
        "AMQPLAIN" => {
            let fields = TableRef::parse(response).ok()?;
            Some(("AMQPLAIN", fields.get("LOGIN")?.as_bytes()?, fields.get("PASSWORD")?.as_bytes()?))
        }
        _ => None,
    }
}

impl Handshake {
    /// Takes the client's next method, and answers it.
    pub fn step(
        &mut self,
        method: Method,
        node: &Node,
        ends: Ends,
        output: &mut Output,
    ) -> Result<Option<Opened>, Refusal> {
        *self = match (std::mem::take(self), method) {
            (Self::Greeted, Method::ConnectionStartOk { client_properties, mechanism, response, .. }) => {
                let login = log_in(node, ends, client_properties.into(), mechanism, response.0)?;
                let config = &node.config;
                let (channel_max, frame_max, heartbeat) = (config.channel_max, config.frame_max, config.heartbeat);
                output.method(0, Method::ConnectionTune { channel_max, frame_max, heartbeat });
                Self::LoggedIn(login)
            }
            (Self::LoggedIn(login), Method::ConnectionTuneOk { channel_max, frame_max, heartbeat }) => {
                check_tuning("frame_max", frame_max, MIN_FRAME_MAX, node.config.frame_max)?;
                check_tuning("channel_max", channel_max.into(), 1, node.config.channel_max.into())?;
                output.frame_max = frame_max;
                Self::Tuned(login, Tuning { channel_max, frame_max, heartbeat })
            }
            (Self::Tuned(login, tuning), Method::ConnectionOpen { virtual_host }) => {
                let opened = open(node, ends, login, tuning, virtual_host)?;
                output.method(0, Method::ConnectionOpenOk);
                return Ok(Some(opened));
            }
            _ => return Err(hang_up(format!("{} came out of turn in the handshake", method.name()))),
        };
        Ok(None)
    }
}

fn log_in(node: &Node, ends: Ends, properties: Table, mechanism: &str, response: &[u8]) -> Result<Login, Refusal> {
    let (mechanism, user, password) = credentials(mechanism, response).ok_or_else(|| {
        hang_up(format!("authentication mechanism '{mechanism}' is unknown, or its response malformed"))
    })?;
    let from_loopback = ends.peer.ip().is_loopback();
    let user = node.access.authenticate(&String::from_utf8_lossy(user), password, from_loopback).map_err(|cause| {
        let text = format!(
            "Login was refused using authentication mechanism {mechanism}. For details see the broker logfile."
        );
        let reply = Capabilities::of(&properties).failed_login_close.then(|| AmqpError::access_refused(text));
        Refusal { cause: cause.to_string(), reply }
    })?;
    Ok(Login { user, mechanism, properties })
}

/// Zero stands for no limit, on either side.
fn check_tuning(name: &str, asked: u32, least: u32, most: u32) -> Result<(), Refusal> {
    let unless_zero = |value| if value == 0 { u32::MAX } else { value };
    if (least..=unless_zero(most)).contains(&unless_zero(asked)) {
        return Ok(());
    }
    Err(hang_up(format!("it asked for {name} {asked}, outside {least} to {most}")))
}

fn open(node: &Node, ends: Ends, login: Login, tuning: Tuning, name: &str) -> Result<Opened, AmqpError> {
    let user = &login.user.name;
    let vhost = node.vhost(name).ok_or_else(|| AmqpError::not_allowed(format!("vhost {name} not found")))?;
    let grant = node.access.grant(user, name).ok_or_else(|| no_access(user, name))?;
    let limits = ConnectionLimits {
        node: node.config.max_connections.map(|most| most as u64),
        vhost: vhost.topology().spec.max_connections,
        user: login.user.limits.max_connections,
    };
    let profile = Profile {
        ends,
        user: user.clone(),
        vhost: vhost.name.clone(),
        mechanism: login.mechanism,
        properties: login.properties,
        heartbeat_seconds: tuning.heartbeat,
        frame_max: tuning.frame_max,
        channel_max: tuning.channel_max,
        connected_at_unix_ms: node.clock().to_unix(node.clock().now()) / 1000,
    };
    let client = node.clients.add(profile, &limits)?;
    if node.is_stopping() {
        node.clients.remove(&client);
        return Err(AmqpError::connection_forced("the broker is stopping"));
    }
    Ok(Opened { client, vhost, grant })
}

pub fn no_access(user: &str, vhost: &str) -> AmqpError {
    AmqpError::not_allowed(format!("access to vhost '{vhost}' refused for user '{user}'"))
}
