//! `basic.publish` and the content that follows it.

use bytes::Bytes;

use super::Channel;
use super::reply_to::PSEUDO_QUEUE;
use crate::amqp::session::Session;
use crate::store::{Body, LARGE_BODY};
use crate::traffic::Event;
use crate::vhost::Publish;
use crate::wire::{AmqpError, BASIC_CLASS, ContentHeader, Frame, FrameKind, Method, Properties, ReplyCode, frame};

/// The fields of `basic.publish`.
#[derive(Clone, Copy)]
pub struct Target<'a> {
    pub exchange: &'a [u8],
    pub routing_key: &'a [u8],
    pub mandatory: bool,
}

pub struct Incoming {
    exchange: Vec<u8>,
    routing_key: Vec<u8>,
    mandatory: bool,
    /// The body's size and the properties, once the header has come.
    header: Option<(usize, Vec<u8>)>,
    body: Vec<u8>,
}

impl Session {
    #[inline]
    fn check_size(&self, size: u64) -> Result<(), AmqpError> {
        match self.node.config.max_message_size {
            most if size > most => Err(AmqpError::precondition_failed(format!(
                "message size {size} is larger than configured max size {most}"
            ))),
            _ => Ok(()),
        }
    }
}

/// The properties and body of a message whose frames are all at the front of `input`, and their length.
#[inline(always)]
fn whole_content(input: &[u8], channel: u16, frame_max: u32) -> Option<(&[u8], &[u8], usize)> {
    let next = |input, kind| {
        let (frame, len) = Frame::parse(input, frame_max).ok()??;
        ((frame.kind, frame.channel) == (kind, channel)).then_some((frame.payload, len))
    };
    let (header, header_len) = next(input, FrameKind::Header)?;
    let header = ContentHeader::parse(header).ok().filter(|header| header.class_id == BASIC_CLASS)?;
    let (body, body_len) =
        if header.body_size == 0 { (&[][..], 0) } else { next(&input[header_len..], FrameKind::Body)? };
    (body.len() as u64 == header.body_size).then_some((header.properties, body, header_len + body_len))
}

impl Channel {
    #[inline]
    pub fn expects_content(&self) -> bool {
        self.incoming.is_some()
    }

    /// Begins a publish. If its content is all in `following` it is handled in place; returns the bytes used.
    #[inline]
    pub fn publish(&mut self, session: &mut Session, target: Target, following: &[u8]) -> Result<usize, AmqpError> {
        if let Some((properties, body, len)) = whole_content(following, self.number, session.output.frame_max) {
            session.check_size(body.len() as u64)?;
            return self.accept(session, target, properties, Body::Borrowed(body)).map(|()| len);
        }
        let (exchange, routing_key) = (target.exchange.to_vec(), target.routing_key.to_vec());
        self.incoming = Some(Box::new(Incoming {
            exchange,
            routing_key,
            mandatory: target.mandatory,
            header: None,
            body: Vec::new(),
        }));
        Ok(0)
    }

    /// The error for a frame that does not belong where the channel is in a message, or outside one.
    pub fn unexpected(&self, kind: FrameKind) -> AmqpError {
        let expected = match &self.incoming {
            None => "method frame",
            Some(incoming) if incoming.header.is_none() => "content header for class 60",
            Some(_) => "content body",
        };
        AmqpError::unexpected_frame(format!("expected {expected}, got a {kind:?} frame instead").to_lowercase())
    }

