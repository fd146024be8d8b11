//! An AMQP client connection with one channel, whose frames are parsed where they were read.

use std::io::{self, IoSlice};
use std::time::Duration;

use leveret::wire::{Frame, FrameKind, LongStr, Method, Table, TableRef, Value, frame};
use tokio::io::{AsyncReadExt, AsyncWriteExt, ReadHalf, WriteHalf};
use tokio::time::timeout;

use super::error::{Error, Result};
use super::target::{Socket, Target};

pub const CHANNEL: u16 = 1;
pub const CLOSE_CHANNEL: Method = Method::ChannelClose { reply_code: 200, reply_text: "", class_id: 0, method_id: 0 };
const FRAME_MAX: u32 = 128 << 10;
/// A buffer starts small, for the sake of idle connections, and grows while reads fill it.
const BUFFER_MIN: usize = 4 << 10;
const BUFFER_MAX: usize = 4 * FRAME_MAX as usize;

pub struct Connection {
    pub reader: Reader,
    pub writer: Writer,
    pub frame_max: u32,
    patience: Duration,
}

impl Connection {
    pub async fn open(target: &Target) -> Result<Self> {
        let socket = timeout(target.patience, target.dial()).await.map_err(|_| Error::Silent(target.patience))??;
        let (read, write) = tokio::io::split(socket);
        let mut this = Self {
            reader: Reader { socket: read, buffer: vec![0; BUFFER_MIN], start: 0, end: 0 },
            writer: Writer { socket: write, pending: frame::PROTOCOL_HEADER.to_vec() },
            frame_max: FRAME_MAX,
            patience: target.patience,
        };
        this.reply().await?;

        let capabilities = ["authentication_failure_close", "connection.blocked", "consumer_cancel_notify"];
        let capabilities = Value::Table(capabilities.into_iter().map(|name| (name, true)).collect());
        let properties = Table::from_iter([("product", "ctl perf".into()), ("capabilities", capabilities)]).to_bytes();
        let credentials = format!("\0{}\0{}", target.user, target.password);
        let start_ok = Method::ConnectionStartOk {
            client_properties: TableRef::trusted(&properties),
            mechanism: "PLAIN",
            response: LongStr(credentials.as_bytes()),
            locale: "en_US",
        };
        let (channel_max, frame_max) = match this.call_on(0, start_ok).await? {
            Method::ConnectionTune { channel_max, frame_max: 0, .. } => (channel_max, FRAME_MAX),
            Method::ConnectionTune { channel_max, frame_max, .. } => (channel_max, frame_max.min(FRAME_MAX)),
            other => return Err(Error::unexpected(other)),
        };
        this.frame_max = frame_max;
        Method::ConnectionTuneOk { channel_max, frame_max, heartbeat: 0 }.write(0, &mut this.writer.pending);
        this.call_on(0, Method::ConnectionOpen { virtual_host: &target.vhost }).await?;
        this.call(Method::ChannelOpen).await?;
        Ok(this)
    }

    pub async fn call(&mut self, request: Method<'_>) -> Result<Method<'_>> {
        self.call_on(CHANNEL, request).await
    }

    pub async fn call_on(&mut self, channel: u16, request: Method<'_>) -> Result<Method<'_>> {
        request.write(channel, &mut self.writer.pending);
        self.reply().await
    }

    /// Sends what is pending and returns the next method. A close by the broker is an error.
    pub async fn reply(&mut self) -> Result<Method<'_>> {
        let reply = async {
            self.writer.flush().await?;
            self.reader.reply().await
        };
        timeout(self.patience, reply).await.map_err(|_| Error::Silent(self.patience))?
    }

    pub async fn close(mut self) -> Result<()> {
        let close = Method::ConnectionClose { reply_code: 200, reply_text: "", class_id: 0, method_id: 0 };
        match self.call_on(0, close).await? {
            Method::ConnectionCloseOk => Ok(()),
            other => Err(Error::unexpected(other)),
        }
    }
}

pub struct Reader {
    socket: ReadHalf<Box<dyn Socket>>,
    buffer: Vec<u8>,
    start: usize,
    end: usize,
}

impl Reader {
    /// Reads once. Nothing is lost if this is cancelled.
    pub async fn fill(&mut self) -> Result<()> {
        let capacity = self.buffer.len();
        if self.end == capacity && capacity < BUFFER_MAX {
            self.buffer.resize(capacity * 2, 0);
        }
        // Moving a partial frame is put off until the room behind it runs short.
        if self.start == self.end || self.end > capacity / 4 * 3 {
            self.buffer.copy_within(self.start..self.end, 0);
            (self.start, self.end) = (0, self.end - self.start);
        }
        match self.socket.read(&mut self.buffer[self.end..]).await? {
            0 => return Err(Error::HungUp),
            read => self.end += read,
        }
        Ok(())
    }

    /// Shows each whole frame that has been read to `visit`.
    #[inline(always)]
    pub fn drain(&mut self, mut visit: impl FnMut(Frame<'_>) -> Result<()>) -> Result<()> {
        let mut unread = &self.buffer[self.start..self.end];
        while let Some((frame, len)) = Frame::parse(unread, FRAME_MAX)? {
            visit(frame)?;
            unread = &unread[len..];
        }
        self.start = self.end - unread.len();
        Ok(())
    }

    /// Waits for a frame of this kind, passing over others, and returns its payload.
    pub async fn next(&mut self, kind: FrameKind) -> Result<&[u8]> {
        self.next_where(|frame| frame.kind == kind).await
    }

    /// The next method, other than news of an alarm.
    pub async fn reply(&mut self) -> Result<Method<'_>> {
        let is_news = |payload: &[u8]| {
            matches!(Method::parse(payload), Ok(Method::ConnectionBlocked { .. } | Method::ConnectionUnblocked))
        };
        let payload = self.next_where(|frame| frame.kind == FrameKind::Method && !is_news(frame.payload)).await?;
        match Method::parse(payload)? {
            close @ (Method::ConnectionClose { .. } | Method::ChannelClose { .. }) => Err(Error::unexpected(close)),
            method => Ok(method),
        }
    }

    async fn next_where(&mut self, wanted: impl Fn(Frame<'_>) -> bool) -> Result<&[u8]> {
        loop {
            let Some((frame, len)) = Frame::parse(&self.buffer[self.start..self.end], FRAME_MAX)? else {
                self.fill().await?;
                continue;
            };
            self.start += len;
            if wanted(frame) {
                return Ok(&self.buffer[self.start - len..][frame::HEAD_LEN..len - 1]);
            }
        }
    }
}

pub struct Writer {
    socket: WriteHalf<Box<dyn Socket>>,
    /// Frames for the next flush.
    pub pending: Vec<u8>,
}

impl Writer {
    #[inline(always)]
    pub fn push(&mut self, method: Method<'_>) {
        method.write(CHANNEL, &mut self.pending);
    }

    pub async fn flush(&mut self) -> Result<()> {
        self.socket.write_all(&self.pending).await?;
        self.pending.clear();
        Ok(self.socket.flush().await?)
    }

    pub async fn write_vectored(&mut self, mut slices: &mut [IoSlice<'_>]) -> Result<()> {
        while !slices.is_empty() {
            match self.socket.write_vectored(slices).await? {
                0 => return Err(io::Error::from(io::ErrorKind::WriteZero).into()),
                written => IoSlice::advance_slices(&mut slices, written),
            }
        }
        Ok(self.socket.flush().await?)
    }
}
