//! AMQP clients that say nothing or read nothing, which must cost the others nothing.

use std::thread;

use leveret::wire::{Method, Properties, Table, frame};

use super::{Capped, MIB};
use crate::harness::{free_port, wait_until};
use crate::raw::{FRAME_MAX, NO_PROPERTIES, Raw, encoded, message, part_of_message};

const SMALL_WATERMARK: &str = "vm_memory_high_watermark.absolute = '128MiB'";

#[test]
fn every_port_hangs_up_on_a_client_that_does_not_finish_its_greeting() {
    let control_port = free_port();
    let broker = Capped::start(0, &format!("handshake_timeout = '2s'\ncontrol.tcp = {control_port}"));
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
    broker.assert_unharmed();
}

#[test]
fn a_client_that_misses_its_heartbeats_loses_its_deliveries() {
    let broker = Capped::start(0, "");
    broker.ctl("declare queue q");
    broker.ctl("publish '' q work");
    let mut silent = Raw::knock_with_heartbeat(&broker, 1);
    silent.send(1, Method::ChannelOpen);
    silent.send(1, Method::BasicGet { queue: "q", no_ack: false });
    silent.expect("basic.get_ok");
    silent.expect_hang_up();
    assert!(broker.log().contains("missed its heartbeats"));
    wait_until("the requeue", || broker.ctl("-s list_queues messages_ready") == "1\n");
    broker.assert_unharmed();
}

#[test]
fn a_consumer_that_does_not_read_leaves_the_messages_to_others() {
    let broker = Capped::start(64, "");
    let [mut deaf, mut worker, mut publisher] = [(); 3].map(|()| Raw::open(&broker, 1));
    deaf.declare("q", &Table::from_iter([("x-queue-mode", "lazy")]).to_bytes());
    deaf.consume("q");
    deaf.expect("basic.consume_ok");
    let message = message("q", 100_000);
    (0..500).for_each(|_| publisher.write(&message));
    worker.consume("q");
    (0..300).for_each(|_| worker.expect("basic.deliver"));
    broker.assert_unharmed();
}

#[test]
fn silent_clients_and_one_that_never_reads_its_replies_stall_only_themselves() {
    let broker = Capped::start(0, "handshake_timeout = '1h'");
    let _silent: Vec<_> = (0..200).map(|_| Raw::silent(broker.amqp_port)).collect();
    let (mut deaf, consumer_tag) = (Raw::open(&broker, 1), &"t".repeat(255));
    let requests = encoded(|out| Method::BasicCancel { consumer_tag, no_wait: false }.write(1, out)).repeat(100);
    deaf.expect_stall(&requests, 100 * MIB);
    broker.assert_unharmed();
}

#[test]
fn unread_replies_are_bounded_across_connections() {
    let broker = Capped::start(64, SMALL_WATERMARK);
    let returned = encoded(|out| {
        Method::BasicPublish { exchange: b"", routing_key: b"nowhere", mandatory: true, immediate: false }
            .write(1, out);
        frame::write_content(1, NO_PROPERTIES, &[0; 30_000], FRAME_MAX, out);
    });
    let mut deaf: Vec<_> = (0..64).map(|_| Raw::open(&broker, 1)).collect();
    thread::scope(|scope| deaf.iter_mut().for_each(|raw| _ = scope.spawn(|| raw.expect_stall(&returned, 100 * MIB))));
    broker.assert_unharmed();
    deaf[0].expect("basic.return");
}

/// A client that has asked for a direct reply, and its address.
async fn asker(broker: &Capped) -> (Raw, String) {
    let (mut asker, reply_to) = (Raw::open(broker, 1), "amq.rabbitmq.reply-to");
    let properties = encoded(|out| Properties { reply_to: Some(reply_to.as_bytes()), ..Properties::EMPTY }.write(out));
    asker.declare("requests", &[]);
    asker.consume(reply_to);
    asker.write(&part_of_message(1, "requests", &properties, 0, 0));
    asker.sync();
    let client = broker.client().await;
    let request = client.take("requests").await;
    request.ack(Default::default()).await.unwrap();
    client.connection.close(200, "".into()).await.unwrap();
    (asker, request.properties.reply_to().as_ref().unwrap().to_string())
}

fn answer(broker: &Capped, address: &str, mebibytes: usize) {
    let (mut server, reply) = (Raw::open(broker, 1), message(address, MIB));
    (0..mebibytes).for_each(|_| server.write(&reply));
    server.sync();
}

#[tokio::test]
async fn direct_replies_to_a_client_that_does_not_read_are_dropped() {
    let broker = Capped::start(90, "vm_memory_high_watermark.absolute = '2GiB'");
    let (mut deaf, address) = asker(&broker).await;
    answer(&broker, &address, 200);
    broker.assert_unharmed();
    (0..64).for_each(|_| deaf.expect("basic.deliver"));
}

#[tokio::test]
async fn direct_replies_are_bounded_across_connections_and_still_reach_a_client_that_reads() {
    let broker = Capped::start(48, SMALL_WATERMARK);
    let mut deaf = Vec::new();
    for _ in 0..4 {
        let (raw, address) = asker(&broker).await;
        answer(&broker, &address, 48);
        deaf.push(raw);
    }
    let (mut reader, address) = asker(&broker).await;
    for _ in 0..3 {
        answer(&broker, &address, 1);
        reader.expect("basic.deliver");
    }
    broker.assert_unharmed();
}
