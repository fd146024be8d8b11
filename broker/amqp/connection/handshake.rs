//! From the protocol header to `connection.open`.

use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use super::Boxed;
use crate::access::Grant;
use crate::amqp::output::Output;
use crate::amqp::session::Capabilities;
use crate::logging::Secret;
use crate::login::settings::Mechanism;
use crate::login::{Credentials, Identity, Proof};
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

pub enum Handshake {
    Greeted {
        /// The user whom the client's verified certificate names.
        certified: Option<String>,
    },
    /// A back end is being asked. The method that led here is offered again, to the state that comes of it.
    Waiting(Boxed<Result<Self, Refusal>>),
    Accepted(Login),
    LoggedIn(Login),
    Tuned(Login, Tuning),
}

pub struct Login {
    identity: Identity,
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
    pub identity: Identity,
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

/// A certificate needs TLS.
fn mechanisms(node: &Node, ends: Ends) -> impl Iterator<Item = Mechanism> {
    node.config.logins.mechanisms().into_iter().filter(move |&one| ends.tls || one != Mechanism::External)
}

pub fn greet(node: &Node, ends: Ends, output: &mut Output) {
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
    let offered = mechanisms(node, ends).map(Mechanism::as_str).collect::<Vec<_>>().join(" ");
    let start = Method::ConnectionStart {
        version_major: 0,
        version_minor: 9,
        server_properties: TableRef::trusted(&properties),
        mechanisms: LongStr(offered.as_bytes()),
        locales: LongStr(b"en_US"),
    };
    output.method(0, start);
}

/// The user's name and the password.
fn name_and_password(mechanism: Mechanism, response: &[u8]) -> Option<(&[u8], &[u8])> {
    if mechanism == Mechanism::AmqPlain {
        let fields = TableRef::parse(response).ok()?;
        return Some((fields.get("LOGIN")?.as_bytes()?, fields.get("PASSWORD")?.as_bytes()?));
    }
    let mut parts = response.splitn(3, |byte| *byte == 0).skip(1);
    Some((parts.next()?, parts.next()?))
}

impl Handshake {
    pub fn is_waiting(&self) -> bool {
        matches!(self, Self::Waiting(_))
    }

    /// Takes the client's next method, and answers it. `Pending` means that the same method must be offered again.
    pub fn step(
        &mut self,
        method: Method,
        node: &Arc<Node>,
        ends: Ends,
        output: &mut Output,
        waker: &Waker,
    ) -> Result<Poll<Option<Opened>>, Refusal> {
        loop {
            if let Self::Waiting(next) = self {
                let Poll::Ready(outcome) = next.as_mut().poll(&mut Context::from_waker(waker)) else {
                    return Ok(Poll::Pending);
                };
                *self = outcome?;
            }
            let opened = self.take(method, node, ends, output)?;
            if !self.is_waiting() {
                return Ok(Poll::Ready(opened));
            }
        }
    }

    fn take(
        &mut self,
        method: Method,
        node: &Arc<Node>,
        ends: Ends,
        output: &mut Output,
    ) -> Result<Option<Opened>, Refusal> {
        *self = match (std::mem::replace(self, Self::Greeted { certified: None }), method) {
            (Self::Greeted { certified }, Method::ConnectionStartOk { client_properties, mechanism, response, .. }) => {
                log_in(node.clone(), ends, client_properties.into(), mechanism, response.0, certified)?
            }
            (Self::Accepted(login), _) => {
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
                let vhost = node.vhost(virtual_host);
                let vhost = vhost.ok_or_else(|| AmqpError::not_allowed(format!("vhost {virtual_host} not found")))?;
                let grant = login.identity.grant(&node.access, virtual_host);
                if login.identity.has_open_questions() {
                    *self = Self::Waiting(Box::pin(async move {
                        login.identity.clone().ask().await;
                        Ok(Self::Tuned(login, tuning))
                    }));
                    return Ok(None);
                }
                let grant = grant.ok_or_else(|| no_access(&login.identity.user.name, virtual_host))?;
                let opened = open(node, ends, login, tuning, vhost, grant)?;
                output.method(0, Method::ConnectionOpenOk);
                return Ok(Some(opened));
            }
            _ => return Err(hang_up(format!("{} came out of turn in the handshake", method.name()))),
        };
        Ok(None)
    }
}

fn log_in(
    node: Arc<Node>,
    ends: Ends,
    properties: Table,
    mechanism: &str,
    response: &[u8],
    certified: Option<String>,
) -> Result<Handshake, Refusal> {
    let unknown =
        || hang_up(format!("authentication mechanism '{mechanism}' is not offered, or its response is malformed"));
    let mechanism = mechanisms(&node, ends).find(|one| one.as_str() == mechanism).ok_or_else(unknown)?;
    let wants_reply = Capabilities::of(&properties).failed_login_close;
    let refusal = move |cause: String| {
        let name = mechanism.as_str();
        let text =
            format!("Login was refused using authentication mechanism {name}. For details see the broker logfile.");
        Refusal { cause, reply: wants_reply.then(|| AmqpError::access_refused(text)) }
    };
    let (name, proof) = if mechanism == Mechanism::External {
        let cause = "EXTERNAL needs ssl_options.verify = verify_peer, and a certificate with the name that \
                     ssl_cert_login_from asks for";
        (certified.ok_or_else(|| refusal(cause.into()))?, Proof::Certificate)
    } else {
        let (name, password) = name_and_password(mechanism, response).ok_or_else(unknown)?;
        (String::from_utf8_lossy(name).into(), Proof::Password(Secret(password.into())))
    };
    let credentials = Credentials { name, proof, peer: ends.peer.ip(), is_operator: false };
    Ok(Handshake::Waiting(Box::pin(async move {
        let identity = node.logins.log_in(&node.access, &credentials).await;
        let identity = identity.map_err(|cause| refusal(cause.to_string()))?;
        Ok(Handshake::Accepted(Login { identity, mechanism: mechanism.as_str(), properties }))
    })))
}

/// Zero stands for no limit, on either side.
fn check_tuning(name: &str, asked: u32, least: u32, most: u32) -> Result<(), Refusal> {
    let unless_zero = |value| if value == 0 { u32::MAX } else { value };
    if (least..=unless_zero(most)).contains(&unless_zero(asked)) {
        return Ok(());
    }
    Err(hang_up(format!("it asked for {name} {asked}, outside {least} to {most}")))
}

fn open(
    node: &Node,
    ends: Ends,
    login: Login,
    tuning: Tuning,
    vhost: Arc<VHost>,
    grant: Arc<Grant>,
) -> Result<Opened, AmqpError> {
    let user = &login.identity.user.name;
    let limits = ConnectionLimits {
        node: node.config.max_connections.map(|most| most as u64),
        vhost: vhost.topology().spec.max_connections,
        user: node.access.limits(user).max_connections,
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
    let client = node.clients.add(profile, &limits, node.memory())?;
    if node.is_stopping() {
        node.clients.remove(&client);
        return Err(AmqpError::connection_forced("the broker is stopping"));
    }
    Ok(Opened { client, vhost, identity: login.identity, grant })
}

pub fn no_access(user: &str, vhost: &str) -> AmqpError {
    AmqpError::not_allowed(format!("access to vhost '{vhost}' refused for user '{user}'"))
}
