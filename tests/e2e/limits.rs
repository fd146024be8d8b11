//! Each limit of docs/limits.md, passed on purpose. The harness's patience caps the time, and [`unharmed`] the memory.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;

use lapin::types::AMQPValue;
use leveret::amqp::wire::{FrameKind, MAX_NESTING, Method, Properties, Table, TableRef, Value, frame};

use crate::harness::{Broker, Client, free_port, persistent, table, text, wait_until, within};
use crate::raw::{FRAME_MAX, NO_PROPERTIES, Raw, encoded, message, part_of_message};

const MIB: usize = 1 << 20;
const SMALL_MESSAGES: &str = "max_message_size = '1MiB'\nvm_memory_high_watermark.absolute = '2GiB'";
/// What a debug build needs for itself and a few ordinary clients.
const BASE_MIB: usize = 80;

fn broker_with(settings: &str) -> Broker {
    Broker::with_config("leveret.toml", settings)
}

/// Checks that the broker still serves a new client, and never held more than `extra_mib` beyond its own needs.
#[track_caller]
fn unharmed(broker: &Broker, extra_mib: usize) {
    let mut raw = Raw::open(broker, 1);
    raw.declare("unharmed", &[]);
    raw.consume("unharmed");
    raw.write(&message("unharmed", 1));
    raw.expect("basic.deliver");

    let status = fs::read_to_string(format!("/proc/{}/status", broker.pid())).unwrap();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB")).unwrap();
    let peak_mib = peak.trim().parse::<usize>().unwrap() >> 10;
    assert!(peak_mib <= BASE_MIB + extra_mib, "the broker took {peak_mib} MiB");
}

#[test]
fn a_frame_is_refused_on_its_claim_alone() {
    let broker = broker_with("handshake_timeout = '1h'");
    for size in [FRAME_MAX + 1, u32::MAX] {
        let mut raw = Raw::open(&broker, 1);
        raw.write(&frame::head(FrameKind::Method, 1, size as usize));
        raw.expect_close(501, "frame_too_large");
    }
    let mut stranger = Raw::silent(broker.amqp_port);
    stranger.write(&[&frame::PROTOCOL_HEADER[..], &frame::head(FrameKind::Method, 0, (16 << 10) + 1)].concat());
    stranger.expect_hang_up();
    unharmed(&broker, 0);
}

#[test]
fn a_message_is_refused_on_its_claim_alone() {
    let broker = broker_with(SMALL_MESSAGES);
    for size in [MIB as u64 + 1, u64::MAX] {
        let mut raw = Raw::open(&broker, 1);
        raw.write(&message("q", MIB));
        raw.sync();
        raw.write(&part_of_message(1, "q", NO_PROPERTIES, size, 0));
        raw.expect_close(406, "larger than configured max size");
    }
    unharmed(&broker, 0);
}

#[test]
fn a_table_may_fill_a_frame() {
    let broker = Broker::start();
    let entry = |key: u32| [&[5], format!("{key:05}").as_bytes(), b"V"].concat();
    let entries: Vec<_> = (0..18_000).flat_map(entry).collect();
    let headers =
        encoded(|out| Properties { headers: Some(TableRef::trusted(&entries)), ..Properties::EMPTY }.write(out));
    let mut raw = Raw::open(&broker, 1);
    raw.declare("q", &entries);
    raw.declare("q", &entries);
    raw.write(&part_of_message(1, "q", &headers, 0, 0));
    raw.sync();
    assert_eq!(broker.depth("q"), 1);
    unharmed(&broker, 0);
}

#[test]
fn tables_nest_to_the_limit_and_no_further() {
    let mut broker = Broker::start();
    let nested = |levels| (1..levels).fold(Table::new(), |inner, _| Table::from_iter([("t", Value::Table(inner))]));
    let mut raw = Raw::open(&broker, 1);
    raw.declare("deepest", &nested(MAX_NESTING).to_bytes());
    raw.expect("queue.declare_ok");
    raw.declare("too deep", &nested(MAX_NESTING + 1).to_bytes());
    raw.expect_close(501, "nested more than");
    unharmed(&broker, 0);
    broker.restart();
    assert_eq!(broker.depth("deepest"), 0);
}

#[test]
fn channels_are_counted() {
    let broker = Broker::start();
    let mut raw = Raw::open(&broker, 2047);
    raw.send(2048, Method::ChannelOpen);
    raw.expect_close(530, "channel_max (2047)");
    unharmed(&broker, 0);
}

#[test]
fn connections_are_counted() {
    let broker = broker_with("connection_max = 200");
    let crowd: Vec<_> = (0..200).map(|_| Raw::open(&broker, 1)).collect();
    Raw::knock(&broker).expect_close(530, "(200)");
    drop(crowd);
    wait_until("the crowd to go", || broker.ctl("-s list_connections").is_empty());
    unharmed(&broker, 0);
}