    /// Takes a header or body frame.
    pub fn content(&mut self, session: &mut Session, frame: Frame) -> Result<(), AmqpError> {
        match (self.incoming.as_deref_mut(), frame.kind) {
            (Some(Incoming { header: slot @ None, .. }), FrameKind::Header) => {
                let ContentHeader { class_id, body_size, properties } = ContentHeader::parse(frame.payload)?;
                if class_id != BASIC_CLASS {
                    let text = format!("expected content header for class 60, got one for class {class_id} instead");
                    return Err(AmqpError::unexpected_frame(text));
                }
                session.check_size(body_size)?;
                *slot = Some((body_size as usize, properties.to_vec()));
                session.unfinished.add_content(properties.len())?;
            }
            (Some(Incoming { header: Some((size, _)), body, .. }), FrameKind::Body) => {
                let needed = body.len() + frame.payload.len();
                if needed > *size {
                    return Err(AmqpError::frame_error(format!(
                        "the body exceeds the {size} bytes that its header gave"
                    )));
                }
                if needed > body.capacity() {
                    body.reserve_exact(session.unfinished.reservation(needed).min(*size) - body.len());
                }
                body.extend_from_slice(frame.payload);
                session.unfinished.add_content(frame.payload.len())?;
            }
            (_, kind) => return Err(self.unexpected(kind)),
        }
        let is_whole =
            |incoming: &Incoming| incoming.header.as_ref().is_some_and(|(size, _)| incoming.body.len() == *size);
        if !self.incoming.as_deref().is_some_and(is_whole) {
            return Ok(());
        }
        let Some(Incoming { exchange, routing_key, mandatory, header: Some((_, properties)), body }) =
            self.take_incoming(session)
        else {
            return Ok(());
        };
        let bytes = Bytes::from(body);
        let body = if bytes.len() >= LARGE_BODY { Body::Shared(&bytes) } else { Body::Borrowed(&bytes) };
        let target = Target { exchange: &exchange, routing_key: &routing_key, mandatory };
        let outcome = self.accept(session, target, &properties, body);
        if outcome.is_err() && session.grant.has_open_questions() {
            // This frame is offered again once the HTTP back end has answered, so the message goes back to before it.
            let mut incoming = Incoming { exchange, routing_key, mandatory, header: None, body: Vec::new() };
            if frame.kind == FrameKind::Body {
                let size = bytes.len();
                incoming.body = bytes.into();
                incoming.body.truncate(size - frame.payload.len());
                session.unfinished.add_content(incoming.body.len() + properties.len())?;
                incoming.header = Some((size, properties));
            }
            self.incoming = Some(incoming.into());
        }
        outcome
    }

    /// Takes the unfinished message, if there is one, off the connection's account.
    pub fn take_incoming(&mut self, session: &mut Session) -> Option<Incoming> {
        let incoming = *self.incoming.take()?;
        session
            .unfinished
            .release_content(incoming.body.len() + incoming.header.as_ref().map_or(0, |(_, bytes)| bytes.len()));
        Some(incoming)
    }

    #[inline]
    fn accept(&mut self, session: &mut Session, target: Target, encoded: &[u8], body: Body) -> Result<(), AmqpError> {
        let properties = &Properties::parse(encoded)?;
        if properties.reply_to == Some(PSEUDO_QUEUE.as_bytes()) {
            return self.accept_request(session, target, properties, body);
        }
        let Target { exchange, routing_key, mandatory } = target;
        let message = Publish { exchange, routing_key, properties, encoded, body };
        let publisher =
            self.transaction.as_mut().map_or(&mut session.publisher, |transaction| &mut transaction.publisher);
        let index = publisher.stage(&message, session.now)?;
        let may_be_reply = publisher.take_had_extra_keys() || index.is_none();
        self.info.traffic.count(Event::Published, 1);
        session.client.body_sizes.count(body.bytes().len() as u64);
        if index.is_none() {
            // The batch may stay empty, and the exchange's counts are published only by a commit.
            self.note_staged(session);
        }
        if may_be_reply && !self.send_replies(session, &message) && index.is_none() {
            self.unroutable(session, &message, mandatory);
        }
        if let Some(transaction) = &mut self.transaction {
            super::add(&self.info.uncommitted_messages, 1);
            transaction.account(session)?;
        }
        if let Some(confirms) = &mut self.confirms {
            confirms.stage(index);
            self.note_staged(session);
        }
        Ok(())
    }

    /// Counts a message that reached nobody, and returns it if it is `mandatory`.
    fn unroutable(&mut self, session: &mut Session, message: &Publish, mandatory: bool) {
        let Publish { exchange, routing_key, encoded, body, .. } = *message;
        let publisher =
            self.transaction.as_mut().map_or(&mut session.publisher, |transaction| &mut transaction.publisher);
        publisher.count_unroutable(mandatory);
        self.info.traffic.count(if mandatory { Event::Returned } else { Event::Dropped }, 1);
        if mandatory {
            let out = self.transaction.as_mut().map(|transaction| &mut transaction.returns);
            let (frame_max, code) = (session.output.frame_max, ReplyCode::NoRoute);
            let out = out.unwrap_or(session.output.frames());
            Method::BasicReturn { reply_code: code.number(), reply_text: code.name(), exchange, routing_key }
                .write(self.number, out);
            frame::write_content(self.number, encoded, body.bytes(), frame_max, out);
        }
    }

    /// A request that wants a direct reply goes out with this channel's own address.
    #[inline(never)]
    fn accept_request(
        &mut self,
        session: &mut Session,
        target: Target,
        properties: &Properties,
        body: Body,
    ) -> Result<(), AmqpError> {
        let own = self
            .reply_address
            .as_ref()
            .ok_or_else(|| AmqpError::precondition_failed("fast reply consumer does not exist"))?;
        let mut addressed = Vec::new();
        Properties { reply_to: Some(own.address.as_bytes()), ..*properties }.write(&mut addressed);
        self.accept(session, target, &addressed, body)
    }
}
