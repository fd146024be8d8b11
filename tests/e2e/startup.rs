//! Starting the broker: its configuration, its listeners, and the one line that it prints when it cannot start.

use std::fs;
use std::net::{TcpListener, TcpStream};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::path::Path;
use std::process::{Command, Stdio};

use crate::harness::{BROKER, Broker, CTL, Finished, PATIENCE, free_port, run};

const CONTAINER: &str = include_str!("../compat/samples/rabbitmq-container.conf");
const VM: &str = include_str!("../compat/samples/rabbitmq-vm.conf");

/// A broker whose home is `folder`, with ports of the system's choice unless `flags` name others.
fn command(folder: &Path, flags: &str) -> Command {
    let mut command = Command::new(BROKER);
    command.env_clear().env("HOME", folder).current_dir(folder).args(flags.split_whitespace());
    for listener in ["--amqp", "--http"].into_iter().filter(|listener| !flags.contains(listener)) {
        command.args([listener, "127.0.0.1:0"]);
    }
    command
}

fn with_file(name: &str, text: &str, flags: &str) -> Finished {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join(name), text).unwrap();
    run(&mut command(folder.path(), &format!("--config {name} {flags}")), b"")
}

#[track_caller]
fn assert_one_line(finished: &Finished, words: &str) {
    finished.assert_exit(1, words);
    assert_eq!(finished.stderr.lines().count(), 1, "{finished:?}");
}

#[test]
fn a_bad_file_stops_the_start_and_the_check_alike() {
    for (name, text, words) in [
        ("a.toml", "heartbeat = 5\n[disk_free_limit]\nabsolute = 'lots'", "a.toml:3: disk_free_limit.absolute"),
        ("a.conf", "\nchanel_max = 5", "a.conf:2: chanel_max: no such setting; did you mean channel_max?"),
        ("a.conf", "auth_backends.1 = ldap", "a.conf:1: auth_backends.1: this security setting cannot be honoured"),
        ("a.conf", "listeners.ssl.1 = 127.0.0.1:0", "set ssl_options.certfile"),
        ("a.conf", "control.ssl = 0\nssl_options.certfile = absent.pem", "absent.pem"),
        ("a.conf", "load_definitions = absent.json", "absent.json"),
    ] {
        for flags in ["", "--check-config"] {
            assert_one_line(&with_file(name, text, flags), words);
        }
    }
}

#[test]
fn the_check_passes_with_a_warning_for_a_foreign_key() {
    with_file("a.conf", "net_ticktime = 60", "--check-config").assert_exit(0, "a.conf:1: net_ticktime");
}

#[test]
fn both_samples_start_also_with_crlf_and_a_byte_order_mark() {
    for (sample, disk_limit, user) in [(VM, 1_000_000_000, "guest"), (CONTAINER, 500_000_000, "orders-app")] {
        for text in [sample.to_owned(), format!("\u{feff}{}", sample.replace('\n', "\r\n"))] {
            let broker = Broker::with_config("rabbitmq.conf", &text);
            assert_eq!(broker.ctl_json("status")["disk_free_limit"], disk_limit);
            assert_eq!(broker.ctl("-s list_users"), format!("{user}\t[administrator]\n"));
            assert!(!broker.ctl("environment").contains("plum") && !broker.log().contains("plum"));
        }
    }
}

#[test]
fn a_port_in_use_is_named_with_its_flag() {
    let (folder, taken) = (tempfile::tempdir().unwrap(), TcpListener::bind("127.0.0.1:0").unwrap());
    for flag in ["--amqp", "--http", "--control"] {
        let refused = run(&mut command(folder.path(), &format!("{flag} {}", taken.local_addr().unwrap())), b"");
        assert_one_line(&refused, "the port is in use");
        assert!(refused.stderr.contains(flag), "{refused:?}");
    }
}

#[test]
fn a_second_broker_takes_neither_the_folder_nor_the_socket() {
    let broker = Broker::start();
    for (flags, words) in [("--data-dir data", "another broker is using"), ("--control ./control.sock", "listening on")]
    {
        assert_one_line(&run(&mut command(broker.dir(), flags), b""), words);
    }
    broker.ctl("ping");
}

#[test]
fn the_socket_is_private_and_goes_with_a_clean_stop() {
    let mut broker = Broker::start();
    assert_eq!(fs::metadata(broker.socket()).unwrap().permissions().mode() & 0o777, 0o600);
    broker.stop();
    assert!(!broker.socket().exists());
}

#[test]
fn with_no_socket_named_ctl_finds_the_broker_from_any_folder() {
    let home = tempfile::tempdir().unwrap();
    let mut broker = command(home.path(), "").stderr(Stdio::null()).spawn().unwrap();
    let ctl = |args: &[&str]| run(Command::new(CTL).env_clear().env("HOME", home.path()).args(args), b"");
    let outcomes = [ctl(&["await_startup", "-t", "60"]), ctl(&["shutdown"])];
    broker.kill().unwrap();
    assert!(broker.wait().unwrap().success(), "{outcomes:?}");
    assert!(home.path().join(".local/share/leveret").is_dir());
}

#[test]
fn systemd_is_told_once_clients_can_connect() {
    let home = tempfile::tempdir().unwrap();
    let path = home.path().join("notify").display().to_string();
    let sockets =
        [(path.clone(), SocketAddr::from_pathname(&path)), (format!("@{path}"), SocketAddr::from_abstract_name(&path))];
    for (name, address) in sockets {
        let (systemd, port) = (UnixDatagram::bind_addr(&address.unwrap()).unwrap(), free_port());
        systemd.set_read_timeout(Some(PATIENCE)).unwrap();
        let mut command = command(home.path(), &format!("--amqp {port}"));
        let mut broker = command.env("NOTIFY_SOCKET", name).stderr(Stdio::null()).spawn().unwrap();
        let mut said = [0; 8];
        let outcome = systemd.recv(&mut said).and_then(|_| TcpStream::connect(("127.0.0.1", port)));
        broker.kill().and_then(|()| broker.wait()).and(outcome).unwrap();
        assert_eq!(&said, b"READY=1\n");
    }
}

#[test]
fn the_log_can_be_json_and_its_level_changes_live() {
    let broker = Broker::with_config("leveret.toml", "log.format = 'json'");
    for line in ["add_vhost loud", "set_log_level error", "add_vhost quiet"] {
        broker.ctl(line);
    }
    let lines: Vec<serde_json::Value> = broker.log().lines().map(|line| line.parse().unwrap()).collect();
    assert!(lines.iter().any(|line| line["message"] == "vhost 'loud' was added"));
    assert!(!broker.log().contains("quiet"));
}

#[test]
fn a_name_cannot_forge_a_line_of_the_log() {
    let broker = Broker::start();
    broker.ctl("add_vhost 'a\nERROR forged'");
    assert!(broker.log().contains(r"vhost 'a\nERROR forged' was added"));
}
