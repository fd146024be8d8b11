//! What an application sees through an ordinary AMQP client.

use lapin::{
    BasicProperties, Confirmation, ExchangeKind,
    options::*,
    types::{AMQPValue, FieldTable},
};
use tokio_stream::StreamExt;

use crate::harness::{Broker, Client, persistent, table, text, within};

async fn declare_expiring(client: &Client, ttl_millis: i32) {
    client.declare("dead", table([])).await;
    let arguments = [
        ("x-message-ttl", AMQPValue::LongInt(ttl_millis)),
        ("x-dead-letter-exchange", text("")),
        ("x-dead-letter-routing-key", text("dead")),
    ];
    client.declare("work", table(arguments)).await;
}

#[tokio::test]
async fn a_message_arrives_with_its_body_and_properties_unchanged() {
    let broker = Broker::start();
    let client = broker.client().await;
    client.declare("work", table([])).await;
    let properties = persistent()
        .with_content_type("application/octet-stream".into())
        .with_message_id("17".into())
        .with_timestamp(1_700_000_000)
        .with_headers(table([("region", text("eu")), ("attempt", AMQPValue::LongLongInt(-3))]));
    // The last spans several frames.
    for size in [0, 1, 1 << 20] {
        let body: Vec<u8> = (0..size).map(|index| (index % 251) as u8).collect();
        assert_eq!(client.publish("", "work", &body, properties.clone()).await, Confirmation::Ack(None));
        let delivery = client.take("work").await;
        assert!(delivery.data == body, "a body of {size} bytes changed");
        assert_eq!(delivery.properties, properties);
    }
}

#[tokio::test]
async fn pipelined_publishes_are_all_confirmed_and_consumed_in_order() {
    let broker = Broker::start();
    let client = broker.client().await;
    client.declare("work", table([])).await;
    client.channel.basic_qos(50, BasicQosOptions::default()).await.unwrap();
    let options = BasicConsumeOptions::default();
    let mut consumer = client.channel.basic_consume("work".into(), "c".into(), options, table([])).await.unwrap();

    let mut confirms = Vec::new();
    for number in 0..2000_u32 {
        let (options, body) = (BasicPublishOptions::default(), number.to_be_bytes());
        confirms
            .push(client.channel.basic_publish("".into(), "work".into(), options, &body, persistent()).await.unwrap());
    }
    for (number, confirm) in (0_u32..).zip(confirms) {
        assert!(within("a confirm", confirm).await.unwrap().is_ack());
        let delivery = within("a delivery", consumer.next()).await.unwrap().unwrap();
        assert_eq!(delivery.data, number.to_be_bytes());
        delivery.ack(BasicAckOptions::default()).await.unwrap();
    }
    broker.await_depth("work", 0);
}

#[tokio::test]
async fn an_unroutable_message_is_returned_and_one_for_a_full_queue_is_refused() {
    let broker = Broker::start();
    let client = broker.client().await;
    let Confirmation::Ack(Some(returned)) = client.publish("amq.direct", "nobody", b"lost", persistent()).await else {
        panic!("the message was not returned");
    };
    assert_eq!((returned.reply_code, returned.delivery.data.as_slice()), (312, b"lost".as_slice()));

    client
        .declare("small", table([("x-max-length", AMQPValue::LongInt(1)), ("x-overflow", text("reject-publish"))]))
        .await;
    client.send("small", "first").await;
    assert!(client.publish("", "small", b"second", persistent()).await.is_nack());
    assert_eq!(client.drain("small").await, ["first"]);
}

#[tokio::test]
async fn what_a_closed_connection_held_is_redelivered_in_order() {
    let broker = Broker::start();
    let (worker, heir) = (broker.client().await, broker.client().await);
    worker.declare("work", table([])).await;
    for body in ["one", "two"] {
        worker.send("work", body).await;
    }
    assert!(!worker.take("work").await.redelivered);
    worker.connection.close(200, "done".into()).await.unwrap();

    let again = heir.take("work").await;
    assert_eq!((again.data.as_slice(), again.redelivered), (b"one".as_slice(), true));
    assert_eq!(heir.drain("work").await, ["two"]);
}

#[tokio::test]
async fn an_expired_message_reaches_the_dead_letter_queue_with_its_history() {
    let broker = Broker::start();
    let client = broker.client().await;
    declare_expiring(&client, 20).await;
    client.send("work", "late").await;

    let dead = client.take("dead").await;
    let headers = dead.properties.headers().as_ref().unwrap().inner();
    let death = headers["x-death"].as_array().unwrap().as_slice()[0].as_field_table().unwrap().inner();
    assert_eq!((&death["queue"], &death["reason"]), (&text("work"), &text("expired")));
    assert_eq!((dead.data.as_slice(), broker.depth("work")), (b"late".as_slice(), 0));
}

#[tokio::test]
async fn a_clean_restart_keeps_what_is_durable_and_only_that() {
    let mut broker = Broker::start();
    let client = broker.client().await;
    let durable = ExchangeDeclareOptions { durable: true, ..ExchangeDeclareOptions::default() };
    let channel = &client.channel;
    channel.exchange_declare("events".into(), ExchangeKind::Topic, durable, FieldTable::default()).await.unwrap();
    client.declare("work", table([])).await;
    channel
        .queue_bind("work".into(), "events".into(), "order.#".into(), QueueBindOptions::default(), table([]))
        .await
        .unwrap();
    channel.queue_declare("scratch".into(), QueueDeclareOptions::default(), table([])).await.unwrap();
    for body in ["acked", "kept"] {
        client.send("work", body).await;
    }
    assert!(client.publish("", "work", b"transient", BasicProperties::default()).await.is_ack());
    client.take("work").await.ack(BasicAckOptions::default()).await.unwrap();
    broker.await_depth("work", 2);

    broker.restart();
    let client = broker.client().await;
    assert_eq!(broker.ctl("-s list_queues name"), "work\n");
    assert_eq!(client.publish("events", "order.paid", b"routed", persistent()).await, Confirmation::Ack(None));
    assert_eq!(client.drain("work").await, ["kept", "routed"]);
}

#[tokio::test]
async fn every_confirmed_message_survives_repeated_sigkills_in_order() {
    let mut broker = Broker::start();
    let mut confirmed = Vec::new();
    for round in 0..3 {
        let client = broker.client().await;
        client.declare("work", table([])).await;
        for number in 0..20 {
            confirmed.push(format!("{round}.{number}"));
            client.send("work", confirmed.last().unwrap()).await;
        }
        client.take("work").await;
        broker.crash_and_resume();
    }
    let client = broker.client().await;
    let first = client.take("work").await;
    assert_eq!((first.data.as_slice(), first.redelivered), (b"0.0".as_slice(), true));
    assert_eq!(client.drain("work").await, confirmed[1..]);
}

#[tokio::test]
async fn a_deadline_survives_a_sigkill_and_the_message_dies_once() {
    let mut broker = Broker::start();
    let client = broker.client().await;
    declare_expiring(&client, 300).await;
    client.send("work", "late").await;
    broker.crash_and_resume();
    broker.await_depth("dead", 1);
    broker.crash_and_resume();
    broker.await_depth("work", 0);
    assert_eq!(broker.client().await.drain("dead").await, ["late"]);
}
