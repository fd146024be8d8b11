//! Publishes a message that the broker holds for a second, and waits for it: `cargo run --example reminder`

use std::error::Error;

use lapin::options::{ExchangeDeclareOptions, QueueDeclareOptions};
use lapin::types::{AMQPValue, FieldTable};
use lapin::{BasicProperties, Connection, ConnectionProperties, ExchangeKind};
use tokio_stream::StreamExt;

fn table(key: &str, value: AMQPValue) -> FieldTable {
    let mut table = FieldTable::default();
    table.insert(key.into(), value);
    table
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let url = std::env::var("AMQP_URL").unwrap_or("amqp://guest:guest@localhost:5672/%2F".into());
    let connection = Connection::connect(&url, ConnectionProperties::default()).await?;
    let channel = connection.create_channel().await?;

    let delayed = ExchangeKind::Custom("x-delayed-message".into());
    let durable = ExchangeDeclareOptions { durable: true, ..Default::default() };
    let routing = table("x-delayed-type", AMQPValue::LongString("direct".into()));
    channel.exchange_declare("later".into(), delayed, durable, routing).await?;
    let durable = QueueDeclareOptions { durable: true, ..Default::default() };
    channel.queue_declare("reminders".into(), durable, Default::default()).await?;
    channel
        .queue_bind("reminders".into(), "later".into(), "due".into(), Default::default(), Default::default())
        .await?;

    channel.confirm_select(Default::default()).await?;
    let properties = BasicProperties::default().with_delivery_mode(2).with_headers(table("x-delay", 1000.into()));
    let confirm = channel.basic_publish("later".into(), "due".into(), Default::default(), b"tea", properties).await?;
    if !confirm.await?.is_ack() {
        return Err("the broker did not confirm the message".into());
    }

    let mut consumer =
        channel.basic_consume("reminders".into(), "".into(), Default::default(), Default::default()).await?;
    let delivery = consumer.next().await.ok_or("the consumer was cancelled")??;
    println!("reminder: {}", String::from_utf8_lossy(&delivery.data));
    delivery.ack(Default::default()).await?;
    Ok(connection.close(200, "done".into()).await?)
}
