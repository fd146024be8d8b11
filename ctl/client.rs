//! The connection to the broker's control plane.

use std::{
    env, future,
    io::{self, ErrorKind, IsTerminal},
    net::IpAddr,
    path::Path,
    time::Duration,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use hyper_util::rt::TokioIo;
use leveret::control::{
    endpoint::Endpoint,
    proto::{
        access_client::AccessClient, messages_client::MessagesClient, node_client::NodeClient,
        topology_client::TopologyClient,
    },
};
use tokio::net::UnixStream;
use tonic::{
    Request, Response, Status, Streaming,
    metadata::AsciiMetadataValue,
    service::{Interceptor, interceptor::InterceptedService},
    transport::{self, Certificate, Channel, ClientTlsConfig, Identity},
};

use crate::{
    error::{Error, Exit, Result, root_cause},
    input,
    options::{Options, Remote},
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

type Transport = InterceptedService<Channel, Login>;

/// Where the broker is and how to get in, settled once however often it is dialled.
pub struct Dialer {
    candidates: Vec<Endpoint>,
    tls: Option<ClientTlsConfig>,
    login: Login,
}

impl Dialer {
    pub fn new(options: &Options) -> Result<Self> {
        Self::with_prompt(options, io::stdin().is_terminal())
    }

    pub fn with_prompt(options: &Options, may_prompt: bool) -> Result<Self> {
        let node = options.node.as_deref().filter(|node| !node.is_empty());
        let candidates =
            Endpoint::candidates(node).map_err(|error| Error::new(Exit::Unavailable, error.to_string()))?;
        let (tls, login) = match candidates.as_slice() {
            [Endpoint::Tcp { host, .. }] => (tls(&options.remote, host)?, Login::new(&options.remote, may_prompt)?),
            _ => (None, Login(None)),
        };
        Ok(Self { candidates, tls, login })
    }

    /// Fails with [`Exit::Unavailable`] if no broker answers.
    pub async fn connect(&self) -> Result<Client> {
        for endpoint in &self.candidates {
            let dialled = match endpoint {
                Endpoint::Socket(path) => dial_socket(path).await?,
                Endpoint::Tcp { .. } => Some((self.dial_tcp(endpoint).await?, None)),
            };
            if let Some((channel, broker_pid)) = dialled {
                return Ok(Client { transport: InterceptedService::new(channel, self.login.clone()), broker_pid });
            }
        }
        let places: Vec<_> = self.candidates.iter().map(Endpoint::to_string).collect();
        let places = places.join(" or ");
        Err(Error::new(
            Exit::Unavailable,
            format!("no broker is listening on {places}; start `broker`, or name one with -n"),
        ))
    }

    async fn dial_tcp(&self, endpoint: &Endpoint) -> Result<Channel> {
        let unreachable = |error| unreachable(endpoint, &error);
        let scheme = if self.tls.is_some() { "https" } else { "http" };
        let mut target = transport::Endpoint::from_shared(format!("{scheme}://{endpoint}")).map_err(unreachable)?;
        if let Some(tls) = &self.tls {
            target = target.tls_config(tls.clone().timeout(CONNECT_TIMEOUT)).map_err(|error| {
                Error::new(Exit::Data, format!("cannot use the TLS certificates: {}", root_cause(&error)))
            })?;
        }
        target.connect_timeout(CONNECT_TIMEOUT).connect().await.map_err(unreachable)
    }
}

/// The channel and the process behind the socket, or `None` if nothing listens on it.
async fn dial_socket(path: &Path) -> Result<Option<(Channel, Option<i32>)>> {
    let stream = match UnixStream::connect(path).await {
        Ok(stream) => stream,
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::ConnectionRefused) => return Ok(None),
        Err(error) if error.kind() == ErrorKind::PermissionDenied => {
            let message =
                format!("only the broker's user may open {}; run this as that user, or with sudo", path.display());
            return Err(Error::new(Exit::NoPermission, message));
        }
        Err(error) => return Err(unreachable(&path.display(), &error)),
    };
    // A process in another namespace shows as 0.
    let pid = stream.peer_cred().ok().and_then(|peer| peer.pid()).filter(|&pid| pid > 0);
    let mut stream = Some(TokioIo::new(stream));
    let connector =
        tower::service_fn(move |_| future::ready(stream.take().ok_or_else(|| io::Error::other("it hung up"))));
    let channel = transport::Endpoint::from_static("http://localhost").connect_with_connector(connector).await;
    Ok(Some((channel.map_err(|error| unreachable(&path.display(), &error))?, pid)))
}

fn unreachable(place: &dyn std::fmt::Display, error: &dyn std::error::Error) -> Error {
    Error::new(Exit::Unavailable, format!("cannot reach a broker at {place}: {}", root_cause(error)))
}

fn tls(remote: &Remote, host: &str) -> Result<Option<ClientTlsConfig>> {
    let loopback = host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback());
    if loopback && !remote.tls && remote.tls_ca.is_none() && remote.tls_cert.is_none() && remote.tls_key.is_none() {
        return Ok(None);
    }
    let config = ClientTlsConfig::new().domain_name(host);
    let config = match &remote.tls_ca {
        Some(path) => config.ca_certificate(Certificate::from_pem(input::file(path)?)),
        None => config.with_native_roots(),
    };
    match (&remote.tls_cert, &remote.tls_key) {
        (Some(certificate), key) => {
            let key = input::file(key.as_ref().unwrap_or(certificate))?;
            Ok(Some(config.identity(Identity::from_pem(input::file(certificate)?, key))))
        }
        (None, Some(_)) => Err(Error::new(Exit::Usage, "--tls-key needs --tls-cert")),
        (None, None) => Ok(Some(config)),
    }
}

