//! The task that joins a [`Connection`] to a socket and a timer.

use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, ReadBuf};
use tokio::net::TcpStream;
use tokio::time::{Instant, Sleep};
use tokio_rustls::rustls::pki_types::CertificateDer;
use tokio_rustls::server::TlsStream;

use super::Connection;
use crate::clock::{Micros, NEVER};
use crate::node::Node;
use crate::node::clients::Ends;
use crate::tls::TlsSession;

/// Closing a socket with input unread resets it, which can cost the client the broker's last words.
const LINGER: Duration = Duration::from_secs(1);
/// A connection that has moved this many bytes, or gone round this often, lets the others have a turn.
const TURN_BYTES: usize = 128 << 10;
const TURN_ROUNDS: usize = 8;

pub trait Transport: AsyncRead + AsyncWrite + Unpin + Send {
    fn tcp(&self) -> &TcpStream;

    fn tls_session(&self) -> Option<TlsSession> {
        None
    }

    /// The client's certificate. There is one only if TLS has verified it.
    fn peer_certificate(&self) -> Option<&CertificateDer<'static>> {
        None
    }
}

impl Transport for TcpStream {
    fn tcp(&self) -> &TcpStream {
        self
    }
}

impl Transport for TlsStream<TcpStream> {
    fn tcp(&self) -> &TcpStream {
        self.get_ref().0
    }

    fn tls_session(&self) -> Option<TlsSession> {
        Some(TlsSession::of(self.get_ref().1))
    }

    fn peer_certificate(&self) -> Option<&CertificateDer<'static>> {
        self.get_ref().1.peer_certificates()?.first()
    }
}

/// Serves one client until its connection ends. Whatever lives across an `await` here is paid for by every connection.
pub async fn serve<T: Transport>(node: Arc<Node>, mut stream: T, ends: Ends) {
    let client_hangs_up = {
        let timer = pin!(tokio::time::sleep(Duration::ZERO));
        let connection = new_connection(&node, &stream, ends);
        let mut task = Task { node: &node, connection, stream: &mut stream, timer, timer_set_for: NEVER };
        while poll_fn(|context| task.turn(context)).await {
            tokio::task::yield_now().await;
        }
        task.connection.was_closed_by_client()
    };
    _ = Box::pin(tokio::time::timeout(LINGER, linger(stream, client_hangs_up))).await;
}

fn new_connection(node: &Arc<Node>, stream: &impl Transport, ends: Ends) -> Connection {
    let mut connection = Connection::new(node.clone(), ends, node.clock().now());
    connection.tls = stream.tls_session().map(Box::new);
    connection.certify(stream.peer_certificate().and_then(|der| node.config.logins.certificate_name.read(der)));
    connection
}

async fn linger(mut stream: impl Transport, client_hangs_up: bool) -> io::Result<()> {
    // A client that asked to close takes a hang-up so soon after `close-ok` for an error.
    if client_hangs_up {
        stream.flush().await?
    } else {
        stream.shutdown().await?
    }
    tokio::io::copy(&mut stream, &mut tokio::io::sink()).await?;
    stream.shutdown().await
}

struct Task<'a, T> {
    node: &'a Node,
    connection: Connection,
    stream: &'a mut T,
    timer: Pin<&'a mut Sleep>,
    timer_set_for: Micros,
}

/// What came of trying to read or write.
#[derive(Clone, Copy, PartialEq)]
enum Io {
    Moved(usize),
    /// The task will be woken when it can go on.
    Waiting,
    NotWanted,
}

impl<T: Transport> Task<'_, T> {
    /// Runs until the connection has to wait. Is ready with true to yield, and with false when it has ended.
    fn turn(&mut self, context: &mut Context) -> Poll<bool> {
        let mut moved = 0;
        for _ in 0..TURN_ROUNDS {
            let now = self.node.clock().now();
            let read = self.read(context, now);
            self.connection.advance(now, context.waker());
            let written = self.write(context, now);
            if self.connection.is_finished() {
                return Poll::Ready(false);
            }
            let reads_on = read != Io::Waiting && self.connection.wants_input();
            let writes_on = match written {
                Io::Moved(0) => true,
                Io::Moved(_) => self.connection.waits_for_room() || !self.connection.output().is_empty(),
                Io::Waiting | Io::NotWanted => false,
            };
            if !reads_on && !writes_on && self.poll_deadline(context, now).is_pending() {
                return Poll::Pending;
            }
            moved += [read, written].map(|io| if let Io::Moved(len) = io { len } else { 0 }).iter().sum::<usize>();
            if moved >= TURN_BYTES {
                break;
            }
        }
        Poll::Ready(true)
    }

    fn read(&mut self, context: &mut Context, now: Micros) -> Io {
        if !self.connection.wants_input() {
            if self.connection.is_blocked() && has_hung_up(self.stream.tcp()) {
                self.connection.lose_output();
            }
            return Io::NotWanted;
        }
        let mut space = ReadBuf::new(self.connection.input_space());
        let len = match Pin::new(&mut self.stream).poll_read(context, &mut space) {
            Poll::Pending => return Io::Waiting,
            Poll::Ready(outcome) => outcome.map_or(0, |()| space.filled().len()),
        };
        self.connection.received(len, now);
        Io::Moved(len)
    }

    /// `Moved(0)` means that something has changed though nothing was written.
    fn write(&mut self, context: &mut Context, now: Micros) -> Io {
        let (journal, output) = (&self.node.store().journal, self.connection.output());
        let mut stream = Pin::new(&mut self.stream);
        let committed = journal.committed();
        let mut slices = [IoSlice::new(&[]); 64];
        let outcome = match output.sendable(committed, &mut slices) {
            0 => Poll::Ready(Ok(None)),
            1 => stream.as_mut().poll_write(context, &slices[0]).map_ok(Some),
            used => stream.as_mut().poll_write_vectored(context, &slices[..used]).map_ok(Some),
        };
        // TLS keeps what the socket would not take, and sends it only when asked. An error shows in the next write.
        _ = stream.poll_flush(context);
        match outcome {
            Poll::Pending => Io::Waiting,
            Poll::Ready(Ok(None)) => match output.first_gate(committed) {
                Some(position) if journal.poll_committed(position, context.waker()).is_ready() => Io::Moved(0),
                _ => Io::NotWanted,
            },
            Poll::Ready(Ok(Some(len @ 1..))) => {
                output.advance(len, committed);
                self.connection.sent(len, now);
                Io::Moved(len)
            }
            Poll::Ready(_) => {
                self.connection.lose_output();
                Io::Moved(0)
            }
        }
    }

    /// The timer is moved only to an earlier time. One that rings early costs a turn, which is cheaper than
    /// moving it for every frame.
    fn poll_deadline(&mut self, context: &mut Context, now: Micros) -> Poll<()> {
        let deadline = self.connection.deadline();
        if deadline < self.timer_set_for {
            let wait = Duration::from_micros(deadline.saturating_sub(now));
            self.timer.as_mut().reset(Instant::now() + wait.min(Duration::from_secs(86_400)));
            self.timer_set_for = deadline;
        }
        if self.timer_set_for == NEVER {
            return Poll::Pending;
        }
        self.timer.as_mut().poll(context).map(|()| self.timer_set_for = NEVER)
    }
}

/// Whether the peer has closed its end, found out without reading what it sent before.
fn has_hung_up(socket: &TcpStream) -> bool {
    let mut watched = [PollFd::new(socket, PollFlags::RDHUP)];
    rustix::event::poll(&mut watched, Some(&Timespec::default())).is_ok_and(|ready| ready > 0)
}
