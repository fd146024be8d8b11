//! The limits of gRPC and HTTP.

use std::io::{Read, Write};

use leveret::control::proto::{Name, access_client::AccessClient};
use tonic::{Code, Request, transport::Channel};

use super::{Capped, MIB, SMALL_MESSAGES};
use crate::harness::{free_port, wait_until};
use crate::raw::Raw;

const GUEST: &str = "Basic Z3Vlc3Q6Z3Vlc3Q=";
/// Leaves HTTP and gRPC [`SLOTS`] connections each.
const DESCRIPTORS: u32 = 128;
const SLOTS: usize = 8;

/// Sends an HTTP request as `guest`, and returns all that comes back.
fn http(broker: &Capped, request: &str, headers: &str, body: &[u8]) -> String {
    let mut raw = Raw::silent(broker.http_port);
    let head = format!(
        "{request} HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\nAuthorization: {GUEST}\r\n{headers}\r\n\r\n"
    );
    // The broker may rightly hang up before all of it has gone.
    _ = raw.socket.write_all(&[head.as_bytes(), body].concat());
    raw.expect_hang_up()
}

fn length(bytes: usize) -> String {
    format!("Content-Length: {bytes}")
}

#[track_caller]
fn assert_status(answer: &str, status: u16) {
    assert!(answer.starts_with(&format!("HTTP/1.1 {status}")), "expected {status}, got {answer:?}");
}

/// An HTTP/2 frame.
fn h2_frame(kind: u8, flags: u8, stream: u8, payload: &[u8]) -> Vec<u8> {
    [&[0, 0, payload.len() as u8, kind, flags, 0, 0, 0, stream], payload].concat()
}

