//! An AMQP client that sends exactly what a test says, for what no real client would do.

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use leveret::wire::{Frame, FrameKind, LongStr, Method, TableRef, frame};

use crate::harness::{Broker, PATIENCE};

pub const FRAME_MAX: u32 = 131_072;
pub const NO_PROPERTIES: &[u8] = &[0, 0];

pub struct Raw {
    pub socket: TcpStream,
    unread: Vec<u8>,
}

impl Raw {
    /// Connects, and says nothing.
    pub fn silent(port: u16) -> Self {
        let socket = TcpStream::connect(("127.0.0.1", port)).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).and(socket.set_write_timeout(Some(PATIENCE))).unwrap();
        socket.set_nodelay(true).unwrap();
        Self { socket, unread: Vec::new() }
    }

    /// Sends a whole handshake, and reads nothing.
    pub fn knock(broker: &Broker) -> Self {
        Self::knock_with_heartbeat(broker, 0)
    }

    pub fn knock_with_heartbeat(broker: &Broker, heartbeat: u16) -> Self {
        let (mut raw, response) = (Self::silent(broker.amqp_port), LongStr(b"\0guest\0guest"));
        raw.write(frame::PROTOCOL_HEADER);
        raw.send(
            0,
            Method::ConnectionStartOk { client_properties: TableRef::EMPTY, mechanism: "PLAIN", response, locale: "" },
        );
        raw.send(0, Method::ConnectionTuneOk { channel_max: 2047, frame_max: FRAME_MAX, heartbeat });
        raw.send(0, Method::ConnectionOpen { virtual_host: "/" });
        raw
    }

    /// Logs in, with channels 1 to `channels` open.
    pub fn open(broker: &Broker, channels: u16) -> Self {
        let mut raw = Self::knock(broker);
        (1..=channels).for_each(|channel| raw.send(channel, Method::ChannelOpen));
        (1..=channels).for_each(|_| raw.expect("channel.open_ok"));
        raw
    }

    pub fn write(&mut self, bytes: &[u8]) {
        self.socket.write_all(bytes).unwrap();
    }

    pub fn send(&mut self, channel: u16, method: Method) {
        self.write(&encoded(|out| method.write(channel, out)));
    }

    pub fn declare(&mut self, queue: &str, arguments: &[u8]) {
        let (passive, exclusive, auto_delete, no_wait) = Default::default();
        let arguments = TableRef::trusted(arguments);
        self.send(
            1,
            Method::QueueDeclare { queue, passive, durable: true, exclusive, auto_delete, no_wait, arguments },
        );
    }

    /// Starts a consumer on channel 1 that need not acknowledge.
    pub fn consume(&mut self, queue: &str) {
        let (consumer_tag, no_local, exclusive, no_wait, arguments) = Default::default();
        self.send(
            1,
            Method::BasicConsume { queue, consumer_tag, no_local, no_ack: true, exclusive, no_wait, arguments },
        );
    }

    /// Returns once the broker has acted on all that was sent before.
    pub fn sync(&mut self) {
        self.send(1, Method::BasicQos { prefetch_size: 0, prefetch_count: 0, global: false });
        self.expect("basic.qos_ok");
    }

    /// Skips to the next method of this name.
    #[track_caller]
    pub fn expect(&mut self, name: &str) {
        self.find(|method| {
            assert!(!method.name().ends_with(".close"), "expected {name}, got {method:?}");
            (method.name() == name).then_some(())
        });
    }

    /// Skips to the broker's closing of a channel or the connection, which must give this reason.
    #[track_caller]
    pub fn expect_close(&mut self, code: u16, words: &str) {
        let reason = self.find(|method| match method {
            Method::ChannelClose { reply_code, reply_text, .. }
            | Method::ConnectionClose { reply_code, reply_text, .. } => Some((reply_code, reply_text.to_owned())),
            _ => None,
        });
        assert!(reason.0 == code && reason.1.contains(words), "expected {code} and '{words}', got {reason:?}");
    }

    /// Reads until the broker hangs up, and returns what it said.
    #[track_caller]
    pub fn expect_hang_up(mut self) -> String {
        if let Err(error) = self.socket.read_to_end(&mut self.unread) {
            assert_eq!(error.kind(), io::ErrorKind::ConnectionReset);
        }
        String::from_utf8_lossy(&self.unread).into_owned()
    }

    /// Sends `bytes` over and over until the broker stops reading, which it must do before `most` have gone.
    #[track_caller]
    pub fn expect_stall(&mut self, bytes: &[u8], most: usize) {
        self.socket.set_write_timeout(Some(Duration::from_secs(1))).unwrap();
        let error = (0..most / bytes.len()).find_map(|_| self.socket.write_all(bytes).err());
        assert_eq!(error.map(|error| error.kind()), Some(io::ErrorKind::WouldBlock));
    }

    pub fn find<T>(&mut self, pick: impl Fn(Method) -> Option<T>) -> T {
        loop {
            let Some((frame, len)) = Frame::parse(&self.unread, 0).unwrap() else {
                let mut buffer = [0; 4096];
                let len = self.socket.read(&mut buffer).unwrap();
                assert!(len > 0, "the broker hung up");
                self.unread.extend_from_slice(&buffer[..len]);
                continue;
            };
            let found = (frame.kind == FrameKind::Method).then(|| pick(Method::parse(frame.payload).unwrap()));
            self.unread.drain(..len);
            if let Some(found) = found.flatten() {
                return found;
            }
        }
    }
}

pub fn encoded(write: impl FnOnce(&mut Vec<u8>)) -> Vec<u8> {
    let mut out = Vec::new();
    write(&mut out);
    out
}

/// The frames of a message to `queue` that claims `size` bytes, and has `sent` of them.
pub fn part_of_message(channel: u16, queue: &str, properties: &[u8], size: u64, sent: usize) -> Vec<u8> {
    encoded(|out| {
        Method::BasicPublish { exchange: b"", routing_key: queue.as_bytes(), mandatory: false, immediate: false }
            .write(channel, out);
        frame::write_content_header(channel, size, properties, out);
        frame::write_body(channel, &vec![0; sent], FRAME_MAX, out);
    })
}

pub fn message(queue: &str, size: usize) -> Vec<u8> {
    part_of_message(1, queue, NO_PROPERTIES, size as u64, size)
}