#[test]
fn consumers_are_counted() {
    let broker = broker_with("consumer_max_per_channel = 2000");
    let mut raw = Raw::open(&broker, 1);
    raw.declare("q", &[]);
    (0..2000).for_each(|_| raw.consume("q"));
    raw.sync();
    raw.consume("q");
    raw.expect_close(530, "maximum (2000) of consumers");
    unharmed(&broker, 0);
}

#[test]
fn every_port_hangs_up_on_a_client_that_does_not_finish_its_greeting() {
    let control_port = free_port();
    let broker = broker_with(&format!("handshake_timeout = '2s'\ncontrol.tcp = {control_port}"));
    let beginnings = [
        (broker.amqp_port, &frame::PROTOCOL_HEADER[..]),
        (broker.http_port, b"GET / HTTP/1.1\r\n"),
        (control_port, b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"),
    ];
    let mut idlers = Vec::new();
    for (port, beginning) in beginnings {
        let mut slow = Raw::silent(port);
        slow.write(beginning);
        idlers.extend([slow, Raw::silent(port)]);
    }
    idlers.into_iter().for_each(|idler| drop(idler.expect_hang_up()));
    unharmed(&broker, 0);
}

#[test]
fn no_memory_is_reserved_for_bodies_that_are_only_announced() {
    let broker = Broker::start();
    let mut raw = Raw::open(&broker, 2047);
    (2..=2047).for_each(|channel| raw.write(&part_of_message(channel, "q", NO_PROPERTIES, 128 << 20, 1)));
    raw.sync();
    let allocated = broker.ctl_json("status")["memory"]["other_allocated"].as_u64().unwrap();
    assert!(allocated < 32 << 20, "{allocated} bytes are allocated");
    unharmed(&broker, 0);
}

#[test]
fn half_sent_bodies_are_bounded_across_channels() {
    let broker = broker_with(SMALL_MESSAGES);
    let mut raw = Raw::open(&broker, 258);
    let all_but_a_byte = |channel| part_of_message(channel, "q", NO_PROPERTIES, MIB as u64, MIB - 1);
    (2..=257).for_each(|channel| raw.write(&all_but_a_byte(channel)));
    raw.sync();
    raw.write(&all_but_a_byte(258));
    raw.expect_close(506, "unfinished messages");
    unharmed(&broker, 350);
}

#[test]
fn an_uncommitted_transaction_is_bounded() {
    let broker = broker_with(SMALL_MESSAGES);
    let (mut raw, message) = (Raw::open(&broker, 1), message("q", MIB));
    raw.declare("q", &[]);
    raw.send(1, Method::TxSelect);
    (0..256).for_each(|_| raw.write(&message));
    raw.sync();
    raw.write(&message);
    raw.expect_close(506, "uncommitted transactions");
    assert_eq!(broker.depth("q"), 0);
    unharmed(&broker, 350);
}

#[test]
fn uncommitted_transactions_are_bounded_across_connections() {
    let broker = broker_with("vm_memory_high_watermark.absolute = '256MiB'");
    let [mut first, mut second] = [(); 2].map(|()| Raw::open(&broker, 1));
    let message = message("q", MIB);
    for (raw, count) in [(&mut first, 60), (&mut second, 3)] {
        raw.declare("q", &[]);
        raw.send(1, Method::TxSelect);
        (0..count).for_each(|_| raw.write(&message));
        raw.sync();
    }
    second.write(&message);
    second.expect_close(506, "in this broker");
    first.send(1, Method::TxCommit);
    first.expect("tx.commit_ok");
    assert_eq!(broker.depth("q"), 60);
    unharmed(&broker, 176);
}

#[tokio::test]
async fn direct_replies_to_a_client_that_does_not_read_are_dropped() {
    let broker = Broker::start();
    let (mut asker, reply_to) = (Raw::open(&broker, 1), "amq.rabbitmq.reply-to");
    let properties = encoded(|out| Properties { reply_to: Some(reply_to.as_bytes()), ..Properties::EMPTY }.write(out));
    asker.declare("requests", &[]);
    asker.consume(reply_to);
    asker.write(&part_of_message(1, "requests", &properties, 0, 0));
    asker.sync();

    let request = broker.client().await.take("requests").await;
    let (mut server, reply) =
        (Raw::open(&broker, 1), message(request.properties.reply_to().as_ref().unwrap().as_str(), MIB));
    (0..300).for_each(|_| server.write(&reply));
    server.sync();
    unharmed(&broker, 100);
    asker.expect("basic.deliver");
}

#[test]
fn a_blocked_publisher_is_read_only_so_far() {
    let broker = Broker::start();
    let mut raw = Raw::open(&broker, 1);
    raw.declare("q", &[]);
    raw.sync();
    broker.ctl("set_vm_memory_high_watermark 0");
    raw.expect_stall(&message("q", 1000), 100 * MIB);
    assert_eq!(broker.ctl("-s list_connections state"), "blocked\n");
    assert_eq!(broker.depth("q"), 0);
    broker.ctl("set_vm_memory_high_watermark 0.4");
    wait_until("the parked messages", || broker.depth("q") > 0);
    unharmed(&broker, 16);
}

#[tokio::test]
async fn the_oldest_deduplication_keys_make_way() {
    let broker = Broker::start();
    let client = broker.client().await;
    let deduplication = [
        ("x-message-deduplication", AMQPValue::Boolean(true)),
        ("x-deduplication-key", text("message-id")),
        ("x-cache-size", AMQPValue::LongInt(10)),
    ];
    client.declare("q", table(deduplication)).await;
    for id in (0..30).chain([29, 20, 0]).map(|id| id.to_string()) {
        client.publish("", "q", id.as_bytes(), persistent().with_message_id(id.as_str().into())).await;
    }
    assert_eq!(client.drain("q").await[29..], ["29", "0"]);
    unharmed(&broker, 0);
}

#[test]
fn a_grpc_request_is_bounded() {
    let broker = broker_with(SMALL_MESSAGES);
    broker.ctl("declare queue q");
    broker.pipe_to_ctl("publish '' q", &vec![0; MIB]).success();
    for size in [MIB + 1, 100 * MIB] {
        let refused = broker.pipe_to_ctl("publish '' q", &vec![0; size]);
        assert!(refused.code != Some(0) && refused.stderr.contains("large"), "{refused:?}");
    }
    assert_eq!(broker.depth("q"), 1);
    unharmed(&broker, 0);
}

#[test]
fn an_http_request_is_bounded() {
    let broker = Broker::start();
    let answer = |request: &str, headers: &str, body: &[u8]| {
        let (mut raw, login) = (Raw::silent(broker.http_port), "Authorization: Basic Z3Vlc3Q6Z3Vlc3Q=");
        let head = format!("{request} HTTP/1.1\r\nHost: localhost\r\n{login}\r\n{headers}\r\n\r\n");
        // The broker may rightly hang up before all of it has gone.
        _ = raw.socket.write_all(&[head.as_bytes(), body].concat());
        raw.expect_hang_up()
    };
    let unannounced = [format!("{:x}\r\n", 100 * MIB).into_bytes(), vec![b' '; MIB + 1]].concat();
    for (status, answer) in [
        (413, answer("PUT /api/queues/%2F/q", &format!("Content-Length: {}", MIB + 1), b"")),
        (413, answer("PUT /api/queues/%2F/q", "Transfer-Encoding: chunked", &unannounced)),
        (413, answer("POST /api/definitions", &format!("Content-Length: {}", 32 * MIB + 1), b"")),
        (431, answer("GET /api/overview", &["X-Many: 1"; 101].join("\r\n"), b"")),
    ] {
        assert!(answer.starts_with(&format!("HTTP/1.1 {status}")), "{answer}");
    }
    unharmed(&broker, 0);
}

#[tokio::test]
async fn running_out_of_descriptors_refuses_connections_and_harms_nothing_else() {
    let broker = Broker::with_descriptors(128);
    let client = broker.client().await;
    let crowd: Vec<_> = (0..200).map(|_| TcpStream::connect(("127.0.0.1", broker.amqp_port)).unwrap()).collect();
    assert_eq!((&crowd[199]).read(&mut [0]).unwrap(), 0);
    assert!(broker.log().contains("raise the nofile limit"));

    client.declare("q", table([("x-queue-mode", text("lazy"))])).await;
    client.send("q", &"x".repeat(MIB)).await;
    assert_eq!(broker.depth("q"), 1);
    drop(crowd);
    within("room for a client", async { while Client::connect(&broker.url()).await.is_err() {} }).await;
}

#[test]
fn a_consumer_that_does_not_read_leaves_the_messages_to_others() {
    let broker = Broker::start();
    let [mut deaf, mut worker, mut publisher] = [(); 3].map(|()| Raw::open(&broker, 1));
    deaf.declare("q", &Table::from_iter([("x-queue-mode", "lazy")]).to_bytes());
    deaf.consume("q");
    deaf.expect("basic.consume_ok");
    let message = message("q", 100_000);
    (0..500).for_each(|_| publisher.write(&message));
    worker.consume("q");
    (0..300).for_each(|_| worker.expect("basic.deliver"));
    unharmed(&broker, 64);
}

#[test]
fn silent_clients_and_one_that_never_reads_its_replies_stall_only_themselves() {
    let broker = broker_with("handshake_timeout = '1h'");
    let _silent: Vec<_> = (0..200).map(|_| Raw::silent(broker.amqp_port)).collect();
    let (mut deaf, consumer_tag) = (Raw::open(&broker, 1), &"t".repeat(255));
    let requests = encoded(|out| Method::BasicCancel { consumer_tag, no_wait: false }.write(1, out)).repeat(100);
    deaf.expect_stall(&requests, 100 * MIB);
    unharmed(&broker, 0);
}
