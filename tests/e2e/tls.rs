//! TLS for AMQP, HTTP and the control plane, and the credentials that the control plane asks for over TCP.

use std::fs;
use std::sync::Arc;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::{ClientConfig, DEFAULT_VERSIONS, RootCertStore, SupportedProtocolVersion, version};

use crate::harness::{Broker, CTL, Client, Finished, free_port, run, table, wait_until};

const VERIFY: &str = "ssl_options.verify = verify_peer";

/// A broker with every TLS listener. Its folder holds `ca.pem`, and a `.pem` with certificate and key for each of
/// `server`, `client` and `stranger`, whom another authority signed.
struct Secured {
    broker: Broker,
    folder: TempDir,
    amqps: u16,
    https: u16,
    control: u16,
}

impl Secured {
    fn start(more: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let authority = || {
            let mut params = CertificateParams::default();
            params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
            CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap()
        };
        let (ours, other) = (authority(), authority());
        fs::write(folder.path().join("ca.pem"), ours.pem()).unwrap();
        for (name, issuer) in [("server", &ours), ("client", &ours), ("stranger", &other)] {
            let key = KeyPair::generate().unwrap();
            let certificate = CertificateParams::new(["127.0.0.1".into()]).unwrap().signed_by(&key, issuer).unwrap();
            fs::write(folder.path().join(format!("{name}.pem")), certificate.pem() + &key.serialize_pem()).unwrap();
        }
        let (amqps, https, control, path) = (free_port(), free_port(), free_port(), folder.path().display());
        let conf = format!(
            "listeners.ssl.default = 127.0.0.1:{amqps}\nmanagement.ssl.port = {https}\ncontrol.ssl = {control}\n\
             ssl_options.certfile = {path}/server.pem\nssl_options.cacertfile = {path}/ca.pem\n{more}"
        );
        Self { broker: Broker::with_config("rabbitmq.conf", &conf), folder, amqps, https, control }
    }

