//! An open connection's turn: alarms, frames, deliveries, confirms and heartbeats, in that order.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Poll, Waker};

use super::channels::{Channels, Fault, NO_METHOD};
use super::handshake::Opened;
use super::parking::Parking;
use super::rights::Rights;
use crate::amqp::input::Input;
use crate::amqp::output::Output;
use crate::amqp::session::Session;
use crate::amqp::unread::Unread;
use crate::clock::{Micros, NEVER};
use crate::node::Node;
use crate::wire::{AmqpError, Frame, FrameKind, Method};

/// How long a publisher is left unread while paging, the journal or a queue catches up.
const PAUSE: Micros = 1000;
/// After this long without traffic a connection gives back its buffers.
const QUIET: Micros = 300_000;
/// How often a blocked connection looks whether its client has hung up.
const HANG_UP_CHECK: Micros = 250_000;

pub enum Ending {
    /// By `connection.close`.
    Requested,
    Fault(Fault),
    Lost(&'static str),
}

impl From<Fault> for Ending {
    fn from(fault: Fault) -> Self {
        Self::Fault(fault)
    }
}

pub struct Open {
    channels: Channels,
    rights: Rights,
    parking: Parking,
    unread: Unread,
    /// The client has been told `connection.blocked`, or would have been.
    blocked: bool,
    /// The next frame cannot be handled yet.
    stalled: bool,
    paused_until: Option<Micros>,
    /// The agreed interval, or [`NEVER`].
    heartbeat: Micros,
    last_heard: Micros,
    last_sent: Micros,
    last_traffic: Micros,
    shrink_at: Micros,
}

impl Open {
    pub fn new(node: Arc<Node>, opened: Opened, output: Output, now: Micros) -> Self {
        let profile = &opened.client.profile;
        tracing::info!("connection {} is open: user '{}', vhost '{}'", profile.ends, profile.user, profile.vhost);
        let heartbeat =
            if profile.heartbeat_seconds == 0 { NEVER } else { u64::from(profile.heartbeat_seconds) * 1_000_000 };
        Self {
            unread: Unread::new(&node),
            channels: Channels::new(Session::new(node, opened.client, opened.vhost, opened.grant, output)),
            rights: Rights::new(opened.identity),
            parking: Parking::default(),
            blocked: false,
            stalled: false,
            paused_until: None,
            heartbeat,
            last_heard: now,
            last_sent: now,
            last_traffic: now,
            shrink_at: NEVER,
        }
    }

    pub fn output(&mut self) -> &mut Output {
        &mut self.channels.session.output
    }

    pub fn wants_input(&self) -> bool {
        !self.is_holding_back() && !self.stalled
    }

    /// Whether it is the broker's own choice not to read, during which the client's silence proves nothing.
    fn is_holding_back(&self) -> bool {
        self.paused_until.is_some() || self.parking.is_full() || (self.blocked && self.channels.session.orphaned)
    }

    pub fn is_blocked(&self) -> bool {
        self.blocked
    }

    pub fn waits_for_room(&self) -> bool {
        let session = &self.channels.session;
        !session.ready_consumers.is_empty() || session.replies_wait || self.stalled
    }

    pub fn received(&mut self, len: usize, now: Micros) {
        (self.last_heard, self.last_traffic) = (now, now);
        self.channels.session.client.received_bytes.fetch_add(len as u64, Relaxed);
    }

    pub fn sent(&mut self, len: usize, now: Micros) {
        (self.last_sent, self.last_traffic) = (now, now);
        if self.stalled {
            self.last_heard = now;
        }
        self.channels.session.client.sent_bytes.fetch_add(len as u64, Relaxed);
    }

    /// RabbitMQ closes a connection after two to three silent intervals. A client that it would keep is kept here.
    fn silence_deadline(&self) -> Micros {
        self.last_heard.saturating_add(self.heartbeat.saturating_mul(3))
    }

    fn next_heartbeat(&self) -> Micros {
        if self.heartbeat == NEVER { NEVER } else { self.last_sent + self.heartbeat / 2 }
    }

    pub fn deadline(&self) -> Micros {
        let session = &self.channels.session;
        let hang_up_check = if self.blocked { session.now + HANG_UP_CHECK } else { NEVER };
        let timers = [
            self.silence_deadline(),
            self.next_heartbeat(),
            session.next_timeout,
            self.shrink_at,
            hang_up_check,
            self.rights.deadline(),
        ];
        timers.into_iter().fold(self.paused_until.unwrap_or(NEVER), Micros::min)
    }

