//! Looking at messages where they wait, in a queue or in a delayed exchange.

use clap::{ArgGroup, Subcommand};
use leveret::control::proto::{
    CancelDelayedRequest, Empty, Message, MessageBatch, PeekRequest, cancel_delayed_request::Which,
};
use serde_json::json;
use tonic::Streaming;

use super::examples;
use crate::{
    context::Context,
    error::Result,
    listing::View,
    output::{Format, Output, counted},
};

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