/// Adds an administrator's credentials to each call.
#[derive(Clone)]
pub struct Login(Option<AsciiMetadataValue>);

impl Login {
    fn new(remote: &Remote, may_prompt: bool) -> Result<Self> {
        let missing = |what| Error::new(Exit::NoPermission, format!("a broker reached over TCP needs {what}"));
        let user =
            remote.login.as_ref().ok_or_else(|| missing("an administrator's name: give --login or CTL_LOGIN"))?;
        let password = match (&remote.password_file, env::var("CTL_PASSWORD")) {
            (Some(path), _) => input::password_file(path)?,
            (None, Ok(password)) => password,
            (None, Err(_)) if may_prompt => input::password(user)?,
            (None, Err(_)) => return Err(missing("a password: give --password-file or CTL_PASSWORD")),
        };
        let header = format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}")));
        let mut header: AsciiMetadataValue = header.parse().expect("base64 is ASCII");
        header.set_sensitive(true);
        Ok(Self(Some(header)))
    }
}

impl Interceptor for Login {
    fn call(&mut self, mut request: Request<()>) -> std::result::Result<Request<()>, Status> {
        if let Some(header) = &self.0 {
            request.metadata_mut().insert("authorization", header.clone());
        }
        Ok(request)
    }
}

/// The broker bounds its own replies, so none is too large to take.
pub struct Client {
    transport: Transport,
    /// The broker's process as this one sees it, when they share a machine.
    pub broker_pid: Option<i32>,
}

impl Client {
    pub fn node(&self) -> NodeClient<Transport> {
        NodeClient::new(self.transport.clone()).max_decoding_message_size(usize::MAX)
    }

    pub fn topology(&self) -> TopologyClient<Transport> {
        TopologyClient::new(self.transport.clone()).max_decoding_message_size(usize::MAX)
    }

    pub fn access(&self) -> AccessClient<Transport> {
        AccessClient::new(self.transport.clone()).max_decoding_message_size(usize::MAX)
    }

    pub fn messages(&self) -> MessagesClient<Transport> {
        MessagesClient::new(self.transport.clone()).max_decoding_message_size(usize::MAX)
    }
}

/// Every row of a listing that streams in batches.
pub async fn collect<B, R>(
    reply: std::result::Result<Response<Streaming<B>>, Status>,
    rows_of: fn(B) -> Vec<R>,
) -> Result<Vec<R>> {
    let (mut batches, mut rows) = (reply?.into_inner(), Vec::new());
    while let Some(batch) = batches.message().await? {
        rows.extend(rows_of(batch));
    }
    Ok(rows)
}
