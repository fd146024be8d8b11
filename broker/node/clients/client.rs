//! One open connection: what listings show of it, and a mailbox to reach it.

use std::collections::{BTreeMap, VecDeque};
use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, AtomicU16, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::task::Waker;

use parking_lot::Mutex;

use crate::ledger::Share;
use crate::store::Records;
use crate::tls::TlsSession;
use crate::traffic::{BodySizes, Event, LiveBodySizes, LiveTraffic, Traffic};
use crate::wire::Table;

/// The two ends of a connection.
#[derive(Clone, Copy, Debug)]
pub struct Ends {
    pub peer: SocketAddr,
    pub local: SocketAddr,
    pub tls: bool,
}

impl Ends {
    /// An IPv4 client of an IPv6 listener has a mapped address, which as it stands would not count as loopback.
    pub fn new(peer: SocketAddr, local: SocketAddr, tls: bool) -> Self {
        let [peer, local] = [peer, local].map(|address| SocketAddr::new(address.ip().to_canonical(), address.port()));
        Self { peer, local, tls }
    }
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
    pub tls: OnceLock<Box<TlsSession>>,
    /// It has published under an alarm.
    pub blocked: AtomicBool,
    pub received_bytes: AtomicU64,
    pub sent_bytes: AtomicU64,
    pub channels: Mutex<BTreeMap<u16, Arc<ChannelInfo>>>,
    /// Changed and read only under the lock of `channels`, so that no channel is counted twice or not at all.
    closed_channels: Mutex<(u64, Traffic)>,
    pub body_sizes: LiveBodySizes,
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
    pub unconfirmed: AtomicU64,
    pub uncommitted_messages: AtomicU64,
    pub uncommitted_acks: AtomicU64,
    pub traffic: LiveTraffic,
    pub consumers: Mutex<BTreeMap<Arc<str>, Arc<ConsumerInfo>>>,
}

/// What one connection has done, or several together.
#[derive(Clone, Copy, Default)]
pub struct Usage {
    pub traffic: Traffic,
    pub body_sizes: BodySizes,
    pub channels_opened: u64,
    pub channels_closed: u64,
    /// The open channels that have published.
    pub publishers: u64,
}

impl std::ops::AddAssign for Usage {
    fn add_assign(&mut self, other: Self) {
        self.traffic += other.traffic;
        self.body_sizes += other.body_sizes;
        self.channels_opened += other.channels_opened;
        self.channels_closed += other.channels_closed;
        self.publishers += other.publishers;
    }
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

pub enum Signal {
    Deliveries(ConsumerKey),
    QueueDeleted(ConsumerKey),
    /// The broker ends the connection, with this explanation for the client.
    Close(String),
    /// There are direct replies to take.
    Replies,
    /// The time-outs of deliveries that it holds may have changed.
    PoliciesChanged,
}

struct Mailbox {
    signals: Vec<Signal>,
    /// Each with the channel that it is for.
    replies: VecDeque<(u16, Records)>,
    reply_share: Share,
    waker: Option<Waker>,
}

impl Client {
    pub(super) fn new(id: u64, profile: Profile, user_channels: Arc<AtomicU64>, reply_share: Share) -> Self {
        let (blocked, received_bytes, sent_bytes, channels, closed_channels, body_sizes) = Default::default();
        let mailbox = Mutex::new(Mailbox { signals: Vec::new(), replies: VecDeque::new(), reply_share, waker: None });
        Self {
            id,
            profile,
            tls: OnceLock::new(),
            blocked,
            received_bytes,
            sent_bytes,
            channels,
            closed_channels,
            body_sizes,
            user_channels,
            mailbox,
        }
    }

    /// `PEER:PORT -> HOST:PORT`.
    pub fn name(&self) -> String {
        self.profile.ends.to_string()
    }

    /// Returns whether the channel was open. What it has counted stays with the connection.
    pub fn remove_channel(&self, number: u16) -> bool {
        let mut channels = self.channels.lock();
        let Some(channel) = channels.remove(&number) else { return false };
        let (count, traffic) = &mut *self.closed_channels.lock();
        *count += 1;
        *traffic += channel.traffic.read();
        true
    }

    pub fn usage(&self) -> Usage {
        let channels = self.channels.lock();
        let (channels_closed, mut traffic) = *self.closed_channels.lock();
        let mut publishers = 0;
        for open in channels.values().map(|channel| channel.traffic.read()) {
            publishers += u64::from(open[Event::Published] > 0);
            traffic += open;
        }
        traffic[Event::ReceivedByte] = self.received_bytes.load(Relaxed);
        traffic[Event::SentByte] = self.sent_bytes.load(Relaxed);
        let channels_opened = channels_closed + channels.len() as u64;
        Usage { traffic, body_sizes: self.body_sizes.read(), channels_opened, channels_closed, publishers }
    }

    pub fn close(&self, explanation: &str) {
        self.signal(Signal::Close(explanation.to_owned()));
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

    /// Takes direct replies until they fill `room`, and says whether any are left.
    pub fn take_replies(&self, room: usize) -> (Vec<(u16, Records)>, bool) {
        let mailbox = &mut *self.mailbox.lock();
        let (mut taken, mut bytes) = (Vec::new(), 0);
        while bytes < room
            && let Some(reply) = mailbox.replies.pop_front()
        {
            bytes += reply.1.footprint();
            taken.push(reply);
        }
        mailbox.reply_share.release(bytes);
        if mailbox.replies.is_empty() {
            mailbox.replies.shrink_to(64);
        }
        (taken, !mailbox.replies.is_empty())
    }

    /// Leaves a direct reply, if `has_room` says so of those that wait already.
    pub(super) fn reply(&self, channel: u16, message: Records, has_room: impl FnOnce(&Share) -> bool) {
        let mut mailbox = self.mailbox.lock();
        if has_room(&mailbox.reply_share) {
            mailbox.reply_share.add(message.footprint());
            mailbox.replies.push_back((channel, message));
            drop(mailbox);
            self.signal(Signal::Replies);
        }
    }
}
