//! One connection as a state machine. It has no socket and no clock: its caller feeds it bytes and the time, sends
//! what it has to say, and calls again when it is woken or its deadline comes.

mod channels;
mod handshake;
mod numbered;
mod open;
mod parking;
mod rights;

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Poll, Waker};

use self::channels::{Fault, NO_METHOD};
use self::handshake::{Handshake, Refusal};
use self::open::{Ending, Open};
use super::input::Input;
use super::output::Output;
use crate::clock::{Micros, micros};
use crate::node::Node;
use crate::node::clients::Ends;
use crate::tls::TlsSession;
use crate::wire::frame::PROTOCOL_HEADER;
use crate::wire::{AmqpError, Frame, FrameKind, Method, ReplyCode};

/// How long the broker waits for `connection.close-ok`, and then for its last words to be taken.
const CLOSING_TIME: Micros = 3_000_000;

/// Work that may wait for an outside service. The connection polls it with its own waker.
type Boxed<T> = Pin<Box<dyn Future<Output = T> + Send>>;

enum Phase {
    AwaitingHeader {
        /// The user whom the client's verified certificate names.
        certified: Option<String>,
    },
    Handshake(Box<Handshake>),
    Open(Box<Open>),
    /// The broker has sent `connection.close`.
    Closing,
    /// Only what is left in the output is still to be sent.
    Closed,
}

pub struct Connection {
    /// Kept for listings, and handed to the client's entry when the connection opens.
    pub tls: Option<Box<TlsSession>>,
    node: Arc<Node>,
    ends: Ends,
    phase: Phase,
    input: Input,
    /// While the connection is open, its session has the output.
    output: Output,
    /// When any phase but the open one has taken too long.
    deadline: Micros,
    input_ended: bool,
    output_lost: bool,
    closed_by_client: bool,
}

impl Connection {
    pub fn new(node: Arc<Node>, ends: Ends, now: Micros) -> Self {
        let deadline = now.saturating_add(micros(node.config.handshake_timeout));
        let (input, mut output) = (Input::default(), Output::default());
        output.frame_max = node.config.initial_frame_max;
        Self {
            node,
            ends,
            tls: None,
            phase: Phase::AwaitingHeader { certified: None },
            input,
            output,
            deadline,
            input_ended: false,
            output_lost: false,
            closed_by_client: false,
        }
    }

    /// Says, before any input, which user the client's verified certificate names.
    pub fn certify(&mut self, name: Option<String>) {
        self.phase = Phase::AwaitingHeader { certified: name };
    }

    pub fn wants_input(&self) -> bool {
        match &self.phase {
            _ if self.input_ended => false,
            Phase::Open(open) => open.wants_input(),
            Phase::Handshake(handshake) => !handshake.is_waiting(),
            phase => !matches!(phase, Phase::Closed),
        }
    }

    pub fn input_space(&mut self) -> &mut [u8] {
        self.input.space()
    }

    /// Takes in what was read into [`Connection::input_space`]. Zero bytes end the input.
    pub fn received(&mut self, len: usize, now: Micros) {
        self.input_ended |= len == 0;
        self.input.received(len);
        if let Phase::Open(open) = &mut self.phase {
            open.received(len, now);
        }
    }

    pub fn output(&mut self) -> &mut Output {
        match &mut self.phase {
            Phase::Open(open) => open.output(),
            _ => &mut self.output,
        }
    }

    pub fn sent(&mut self, len: usize, now: Micros) {
        if let Phase::Open(open) = &mut self.phase {
            open.sent(len, now);
        }
    }

    /// Says that nothing more can reach the client. What it had sent is still read and acted on.
    pub fn lose_output(&mut self) {
        self.output_lost = true;
    }

    /// Whether the connection is not being read because of an alarm, so that a hang-up must be noticed otherwise.
    pub fn is_blocked(&self) -> bool {
        matches!(&self.phase, Phase::Open(open) if open.is_blocked())
    }

    pub fn was_closed_by_client(&self) -> bool {
        self.closed_by_client
    }

    pub fn is_finished(&self) -> bool {
        matches!(self.phase, Phase::Closed) && self.output.is_empty()
    }

    /// When [`Connection::advance`] must be called at the latest.
    pub fn deadline(&self) -> Micros {
        match &self.phase {
            Phase::Open(open) => open.deadline(),
            _ => self.deadline,
        }
    }

    /// Does all that can be done now. Call it again after sending, while [`Connection::waits_for_room`].
    pub fn advance(&mut self, now: Micros, waker: &Waker) {
        self.read_unopened(now, waker);
        if let Phase::Open(open) = &mut self.phase {
            let hung_up = self.input_ended || self.output_lost;
            if let Err(ending) = open.advance(&mut self.input, hung_up, self.input_ended, now, waker) {
                self.end(ending, now);
                self.read_unopened(now, waker);
            }
        }
        if !matches!(self.phase, Phase::Open(_)) {
            if now >= self.deadline && matches!(self.phase, Phase::AwaitingHeader { .. } | Phase::Handshake(_)) {
                tracing::warn!("connection {} is closed: its handshake took too long", self.ends);
            }
            self.output_lost |= now >= self.deadline;
            if self.input_ended || self.output_lost {
                self.phase = Phase::Closed;
            }
        }
        if self.output_lost {
            self.output().discard();
        }
    }

