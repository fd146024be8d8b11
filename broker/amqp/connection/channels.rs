//! An open connection's channels: handing each its frames and signals, and opening and closing them.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Poll, Waker};

use super::numbered::Numbered;
use crate::access::Grant;
use crate::amqp::channel::{Channel, Target};
use crate::amqp::session::Session;
use crate::clock::NEVER;
use crate::node::clients::Signal;
use crate::queue::{Disposition, Requeue};
use crate::store::Position;
use crate::wire::{AmqpError, Frame, FrameKind, Method};

const BASIC_PUBLISH: (u16, u16) = (60, 40);
const BASIC_ACK: (u16, u16) = (60, 80);
pub const NO_METHOD: (u16, u16) = (0, 0);

/// An error, and the class and method at fault.
pub struct Fault(pub AmqpError, pub (u16, u16));

pub struct Channels {
    pub session: Session,
    /// With those that the broker has closed, until the client has answered.
    open: Numbered,
    /// The channels that have confirms to send.
    confirming: Vec<u16>,
    signals: Vec<Signal>,
}

impl Channels {
    pub fn new(session: Session) -> Self {
        let (open, confirming, signals) = Default::default();
        Self { session, open, confirming, signals }
    }

    /// Handles a frame of any channel but 0, and returns how many of the `following` bytes it used as well.
    /// `Pending` means that the same frame must be offered again.
    #[inline]
    pub fn frame(&mut self, frame: Frame, following: &[u8], waker: &Waker) -> Result<Poll<usize>, Fault> {
        // Publishes and acks are most of all frames, so they are decoded on their own.
        let channel = self.open.find(frame.channel).filter(|channel| !channel.closing && !channel.expects_content());
        if let (Some(channel), FrameKind::Method) = (channel, frame.kind) {
            let session = &mut self.session;
            if let [0, 60, 0, 40, fields @ ..] = frame.payload
                && let Ok(Method::BasicPublish { exchange, routing_key, mandatory, immediate: false }) =
                    Method::parse_fields(BASIC_PUBLISH, fields)
            {
                return match channel.publish(session, Target { exchange, routing_key, mandatory }, following) {
                    Ok(used) => Ok(Poll::Ready(used)),
                    Err(error) => self.fail(frame.channel, Fault(error, BASIC_PUBLISH)),
                };
            }
            if let [0, 60, 0, 80, fields @ ..] = frame.payload
                && let Ok(Method::BasicAck { delivery_tag, multiple }) = Method::parse_fields(BASIC_ACK, fields)
            {
                return match channel.settle(session, delivery_tag, multiple, Disposition::Ack) {
                    Ok(()) => Ok(Poll::Ready(0)),
                    Err(error) => self.fail(frame.channel, Fault(error, BASIC_ACK)),
                };
            }
        }
        self.other_frame(frame, waker)
    }

    #[inline(never)]
    fn other_frame(&mut self, frame: Frame, waker: &Waker) -> Result<Poll<usize>, Fault> {
        let method = (frame.kind == FrameKind::Method).then(|| Method::parse(frame.payload)).transpose();
        let method = method.map_err(|error| Fault(error.into(), NO_METHOD))?;
        let outcome = match (self.open.find(frame.channel).filter(|channel| !channel.closing), method) {
            (Some(channel), None) => channel.content(&mut self.session, frame).map(Poll::Ready),
            (Some(channel), Some(_)) if channel.expects_content() => Err(channel.unexpected(frame.kind)),
            _ => self.other_method(frame.channel, method, waker),
        };
        match outcome {
            Ok(handled) => Ok(handled.map(|()| 0)),
            Err(error) => self.fail(frame.channel, Fault(error, method.map_or(BASIC_PUBLISH, |method| method.id()))),
        }
    }

