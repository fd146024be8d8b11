//! Workloads made of round trips, each reply awaited.

use std::rc::Rc;

use leveret::wire::{ContentHeader, FrameKind, Method, Properties, TableRef, frame};

use super::connection::{CHANNEL, CLOSE_CHANNEL, Connection};
use super::error::{Error, Result};
use super::latency::now_ns;
use super::options::{Exchange, Operation, Shape};
use super::tally::{Stage, Tally, add};

const REPLY_TO: &str = "amq.rabbitmq.reply-to";

impl Operation {
    /// What must be declared before the operation can start.
    pub fn scaffold(self, shape: &Shape) -> Shape {
        match self {
            Self::Declare => Shape { queues: 0, exchange: Some(Exchange::Direct), persistent: true, ..shape.clone() },
            Self::Rpc => shape.clone(),
            Self::Connection | Self::Channel | Self::Queue | Self::Idle => Shape { queues: 0, ..shape.clone() },
        }
    }

    /// Repeats the operation until the run stops.
    pub async fn repeat(self, tally: Rc<Tally>, mut connection: Connection) -> Result<()> {
        let body = vec![b'.'; if self == Self::Rpc { tally.topology.shape.size } else { 0 }];
        if self == Self::Rpc {
            connection.call(consume(REPLY_TO)).await?;
        }
        while tally.is_loading() {
            let started_ns = now_ns();
            match self {
                Self::Declare => declare_and_bind(&tally, &mut connection).await?,
                Self::Connection => Connection::open(&tally.target).await?.close().await?,
                Self::Channel => {
                    connection.call_on(CHANNEL + 1, Method::ChannelOpen).await?;
                    connection.call_on(CHANNEL + 1, CLOSE_CHANNEL).await?;
                }
                Self::Queue => use_temporary_queue(&mut connection).await?,
                Self::Rpc => ask(&tally, &body, started_ns, &mut connection).await?,
                Self::Idle => return idle(&tally, connection).await,
            }
            tally.latencies.borrow_mut().record(started_ns, now_ns());
            add(&tally.done, 1);
        }
        connection.close().await
    }
}

async fn idle(tally: &Tally, mut connection: Connection) -> Result<()> {
    tokio::select! {
        () = tally.reached(Stage::Stopping) => {}
        method = connection.reader.reply() => return Err(Error::unexpected(method?)),
    }
    connection.close().await
}

async fn declare_and_bind(tally: &Tally, connection: &mut Connection) -> Result<()> {
    let index = tally.queues.replace(tally.queues.get() + 1);
    tally.topology.push_declare(index, &mut connection.writer);
    connection.reply().await?;
    tally.topology.push_bind(index, index, &mut connection.writer);
    connection.reply().await.map(drop)
}

async fn use_temporary_queue(connection: &mut Connection) -> Result<()> {
    let declare = Method::QueueDeclare {
        queue: "",
        passive: false,
        durable: false,
        exclusive: true,
        auto_delete: false,
        no_wait: false,
        arguments: TableRef::EMPTY,
    };
    let queue = &match connection.call(declare).await? {
        Method::QueueDeclareOk { queue, .. } => queue.to_owned(),
        other => return Err(Error::unexpected(other)),
    };
    connection.call(consume(queue)).await?;
    connection.call(Method::BasicCancel { consumer_tag: "perf", no_wait: false }).await?;
    connection.call(Method::QueueDelete { queue, if_unused: false, if_empty: false, no_wait: false }).await.map(drop)
}

async fn ask(tally: &Tally, body: &[u8], id: u64, connection: &mut Connection) -> Result<()> {
    let id = id.to_string();
    let request =
        Properties { reply_to: Some(REPLY_TO.as_bytes()), correlation_id: Some(id.as_bytes()), ..Properties::EMPTY };
    publish(tally.topology.queue(0).as_bytes(), request, body, connection);
    let answer = receive(connection).await?;
    if Properties::trusted(&answer).correlation_id != request.correlation_id {
        return Err(Error::Unexpected("answer to another request"));
    }
    Ok(())
}

/// Answers requests until it is dropped.
pub async fn serve(tally: Rc<Tally>, mut connection: Connection) -> Result<()> {
    let body = vec![b'.'; tally.topology.shape.size];
    connection.call(consume(&tally.topology.queue(0))).await?;
    loop {
        let request = receive(&mut connection).await?;
        let Properties { reply_to: Some(reply_to), correlation_id, .. } = Properties::trusted(&request) else {
            return Err(Error::Unexpected("request without reply-to"));
        };
        publish(reply_to, Properties { correlation_id, ..Properties::EMPTY }, &body, &mut connection);
    }
}

fn consume(queue: &str) -> Method<'_> {
    Method::BasicConsume {
        queue,
        consumer_tag: "perf",
        no_local: false,
        no_ack: true,
        exclusive: false,
        no_wait: false,
        arguments: TableRef::EMPTY,
    }
}

fn publish(routing_key: &[u8], properties: Properties<'_>, body: &[u8], connection: &mut Connection) {
    let mut encoded = Vec::new();
    properties.write(&mut encoded);
    connection.writer.push(Method::BasicPublish { exchange: b"", routing_key, mandatory: false, immediate: false });
    frame::write_content(CHANNEL, &encoded, body, connection.frame_max, &mut connection.writer.pending);
}

/// Sends what is pending, awaits a whole delivery and returns its properties.
async fn receive(Connection { reader, writer, .. }: &mut Connection) -> Result<Vec<u8>> {
    writer.flush().await?;
    match reader.reply().await? {
        Method::BasicDeliver { .. } => {}
        other => return Err(Error::unexpected(other)),
    }
    let header = ContentHeader::parse(reader.next(FrameKind::Header).await?)?;
    let (properties, mut body_left) = (header.properties.to_vec(), header.body_size);
    while body_left > 0 {
        body_left = body_left.saturating_sub(reader.next(FrameKind::Body).await?.len() as u64);
    }
    Ok(properties)
}
