//! The broker's life: checking what it was given, recovering, opening its listeners, and stopping cleanly.

mod certificates;
mod descriptors;
mod listen;
mod proxy;
mod systemd;
mod web;

use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tokio::runtime::Runtime;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tracing::info;

use self::descriptors::Slots;
use self::listen::{Admission, ListenError, Port, PrivateSocket, Protocol, accept_tcp};
use self::web::Web;
use crate::admin::definitions::{self, Definitions};
use crate::admin::{Admin, AdminError, Listener, Phase, Place, Setup};
use crate::config::Config;
use crate::control::{endpoint, services};
use crate::login::{Logins, SetupError};
use crate::node::clients::Ends;
use crate::node::{Background, Node};
use crate::product::{PRODUCT_NAME, PRODUCT_VERSION};
use crate::store::OpenError;
use crate::tls::{Acceptor, TlsError};
use crate::{amqp, http};

/// How long a stop waits for operators' calls to be answered.
const LAST_CALLS: Duration = Duration::from_secs(1);

/// Why the broker did not start, or did not stop cleanly. Each is one line that says what to do.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Listen(#[from] ListenError),
    #[error(transparent)]
    Tls(#[from] TlsError),
    #[error(transparent)]
    Logins(#[from] SetupError),
    #[error(transparent)]
    Admin(#[from] AdminError),
    #[error("{}: {cause}", file.display())]
    Definitions { file: PathBuf, cause: AdminError },
    #[error("cannot use the data folder {}: {cause}", folder.display())]
    Open { folder: PathBuf, cause: OpenError },
    #[error("the store has failed: {0}; what was confirmed is safe, so mend the disk and start again")]
    StoreFailed(String),
    #[error("the stop was not clean, and the next start will recover as after a crash: {0}")]
    Stop(io::Error),
    #[error("the system refused a thread or a signal handler: {0}")]
    System(#[from] io::Error),
}

/// What is spoken on a port. Ports open in this order, so that once AMQP answers everything does.
#[derive(Clone, Copy)]
enum Speaks {
    Control,
    Http,
    Prometheus,
    Amqp,
}

struct Wanted {
    speaks: Speaks,
    /// As `ctl status` names it.
    protocol: &'static str,
    /// The flag or key that moves it.
    how: &'static str,
    address: SocketAddr,
    tls: Option<Arc<Acceptor>>,
}

/// A configuration, and the files that it names, read and found good.
pub struct Server {
    runtime: Runtime,
    hangups: Signal,
    config: Config,
    config_file: Option<PathBuf>,
    ports: Vec<Wanted>,
    definitions: Vec<(PathBuf, Definitions)>,
}

impl Server {
    /// Changes nothing and listens on nothing.
    pub fn prepare(config: Config, config_file: Option<PathBuf>) -> Result<Self, Error> {
        use Speaks::{Amqp, Control, Http, Prometheus};
        let runtime = tokio::runtime::Builder::new_multi_thread().enable_all().build()?;
        // SIGHUP is caught before anything that can take long, because by default it ends a process.
        let hangups = runtime.block_on(async { signal(SignalKind::hangup()) })?;
        let (at, tls) = (&config.listeners, &config.tls);
        let kinds: [(_, _, _, Vec<_>, _); 8] = [
            (Control, "control", "--control", at.control_tcp.iter().collect(), None),
            (Control, "control/ssl", "control.ssl", at.control_tls.iter().collect(), Some((tls, &["h2"][..]))),
            (Http, "http", "--http", at.http.iter().collect(), None),
            (Http, "https", "management.ssl.port", at.https.iter().collect(), Some((config.tls_for_https(), &[]))),
            (Prometheus, "http/prometheus", "prometheus.tcp.port", at.prometheus.iter().collect(), None),
            (
                Prometheus,
                "https/prometheus",
                "prometheus.ssl.port",
                at.prometheus_tls.iter().collect(),
                Some((config.tls_for_prometheus(), &[])),
            ),
            (Amqp, "amqp/ssl", "listeners.ssl", at.amqps.values().collect(), Some((tls, &[]))),
            (Amqp, "amqp", "--amqp", at.amqp.values().collect(), None),
        ];
        let mut ports = Vec::new();
        for (speaks, protocol, how, addresses, tls) in kinds {
            for &address in addresses {
                let tls = tls.map(|(settings, alpn)| Acceptor::new(settings, alpn).map(Arc::new)).transpose()?;
                ports.push(Wanted { speaks, protocol, how, address, tls });
            }
        }
        // The node sets these up again. Doing so here reports a fault before anything has changed.
        Logins::new(&config.logins)?;
        let definitions =
            config.load_definitions.as_deref().map(definitions::read_files).transpose()?.unwrap_or_default();
        Ok(Self { runtime, hangups, config, config_file, ports, definitions })
    }

    /// Serves until SIGTERM, SIGINT or `ctl stop`.
    pub fn run(self) -> Result<(), Error> {
        let Self { runtime, hangups, config, config_file, ports, definitions } = self;
        let slots = Slots::claim();
        let context = runtime.enter();
        let acceptors = ports.iter().filter_map(|wanted| Some((wanted.address, wanted.tls.clone()?)));
        runtime.spawn(certificates::keep_current(acceptors.collect(), hangups));
        let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);

        let reserve =
            |wanted: Wanted| Ok((Port::reserve(wanted.address, wanted.how, config.listeners.keepalive)?, wanted));
        let ports: Vec<_> = ports.into_iter().map(reserve).collect::<Result<_, ListenError>>()?;
        let socket = config.listeners.control_socket.as_deref().map(PrivateSocket::open).transpose()?;
        let on_socket = config.listeners.control_socket.clone().map(|path| Listener {
            protocol: "control",
            place: Place::Socket(path),
            tls: None,
        });
        let on_ports = ports.iter().map(|(port, wanted)| Listener {
            protocol: wanted.protocol,
            place: Place::Tcp(port.address),
            tls: wanted.tls.clone(),
        });
        let setup = Setup {
            node_name: endpoint::node_name(),
            config_file,
            listeners: on_socket.into_iter().chain(on_ports).collect(),
        };

        let folder = config.data_dir.clone();
        let admin = Node::open(config)
            .and_then(|node| Admin::open(node, setup))
            .map_err(|cause| Error::Open { folder, cause })?;
        let background = Background::start(admin.node())?;
        let closing = watch::Sender::new(());
        let served = runtime.block_on(async {
            let work = async {
                load(&admin, definitions).await?;
                let _listeners = listen(&admin, socket, ports, &slots, &closing)?;
                std::future::pending().await
            };
            let outcome = tokio::select! {
                outcome = work => outcome,
                _ = terminate.recv() => Ok(()),
                _ = interrupt.recv() => Ok(()),
                () = admin.stopping() => Ok(()),
                cause = admin.node().store().volume.failed() => Err(Error::StoreFailed(cause)),
            };
            admin.advance_to(Phase::Stopping);
            systemd::notify("STOPPING=1");
            closing.send_replace(());
            _ = tokio::join!(admin.node().close_clients(), tokio::time::timeout(LAST_CALLS, closing.closed()));
            outcome
        });

        // This ends every task, so that nothing changes a queue after the last checkpoint.
        drop(context);
        drop(runtime);
        let stopped = background.stop().map_err(Error::Stop);
        served.and(stopped).inspect(|()| info!("stopped cleanly"))
    }
}

/// Imports `load_definitions`, and waits until they, or a new folder's first user, are on disk.
async fn load(admin: &Admin, definitions: Vec<(PathBuf, Definitions)>) -> Result<(), Error> {
    for (file, document) in definitions {
        admin.import(document, None, false).await.map_err(|cause| Error::Definitions { file, cause })?;
    }
    Ok(admin.all_committed().await?)
}

/// Opens every listener. They close when the result is dropped, and their connections go on.
fn listen(
    admin: &Admin,
    socket: Option<PrivateSocket>,
    ports: Vec<(Port, Wanted)>,
    slots: &Slots,
    closing: &watch::Sender<()>,
) -> Result<JoinSet<()>, ListenError> {
    let (node, mut listeners) = (admin.node(), JoinSet::new());
    let Config { handshake_timeout, ref data_dir, .. } = node.config;
    let control = Web::grpc(services::router(admin.clone()), handshake_timeout, closing.subscribe());
    let routers = http::routers(admin.clone());
    let web = |router| Web::http(router, handshake_timeout, closing.subscribe());
    let (http, prometheus) = (web(routers.management), routers.prometheus.map(web));
    if let Some(socket) = socket {
        let control = control.clone();
        listeners.spawn(socket.accept(move |stream| control.clone().converse(stream, None)));
    }
    for (port, Wanted { speaks, tls, .. }) in ports {
        let listener = port.open(node.config.listeners.backlog)?;
        let is_proxied = node.config.listeners.proxy_protocol && matches!(speaks, Speaks::Amqp);
        let admission = |slots| Admission { tls, is_proxied, handshake_timeout, slots: Arc::clone(slots) };
        match speaks {
            Speaks::Control => listeners.spawn(accept_tcp(listener, admission(&slots.control), control.clone())),
            Speaks::Http => listeners.spawn(accept_tcp(listener, admission(&slots.http), http.clone())),
            Speaks::Prometheus => {
                let prometheus = prometheus.clone().expect("it has a port");
                listeners.spawn(accept_tcp(listener, admission(&slots.http), prometheus))
            }
            Speaks::Amqp => listeners.spawn(accept_tcp(listener, admission(&slots.amqp), node.clone())),
        };
    }
    admin.advance_to(Phase::Ready);
    let places: Vec<_> = admin.setup().listeners.iter().map(Listener::to_string).collect();
    info!("{PRODUCT_NAME} {PRODUCT_VERSION} is ready, with its data in {}: {}", data_dir.display(), places.join(", "));
    systemd::notify("READY=1");
    Ok(listeners)
}

impl Protocol for Arc<Node> {
    fn serve(self, stream: impl amqp::Transport + 'static, ends: Ends) -> impl Future<Output = ()> + Send {
        amqp::serve(self, stream, ends)
    }
}