    /// `method` is absent for content on a channel that is not open.
    fn other_method(&mut self, number: u16, method: Option<Method>, waker: &Waker) -> Result<Poll<()>, AmqpError> {
        let negative = |requeue, how| if requeue { Disposition::Requeue(how) } else { Disposition::Discard };
        if !matches!(method, Some(Method::BasicNack { .. } | Method::BasicReject { .. })) {
            // A channel sees the effects of its own publishes and acks.
            self.commit();
        }
        let session = &mut self.session;
        match (self.open.find(number), method) {
            (None, Some(Method::ChannelOpen)) => self.open_channel(number)?,
            // The answer to a close that crossed with the client's own.
            (None, Some(Method::ChannelCloseOk)) => {}
            (None, _) => return Err(AmqpError::channel_error("expected 'channel.open'")),
            (Some(channel), Some(Method::ChannelClose { .. })) => {
                // After crossing closes, the channel stays until the client has answered the broker's.
                if !channel.closing {
                    self.send_confirms();
                    self.release(number);
                    self.open.remove(number);
                }
                self.session.output.method(number, Method::ChannelCloseOk);
            }
            (Some(channel), Some(Method::ChannelCloseOk)) if channel.closing => self.open.remove(number),
            (Some(channel), _) if channel.closing => {}
            (Some(_), None) => {}
            (Some(_), Some(Method::ChannelOpen)) => return Err(AmqpError::channel_error("second 'channel.open' seen")),
            (Some(_), Some(Method::BasicPublish { .. })) => return Err(AmqpError::not_implemented("immediate=true")),
            (Some(channel), Some(Method::BasicNack { delivery_tag, multiple, requeue })) => {
                channel.settle(session, delivery_tag, multiple, negative(requeue, Requeue::Returned))?;
            }
            (Some(channel), Some(Method::BasicReject { delivery_tag, requeue })) => {
                channel.settle(session, delivery_tag, false, negative(requeue, Requeue::Failed))?;
            }
            (Some(channel), Some(method)) => return channel.handle(session, method, waker),
        }
        Ok(Poll::Ready(()))
    }

    fn open_channel(&mut self, number: u16) -> Result<(), AmqpError> {
        let Session { client, node, output, .. } = &mut self.session;
        let (user, channel_max) = (&client.profile.user, client.profile.channel_max);
        if channel_max > 0 && self.open.len() >= channel_max.into() {
            return Err(AmqpError::not_allowed(format!(
                "number of channels opened ({}) has reached the negotiated channel_max ({channel_max})",
                self.open.len()
            )));
        }
        if let Some(most) =
            node.access.limits(user).max_channels.filter(|most| client.user_channels.load(Relaxed) >= *most)
        {
            return Err(AmqpError::not_allowed(format!(
                "number of channels opened for user '{user}' has reached the maximum allowed user limit of ({most})"
            )));
        }
        let channel = Box::new(Channel::new(number));
        client.channels.lock().insert(number, channel.info.clone());
        client.user_channels.fetch_add(1, Relaxed);
        self.open.insert(number, channel);
        output.method(number, Method::ChannelOpenOk);
        Ok(())
    }

    /// Closes the channel for an error of its own, and passes on one that ends the connection.
    /// A refusal for want of an answer from the HTTP back end only makes the frame wait.
    #[cold]
    fn fail(&mut self, number: u16, fault: Fault) -> Result<Poll<usize>, Fault> {
        let Fault(error, (class_id, method_id)) = &fault;
        if error.code.closes_connection() {
            return Err(fault);
        }
        if self.session.grant.has_open_questions() {
            return Ok(Poll::Pending);
        }
        self.commit();
        self.send_confirms();
        self.release(number);
        self.open.find(number).into_iter().for_each(|channel| channel.closing = true);
        let profile = &self.session.client.profile;
        tracing::warn!("channel {number} of {} (user '{}') is closed: {error}", profile.ends, profile.user);
        let (reply_code, reply_text) = (error.code.number(), &error.reply_text());
        self.session.output.method(
            number,
            Method::ChannelClose { reply_code, reply_text, class_id: *class_id, method_id: *method_id },
        );
        Ok(Poll::Ready(0))
    }

    fn release(&mut self, number: u16) {
        let session = &mut self.session;
        if let Some(channel) = self.open.find(number) {
            channel.release(session);
            if !session.orphaned {
                channel.take_incoming(session);
            }
        }
        if session.client.remove_channel(number) {
            session.client.user_channels.fetch_sub(1, Relaxed);
        }
    }

