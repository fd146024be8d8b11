//! Publishing from the command line or a pipe.

use std::io::{self, IsTerminal};

use bytes::Bytes;
use clap::{Args, Subcommand};
use leveret::control::proto::{Field, Properties, PublishBatch, PublishProgress, value::Kind};
use serde_json::json;
use tokio::sync::mpsc;
use tokio_stream::{StreamExt, wrappers::ReceiverStream};

use super::{
    bodies::{read_lines, read_whole},
    declare::DELAYED_EXCHANGE,
    examples,
};
use crate::{
    client::collect,
    context::Context,
    error::{Error, Exit, Result},
    fields::{self, field},
    input,
    output::{self, counted},
    units,
};

#[derive(Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// Publish messages, and succeed once every one is safely in a queue
    #[command(after_help = examples![
        "ctl publish '' orders 'order 17'",
        "ctl publish events order.paid --content-type application/json --header region=eu < order.json",
        "seq 1000000 | ctl publish '' numbers --lines",
        "ctl publish later check 'order 17' --delay 30m --message-id 17",
    ])]
    Publish(Box<Publish>),
}

#[derive(Args)]
pub struct Publish {
    /// The exchange; '' is the default one, which routes by queue name
    exchange: String,
    /// The routing key
    key: String,
    /// The message [default: standard input]
    #[arg(allow_negative_numbers = true)]
    body: Option<std::ffi::OsString>,
    /// Publish each line of standard input as a message
    #[arg(long, conflicts_with = "body")]
    lines: bool,
    #[command(flatten)]
    properties: PropertyFlags,
}

#[derive(Args)]
struct PropertyFlags {
    /// Add a header; a value that is JSON takes its type
    #[arg(short = 'H', long = "header", value_name = "KEY=VALUE", value_parser = fields::parse)]
    headers: Vec<Field>,
    /// Have a delayed exchange hold it this long, such as 30m
    #[arg(long, value_name = "DURATION", value_parser = units::millis)]
    delay: Option<i64>,
    /// Expire it after this long in a queue
    #[arg(long, visible_alias = "expiration", value_name = "DURATION", value_parser = units::millis)]
    ttl: Option<i64>,
    /// Do not keep it across a restart
    #[arg(long)]
    transient: bool,
    /// Its priority, in a queue that has them
    #[arg(long, value_name = "N")]
    priority: Option<u8>,
    /// What deduplication and cancel_delayed know it by
    #[arg(long, value_name = "ID")]
    message_id: Option<String>,
    /// The request that it answers
    #[arg(long, value_name = "ID")]
    correlation_id: Option<String>,
    /// Where its answer should go
    #[arg(long, value_name = "QUEUE")]
    reply_to: Option<String>,
    /// Such as application/json
    #[arg(long, value_name = "MIME")]
    content_type: Option<String>,
    /// Such as gzip
    #[arg(long, value_name = "ENCODING")]
    content_encoding: Option<String>,
    /// The application's name for this kind of message
    #[arg(long)]
    r#type: Option<String>,
    /// The application that it comes from
    #[arg(long, value_name = "ID")]
    app_id: Option<String>,
    /// Seconds since the Unix epoch
    #[arg(long, value_name = "SECONDS")]
    timestamp: Option<u64>,
}

impl From<PropertyFlags> for Properties {
    fn from(mut flags: PropertyFlags) -> Self {
        flags.headers.extend(flags.delay.map(|millis| field("x-delay", Kind::Integer(millis))));
        Self {
            headers: flags.headers,
            expiration: flags.ttl.map(|millis| millis.to_string()),
            persistent: !flags.transient,
            priority: flags.priority.map(u32::from),
            message_id: flags.message_id,
            correlation_id: flags.correlation_id,
            reply_to: flags.reply_to,
            content_type: flags.content_type,
            content_encoding: flags.content_encoding,
            r#type: flags.r#type,
            app_id: flags.app_id,
            timestamp: flags.timestamp,
            user_id: None,
        }
    }
}

impl Command {
    pub async fn run(self, ctx: &Context) -> Result {
        let Self::Publish(publish) = self;
        let Publish { exchange, key, body, lines, properties } = *publish;
        if properties.delay.is_some() {
            require_delaying(ctx, &exchange).await?;
        }
        let (vhost, properties) = (ctx.vhost.clone(), Some(properties.into()));
        let envelope = PublishBatch { vhost, exchange, routing_key: key, properties, bodies: Vec::new() };

        let (sender, batches) = mpsc::channel(4);
        let reader = tokio::task::spawn_blocking(move || {
            // If nobody takes a batch the call has failed, and that error is the one to report.
            let send = |bodies| sender.blocking_send(bodies).is_ok();
            match body {
                Some(body) => _ = send(vec![body.into_encoded_bytes().into()]),
                None if lines => read_lines(io::stdin(), send)?,
                None => _ = send(vec![read_whole(io::stdin())?]),
            }
            Ok(())
        });
        let published = publish_all(ctx, envelope, batches, lines).await?;
        reader.await.expect("the reader does not panic").map_err(|error| input::stdin_error(&error))?;
        ctx.out.outcome(format!("Published {}", counted(published, "message")), &json!({"messages": published}))
    }
}

/// Any other exchange would ignore the delay and deliver at once.
async fn require_delaying(ctx: &Context, name: &str) -> Result {
    let exchanges = collect(ctx.client.topology().list_exchanges(ctx.scope()).await, |batch| batch.rows).await?;
    if exchanges.iter().any(|exchange| exchange.name == name && exchange.r#type != DELAYED_EXCHANGE) {
        let message =
            format!("exchange '{name}' does not delay messages; make one with `declare exchange NAME --delayed`");
        return Err(Error::new(Exit::Data, message));
    }
    Ok(())
}

async fn publish_all(
    ctx: &Context,
    envelope: PublishBatch,
    bodies: mpsc::Receiver<Vec<Bytes>>,
    many: bool,
) -> Result<u64> {
    let target = format!("key '{}' on exchange '{}'", envelope.routing_key, envelope.exchange);
    let batches = ReceiverStream::new(bodies).map(move |bodies| PublishBatch { bodies, ..envelope.clone() });
    // A line of progress would get in the way of someone typing the messages.
    let show = many && !io::stdin().is_terminal();
    let bar = if show {
        ctx.out.progress("{spinner} {human_pos} published ({per_sec:0})")
    } else {
        indicatif::ProgressBar::hidden()
    };

    let mut reports = ctx.client.messages().publish(batches).await?.into_inner();
    let mut latest = PublishProgress::default();
    while let Some(report) = reports.message().await? {
        if !report.blocked.is_empty() && latest.blocked.is_empty() {
            bar.suspend(|| output::warn(&format!("the broker is {}; waiting for the alarm to clear", report.blocked)));
        }
        latest = report;
        bar.set_position(latest.published);
        if latest.unroutable > 0 {
            let earlier =
                if latest.published > 0 { format!(" after {} published", latest.published) } else { String::new() };
            return Err(Error::new(Exit::Data, format!("no queue is bound for {target}{earlier}")));
        }
    }
    match latest {
        PublishProgress { published, refused: 0, .. } => Ok(published),
        PublishProgress { published, refused, .. } => {
            let message =
                format!("a full queue refused {} with {target}, and took {published}", counted(refused, "message"));
            Err(Error::new(Exit::Unavailable, message))
        }
    }
}
