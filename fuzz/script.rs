//! The fuzzer's input: what two clients send, and what befalls the broker meanwhile.

use arbitrary::Arbitrary;
use leveret::wire::{Frame, FrameKind, Method, frame};

use crate::vocabulary::{Exchange, Fields, Key, Kind, Letter, Queue, Tag};

#[derive(Arbitrary, Debug)]
pub enum Step {
    /// The low bit of the number picks the client, and the next its channel.
    Send(u8, Request),
    /// As `Send`, but it reaches the broker only with what follows it.
    Buffer(u8, Request),
    Publish(u8, Publish),
    Befall(Event),
}

#[derive(Arbitrary, Debug)]
pub enum Event {
    Wait { millis_squared: u8 },
    Alarm(bool),
    PageOut,
    Checkpoint,
    HangUp { second: bool },
    PowerCut,
}

#[derive(Arbitrary, Debug)]
pub struct Publish {
    exchange: Exchange,
    key: Key,
    mandatory: bool,
    repeats: u8,
    letter: Letter,
}

#[derive(Arbitrary, Debug)]
pub enum Request {
    Publish(Publish),
    DeclareQueue {
        queue: Queue,
        flags: u8,
        arguments: Fields,
    },
    DeclareExchange {
        exchange: Exchange,
        kind: Kind,
        flags: u8,
        arguments: Fields,
    },
    Bind {
        queue: Queue,
        exchange: Exchange,
        key: Key,
        arguments: Fields,
        undo: bool,
    },
    BindExchange {
        destination: Exchange,
        source: Exchange,
        key: Key,
        arguments: Fields,
        undo: bool,
    },
    DeleteQueue {
        queue: Queue,
        flags: u8,
    },
    DeleteExchange {
        exchange: Exchange,
        flags: u8,
    },
    Purge(Queue),
    Qos {
        count: u8,
        global: bool,
    },
    Consume {
        queue: Queue,
        tag: Tag,
        flags: u8,
        arguments: Fields,
    },
    Cancel(Tag),
    Get {
        queue: Queue,
        no_ack: bool,
    },
    /// Settles the delivery that came `back` before the latest.
    Ack {
        back: u8,
        multiple: bool,
    },
    Nack {
        back: u8,
        multiple: bool,
        requeue: bool,
    },
    Reject {
        back: u8,
        requeue: bool,
    },
    Recover,
    Confirm,
    Transact,
    Commit,
    Rollback,
    CloseChannel,
    Close,
    /// A well-formed frame with anything in it.
    Frame {
        kind: u8,
        control: bool,
        payload: Vec<u8>,
    },
    Bytes(Vec<u8>),
}

impl Publish {
    pub(crate) fn write(&self, channel: u16, out: &mut Vec<u8>) {
        let (exchange, routing_key) = (self.exchange.0.as_bytes(), self.key.0.as_bytes());
        let (properties, body) = (self.letter.properties(), self.letter.body());
        // More than 64 fill a word of a block's bitmap.
        for _ in 0..if self.repeats == 255 && body.len() < 100 { 70 } else { 1 + self.repeats % 4 } {
            Method::BasicPublish { exchange, routing_key, mandatory: self.mandatory, immediate: false }
                .write(channel, out);
            frame::write_content(channel, &properties, &body, frame::MIN_FRAME_MAX, out);
        }
    }
}

impl Request {
    /// Whether it could put a body of the fuzzer's own into a queue.
    pub(crate) fn is_raw(&self) -> bool {
        matches!(self, Self::Frame { .. } | Self::Bytes(_))
    }

