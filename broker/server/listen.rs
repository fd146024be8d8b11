//! Opening ports and the control socket, and accepting connections on them.

use std::fs::{self, DirBuilder, Permissions};
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::os::unix::fs::{DirBuilderExt, FileTypeExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use tokio::net::{TcpListener, TcpSocket, TcpStream, UnixListener, UnixSocket, UnixStream};
use tokio::sync::Semaphore;
use tracing::{debug, warn};

use super::proxy;
use crate::amqp::Transport;
use crate::node::clients::Ends;
use crate::tls::Acceptor;

/// After a failed accept, which is most often a lack of descriptors that trying again at once would not cure.
const PAUSE: Duration = Duration::from_millis(100);

#[derive(Debug, thiserror::Error)]
pub enum ListenError {
    #[error("cannot listen on {address}: the port is in use; stop the other program or choose another port with {how}")]
    PortInUse { address: SocketAddr, how: &'static str },
    #[error("cannot listen on {address}: {source}; choose another address with {how}")]
    Port { address: SocketAddr, how: &'static str, source: io::Error },
    #[error("another broker is listening on {}; stop it, or give this one its own socket with --control", .0.display())]
    SocketInUse(PathBuf),
    #[error("cannot listen on {}: {source}; choose another path with --control", path.display())]
    Socket { path: PathBuf, source: io::Error },
}

/// What is spoken on a listener.
pub trait Protocol: Clone + Send + Sync + 'static {
    fn serve(self, stream: impl Transport + 'static, ends: Ends) -> impl Future<Output = ()> + Send;
}

/// A port that is ours but refuses connections until it is opened, so that a clash is found before a long recovery.
pub struct Port {
    socket: TcpSocket,
    pub address: SocketAddr,
    /// The flag or key that moves it.
    how: &'static str,
}

/// How one port admits its connections.
#[derive(Clone)]
pub struct Admission {
    pub tls: Option<Arc<Acceptor>>,
    /// A load balancer sends the proxy protocol's header first.
    pub is_proxied: bool,
    pub handshake_timeout: Duration,
    /// One permit for each descriptor that these connections may take.
    pub slots: Arc<Semaphore>,
}

impl Port {
    pub fn reserve(address: SocketAddr, how: &'static str, keepalive: bool) -> Result<Self, ListenError> {
        let reserve = || {
            let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
            socket.set_reuseaddr(true)?;
            // Accepted connections inherit both.
            socket.set_nodelay(true)?;
            socket.set_keepalive(keepalive)?;
            socket.bind(address)?;
            Ok(Self { address: socket.local_addr()?, socket, how })
        };
        reserve().map_err(|error| port_error(address, how, error))
    }

    pub fn open(self, backlog: u32) -> Result<TcpListener, ListenError> {
        self.socket.listen(backlog).map_err(|error| port_error(self.address, self.how, error))
    }
}

fn port_error(address: SocketAddr, how: &'static str, source: io::Error) -> ListenError {
    match source.kind() {
        ErrorKind::AddrInUse => ListenError::PortInUse { address, how },
        _ => ListenError::Port { address, how, source },
    }
}

pub async fn accept_tcp(listener: TcpListener, admission: Admission, protocol: impl Protocol) {
    loop {
        let (stream, peer) = match listener.accept().await {
            Ok(accepted) => accepted,
            Err(error) => {
                pause(error).await;
                continue;
            }
        };
        let Ok(slot) = admission.slots.clone().try_acquire_owned() else {
            warn!("refused a connection from {peer}: too few file descriptors are left; raise the nofile limit");
            continue;
        };
        let (admission, protocol) = (admission.clone(), protocol.clone());
        tokio::spawn(async move {
            match admission.admit(stream, peer, protocol).await {
                // A health check that connects and hangs up.
                Err(error) if error.kind() == ErrorKind::UnexpectedEof => debug!("{peer} left before its handshake"),
                Err(error) => warn!("refused a connection from {peer}: {error}"),
                Ok(()) => {}
            }
            drop(slot);
        });
    }
}

impl Admission {
    async fn admit(self, mut stream: TcpStream, peer: SocketAddr, protocol: impl Protocol) -> io::Result<()> {
        let mut ends = Ends::new(peer, stream.local_addr()?, self.tls.is_some());
        if self.is_proxied {
            let header = Box::pin(tokio::time::timeout(self.handshake_timeout, proxy::client_ends(&mut stream, ends)));
            ends = header.await.map_err(|_| io::Error::other("no header of the proxy protocol came in time"))??;
        }
        match self.tls {
            None => protocol.serve(stream, ends).await,
            // Boxed, so that plain connections do not carry room for the state of TLS.
            Some(tls) => {
                Box::pin(async {
                    let accepted = tokio::time::timeout(self.handshake_timeout, tls.accept(stream)).await;
                    let stream = accepted
                        .unwrap_or_else(|late| Err(late.into()))
                        .map_err(|error| io::Error::new(error.kind(), format!("TLS handshake failed: {error}")))?;
                    protocol.serve(stream, ends).await;
                    io::Result::Ok(())
                })
                .await?;
            }
        }
        Ok(())
    }
}

async fn pause(error: io::Error) {
    if error.kind() != ErrorKind::ConnectionAborted {
        warn!("cannot accept a connection: {error}");
        tokio::time::sleep(PAUSE).await;
    }
}

/// A Unix socket that only its owner can use. Its file goes when it does.
pub struct PrivateSocket {
    listener: UnixListener,
    path: PathBuf,
}

impl PrivateSocket {
    pub fn open(path: &Path) -> Result<Self, ListenError> {
        if std::os::unix::net::UnixStream::connect(path).is_ok() {
            return Err(ListenError::SocketInUse(path.into()));
        }
        let open = || {
            DirBuilder::new().recursive(true).mode(0o700).create(path.parent().unwrap_or(path))?;
            // Left by a broker that was killed. Any other kind of file is not ours to delete.
            if fs::symlink_metadata(path).is_ok_and(|found| found.file_type().is_socket()) {
                fs::remove_file(path)?;
            }
            let socket = UnixSocket::new_stream()?;
            socket.bind(path)?;
            // Nobody can connect before `listen`, so the mode is in force from the first connection.
            fs::set_permissions(path, Permissions::from_mode(0o600))?;
            Ok(Self { listener: socket.listen(1024)?, path: path.into() })
        };
        open().map_err(|source| ListenError::Socket { path: path.into(), source })
    }

    pub async fn accept<F: Future<Output = ()> + Send + 'static>(self, serve: impl Fn(UnixStream) -> F) {
        loop {
            match self.listener.accept().await {
                Ok((stream, _)) => drop(tokio::spawn(serve(stream))),
                Err(error) => pause(error).await,
            }
        }
    }
}

impl Drop for PrivateSocket {
    fn drop(&mut self) {
        // The next start replaces a file that could not be removed.
        _ = fs::remove_file(&self.path);
    }
}