/// Connects to gRPC and makes one call. Unlike a real client, it never connects again.
fn call_once(port: u16, login: &str) -> Raw {
    // In HPACK: POST, http and /, then the names of :authority and authorization, each with a plain value.
    let headers = [b"\x83\x86\x84\x01\x01x\x0f\x08", &[login.len() as u8][..], login.as_bytes()].concat();
    let (settings, request) = (h2_frame(4, 0, 0, &[]), h2_frame(1, 5, 1, &headers));
    let mut raw = Raw::silent(port);
    raw.write(&[&b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"[..], &settings, &request].concat());
    raw
}

/// Skips to the next HTTP/2 frame of this kind.
fn expect_h2_frame(raw: &mut Raw, kind: u8) {
    let mut head = [0xff; 9];
    while head[3] != kind {
        raw.socket.read_exact(&mut head).unwrap();
        raw.socket.read_exact(&mut vec![0; u16::from_be_bytes([head[1], head[2]]).into()]).unwrap();
    }
}

#[test]
fn a_name_or_routing_key_is_at_most_255_bytes() {
    let broker = Capped::start(0, "");
    let (longest, too_long) = ("n".repeat(255), "n".repeat(256));
    for command in [
        "declare queue NAME",
        "declare exchange NAME",
        &format!("bind amq.direct {longest} NAME"),
        "publish amq.direct NAME body",
    ] {
        broker.ctl(&command.replace("NAME", &longest));
        let refused = broker.try_ctl(&command.replace("NAME", &too_long));
        assert!(refused.code != Some(0) && refused.stderr.contains("255"), "{command}: {refused:?}");
    }
    assert_status(&http(&broker, &format!("PUT /api/queues/%2F/{too_long}"), &length(0), b""), 400);
    assert_eq!(broker.ctl("-s list_queues name messages"), format!("{longest}\t1\n"));
    broker.assert_unharmed();
}

#[test]
fn a_pattern_is_bounded_as_written_and_as_compiled() {
    let broker = Capped::start(0, "");
    for command in ["set_policy p PATTERN '{\"max-length\": 9}'", "set_permissions guest '.*' '.*' PATTERN"] {
        let of_length = |bytes: usize| command.replace("PATTERN", &format!("'unharmed(?#{})'", "n".repeat(bytes - 12)));
        broker.ctl(&of_length(16 << 10));
        let refused = broker.try_ctl(&of_length((16 << 10) + 1));
        assert!(refused.code != Some(0) && refused.stderr.contains("16384"), "{}", refused.stderr);
        let refused = broker.try_ctl(&command.replace("PATTERN", "'((n{1000}){1000}){1000}'"));
        assert!(refused.code != Some(0) && refused.stderr.contains("regular expression"), "{refused:?}");
    }
    broker.assert_unharmed();
}

#[test]
fn a_grpc_publish_is_bounded() {
    let broker = Capped::start(0, SMALL_MESSAGES);
    broker.ctl("declare queue q");
    broker.pipe_to_ctl("publish '' q", &vec![0; MIB]).success();
    for size in [MIB + 1, 100 * MIB] {
        let refused = broker.pipe_to_ctl("publish '' q", &vec![0; size]);
        assert!(refused.code != Some(0) && refused.stderr.contains("large"), "{refused:?}");
    }
    assert_eq!(broker.depth("q"), 1);
    broker.assert_unharmed();
}

#[tokio::test]
async fn any_other_grpc_request_is_bounded() {
    let port = free_port();
    let broker = Capped::start(32, &format!("control.tcp = {port}"));
    let channel = Channel::from_shared(format!("http://127.0.0.1:{port}")).unwrap().connect().await.unwrap();
    for (size, code) in [(4 * MIB - 16, Code::NotFound), (4 * MIB, Code::OutOfRange), (100 * MIB, Code::OutOfRange)] {
        let mut request = Request::new(Name { name: "n".repeat(size) });
        request.metadata_mut().insert("authorization", GUEST.parse().unwrap());
        assert_eq!(AccessClient::new(channel.clone()).delete_vhost(request).await.unwrap_err().code(), code);
    }
    broker.assert_unharmed();
}

#[test]
fn definitions_are_bounded() {
    // For a moment the buffer that doubles to 256 MiB is there twice.
    let broker = Capped::start(600, "");
    let padded = |size| {
        let mut json = br#"{"vhosts": [{"name": "imported"}]}"#.to_vec();
        json.append(&mut vec![b' '; size - json.len()]);
        json
    };
    let refused = broker.pipe_to_ctl("import_definitions", &padded(256 * MIB + 1));
    assert!(refused.code != Some(0) && refused.stderr.contains("256 MiB"), "{refused:?}");
    assert_status(&http(&broker, "POST /api/definitions", &length(32 * MIB + 1), b""), 413);
    assert_eq!(broker.ctl("-s list_vhosts"), "/\n");
    assert_status(&http(&broker, "POST /api/definitions", &length(32 * MIB), &padded(32 * MIB)), 204);
    assert_eq!(broker.ctl("-s list_vhosts"), "/\nimported\n");
    broker.assert_unharmed();
}

#[test]
fn an_http_request_is_bounded() {
    let broker = Capped::start(0, "");
    let (declare, publish) = ("PUT /api/queues/%2F/q", "POST /api/exchanges/%2F/amq.default/publish");
    let unannounced = [format!("{:x}\r\n", 100 * MIB).into_bytes(), vec![b' '; MIB + 1]].concat();
    let long_header = |bytes| format!("X-Long: {}", "x".repeat(bytes));
    for (status, request, headers, body) in [
        (201, declare, length(MIB), &vec![b' '; MIB][..]),
        (413, declare, length(MIB + 1), b""),
        (413, declare, "Transfer-Encoding: chunked".into(), &unannounced),
        (413, publish, length(32 * MIB + 1), b""),
        (200, "GET /api/whoami", ["X-Many: 1"; 97].join("\r\n"), b""),
        (431, "GET /api/whoami", ["X-Many: 1"; 98].join("\r\n"), b""),
        (200, "GET /api/whoami", long_header(63 << 10), b""),
        (431, "GET /api/whoami", long_header(128 << 10), b""),
    ] {
        assert_status(&http(&broker, request, &headers, body), status);
    }
    broker.assert_unharmed();
}

#[test]
fn an_http_client_that_stops_sending_is_hung_up_on() {
    let broker = Capped::start(0, "handshake_timeout = '1s'");
    let mut idle = Raw::silent(broker.http_port);
    idle.write(b"GET /api/overview HTTP/1.1\r\nHost: localhost\r\n\r\n");
    assert_status(&http(&broker, "PUT /api/queues/%2F/q", &length(2), b"{"), 408);
    assert_status(&idle.expect_hang_up(), 401);
    broker.assert_unharmed();
}

#[test]
fn http_clients_that_stop_reading_lose_their_slots() {
    let broker = Capped::with_descriptors(DESCRIPTORS, "handshake_timeout = '1s'");
    // Far more is asked for than the sockets hold.
    let requests = b"GET /console.js HTTP/1.1\r\nHost: localhost\r\n\r\n".repeat(1000);
    let _deaf = [(); SLOTS].map(|()| {
        let mut raw = Raw::silent(broker.http_port);
        raw.write(&requests);
        raw
    });
    wait_until("a free slot", || http(&broker, "GET /health", &length(0), b"").starts_with("HTTP/1.1 200"));
    broker.assert_unharmed();
}

#[test]
fn a_grpc_client_may_idle_only_once_it_has_logged_in() {
    let port = free_port();
    let broker = Capped::start(0, &format!("handshake_timeout = '2s'\ncontrol.tcp = {port}"));
    let [mut known, mut stranger] = [GUEST, "Basic bm86bm8="].map(|login| call_once(port, login));
    let (headers, ping) = (1, 6);
    expect_h2_frame(&mut known, headers);
    expect_h2_frame(&mut stranger, headers);
    stranger.expect_hang_up();
    known.write(&h2_frame(ping, 0, 0, &[0; 8]));
    expect_h2_frame(&mut known, ping);
    broker.assert_unharmed();
}
