//! Every method of AMQP 0-9-1 and of RabbitMQ's extensions, from one table.
//!
//! RabbitMQ requires UTF-8 of every short string except in the methods that carry a message. So names and
//! consumer tags are `&str`, while a message's exchange and routing key are `&[u8]`.

use std::fmt;

use super::cursor::{Cursor, put_long_string, put_short_string, put_sized};
use super::frame::{END, FrameKind};
use super::{DecodeError, TableRef};

/// A string with a 32-bit length. These carry credentials, so `Debug` shows only the length.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct LongStr<'a>(pub &'a [u8]);

impl fmt::Debug for LongStr<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "<{} bytes>", self.0.len())
    }
}

/// Consecutive booleans share an octet. No method has two runs of them, nor a run longer than eight.
#[derive(Default)]
struct Bits {
    octet: u8,
    used: u8,
}

trait Field<'a>: Sized {
    fn read(cursor: &mut Cursor<'a>, bits: &mut Bits) -> Result<Self, DecodeError>;
    fn write(self, out: &mut Vec<u8>, bits: &mut Bits);
}

macro_rules! integer_fields {
    ($($integer:ty),*) => {$(
        impl Field<'_> for $integer {
            #[inline(always)]
            fn read(cursor: &mut Cursor<'_>, _: &mut Bits) -> Result<Self, DecodeError> {
                cursor.array().map(Self::from_be_bytes).ok_or(DecodeError::Truncated)
            }

            #[inline(always)]
            fn write(self, out: &mut Vec<u8>, _: &mut Bits) {
                out.extend_from_slice(&self.to_be_bytes());
            }
        }
    )*};
}

integer_fields!(u8, u16, u32, u64);

impl Field<'_> for bool {
    #[inline(always)]
    fn read(cursor: &mut Cursor<'_>, bits: &mut Bits) -> Result<Self, DecodeError> {
        if bits.used == 0 {
            bits.octet = cursor.u8().ok_or(DecodeError::Truncated)?;
        }
        bits.used += 1;
        Ok(bits.octet >> (bits.used - 1) & 1 == 1)
    }

    #[inline(always)]
    fn write(self, out: &mut Vec<u8>, bits: &mut Bits) {
        if bits.used > 0 {
            out.pop();
        }
        bits.octet |= u8::from(self) << bits.used;
        bits.used += 1;
        out.push(bits.octet);
    }
}

impl<'a> Field<'a> for &'a [u8] {
    #[inline(always)]
    fn read(cursor: &mut Cursor<'a>, _: &mut Bits) -> Result<Self, DecodeError> {
        cursor.short_string().ok_or(DecodeError::Truncated)
    }

    #[inline(always)]
    fn write(self, out: &mut Vec<u8>, _: &mut Bits) {
        put_short_string(out, self);
    }
}

impl<'a> Field<'a> for &'a str {
    #[inline(always)]
    fn read(cursor: &mut Cursor<'a>, bits: &mut Bits) -> Result<Self, DecodeError> {
        str::from_utf8(Field::read(cursor, bits)?).map_err(|_| DecodeError::NotUtf8)
    }

    #[inline(always)]
    fn write(self, out: &mut Vec<u8>, _: &mut Bits) {
        put_short_string(out, self.as_bytes());
    }
}

impl<'a> Field<'a> for LongStr<'a> {
    fn read(cursor: &mut Cursor<'a>, _: &mut Bits) -> Result<Self, DecodeError> {
        cursor.long_string().map(Self).ok_or(DecodeError::Truncated)
    }

    fn write(self, out: &mut Vec<u8>, _: &mut Bits) {
        put_long_string(out, self.0);
    }
}

impl<'a> Field<'a> for TableRef<'a> {
    fn read(cursor: &mut Cursor<'a>, _: &mut Bits) -> Result<Self, DecodeError> {
        Self::parse(cursor.long_string().ok_or(DecodeError::Truncated)?)
    }

    fn write(self, out: &mut Vec<u8>, _: &mut Bits) {
        put_long_string(out, self.as_bytes());
    }
}

