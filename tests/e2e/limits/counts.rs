//! How many of a thing there may be.

use std::io::Read;
use std::net::TcpStream;

use lapin::types::AMQPValue;
use leveret::wire::Method;

use super::{Capped, MIB};
use crate::harness::{Client, persistent, table, text, wait_until, within};
use crate::raw::Raw;

#[test]
fn channels_are_counted() {
    let broker = Capped::start(0, "");
    let mut raw = Raw::open(&broker, 2047);
    raw.send(2048, Method::ChannelOpen);
    raw.expect_close(530, "channel_max (2047)");
    broker.assert_unharmed();
}

#[test]
fn a_channel_that_the_broker_closed_counts_until_the_client_answers() {
    let broker = Capped::start(0, "");
    let mut raw = Raw::open(&broker, 2047);
    raw.consume("missing");
    raw.expect_close(404, "missing");
    raw.send(2048, Method::ChannelOpen);
    raw.expect_close(530, "channel_max (2047)");
    broker.assert_unharmed();
}

#[test]
fn a_high_channel_number_reserves_no_memory() {
    let broker = Capped::start(0, "");
    let mut crowd: Vec<_> = (0..200).map(|_| Raw::open(&broker, 1)).collect();
    for raw in &mut crowd {
        raw.send(u16::MAX, Method::ChannelOpen);
        raw.expect("channel.open_ok");
    }
    let raw = &mut crowd[0];
    raw.send(u16::MAX, Method::ChannelClose { reply_code: 200, reply_text: "", class_id: 0, method_id: 0 });
    raw.send(u16::MAX, Method::ChannelOpen);
    raw.send(u16::MAX, Method::TxSelect);
    raw.expect("tx.select_ok");
    broker.assert_unharmed();
}

#[test]
fn connections_are_counted() {
    let broker = Capped::start(0, "connection_max = 200");
    let crowd: Vec<_> = (0..200).map(|_| Raw::open(&broker, 1)).collect();
    Raw::knock(&broker).expect_close(530, "(200)");
    drop(crowd);
    wait_until("the crowd to go", || broker.ctl("-s list_connections").is_empty());
    broker.assert_unharmed();
}

#[test]
fn consumers_are_counted() {
    let broker = Capped::start(0, "consumer_max_per_channel = 2000");
    let mut raw = Raw::open(&broker, 1);
    raw.declare("q", &[]);
    (0..2000).for_each(|_| raw.consume("q"));
    raw.sync();
    raw.consume("q");
    raw.expect_close(530, "maximum (2000) of consumers");
    broker.assert_unharmed();
}

#[tokio::test]
async fn the_oldest_deduplication_keys_make_way() {
    let broker = Capped::start(0, "");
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
    broker.assert_unharmed();
}

#[tokio::test]
async fn running_out_of_descriptors_refuses_connections_and_harms_nothing_else() {
    let broker = Capped::with_descriptors(128, "");
    let client = broker.client().await;
    let crowd: Vec<_> = (0..200).map(|_| TcpStream::connect(("127.0.0.1", broker.amqp_port)).unwrap()).collect();
    assert_eq!((&crowd[199]).read(&mut [0]).unwrap(), 0);
    assert!(broker.log().contains("raise the nofile limit"));

    client.declare("q", table([("x-queue-mode", text("lazy"))])).await;
    client.send("q", &"x".repeat(MIB)).await;
    assert_eq!(broker.depth("q"), 1);
    drop(crowd);
    within("room for a client", async { while Client::connect(&broker.url()).await.is_err() {} }).await;
    broker.assert_unharmed();
}
