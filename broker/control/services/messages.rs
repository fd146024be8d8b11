//! proto/messages.proto: publishing, consuming, inspecting and moving messages.

use std::num::NonZeroU32;
use std::pin::pin;
use std::time::Duration;

use tonic::{Request, Response, Status, Streaming};

use super::values::{amqp_properties, properties, table, text};
use super::{Outbox, Replies, Reply, Service, invalid, open, produced};
use crate::admin::{self, Admin, MoveOrder, Outgoing, Pages, Subscription};
use crate::control::proto::cancel_delayed_request::Which;
use crate::control::proto::consume_request::Step;
use crate::control::proto::*;
use crate::queue::death::DeathReason;

/// How often a publish that is held up looks at whether an alarm is the cause, and its client still there.
const ALARM_CHECK: Duration = Duration::from_millis(50);

#[tonic::async_trait]
impl messages_server::Messages for Service {
    type PublishStream = Replies<PublishProgress>;
    type ConsumeStream = Replies<Deliveries>;
    type PeekStream = Replies<MessageBatch>;
    type ListDelayedStream = Replies<MessageBatch>;
    type MoveStream = Replies<MoveProgress>;

    async fn publish(&self, request: Request<Streaming<PublishBatch>>) -> Reply<Self::PublishStream> {
        let (admin, batches) = open(request);
        produced(&admin.clone(), |outbox| publish(admin, batches, outbox))
    }

    async fn consume(&self, request: Request<Streaming<ConsumeRequest>>) -> Reply<Self::ConsumeStream> {
        let (admin, mut steps) = open(request);
        let Some(ConsumeRequest { step: Some(Step::Start(start)) }) = steps.message().await? else {
            return Err(invalid("the first request must be `start`"));
        };
        let subscription = admin.subscribe(&start.vhost, &start.queue, start.count, start.until_empty)?;
        produced(&admin.clone(), |outbox| async move {
            consume(subscription, start.bodies_only, steps, outbox).await?;
            Ok(admin.all_committed().await?)
        })
    }

    async fn peek(&self, request: Request<PeekRequest>) -> Reply<Self::PeekStream> {
        let (admin, PeekRequest { vhost, name, count }) = open(request);
        let pages = admin.peek(&vhost, &name, count)?;
        produced(&admin, |outbox| show(pages, outbox))
    }

    async fn list_delayed(&self, request: Request<PeekRequest>) -> Reply<Self::ListDelayedStream> {
        let (admin, PeekRequest { vhost, name, count }) = open(request);
        let pages = admin.list_delayed(&vhost, &name, count)?;
        produced(&admin, |outbox| show(pages, outbox))
    }

    async fn cancel_delayed(&self, request: Request<CancelDelayedRequest>) -> Reply<Count> {
        let (admin, CancelDelayedRequest { vhost, exchange, which }) = open(request);
        let id = match which.ok_or_else(|| invalid("give a message id, or ask for all"))? {
            Which::MessageId(id) => Some(id),
            Which::All(_) => None,
        };
        Ok(Response::new(Count { count: admin.cancel_delayed(&vhost, &exchange, id).await? }))
    }

    async fn summarize_dead_letters(&self, request: Request<Resource>) -> Reply<DeadLetterGroups> {
        let (admin, Resource { vhost, name }) = open(request);
        let row = |admin::DeadLetterGroup { queue, reason, count, oldest_at }| dead_letter_groups::Group {
            queue,
            reason: reason.map_or("", DeathReason::name).into(),
            count,
            oldest_at,
        };
        Ok(Response::new(DeadLetterGroups {
            rows: admin.dead_letters(&vhost, &name).await?.into_iter().map(row).collect(),
        }))
    }

