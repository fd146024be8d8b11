//! Frames: a type, a channel, a sized payload and an end marker.

use super::{BASIC_CLASS, DecodeError};

/// What a client sends first, and what a server answers to any other protocol.
pub const PROTOCOL_HEADER: &[u8; 8] = b"AMQP\x00\x00\x09\x01";
pub const HEARTBEAT: &[u8; 8] = &[FrameKind::Heartbeat as u8, 0, 0, 0, 0, 0, 0, END];
pub const END: u8 = 0xCE;
pub const HEAD_LEN: usize = 7;
/// The bytes of a frame that are not payload.
pub const OVERHEAD: usize = HEAD_LEN + 1;
/// The least `frame_max` that peers may agree on.
pub const MIN_FRAME_MAX: u32 = 4096;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub enum FrameKind {
    Method = 1,
    Header = 2,
    Body = 3,
    Heartbeat = 8,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Frame<'a> {
    pub kind: FrameKind,
    pub channel: u16,
    pub payload: &'a [u8],
}

impl<'a> Frame<'a> {
    /// The first frame of `input` and the bytes it takes, or `None` until all of it is there.
    ///
    /// A `frame_max` of 0 means no limit. Like RabbitMQ, this tolerates clients that leave the overhead out of it.
    #[inline(always)]
    pub fn parse(input: &'a [u8], frame_max: u32) -> Result<Option<(Self, usize)>, DecodeError> {
        let Some((&[kind, c0, c1, s0, s1, s2, s3], rest)) = input.split_first_chunk() else { return Ok(None) };
        let kind = match kind {
            1 => FrameKind::Method,
            2 => FrameKind::Header,
            3 => FrameKind::Body,
            8 => FrameKind::Heartbeat,
            other => return Err(DecodeError::UnknownFrameKind(other)),
        };
        let size = u32::from_be_bytes([s0, s1, s2, s3]);
        if size > frame_max && frame_max != 0 {
            return Err(DecodeError::FrameTooLarge { size, frame_max });
        }
        match rest.split_at_checked(size as usize) {
            Some((payload, [END, ..])) => {
                Ok(Some((Self { kind, channel: u16::from_be_bytes([c0, c1]), payload }, payload.len() + OVERHEAD)))
            }
            Some((_, [other, ..])) => Err(DecodeError::BadFrameEnd(*other)),
            _ => Ok(None),
        }
    }

    #[inline(always)]
    pub fn write(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(&head(self.kind, self.channel, self.payload.len()));
        out.extend_from_slice(self.payload);
        out.push(END);
    }
}

/// What precedes a payload. For a vectored write, follow it with the payload and [`END`].
#[inline(always)]
pub fn head(kind: FrameKind, channel: u16, payload_len: usize) -> [u8; HEAD_LEN] {
    let [c0, c1] = channel.to_be_bytes();
    let [s0, s1, s2, s3] = (payload_len as u32).to_be_bytes();
    [kind as u8, c0, c1, s0, s1, s2, s3]
}

/// The most payload that one frame may carry. A `frame_max` of 0 means no limit.
#[inline(always)]
pub fn max_payload(frame_max: u32) -> usize {
    (if frame_max == 0 { u32::MAX } else { frame_max.max(MIN_FRAME_MAX) }) as usize - OVERHEAD
}

/// Writes a content header frame. `properties` are encoded: flags, then values.
#[inline(always)]
pub fn write_content_header(channel: u16, body_size: u64, properties: &[u8], out: &mut Vec<u8>) {
    let mut fixed = [0; HEAD_LEN + 12];
    fixed[..HEAD_LEN].copy_from_slice(&head(FrameKind::Header, channel, 12 + properties.len()));
    fixed[HEAD_LEN..HEAD_LEN + 2].copy_from_slice(&BASIC_CLASS.to_be_bytes());
    fixed[HEAD_LEN + 4..].copy_from_slice(&body_size.to_be_bytes());
    out.extend_from_slice(&fixed);
    out.extend_from_slice(properties);
    out.push(END);
}

/// Writes as many body frames as `body` needs: none if it is empty.
#[inline(always)]
pub fn write_body(channel: u16, body: &[u8], frame_max: u32, out: &mut Vec<u8>) {
    for payload in body.chunks(max_payload(frame_max)) {
        Frame { kind: FrameKind::Body, channel, payload }.write(out);
    }
}

/// Writes all that follows a publish, deliver, get-ok or return: the header and the body.
#[inline(always)]
pub fn write_content(channel: u16, properties: &[u8], body: &[u8], frame_max: u32, out: &mut Vec<u8>) {
    write_content_header(channel, body.len() as u64, properties, out);
    write_body(channel, body, frame_max, out);
}