    /// Gives back all that the connection holds of the broker's. It may be called again.
    pub fn release_all(&mut self) {
        self.commit();
        // Otherwise what one channel gives back would be assigned to the next, and count as delivered twice.
        self.open.iter().for_each(Channel::suspend_consumers);
        self.open.numbers().into_iter().for_each(|number| self.release(number));
        let session = &mut self.session;
        session.exclusive_queues.drain().for_each(|(_, queue)| session.vhost.retire_queue(&queue, |_| true));
        session.node.clients.remove(&session.client);
    }

    /// Applies the staged publishes and settlements.
    #[inline]
    pub fn commit(&mut self) {
        let session = &mut self.session;
        if session.publisher.batch().is_empty() && session.staged_channels.is_empty() {
            return;
        }
        let outcome = session.load.commit(&mut session.publisher);
        for number in session.staged_channels.drain(..) {
            if self.open.find(number).is_some_and(|channel| channel.committed(&outcome))
                && !self.confirming.contains(&number)
            {
                self.confirming.push(number);
            }
        }
    }

    /// Sends the confirms that the journal allows, and returns the position that the next one waits for.
    #[inline]
    pub fn send_confirms(&mut self) -> Option<Position> {
        let (committed, mut awaited) = (self.session.node.store().journal.committed(), None);
        self.confirming.retain(|number| {
            let next = self.open.find(*number).and_then(|channel| channel.confirm(&mut self.session, committed));
            awaited = awaited.into_iter().chain(next).min();
            next.is_some()
        });
        awaited
    }

    /// Acts on what others have to say, and writes deliveries while there is room.
    /// Unless it stops for room, `waker` is woken by the next signal.
    pub fn deliver(&mut self, waker: &Waker) -> Result<(), Fault> {
        loop {
            let session = &mut self.session;
            // These go first, since they are dropped if they wait and a queue's messages are not.
            while session.replies_wait && session.output.has_room() {
                let replies;
                (replies, session.replies_wait) = session.client.take_replies(session.output.room());
                for (number, reply) in replies {
                    self.open.find(number).into_iter().for_each(|channel| channel.deliver_reply(session, reply.get(0)));
                }
            }
            while session.output.has_room()
                && let Some(key @ (number, consumer)) = session.ready_consumers.pop_front()
            {
                if self.open.find(number).is_some_and(|channel| channel.collect(session, consumer)) {
                    session.ready_consumers.push_back(key);
                }
            }
            session.client.take_signals(&mut self.signals, waker);
            if self.signals.is_empty() {
                return Ok(());
            }
            for signal in self.signals.drain(..) {
                match signal {
                    Signal::Deliveries(key) => session.ready_consumers.push_back(key),
                    Signal::PoliciesChanged => session.next_timeout = session.now,
                    Signal::Replies => session.replies_wait = true,
                    Signal::QueueDeleted((number, consumer)) => {
                        self.open.find(number).into_iter().for_each(|channel| channel.queue_deleted(session, consumer));
                    }
                    Signal::Close(explanation) => {
                        return Err(Fault(AmqpError::connection_forced(explanation), NO_METHOD));
                    }
                }
            }
        }
    }

    /// Closes the channels whose consumers the new rights do not allow.
    pub fn set_rights(&mut self, grant: Arc<Grant>, may_impersonate: bool) -> Result<(), Fault> {
        self.session.publisher.set_rights(Some(grant.clone()), may_impersonate);
        self.session.grant = grant;
        self.check_each(|channel, session| channel.recheck_permissions(session))
    }

    /// Closes the channels on which a delivery has waited too long for its acknowledgement.
    pub fn enforce_timeouts(&mut self) -> Result<(), Fault> {
        if self.session.next_timeout > self.session.now {
            return Ok(());
        }
        self.session.next_timeout = NEVER;
        self.check_each(|channel, session| {
            channel.check_timeouts(session).map(|next| session.next_timeout = session.next_timeout.min(next))
        })
    }

    fn check_each(&mut self, check: impl Fn(&mut Channel, &mut Session) -> Result<(), AmqpError>) -> Result<(), Fault> {
        for number in self.open.numbers() {
            if let Some(Err(error)) = self.open.find(number).map(|channel| check(channel, &mut self.session)) {
                _ = self.fail(number, Fault(error, NO_METHOD))?;
            }
        }
        Ok(())
    }
}

impl Drop for Channels {
    fn drop(&mut self) {
        self.session.node.resources.forget_waker(self.session.client.id);
        self.release_all();
    }
}