    /// Whether there is more to do as soon as the output has drained.
    pub fn waits_for_room(&self) -> bool {
        matches!(&self.phase, Phase::Open(open) if open.waits_for_room())
    }

    /// Reads the input of any phase but the open one.
    #[inline]
    fn read_unopened(&mut self, now: Micros, waker: &Waker) {
        if matches!(self.phase, Phase::AwaitingHeader { .. }) {
            self.read_header(now);
        }
        while matches!(self.phase, Phase::Handshake(_) | Phase::Closing) {
            let input = std::mem::take(&mut self.input);
            let used = self.unopened_frame(input.unread(), now, waker);
            self.input = input;
            match used {
                Some(len) => self.input.consume(len),
                None => return,
            }
        }
    }

    fn read_header(&mut self, now: Micros) {
        let Some(header) = self.input.unread().first_chunk() else { return };
        if header != PROTOCOL_HEADER {
            self.output.frames().extend_from_slice(PROTOCOL_HEADER);
            return self.refuse(Refusal { cause: "it does not speak AMQP 0-9-1".into(), reply: None }, NO_METHOD, now);
        }
        self.input.consume(PROTOCOL_HEADER.len());
        handshake::greet(&self.node, self.ends, &mut self.output);
        if let Phase::AwaitingHeader { certified } = &mut self.phase {
            self.phase = Phase::Handshake(Handshake::Greeted { certified: certified.take() }.into());
        }
    }

    /// Handles one frame of the handshake or of closing, and returns its length. `None` means that it must wait.
    fn unopened_frame(&mut self, input: &[u8], now: Micros, waker: &Waker) -> Option<usize> {
        let (frame, len) =
            Frame::parse(input, self.output.frame_max).inspect_err(|error| self.garbled(error, now)).ok()??;
        let method = (frame.kind == FrameKind::Method && frame.channel == 0).then(|| Method::parse(frame.payload));
        match (&mut self.phase, method) {
            (_, Some(Ok(Method::ConnectionClose { .. }))) => {
                self.output.method(0, Method::ConnectionCloseOk);
                self.enter(Phase::Closed, now);
            }
            (Phase::Closing, Some(Ok(Method::ConnectionCloseOk))) => self.enter(Phase::Closed, now),
            (Phase::Handshake(handshake), Some(Ok(method))) => {
                match handshake.step(method, &self.node, self.ends, &mut self.output, waker) {
                    Ok(Poll::Pending) => return None,
                    Ok(Poll::Ready(None)) => {}
                    Ok(Poll::Ready(Some(opened))) => {
                        let output = std::mem::take(&mut self.output);
                        if let Some(tls) = self.tls.take() {
                            opened.client.tls.get_or_init(|| tls);
                        }
                        self.phase = Phase::Open(Box::new(Open::new(self.node.clone(), opened, output, now)));
                    }
                    Err(refusal) => self.refuse(refusal, method.id(), now),
                }
            }
            (Phase::Handshake(_), Some(Err(error))) => self.garbled(&error, now),
            (Phase::Handshake(_), None) if frame.kind != FrameKind::Heartbeat => {
                self.garbled(&"a frame came out of turn", now)
            }
            _ => {}
        }
        Some(len)
    }

    fn garbled(&mut self, cause: &dyn std::fmt::Display, now: Micros) {
        match self.phase {
            Phase::Handshake(_) => self.refuse(Refusal { cause: cause.to_string(), reply: None }, NO_METHOD, now),
            _ => self.enter(Phase::Closed, now),
        }
    }

    fn refuse(&mut self, refusal: Refusal, method: (u16, u16), now: Micros) {
        tracing::warn!("connection {} is refused: {}", self.ends, refusal.cause);
        match refusal.reply {
            Some(error) => self.close(&error, method, now),
            None => self.enter(Phase::Closed, now),
        }
    }

    fn end(&mut self, ending: Ending, now: Micros) {
        if let Phase::Open(open) = std::mem::replace(&mut self.phase, Phase::Closed) {
            self.output = open.finish(&ending);
        }
        match ending {
            Ending::Fault(Fault(error, method)) => self.close(&error, method, now),
            Ending::Requested => {
                self.closed_by_client = true;
                self.output.method(0, Method::ConnectionCloseOk);
                self.enter(Phase::Closed, now);
            }
            Ending::Lost(_) => self.enter(Phase::Closed, now),
        }
    }

    fn close(&mut self, error: &AmqpError, (class_id, method_id): (u16, u16), now: Micros) {
        let (reply_code, reply_text) = (error.code.number(), &error.reply_text());
        self.output.method(0, Method::ConnectionClose { reply_code, reply_text, class_id, method_id });
        // After a frame error nobody knows where the next frame starts, so no answer is waited for.
        self.enter(if error.code == ReplyCode::FrameError { Phase::Closed } else { Phase::Closing }, now);
    }

    fn enter(&mut self, phase: Phase, now: Micros) {
        // A reply that waits for the disk gets longer than a client that does not read.
        let waits_for_disk = self.output.first_gate(self.node.store().journal.committed()).is_some();
        (self.phase, self.deadline) = (phase, now + if waits_for_disk { 10 * CLOSING_TIME } else { CLOSING_TIME });
    }
}
