//! The open AMQP connections as the rest of the broker sees them: what listings show, and a mailbox to reach each.

use std::collections::{BTreeMap, HashMap};
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU16, AtomicU64, Ordering::Relaxed};
use std::task::Waker;

use parking_lot::{Mutex, RwLock};
use tokio::sync::Notify;

use crate::amqp::wire::{AmqpError, Table};
use crate::store::Records;

/// Direct replies are at most once: those that would pile up beyond this behind a slow reader are dropped.
const MOST_REPLY_BYTES: usize = 64 << 20;

/// The two ends of a connection.
#[derive(Clone, Copy, Debug)]
pub struct Ends {
    pub peer: SocketAddr,
    pub local: SocketAddr,
    pub tls: bool,
}

impl std::fmt::Display for Ends {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{} -> {}", self.peer, self.local)
    }
}

/// What was settled by the handshake.
pub struct Profile {
    pub ends: Ends,
    pub user: String,
    pub vhost: Arc<str>,
    pub mechanism: &'static str,
    pub properties: Table,
    pub heartbeat_seconds: u16,
    pub frame_max: u32,
    pub channel_max: u16,
    pub connected_at_unix_ms: u64,
}

pub struct Client {
    /// Never reused while the broker runs.
    pub id: u64,
    pub profile: Profile,
    /// It has published under an alarm.
    pub blocked: AtomicBool,
    pub received_bytes: AtomicU64,
    pub sent_bytes: AtomicU64,
    pub channels: Mutex<BTreeMap<u16, Arc<ChannelInfo>>>,
    /// The open channels of all this user's connections.
    pub user_channels: Arc<AtomicU64>,
    mailbox: Mutex<Mailbox>,
}

#[derive(Default)]
pub struct ChannelInfo {
    pub confirm: AtomicBool,
    pub transactional: AtomicBool,
    pub prefetch: AtomicU16,
    pub unacknowledged: AtomicU64,
    pub consumers: Mutex<BTreeMap<Arc<str>, Arc<ConsumerInfo>>>,
}

pub struct ConsumerInfo {
    pub queue: String,
    pub ack_required: bool,
    pub exclusive: bool,
    pub arguments: Table,
    pub prefetch: AtomicU16,
    /// False while it waits its turn on a single-active-consumer queue.
    pub active: AtomicBool,
}

/// Names a consumer within its connection. The number is never reused there.
pub type ConsumerKey = (u16, u64);

/// The connection and channel that wait for a direct reply.
pub type Asker = (Arc<Client>, u16);

pub enum Signal {
    Deliveries(ConsumerKey),
    QueueDeleted(ConsumerKey),
    Close(AmqpError),
    /// There are direct replies to take.
    Replies,
}

#[derive(Default)]
struct Mailbox {
    signals: Vec<Signal>,
    replies: Vec<(u16, Records)>,
    reply_bytes: usize,
    waker: Option<Waker>,
}

impl Client {
    /// `PEER:PORT -> HOST:PORT`.
    pub fn name(&self) -> String {
        self.profile.ends.to_string()
    }

    pub fn close(&self, reason: AmqpError) {
        self.signal(Signal::Close(reason));
    }

    #[inline]
    pub fn signal(&self, signal: Signal) {
        let waker = {
            let mut mailbox = self.mailbox.lock();
            mailbox.signals.push(signal);
            mailbox.waker.take()
        };
        waker.into_iter().for_each(Waker::wake);
    }

    /// Moves the signals into `taken`, which must be empty. If there are none, `waker` is woken by the next.
    /// So a connection is not woken by what it does itself.
    #[inline]
    pub fn take_signals(&self, taken: &mut Vec<Signal>, waker: &Waker) {
        let mut mailbox = self.mailbox.lock();
        std::mem::swap(&mut mailbox.signals, taken);
        if taken.is_empty() && mailbox.waker.is_none() {
            mailbox.waker = Some(waker.clone());
        }
    }

    /// Says that the connection is running, and will take its signals before it waits again.
    #[inline]
    pub fn awake(&self) {
        self.mailbox.lock().waker = None;
    }

    pub fn take_replies(&self) -> Vec<(u16, Records)> {
        let mut mailbox = self.mailbox.lock();
        mailbox.reply_bytes = 0;
        std::mem::take(&mut mailbox.replies)
    }