    /// `hung_up` says that the client is gone, and `input_ended` that all it sent has been read.
    pub fn advance(
        &mut self,
        input: &mut Input,
        hung_up: bool,
        input_ended: bool,
        now: Micros,
        waker: &Waker,
    ) -> Result<(), Ending> {
        let session = &mut self.channels.session;
        (session.now, session.hung_up) = (now, hung_up);
        session.client.awake();
        let allowance = session.node.buffer_allowance();
        (input.largest, session.output.delivery_room, self.parking.most) = (allowance, allowance, allowance);
        self.unread.limit(&session.node, &mut session.output);
        if self.blocked || self.paused_until.is_some() || self.rights.is_waiting() {
            self.last_heard = now;
        }
        self.rights.follow(&mut self.channels)?;
        let alarm = self.channels.session.node.resources.alarms().next();
        if self.blocked && alarm.is_none() {
            input.prepend(self.parking.take());
            self.announce(None);
        }
        if self.paused_until.is_some_and(|end| now >= end) {
            self.pace(alarm.is_some());
        }
        while self.paused_until.is_none() {
            let outcome = self.read_frames(input, alarm.is_some(), waker);
            let cut_short = self.channels.session.publisher.is_heavy();
            self.pace(alarm.is_some());
            outcome?;
            if !cut_short {
                break;
            }
        }
        self.parking.unread = input.unread().len();
        if let Some(alarm) = alarm.filter(|_| !self.parking.is_empty()) {
            self.channels.session.node.resources.wake_when_clear(self.channels.session.client.id, waker);
            self.announce(Some(alarm.resource()));
        }
        if hung_up {
            return self.outlive_client(input, input_ended);
        }
        let before = self.output().packed_len();
        self.channels.deliver(waker)?;
        let output = &mut self.channels.session.output;
        self.unread.count(output, output.packed_len() - before);
        while let Some(position) = self.channels.send_confirms()
            && self.channels.session.node.store().journal.poll_committed(position, waker).is_ready()
        {}
        self.channels.enforce_timeouts()?;
        self.keep_time(input, now)
    }

    #[inline]
    fn read_frames(&mut self, input: &mut Input, alarmed: bool, waker: &Waker) -> Result<(), Ending> {
        let (unread, frame_max) = (input.unread(), self.channels.session.output.frame_max);
        let mut rest = unread;
        self.stalled = self.rights.poll_answers(waker).is_pending();
        if self.stalled {
            return Ok(());
        }
        let outcome = loop {
            let (frame, len) = match Frame::parse(rest, frame_max) {
                Ok(Some(frame)) => frame,
                Ok(None) => break Ok(()),
                Err(error) => break Err(Fault(error.into(), NO_METHOD).into()),
            };
            let handled = match frame.channel {
                _ if self.channels.session.publisher.is_heavy() => break Ok(()),
                _ if self.channels.session.output.is_overfull() && !self.channels.session.hung_up => Ok(Poll::Pending),
                _ if alarmed && self.parking.is_closing() => break Ok(()),
                _ if alarmed && self.parking.park(&frame) => Ok(Poll::Ready(0)),
                0 => self.control_frame(frame, waker).map(|handled| handled.map(|()| 0)),
                _ => self.channels.frame(frame, &rest[len..], waker).map_err(Ending::from),
            };
            match handled {
                Ok(Poll::Ready(more)) => rest = &rest[len + more..],
                Ok(Poll::Pending) => {
                    self.stalled = true;
                    break Ok(());
                }
                Err(ending) => {
                    rest = &rest[len..];
                    break Err(ending);
                }
            }
        };
        self.rights.after_frames(rest.len() < unread.len(), self.stalled, self.channels.session.now, waker);
        input.consume(unread.len() - rest.len());
        outcome
    }

    /// Handles a frame of channel 0.
    fn control_frame(&mut self, frame: Frame, waker: &Waker) -> Result<Poll<()>, Ending> {
        let fault = |error, method| Err(Fault(error, method).into());
        match frame.kind {
            FrameKind::Heartbeat => Ok(Poll::Ready(())),
            FrameKind::Header | FrameKind::Body => {
                fault(AmqpError::unexpected_frame("content on channel 0"), NO_METHOD)
            }
            FrameKind::Method => match Method::parse(frame.payload).map_err(|error| Fault(error.into(), NO_METHOD))? {
                Method::ConnectionClose { .. } => Err(Ending::Requested),
                method @ Method::ConnectionUpdateSecret { new_secret, .. } => {
                    let outcome = self.rights.update_secret(new_secret.0, &mut self.channels, waker);
                    outcome.or_else(|error| fault(error, method.id()))
                }
                other => fault(
                    AmqpError::channel_error(format!("unexpected method {} on channel 0", other.name())),
                    other.id(),
                ),
            },
        }
    }