    async fn dial(
        &self,
        port: u16,
        identity: Option<&str>,
        versions: &[&'static SupportedProtocolVersion],
    ) -> std::io::Result<TlsStream<TcpStream>> {
        let file = |name: &str| self.folder.path().join(format!("{name}.pem"));
        let certificate = |name| CertificateDer::from_pem_file(file(name)).unwrap();
        let mut roots = RootCertStore::empty();
        roots.add(certificate("ca")).unwrap();
        let config = ClientConfig::builder_with_provider(leveret::tls::provider().into());
        let config = config.with_protocol_versions(versions).unwrap().with_root_certificates(roots);
        let config = match identity {
            None => config.with_no_client_auth(),
            Some(name) => {
                let key = PrivateKeyDer::from_pem_file(file(name)).unwrap();
                config.with_client_auth_cert(vec![certificate(name)], key).unwrap()
            }
        };
        let stream = TcpStream::connect(("127.0.0.1", port)).await?;
        TlsConnector::from(Arc::new(config)).connect("127.0.0.1".try_into().unwrap(), stream).await
    }

    /// Whether the broker answers AMQP's opening bytes. In TLS 1.3 a client learns of its refusal only by reading.
    async fn admits(&self, identity: Option<&str>, versions: &[&'static SupportedProtocolVersion]) -> bool {
        let greet = async {
            let mut stream = self.dial(self.amqps, identity, versions).await?;
            stream.write_all(b"AMQP\0\0\x09\x01").await?;
            stream.read_u8().await
        };
        greet.await.is_ok()
    }

    fn ctl(&self, flags: &str) -> Finished {
        ctl_over_tcp(self.control, &format!("--login guest {flags}"), "guest", self.folder.path())
    }
}

fn ctl_over_tcp(port: u16, line: &str, password: &str, folder: &std::path::Path) -> Finished {
    let mut ctl = std::process::Command::new(CTL);
    ctl.env_clear().env("CTL_PASSWORD", password).current_dir(folder).args(["-n", &format!("127.0.0.1:{port}")]);
    run(ctl.args(line.split(' ')), b"")
}

#[tokio::test(flavor = "multi_thread")]
async fn messages_of_any_size_pass_over_tls() {
    let secured = Secured::start("");
    // The client speaks plain AMQP to a tunnel.
    let mut encrypted = secured.dial(secured.amqps, None, DEFAULT_VERSIONS).await.unwrap();
    let tunnel = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("amqp://guest:guest@{}/%2F", tunnel.local_addr().unwrap());
    tokio::spawn(async move { copy_bidirectional(&mut tunnel.accept().await?.0, &mut encrypted).await });

    let client = Client::connect(&url).await.unwrap();
    client.declare("q", table([])).await;
    let bodies = ["small".to_owned(), "large".repeat(2_000_000)];
    for body in &bodies {
        client.send("q", body).await;
    }
    assert!(client.drain("q").await == bodies);
    assert_eq!(secured.broker.ctl("-s list_connections ssl port"), format!("true\t{}\n", secured.amqps));
}

#[tokio::test]
async fn verify_peer_admits_only_certificates_from_the_authority() {
    let secured = Secured::start(VERIFY);
    for (identity, admitted) in [(Some("client"), true), (Some("stranger"), false), (None, false)] {
        assert_eq!(secured.admits(identity, DEFAULT_VERSIONS).await, admitted, "{identity:?}");
    }
    wait_until("both refusals to be logged", || secured.broker.log().matches("TLS handshake failed").count() == 2);
    secured.ctl("--tls-ca ca.pem --tls-cert client.pem ping").success();
    secured.ctl("--tls-ca ca.pem ping").assert_exit(69, "--tls-cert");
}

#[tokio::test]
async fn a_certificate_can_be_optional_but_is_checked_when_shown() {
    let secured = Secured::start(&format!("{VERIFY}\nssl_options.fail_if_no_peer_cert = false"));
    assert!(secured.admits(None, DEFAULT_VERSIONS).await);
    assert!(!secured.admits(Some("stranger"), DEFAULT_VERSIONS).await);
}

#[tokio::test]
async fn only_the_versions_and_ciphers_listed_are_spoken() {
    let secured = Secured::start("ssl_options.versions.1 = tlsv1.3\nssl_options.ciphers.1 = TLS_AES_128_GCM_SHA256");
    assert!(!secured.admits(None, &[&version::TLS12]).await);
    let stream = secured.dial(secured.amqps, None, DEFAULT_VERSIONS).await.unwrap();
    let suite = stream.get_ref().1.negotiated_cipher_suite().unwrap().suite();
    assert_eq!(suite.as_str(), Some("TLS13_AES_128_GCM_SHA256"));
}

#[tokio::test]
async fn a_client_that_never_starts_tls_is_dropped() {
    let secured = Secured::start("handshake_timeout = 50ms");
    let mut silent = TcpStream::connect(("127.0.0.1", secured.amqps)).await.unwrap();
    assert_eq!(crate::harness::within("the broker to hang up", silent.read(&mut [0])).await.unwrap(), 0);
}

#[tokio::test]
async fn the_health_check_answers_over_https() {
    let secured = Secured::start("");
    let mut stream = secured.dial(secured.https, None, DEFAULT_VERSIONS).await.unwrap();
    stream.write_all(b"GET /health HTTP/1.1\r\nHost: broker\r\n\r\n").await.unwrap();
    let mut status = [0; 12];
    stream.read_exact(&mut status).await.unwrap();
    assert_eq!(&status, b"HTTP/1.1 200");
}

#[test]
fn ctl_reaches_the_tls_port_only_by_tls() {
    let secured = Secured::start("");
    assert_eq!(secured.ctl("--tls-ca ca.pem -s list_vhosts").success(), "/\n");
    secured.ctl("ping").assert_exit(69, "add --tls");
}

#[test]
fn an_idempotent_stop_tells_a_broker_that_refuses_it_from_one_that_has_gone() {
    let mut secured = Secured::start("");
    for refused in ["", "--tls-ca stranger.pem "] {
        assert_eq!(secured.ctl(&format!("{refused}stop --idempotent")).code, Some(69));
    }
    secured.broker.stop();
    assert_eq!(secured.ctl("stop --idempotent").success(), "No broker is running\n");
}

#[test]
fn pem_files_may_have_crlf_and_a_byte_order_mark() {
    let mut secured = Secured::start(VERIFY);
    for name in ["ca.pem", "server.pem", "client.pem"] {
        let file = secured.folder.path().join(name);
        fs::write(&file, format!("\u{feff}{}", fs::read_to_string(&file).unwrap().replace('\n', "\r\n"))).unwrap();
    }
    secured.broker.restart();
    secured.ctl("--tls-ca ca.pem --tls-cert client.pem ping").success();
    let url = format!("amqps://127.0.0.1:{}?cacertfile=ca.pem&certfile=client.pem&keyfile=client.pem", secured.amqps);
    secured.ctl(&format!("perf --count 10 --url {url}")).assert_exit(0, "--node has no effect");
}

#[test]
fn over_tcp_every_call_needs_an_administrator() {
    let port = free_port();
    let broker = Broker::with_config("leveret.toml", &format!("control.tcp = {port}"));
    broker.ctl("add_user watcher secret");
    broker.ctl("set_user_tags watcher monitoring");
    let ctl = |line: &str, password| ctl_over_tcp(port, line, password, broker.dir());
    for (user, password) in [("guest", "wrong"), ("nobody", "secret"), ("watcher", "secret")] {
        for command in ["ping", "list_users", "add_vhost v", "peek q", "list_queues"] {
            ctl(&format!("--login {user} {command}"), password).assert_exit(77, "administrator");
        }
    }
    ctl("--login guest add_vhost v", "guest").success();
    assert!(broker.log().contains("vhost 'v' was added by=guest"), "{}", broker.log());
}