    pub fn reply(&self, channel: u16, message: Records) {
        let mut mailbox = self.mailbox.lock();
        if mailbox.reply_bytes < MOST_REPLY_BYTES {
            mailbox.reply_bytes += message.footprint();
            mailbox.replies.push((channel, message));
            drop(mailbox);
            self.signal(Signal::Replies);
        }
    }
}

/// The most connections that may be open, where there is a limit.
pub struct ConnectionLimits {
    pub node: Option<u64>,
    pub vhost: Option<u64>,
    pub user: Option<u64>,
}

#[derive(Default)]
struct Registry {
    by_id: BTreeMap<u64, Arc<Client>>,
    last_id: u64,
    per_vhost: HashMap<Arc<str>, u64>,
    /// Each user's connections, and their channels.
    per_user: HashMap<String, (u64, Arc<AtomicU64>)>,
}

#[derive(Default)]
pub struct Clients {
    registry: Mutex<Registry>,
    count: AtomicU64,
    emptied: Notify,
    /// The channel behind each direct reply-to address.
    reply_addresses: RwLock<HashMap<Box<[u8]>, Asker>>,
    /// Bytes of publishes kept for clients that hung up while blocked.
    pub orphaned_bytes: AtomicU64,
    /// Bytes of bodies that are still arriving, and of uncommitted transactions.
    pub held_bytes: AtomicU64,
}

impl Clients {
    pub fn add(&self, profile: Profile, limits: &ConnectionLimits) -> Result<Arc<Client>, AmqpError> {
        let registry = &mut *self.registry.lock();
        let in_vhost = registry.per_vhost.entry(profile.vhost.clone()).or_default();
        let (of_user, user_channels) = registry.per_user.entry(profile.user.clone()).or_default();
        let counts = [
            ("node", registry.by_id.len() as u64, limits.node),
            ("vhost", *in_vhost, limits.vhost),
            ("user", *of_user, limits.user),
        ];
        if let Some((scope, _, Some(limit))) =
            counts.into_iter().find(|(_, count, limit)| limit.is_some_and(|most| *count >= most))
        {
            let Profile { vhost, user, .. } = &profile;
            return Err(AmqpError::not_allowed(format!(
                "access to vhost '{vhost}' refused for user '{user}': {scope} connection limit ({limit}) is reached"
            )));
        }
        (*in_vhost, *of_user, registry.last_id) = (*in_vhost + 1, *of_user + 1, registry.last_id + 1);
        let client = Arc::new(Client {
            id: registry.last_id,
            profile,
            blocked: false.into(),
            received_bytes: 0.into(),
            sent_bytes: 0.into(),
            channels: Mutex::default(),
            user_channels: user_channels.clone(),
            mailbox: Mutex::default(),
        });
        registry.by_id.insert(client.id, client.clone());
        self.recount(registry);
        Ok(client)
    }

    pub fn remove(&self, client: &Client) {
        let registry = &mut *self.registry.lock();
        if registry.by_id.remove(&client.id).is_some() {
            registry.per_vhost.entry(client.profile.vhost.clone()).and_modify(|count| *count -= 1);
            registry.per_user.entry(client.profile.user.clone()).and_modify(|(count, _)| *count -= 1);
            client.blocked.store(false, Relaxed);
            self.recount(registry);
        }
    }

    fn recount(&self, registry: &Registry) {
        self.count.store(registry.by_id.len() as u64, Relaxed);
        if registry.by_id.is_empty() {
            self.emptied.notify_one();
        }
    }

    #[inline]
    pub fn count(&self) -> u64 {
        self.count.load(Relaxed)
    }

    /// Oldest first.
    pub fn all(&self) -> Vec<Arc<Client>> {
        self.registry.lock().by_id.values().cloned().collect()
    }

    pub(super) async fn all_gone(&self) {
        while self.count() > 0 {
            self.emptied.notified().await;
        }
    }

    pub fn add_reply_address(&self, address: &[u8], client: Arc<Client>, channel: u16) {
        self.reply_addresses.write().insert(address.into(), (client, channel));
    }

    pub fn remove_reply_address(&self, address: &[u8]) {
        self.reply_addresses.write().remove(address);
    }

    pub fn reply_address(&self, vhost: &str, address: &[u8]) -> Option<Asker> {
        self.reply_addresses.read().get(address).filter(|(client, _)| *client.profile.vhost == *vhost).cloned()
    }
}