/// Each row is `Variant = (class, method) "name"`, then its fields. `skip` and `then` give the types of reserved
/// fields before and after those, which are ignored when read and written as zero.
macro_rules! methods {
    ($(
        $variant:ident = ($class:literal, $method:literal) $name:literal
        $(skip($before:ty))? $({ $($field:ident: $type:ty),* })? $(then($($after:ty),*))?;
    )*) => {
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        pub enum Method<'a> {
            $($variant $({ $($field: $type),* })?,)*
        }

        impl<'a> Method<'a> {
            /// Decodes a method frame's payload, checking its tables.
            #[inline(never)]
            pub fn parse(payload: &'a [u8]) -> Result<Self, DecodeError> {
                let (&[c0, c1, m0, m1], fields) = payload.split_first_chunk().ok_or(DecodeError::Truncated)?;
                Self::parse_fields((u16::from_be_bytes([c0, c1]), u16::from_be_bytes([m0, m1])), fields)
            }

            /// Decodes what follows the class and method numbers. Given constant ones, it compiles to just that method.
            #[inline(always)]
            pub fn parse_fields(id: (u16, u16), fields: &'a [u8]) -> Result<Self, DecodeError> {
                let (cursor, bits) = (&mut Cursor(fields), &mut Bits::default());
                let parsed = match id {
                    $(($class, $method) => {
                        $(<$before as Field>::read(cursor, bits)?;)?
                        let parsed = Self::$variant $({ $($field: Field::read(cursor, bits)?),* })?;
                        $($(<$after as Field>::read(cursor, bits)?;)*)?
                        parsed
                    })*
                    (class, method) => return Err(DecodeError::UnknownMethod { class, method }),
                };
                if cursor.0.is_empty() { Ok(parsed) } else { Err(DecodeError::TrailingBytes) }
            }

            /// Appends a whole frame. Always inlined, so that a known variant compiles to just its own fields.
            #[inline(always)]
            pub fn write(&self, channel: u16, out: &mut Vec<u8>) {
                let [c0, c1] = channel.to_be_bytes();
                out.extend_from_slice(&[FrameKind::Method as u8, c0, c1]);
                put_sized(out, #[inline(always)] |out| {
                    let bits = &mut Bits::default();
                    let (class, method) = self.id();
                    (u32::from(class) << 16 | u32::from(method)).write(out, bits);
                    match *self {
                        $(Self::$variant $({ $($field),* })? => {
                            $(Field::write(<$before>::default(), out, bits);)?
                            $($(Field::write($field, out, bits);)*)?
                            $($(Field::write(<$after>::default(), out, bits);)*)?
                        })*
                    }
                });
                out.push(END);
            }

            /// The class and method numbers.
            #[inline(always)]
            pub fn id(&self) -> (u16, u16) {
                match self {
                    $(Self::$variant { .. } => ($class, $method),)*
                }
            }

            /// The name in the specification, such as `basic.publish`.
            pub fn name(&self) -> &'static str {
                match self {
                    $(Self::$variant { .. } => $name,)*
                }
            }
        }
    };
}