    pub(crate) fn write(&self, channel: u16, last_tag: u64, out: &mut Vec<u8>) {
        // Each flag is set one time in four.
        let rare = |flags: u8| [0, 2, 4, 6].map(|shift| flags >> shift & 3 == 3);
        let tag = |back: u8| last_tag.saturating_sub((back % 8).into());
        let (no_wait, reply_code, reply_text, class_id, method_id) = (false, 200, "", 0, 0);
        let mut send = |method: Method| method.write(channel, out);
        match *self {
            Self::Publish(ref publish) => publish.write(channel, out),
            Self::DeclareQueue { queue: Queue(queue), flags, ref arguments } => arguments.with(|arguments| {
                let [passive, transient, exclusive, auto_delete] = rare(flags);
                let durable = !transient;
                send(Method::QueueDeclare { queue, passive, durable, exclusive, auto_delete, no_wait, arguments })
            }),
            Self::DeclareExchange { exchange: Exchange(exchange), kind: Kind(kind), flags, ref arguments } => {
                let [passive, transient, internal, auto_delete] = rare(flags);
                arguments.with(|arguments| {
                    send(Method::ExchangeDeclare {
                        exchange,
                        kind,
                        passive,
                        durable: !transient,
                        auto_delete,
                        internal,
                        no_wait,
                        arguments,
                    })
                })
            }
            Self::Bind { queue: Queue(queue), exchange: Exchange(exchange), key, ref arguments, undo } => arguments
                .with(|arguments| match undo {
                    false => send(Method::QueueBind { queue, exchange, routing_key: key.0, no_wait, arguments }),
                    true => send(Method::QueueUnbind { queue, exchange, routing_key: key.0, arguments }),
                }),
            Self::BindExchange { destination, source, key, ref arguments, undo } => arguments.with(|arguments| {
                let (destination, source, routing_key) = (destination.0, source.0, key.0);
                match undo {
                    false => send(Method::ExchangeBind { destination, source, routing_key, no_wait, arguments }),
                    true => send(Method::ExchangeUnbind { destination, source, routing_key, no_wait, arguments }),
                }
            }),
            Self::DeleteQueue { queue: Queue(queue), flags } => {
                let [if_unused, if_empty, no_wait, _] = rare(flags);
                send(Method::QueueDelete { queue, if_unused, if_empty, no_wait })
            }
            Self::DeleteExchange { exchange: Exchange(exchange), flags } => {
                let [if_unused, no_wait, ..] = rare(flags);
                send(Method::ExchangeDelete { exchange, if_unused, no_wait })
            }
            Self::Purge(Queue(queue)) => send(Method::QueuePurge { queue, no_wait }),
            Self::Qos { count, global } => {
                send(Method::BasicQos { prefetch_size: 0, prefetch_count: (count % 8).into(), global })
            }
            Self::Consume { queue: Queue(queue), tag: Tag(consumer_tag), flags, ref arguments } => {
                let [no_ack, exclusive, no_local, no_wait] = rare(flags);
                arguments.with(|arguments| {
                    send(Method::BasicConsume { queue, consumer_tag, no_local, no_ack, exclusive, no_wait, arguments })
                })
            }
            Self::Cancel(Tag(consumer_tag)) => send(Method::BasicCancel { consumer_tag, no_wait }),
            Self::Get { queue: Queue(queue), no_ack } => send(Method::BasicGet { queue, no_ack }),
            Self::Ack { back, multiple } => send(Method::BasicAck { delivery_tag: tag(back), multiple }),
            Self::Nack { back, multiple, requeue } => {
                send(Method::BasicNack { delivery_tag: tag(back), multiple, requeue })
            }
            Self::Reject { back, requeue } => send(Method::BasicReject { delivery_tag: tag(back), requeue }),
            Self::Recover => send(Method::BasicRecover { requeue: true }),
            Self::Confirm => send(Method::ConfirmSelect { no_wait }),
            Self::Transact => send(Method::TxSelect),
            Self::Commit => send(Method::TxCommit),
            Self::Rollback => send(Method::TxRollback),
            Self::CloseChannel => send(Method::ChannelClose { reply_code, reply_text, class_id, method_id }),
            Self::Close => Method::ConnectionClose { reply_code, reply_text, class_id, method_id }.write(0, out),
            Self::Frame { kind, control, ref payload } => {
                let kinds = [FrameKind::Method, FrameKind::Header, FrameKind::Body, FrameKind::Heartbeat];
                Frame { kind: kinds[usize::from(kind % 4)], channel: if control { 0 } else { channel }, payload }
                    .write(out)
            }
            Self::Bytes(ref bytes) => out.extend_from_slice(bytes),
        }
    }
}
