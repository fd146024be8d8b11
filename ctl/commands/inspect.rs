//! Looking at messages where they wait, in a queue or in a delayed exchange.

use std::time::{SystemTime, UNIX_EPOCH};

use base64::{Engine, prelude::BASE64_STANDARD};
use clap::{ArgGroup, Subcommand};
use leveret::control::proto::{
    CancelDelayedRequest, Empty, Field, Message, MessageBatch, PeekRequest, Properties, cancel_delayed_request::Which,
};
use serde_json::{Value as Json, json};
use tonic::Streaming;

use super::examples;
use crate::{
    context::Context,
    error::Result,
    fields,
    listing::{Column, Row, View},
    output::{Cell, Format, Output, counted},
};

const DEATHS_HEADER: &str = "x-death";

#[derive(Subcommand)]
#[command(rename_all = "snake_case", defer = true)]
pub enum Command {
    /// Show the next messages of a queue, and change nothing
    #[command(after_help = examples!["ctl peek orders", "ctl peek orders.dead --count 100 --formatter json"])]
    Peek {
        /// The queue to look into
        queue: String,
        /// How many to show
        #[arg(short, long, value_name = "N", default_value_t = 10)]
        count: u64,
    },

    /// List the messages that a delayed exchange holds
    #[command(after_help = examples!["ctl list_delayed later --count 20"])]
    ListDelayed {
        /// The delayed exchange
        exchange: String,
        /// Show no more than this many
        #[arg(short, long, value_name = "N")]
        count: Option<u64>,
    },

    /// Drop messages that a delayed exchange holds
    #[command(after_help = examples!["ctl cancel_delayed later --message-id 17", "ctl cancel_delayed later --all"])]
    CancelDelayed(Cancel),
}

#[derive(clap::Args)]
#[command(group = ArgGroup::new("which").required(true))]
pub struct Cancel {
    /// The delayed exchange
    exchange: String,
    /// Those with this message id
    #[arg(long, value_name = "ID", group = "which")]
    message_id: Option<String>,
    /// All of them
    #[arg(long, group = "which")]
    all: bool,
}

impl Row for Message {
    const COLUMNS: &[Column<Self>] = &[
        ("payload", |m| {
            str::from_utf8(&m.body).map_or_else(|_| Cell::Text(BASE64_STANDARD.encode(&m.body)), Cell::from)
        }),
        ("payload_encoding", |m| if str::from_utf8(&m.body).is_ok() { "string" } else { "base64" }.into()),
        ("payload_bytes", |m| Cell::Bytes(m.body.len() as u64)),
        ("exchange", |m| (&m.exchange).into()),
        ("routing_key", |m| (&m.routing_key).into()),
        ("redelivered", |m| m.redelivered.into()),
        ("age", |m| age(m.enqueued_at)),
        ("properties", |m| Cell::Json(m.properties.as_ref().map_or(json!({}), properties))),
        ("headers", |m| Cell::Json(headers(m).filter(|h| h.name != DEATHS_HEADER).map(entry).collect())),
        ("deaths", |m| Cell::Deaths(headers(m).find(|h| h.name == DEATHS_HEADER).map_or(json!([]), |h| entry(h).1))),
        ("message_id", |m| m.properties.as_ref().map_or("", Properties::message_id).into()),
        ("due_at", |m| Cell::Time(m.due_at())),
        ("due_in", |m| Cell::Millis(m.due_at().saturating_sub(now()))),
    ];
    const DEFAULT: &[&str] = &[
        "payload",
        "payload_encoding",
        "exchange",
        "routing_key",
        "redelivered",
        "age",
        "properties",
        "headers",
        "deaths",
    ];

    fn key(&self) -> impl Ord {
        self.due_at
    }
}

fn headers(message: &Message) -> impl Iterator<Item = &Field> {
    message.properties.iter().flat_map(|properties| &properties.headers)
}

fn entry(header: &Field) -> (String, Json) {
    (header.name.clone(), fields::to_json(fields::kind_of(header)))
}

/// Those that are set, under AMQP's names.
fn properties(properties: &Properties) -> Json {
    let all = [
        ("delivery_mode", json!(if properties.persistent { 2 } else { 1 })),
        ("content_type", json!(properties.content_type)),
        ("content_encoding", json!(properties.content_encoding)),
        ("priority", json!(properties.priority)),
        ("correlation_id", json!(properties.correlation_id)),
        ("reply_to", json!(properties.reply_to)),
        ("expiration", json!(properties.expiration)),
        ("message_id", json!(properties.message_id)),
        ("timestamp", json!(properties.timestamp)),
        ("type", json!(properties.r#type)),
        ("user_id", json!(properties.user_id)),
        ("app_id", json!(properties.app_id)),
    ];
    all.into_iter().filter(|(_, value)| !value.is_null()).collect()
}

fn now() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as u64
}

pub fn age(since: u64) -> Cell {
    Cell::Millis(now().saturating_sub(since))
}

impl Command {
    pub async fn run(self, ctx: &Context) -> Result {
        let (mut messages, vhost) = (ctx.client.messages(), ctx.vhost.clone());
        match self {
            Self::Peek { queue, count } => {
                ctx.out.banner(format!("Peeking into queue '{queue}'"))?;
                let batches = messages.peek(PeekRequest { vhost, name: queue, count: Some(count) }).await?;
                print(ctx.out.as_cards(), &View::default(), batches.into_inner()).await
            }
            Self::ListDelayed { exchange, count } => {
                ctx.out.banner(format!("Listing the messages held by exchange '{exchange}'"))?;
                let batches = messages.list_delayed(PeekRequest { vhost, name: exchange, count }).await?;
                let view = View::of(&["message_id", "routing_key", "due_at", "due_in", "payload_bytes"]);
                print(ctx.out, &view, batches.into_inner()).await
            }
            Self::CancelDelayed(Cancel { exchange, message_id, all }) => {
                let which = message_id.map(Which::MessageId).or(all.then_some(Which::All(Empty {})));
                let count =
                    messages.cancel_delayed(CancelDelayedRequest { vhost, exchange, which }).await?.get_ref().count;
                ctx.out.outcome(format!("Cancelled {}", counted(count, "message")), &json!({"messages": count}))
            }
        }
    }
}

/// There may be millions, so they are printed as they come, in the broker's order.
async fn print(out: Output, view: &View<Message>, mut batches: Streaming<MessageBatch>) -> Result {
    let mut table = view.table(out);
    while let Some(batch) = batches.message().await? {
        for mut message in batch.rows {
            if let (Format::Cards, Some(properties)) = (out.format, &mut message.properties) {
                // To a person these only repeat the history of deaths.
                properties
                    .headers
                    .retain(|h| !h.name.starts_with("x-first-death-") && !h.name.starts_with("x-last-death-"));
            }
            table.push(view.cells(&message))?;
        }
    }
    table.finish()
}
