//! One end of an in-memory connection. It checks all that the broker says, and reopens the channels that it closes.

use std::io::IoSlice;
use std::sync::Arc;
use std::task::Waker;

use leveret::amqp::Connection;
use leveret::node::Node;
use leveret::node::clients::Ends;
use leveret::wire::{ContentHeader, Frame, FrameKind, LongStr, Method, Properties, TableRef, frame};

use crate::vocabulary::body_of;

pub struct Client {
    connection: Connection,
    pub unsent: Vec<u8>,
    unread: Vec<u8>,
    /// By channel.
    pub last_tags: [u64; 3],
    body: Vec<u8>,
    body_size: u64,
    speaks_amqp: bool,
}

impl Client {
    /// Has sent nothing yet.
    pub fn new(node: &Arc<Node>) -> Self {
        let address = ([127, 0, 0, 1], 1).into();
        let ends = Ends { peer: address, local: address, tls: false };
        let (unsent, unread, last_tags, body, body_size, speaks_amqp) = Default::default();
        let connection = Connection::new(node.clone(), ends, node.clock().now());
        Self { connection, unsent, unread, last_tags, body, body_size, speaks_amqp }
    }

    pub fn logging_in(node: &Arc<Node>) -> Self {
        let mut client = Self::new(node);
        let (out, response) = (&mut client.unsent, LongStr(b"\0guest\0guest"));
        out.extend_from_slice(frame::PROTOCOL_HEADER);
        Method::ConnectionStartOk { client_properties: TableRef::EMPTY, mechanism: "PLAIN", response, locale: "" }
            .write(0, out);
        Method::ConnectionTuneOk { channel_max: 4, frame_max: frame::MIN_FRAME_MAX, heartbeat: 60 }.write(0, out);
        Method::ConnectionOpen { virtual_host: "/" }.write(0, out);
        [1, 2].into_iter().for_each(|channel| Method::ChannelOpen.write(channel, out));
        client
    }

    pub fn is_finished(&self) -> bool {
        self.connection.is_finished()
    }

    pub fn hang_up(&mut self, node: &Node) {
        self.connection.lose_output();
        self.connection.received(0, node.clock().now());
    }

    /// Moves bytes both ways once, and returns whether there were any.
    pub fn turn(&mut self, node: &Node, checks_bodies: bool) -> bool {
        let (now, mut moved) = (node.clock().now(), false);
        if self.connection.wants_input() && !self.unsent.is_empty() {
            let space = self.connection.input_space();
            let len = space.len().min(self.unsent.len());
            space[..len].copy_from_slice(self.unsent.drain(..len).as_slice());
            self.connection.received(len, now);
            moved = true;
        }
        self.connection.advance(now, Waker::noop());

        let (committed, output) = (node.store().journal.committed(), self.connection.output());
        let mut slices = [IoSlice::new(&[]); 64];
        let used = output.sendable(committed, &mut slices);
        let before = self.unread.len();
        slices[..used].iter().for_each(|slice| self.unread.extend_from_slice(slice));
        let len = self.unread.len() - before;
        if len > 0 {
            output.advance(len, committed);
            self.connection.sent(len, now);
            self.read(checks_bodies);
        }
        moved || len > 0
    }

    fn read(&mut self, checks_bodies: bool) {
        if !std::mem::replace(&mut self.speaks_amqp, true) && self.unread == frame::PROTOCOL_HEADER {
            return;
        }
        let unread = std::mem::take(&mut self.unread);
        let mut rest = &unread[..];
        while let Some((frame, len)) = Frame::parse(rest, 0).expect("a well-formed frame") {
            rest = &rest[len..];
            match frame.kind {
                FrameKind::Method => self.answer(frame.channel, Method::parse(frame.payload).expect("a method")),
                FrameKind::Header => {
                    let header = ContentHeader::parse(frame.payload).expect("a content header");
                    Properties::parse(header.properties).expect("well-formed properties");
                    (self.body, self.body_size) = (Vec::new(), header.body_size);
                }
                FrameKind::Body => {
                    self.body.extend_from_slice(frame.payload);
                    assert!(self.body.len() as u64 <= self.body_size, "a body outgrew its header");
                    if checks_bodies && self.body.len() as u64 == self.body_size {
                        assert!(self.body == body_of(self.body.len()), "a body was delivered damaged");
                    }
                }
                FrameKind::Heartbeat => self.unsent.extend_from_slice(frame::HEARTBEAT),
            }
        }
        self.unread = rest.to_vec();
    }

    fn answer(&mut self, channel: u16, method: Method) {
        assert_eq!(self.body.len() as u64, self.body_size, "a body was cut short");
        let last_tag = &mut self.last_tags[usize::from(channel).min(2)];
        match method {
            Method::BasicDeliver { delivery_tag, .. } | Method::BasicGetOk { delivery_tag, .. } => {
                *last_tag = delivery_tag;
            }
            Method::ChannelClose { .. } => {
                Method::ChannelCloseOk.write(channel, &mut self.unsent);
                Method::ChannelOpen.write(channel, &mut self.unsent);
            }
            Method::ChannelCloseOk => Method::ChannelOpen.write(channel, &mut self.unsent),
            Method::ChannelOpenOk => *last_tag = 0,
            Method::ConnectionClose { .. } => Method::ConnectionCloseOk.write(0, &mut self.unsent),
            _ => {}
        }
    }
}