    /// Commits what was read, and pauses a publisher that is ahead of the work it causes.
    fn pace(&mut self, alarmed: bool) {
        self.channels.commit();
        let Session { node, load, now, .. } = &mut self.channels.session;
        // Under an alarm the congestion may last, and parking takes over, which lets acks through.
        load.published &= !alarmed && node.resources.is_congested(load.wrote_journal);
        load.wrote_journal &= load.published;
        self.paused_until = (std::mem::take(&mut load.found_queue_behind) || load.published).then_some(*now + PAUSE);
    }

    /// Tells the client that it is blocked for want of `resource`, or no longer is.
    fn announce(&mut self, resource: Option<&str>) {
        let session = &mut self.channels.session;
        if std::mem::replace(&mut self.blocked, resource.is_some()) != self.blocked {
            session.client.blocked.store(self.blocked, Relaxed);
            let reason = &format!("low on {}", resource.unwrap_or_default());
            if session.capabilities.blocked_notify {
                session.output.method(
                    0,
                    if self.blocked { Method::ConnectionBlocked { reason } } else { Method::ConnectionUnblocked },
                );
            }
        }
    }

    /// The client is gone. The connection lasts for as long as it has publishes of the client's to act on.
    fn outlive_client(&mut self, input: &mut Input, input_ended: bool) -> Result<(), Ending> {
        let session = &mut self.channels.session;
        (session.replies_wait, self.heartbeat, session.next_timeout, self.shrink_at) = (false, NEVER, NEVER, NEVER);
        session.ready_consumers.clear();
        session.client.take_replies(usize::MAX);
        self.unread.forget();
        if self.blocked && !std::mem::replace(&mut session.orphaned, true) {
            input.shrink();
            session.publisher = session.publisher.fresh();
            if !self.parking.orphan(session.node.memory(), input.unread().len()) {
                return Err(Ending::Lost(
                    "the client hung up while blocked, and there is no room to keep its publishes",
                ));
            }
            self.channels.release_all();
        }
        match input_ended && !self.blocked && self.paused_until.is_none() && !self.stalled {
            true => Err(Ending::Lost("the client hung up without closing it")),
            false => Ok(()),
        }
    }

    fn keep_time(&mut self, input: &mut Input, now: Micros) -> Result<(), Ending> {
        if now >= self.silence_deadline() {
            return Err(Ending::Lost("the client missed its heartbeats"));
        }
        if now >= self.next_heartbeat() {
            self.last_sent = now;
            self.output().heartbeat();
        }
        let session = &mut self.channels.session;
        if now >= self.shrink_at {
            self.shrink_at = NEVER;
            if now >= self.last_traffic + QUIET {
                input.shrink();
                session.output.shrink_to(0);
                session.publisher = session.publisher.fresh();
                return Ok(());
            }
        }
        if self.shrink_at == NEVER && (input.is_grown() || session.output.is_grown() || session.publisher.is_grown()) {
            self.shrink_at = now + QUIET;
        }
        Ok(())
    }

    /// Releases all that the connection holds, and hands back its output.
    pub fn finish(mut self, ending: &Ending) -> Output {
        let channels = &mut self.channels;
        channels.commit();
        channels.send_confirms();
        channels.release_all();
        let session = &mut channels.session;
        let (ends, user) = (session.client.profile.ends, &session.client.profile.user);
        match ending {
            Ending::Requested => tracing::info!("connection {ends} (user '{user}') is closed"),
            Ending::Fault(Fault(error, _)) => tracing::warn!("connection {ends} (user '{user}') is closed: {error}"),
            Ending::Lost(cause) => tracing::warn!("connection {ends} (user '{user}') is lost: {cause}"),
        }
        if matches!(ending, Ending::Requested) {
            // So a program that publishes without confirms and then closes has its persistent messages on disk.
            session.output.hold_until(session.load.published_through);
        }
        std::mem::take(&mut session.output)
    }
}