methods! {
    ConnectionStart = (10, 10) "connection.start" {
        version_major: u8, version_minor: u8, server_properties: TableRef<'a>, mechanisms: LongStr<'a>,
        locales: LongStr<'a>
    };
    ConnectionStartOk = (10, 11) "connection.start_ok" {
        client_properties: TableRef<'a>, mechanism: &'a str, response: LongStr<'a>, locale: &'a str
    };
    ConnectionSecure = (10, 20) "connection.secure" { challenge: LongStr<'a> };
    ConnectionSecureOk = (10, 21) "connection.secure_ok" { response: LongStr<'a> };
    ConnectionTune = (10, 30) "connection.tune" { channel_max: u16, frame_max: u32, heartbeat: u16 };
    ConnectionTuneOk = (10, 31) "connection.tune_ok" { channel_max: u16, frame_max: u32, heartbeat: u16 };
    ConnectionOpen = (10, 40) "connection.open" { virtual_host: &'a str } then(&[u8], bool);
    ConnectionOpenOk = (10, 41) "connection.open_ok" skip(&[u8]);
    ConnectionClose = (10, 50) "connection.close" {
        reply_code: u16, reply_text: &'a str, class_id: u16, method_id: u16
    };
    ConnectionCloseOk = (10, 51) "connection.close_ok";
    ConnectionBlocked = (10, 60) "connection.blocked" { reason: &'a str };
    ConnectionUnblocked = (10, 61) "connection.unblocked";
    ConnectionUpdateSecret = (10, 70) "connection.update_secret" { new_secret: LongStr<'a>, reason: &'a str };
    ConnectionUpdateSecretOk = (10, 71) "connection.update_secret_ok";

    ChannelOpen = (20, 10) "channel.open" skip(&[u8]);
    ChannelOpenOk = (20, 11) "channel.open_ok" skip(LongStr);
    ChannelFlow = (20, 20) "channel.flow" { active: bool };
    ChannelFlowOk = (20, 21) "channel.flow_ok" { active: bool };
    ChannelClose = (20, 40) "channel.close" { reply_code: u16, reply_text: &'a str, class_id: u16, method_id: u16 };
    ChannelCloseOk = (20, 41) "channel.close_ok";

    AccessRequest = (30, 10) "access.request" {
        realm: &'a str, exclusive: bool, passive: bool, active: bool, write: bool, read: bool
    };
    AccessRequestOk = (30, 11) "access.request_ok" { ticket: u16 };

    ExchangeDeclare = (40, 10) "exchange.declare" skip(u16) {
        exchange: &'a str, kind: &'a str, passive: bool, durable: bool, auto_delete: bool, internal: bool,
        no_wait: bool, arguments: TableRef<'a>
    };
    ExchangeDeclareOk = (40, 11) "exchange.declare_ok";
    ExchangeDelete = (40, 20) "exchange.delete" skip(u16) { exchange: &'a str, if_unused: bool, no_wait: bool };
    ExchangeDeleteOk = (40, 21) "exchange.delete_ok";
    ExchangeBind = (40, 30) "exchange.bind" skip(u16) {
        destination: &'a str, source: &'a str, routing_key: &'a str, no_wait: bool, arguments: TableRef<'a>
    };
    ExchangeBindOk = (40, 31) "exchange.bind_ok";
    ExchangeUnbind = (40, 40) "exchange.unbind" skip(u16) {
        destination: &'a str, source: &'a str, routing_key: &'a str, no_wait: bool, arguments: TableRef<'a>
    };
    ExchangeUnbindOk = (40, 51) "exchange.unbind_ok";

    QueueDeclare = (50, 10) "queue.declare" skip(u16) {
        queue: &'a str, passive: bool, durable: bool, exclusive: bool, auto_delete: bool, no_wait: bool,
        arguments: TableRef<'a>
    };
    QueueDeclareOk = (50, 11) "queue.declare_ok" { queue: &'a str, message_count: u32, consumer_count: u32 };
    QueueBind = (50, 20) "queue.bind" skip(u16) {
        queue: &'a str, exchange: &'a str, routing_key: &'a str, no_wait: bool, arguments: TableRef<'a>
    };
    QueueBindOk = (50, 21) "queue.bind_ok";
    QueuePurge = (50, 30) "queue.purge" skip(u16) { queue: &'a str, no_wait: bool };
    QueuePurgeOk = (50, 31) "queue.purge_ok" { message_count: u32 };
    QueueDelete = (50, 40) "queue.delete" skip(u16) { queue: &'a str, if_unused: bool, if_empty: bool, no_wait: bool };
    QueueDeleteOk = (50, 41) "queue.delete_ok" { message_count: u32 };
    QueueUnbind = (50, 50) "queue.unbind" skip(u16) {
        queue: &'a str, exchange: &'a str, routing_key: &'a str, arguments: TableRef<'a>
    };
    QueueUnbindOk = (50, 51) "queue.unbind_ok";

    BasicQos = (60, 10) "basic.qos" { prefetch_size: u32, prefetch_count: u16, global: bool };
    BasicQosOk = (60, 11) "basic.qos_ok";
    BasicConsume = (60, 20) "basic.consume" skip(u16) {
        queue: &'a str, consumer_tag: &'a str, no_local: bool, no_ack: bool, exclusive: bool, no_wait: bool,
        arguments: TableRef<'a>
    };
    BasicConsumeOk = (60, 21) "basic.consume_ok" { consumer_tag: &'a str };
    BasicCancel = (60, 30) "basic.cancel" { consumer_tag: &'a str, no_wait: bool };
    BasicCancelOk = (60, 31) "basic.cancel_ok" { consumer_tag: &'a str };
    BasicPublish = (60, 40) "basic.publish" skip(u16) {
        exchange: &'a [u8], routing_key: &'a [u8], mandatory: bool, immediate: bool
    };
    BasicReturn = (60, 50) "basic.return" {
        reply_code: u16, reply_text: &'a str, exchange: &'a [u8], routing_key: &'a [u8]
    };
    BasicDeliver = (60, 60) "basic.deliver" {
        consumer_tag: &'a str, delivery_tag: u64, redelivered: bool, exchange: &'a [u8], routing_key: &'a [u8]
    };
    BasicGet = (60, 70) "basic.get" skip(u16) { queue: &'a str, no_ack: bool };
    BasicGetOk = (60, 71) "basic.get_ok" {
        delivery_tag: u64, redelivered: bool, exchange: &'a [u8], routing_key: &'a [u8], message_count: u32
    };
    BasicGetEmpty = (60, 72) "basic.get_empty" skip(&[u8]);
    BasicAck = (60, 80) "basic.ack" { delivery_tag: u64, multiple: bool };
    BasicReject = (60, 90) "basic.reject" { delivery_tag: u64, requeue: bool };
    BasicRecoverAsync = (60, 100) "basic.recover_async" { requeue: bool };
    BasicRecover = (60, 110) "basic.recover" { requeue: bool };
    BasicRecoverOk = (60, 111) "basic.recover_ok";
    BasicNack = (60, 120) "basic.nack" { delivery_tag: u64, multiple: bool, requeue: bool };

    ConfirmSelect = (85, 10) "confirm.select" { no_wait: bool };
    ConfirmSelectOk = (85, 11) "confirm.select_ok";

    TxSelect = (90, 10) "tx.select";
    TxSelectOk = (90, 11) "tx.select_ok";
    TxCommit = (90, 20) "tx.commit";
    TxCommitOk = (90, 21) "tx.commit_ok";
    TxRollback = (90, 30) "tx.rollback";
    TxRollbackOk = (90, 31) "tx.rollback_ok";
}