    async fn r#move(&self, request: Request<MoveRequest>) -> Reply<Self::MoveStream> {
        let (admin, MoveRequest { vhost, from_queue: from, to_queue: to, count, reason, headers, rate, dry_run }) =
            open(request);
        let positive = |rate| NonZeroU32::new(rate).ok_or_else(|| invalid("a rate is at least 1"));
        let (reason, rate) = (reason.as_deref().map(admin::death_reason).transpose()?, rate.map(positive).transpose()?);
        let mut moving =
            admin.start_move(&vhost, MoveOrder { from, to, count, reason, died_in: None, headers, rate, dry_run })?;
        produced(&admin, |outbox| async move {
            loop {
                let step = tokio::select! {
                    biased;
                    () = outbox.0.closed() => None,
                    step = moving.next() => step?,
                };
                let Some(admin::MoveProgress { total, examined, moved, stranded }) = step else { return Ok(()) };
                let stranded =
                    stranded.into_iter().map(|(why, count)| move_progress::Stranded { why, count }).collect();
                outbox.send(MoveProgress { total, examined, moved, stranded }).await?;
            }
        })
    }
}

async fn publish(
    admin: Admin,
    mut batches: Streaming<PublishBatch>,
    outbox: Outbox<PublishProgress>,
) -> Result<(), Status> {
    let mut progress = PublishProgress::default();
    while let Some(PublishBatch { vhost, exchange, routing_key, properties, bodies }) = batches.message().await? {
        let mut given = properties.unwrap_or_default();
        let headers = table(std::mem::take(&mut given.headers))?.to_bytes();
        let properties = amqp_properties(&given, &headers)?;
        let messages = Outgoing { exchange: &exchange, routing_key: &routing_key, properties, bodies: &bodies };
        let mut publishing = pin!(admin.publish(&vhost, messages));
        let published = loop {
            tokio::select! {
                biased;
                () = outbox.0.closed() => return Ok(()),
                published = &mut publishing => break published?,
                () = tokio::time::sleep(ALARM_CHECK) => {}
            }
            let alarm = admin.alarms().into_iter().next();
            let blocked = alarm.map(|alarm| format!("low on {}", alarm.resource())).unwrap_or_default();
            if std::mem::replace(&mut progress.blocked, blocked) != progress.blocked {
                outbox.send(progress.clone()).await?;
            }
        };
        progress.published += published.taken;
        progress.unroutable += published.unroutable;
        progress.refused += published.refused;
        progress.blocked.clear();
        outbox.send(progress.clone()).await?;
    }
    outbox.send(progress).await
}

/// Goes on reading acknowledgements while the client is slow to take deliveries, and after it has stopped taking them.
async fn consume(
    mut subscription: Subscription,
    bodies_only: bool,
    mut steps: Streaming<ConsumeRequest>,
    outbox: Outbox<Deliveries>,
) -> Result<(), Status> {
    let row = |message: admin::Message| {
        if bodies_only { Message { body: message.body, ..Message::default() } } else { row(message) }
    };
    let mut delivering = true;
    loop {
        let deliver = async {
            let Ok(slot) = outbox.0.reserve().await else { return Ok::<_, Status>(false) };
            let admin::Deliveries { messages, last } = subscription.next().await?;
            slot.send(Ok(Deliveries { rows: messages.into_iter().map(row).collect(), last }));
            Ok(!last)
        };
        tokio::select! {
            biased;
            step = steps.message() => match step? {
                None => return Ok(()),
                Some(ConsumeRequest { step: Some(Step::Ack(count)) }) => subscription.acknowledge(count)?,
                Some(_) => return Err(invalid("only `ack` may follow `start`")),
            },
            more = deliver, if delivering => delivering = more?,
        }
    }
}

async fn show(mut pages: Pages, outbox: Outbox<MessageBatch>) -> Result<(), Status> {
    while let Some(messages) = pages.next().await? {
        outbox.send(MessageBatch { rows: messages.into_iter().map(row).collect() }).await?;
    }
    Ok(())
}

fn row(message: admin::Message) -> Message {
    Message {
        exchange: text(&message.exchange),
        routing_key: text(&message.routing_key),
        properties: Some(properties(&message.properties())),
        redelivered: message.redelivered,
        enqueued_at: message.published_at,
        due_at: message.due_at,
        body: message.body,
    }
}
