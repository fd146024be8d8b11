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
        Empty, access_client::AccessClient, messages_client::MessagesClient, node_client::NodeClient,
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
        self.find().await?.ok_or_else(|| {
            let places = self.candidates.iter().map(Endpoint::to_string).collect::<Vec<_>>().join(" or ");
            let message = format!("no broker is listening on {places}; start `broker`, or name one with -n");
            Error::new(Exit::Unavailable, message)
        })
    }

    /// `None` only if it is certain that nothing listens.
    pub async fn find(&self) -> Result<Option<Client>> {
        for endpoint in &self.candidates {
            let dialled = match endpoint {
                Endpoint::Socket(path) => dial_socket(path).await?,
                Endpoint::Tcp { .. } => self.dial_tcp(endpoint).await?.map(|channel| (channel, None)),
            };
            let Some((channel, broker_pid)) = dialled else { continue };
            let client = Client { transport: InterceptedService::new(channel, self.login.clone()), broker_pid };
            if let Endpoint::Tcp { .. } = endpoint {
                self.greet(&client, endpoint).await?;
            }
            return Ok(Some(client));
        }
        Ok(None)
    }

    /// A broker that wants TLS, or a client certificate, shows it only by hanging up on the first call.
    async fn greet(&self, client: &Client, endpoint: &Endpoint) -> Result {
        let Err(status) = client.node().ping(Empty {}).await else { return Ok(()) };
        let Some(cause) = std::error::Error::source(&status) else { return Err(status.into()) };
        let hint = match self.tls {
            Some(_) => "if it demands a client certificate, give one that it trusts with --tls-cert",
            None => "check that it is the control port, and if it speaks TLS, add --tls or --tls-ca",
        };
        Err(Error::new(Exit::Unavailable, format!("{endpoint} did not answer ({}); {hint}", root_cause(cause))))
    }

    async fn dial_tcp(&self, endpoint: &Endpoint) -> Result<Option<Channel>> {
        let unreachable = |error| unreachable(endpoint, &error);
        let scheme = if self.tls.is_some() { "https" } else { "http" };
        let mut target = transport::Endpoint::from_shared(format!("{scheme}://{endpoint}")).map_err(unreachable)?;
        if let Some(tls) = &self.tls {
            target = target.tls_config(tls.clone().timeout(CONNECT_TIMEOUT)).map_err(|error| {
                Error::new(Exit::Data, format!("cannot use the TLS certificates: {}", root_cause(&error)))
            })?;
        }
        let kind = |error: &transport::Error| root_cause(error).downcast_ref().map(io::Error::kind);
        match target.connect_timeout(CONNECT_TIMEOUT).connect().await {
            Err(error) if kind(&error) == Some(ErrorKind::ConnectionRefused) => Ok(None),
            dialled => dialled.map(Some).map_err(unreachable),
        }
    }
}

/// The channel and the process behind the socket, or `None` if nothing listens on it.
async fn dial_socket(path: &Path) -> Result<Option<(Channel, Option<u32>)>> {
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
    let pid = stream.peer_cred().ok().and_then(|peer| peer.pid()).map(i32::cast_unsigned).filter(|&pid| pid > 0);
    let mut stream = Some(TokioIo::new(stream));
    let connector =
        tower::service_fn(move |_| future::ready(stream.take().ok_or_else(|| io::Error::other("it hung up"))));
    let channel = transport::Endpoint::from_static("http://localhost").connect_with_connector(connector).await;
    Ok(Some((channel.map_err(|error| unreachable(&path.display(), &error))?, pid)))
}

fn unreachable(place: &dyn std::fmt::Display, error: &(dyn std::error::Error + 'static)) -> Error {
    Error::new(Exit::Unavailable, format!("cannot reach a broker at {place}: {}", root_cause(error)))
}

fn tls(remote: &Remote, host: &str) -> Result<Option<ClientTlsConfig>> {
    let loopback = host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback());
    if loopback && !remote.tls && remote.tls_ca.is_none() && remote.tls_cert.is_none() && remote.tls_key.is_none() {
        return Ok(None);
    }
    let read = |path: &Path| input::pem(path).map_err(|error| Error::reading(path, &error));
    let config = ClientTlsConfig::new().domain_name(host);
    let config = match &remote.tls_ca {
        Some(path) => config.ca_certificate(Certificate::from_pem(read(path)?)),
        None => config.with_native_roots(),
    };
    match (&remote.tls_cert, &remote.tls_key) {
        (Some(certificate), key) => {
            let key = read(key.as_ref().unwrap_or(certificate))?;
            Ok(Some(config.identity(Identity::from_pem(read(certificate)?, key))))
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
    pub broker_pid: Option<u32>,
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
