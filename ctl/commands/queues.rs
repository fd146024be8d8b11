//! Listing, purging and deleting queues.

use clap::Subcommand;
use leveret::control::proto::{DeleteRequest, ListQueuesRequest, Queue, Reason};
use serde_json::json;

use super::{connections::pid, examples, refusal::Refusal};
use crate::{
    client::collect,
    context::Context,
    error::{Exit, Result},
    fields,
    listing::{Column, Columns, Reach, Row},
    output::{Cell, counted},
};

#[derive(Subcommand)]
#[command(rename_all = "snake_case", defer = true)]
pub enum Command {
    /// List queues
    #[command(after_help = examples![
        "ctl list_queues",
        "ctl list_queues --all-vhosts name messages_ready consumers",
        "ctl list_queues name,arguments --formatter json",
    ])]
    ListQueues {
        #[command(flatten)]
        columns: Columns<Queue>,
        #[command(flatten)]
        reach: Reach,
        /// Accepted from rabbitmqctl's scripts: every queue is local and online
        #[arg(long, alias = "online", hide = true)]
        local: bool,
    },

    /// Delete a queue's messages, except those that are unacknowledged
    #[command(visible_alias = "purge", after_help = examples!["ctl purge_queue orders"])]
    PurgeQueue {
        /// The queue to empty
        queue: String,
    },

    /// Give up a queue's messages that cannot be read from disk
    #[command(after_help = examples!["ctl drop_unreadable orders"])]
    DropUnreadable {
        /// The queue that has set them aside
        queue: String,
    },

    /// Delete a queue and its messages
    #[command(after_help = examples!["ctl delete_queue orders --if-empty"])]
    DeleteQueue {
        /// The queue to delete
        queue: String,
        /// Only if it has no messages
        #[arg(long = "if-empty", short = 'e')]
        if_empty: bool,
        /// Only if it has no consumers
        #[arg(long = "if-unused", short = 'u')]
        if_unused: bool,
    },
}

impl Row for Queue {
    const COLUMNS: &[Column<Self>] = &[
        ("name", |q| (&q.name).into()),
        ("vhost", |q| (&q.vhost).into()),
        ("messages", |q| q.messages.into()),
        ("messages_ready", |q| q.messages_ready.into()),
        ("messages_unacknowledged", |q| q.messages_unacknowledged.into()),
        ("messages_delayed", |q| q.messages_delayed.into()),
        ("messages_unreadable", |q| q.messages_unreadable.into()),
        ("messages_persistent", |q| q.messages_persistent.into()),
        ("message_bytes", |q| Cell::Bytes(q.message_bytes)),
        ("message_bytes_ready", |q| Cell::Bytes(q.message_bytes_ready)),
        ("message_bytes_unacknowledged", |q| Cell::Bytes(q.message_bytes.saturating_sub(q.message_bytes_ready))),
        ("messages_ram", |q| q.messages_in_memory.into()),
        ("message_bytes_ram", |q| Cell::Bytes(q.message_bytes.min(q.memory_bytes))),
        ("head_message_timestamp", |q| or_blank(q.head_message_timestamp.map(Cell::from))),
        ("memory", |q| Cell::Bytes(q.memory_bytes)),
        ("consumers", |q| q.consumers.into()),
        ("consumer_capacity", |q| json!(q.consumer_capacity).into()),
        ("consumer_utilisation", |q| json!(q.consumer_capacity).into()),
        ("exclusive_consumer_pid", |q| {
            or_blank(q.exclusive_consumer.as_ref().map(|c| pid(c.connection_id, c.channel_number)))
        }),
        ("exclusive_consumer_tag", |q| or_blank(q.exclusive_consumer.as_ref().map(|c| (&c.tag).into()))),
        ("owner_pid", |q| or_blank(q.owner_connection_id.map(|id| pid(id, 0)))),
        ("pid", |q| Cell::Text(format!("<leveret.queue.{}>", q.id))),
        ("durable", |q| q.durable.into()),
        ("auto_delete", |q| q.auto_delete.into()),
        ("exclusive", |q| q.exclusive.into()),
        ("arguments", |q| Cell::Fields(q.arguments.clone())),
        ("policy", |q| (&q.policy).into()),
        ("operator_policy", |q| (&q.operator_policy).into()),
        ("effective_policy_definition", |q| Cell::Pairs(fields::to_object(&q.effective_policy_definition))),
        ("leader", |q| (&q.node).into()),
        ("members", |q| Cell::Tags(vec![q.node.clone()])),
        ("online", |q| Cell::Tags(vec![q.node.clone()])),
        ("type", |q| (&q.r#type).into()),
        // RabbitMQ's other states are those of a queue whose process or node is down.
        ("state", |_| "running".into()),
    ];
    const DEFAULT: &[&str] = &["name", "messages"];

    fn key(&self) -> impl Ord {
        (&self.vhost, &self.name)
    }
}

/// The columns that the broker fills only for a detailed listing.
const DETAILED: &[&str] = &[
    "message_bytes_ready",
    "message_bytes_unacknowledged",
    "messages_ram",
    "consumer_capacity",
    "consumer_utilisation",
    "exclusive_consumer_pid",
    "exclusive_consumer_tag",
    "owner_pid",
    "pid",
    "effective_policy_definition",
    "leader",
    "members",
    "online",
];

/// rabbitmqctl leaves a cell empty where a queue has no such value.
fn or_blank(cell: Option<Cell>) -> Cell {
    cell.unwrap_or_else(|| "".into())
}

pub async fn queues(ctx: &Context, request: ListQueuesRequest) -> Result<Vec<Queue>> {
    collect(ctx.client.topology().list_queues(request).await, |batch| batch.rows).await
}

impl Command {
    pub async fn run(self, ctx: &Context) -> Result {
        let (mut topology, vhost) = (ctx.client.topology(), ctx.vhost.clone());
        match self {
            Self::ListQueues { columns, reach, local: _ } => {
                reach.announce(ctx, "queues")?;
                let request = ListQueuesRequest {
                    vhost: reach.scope(ctx).vhost,
                    detailed: columns.view().names().any(|name| DETAILED.contains(&name)),
                    heads: columns.view().names().any(|name| name == "head_message_timestamp"),
                };
                let rows = queues(ctx, request).await;
                reach.print(ctx, &columns, rows).await
            }
            Self::PurgeQueue { queue } => {
                ctx.out.banner(format!("Purging queue '{queue}' in vhost '{vhost}'"))?;
                let count = topology.purge_queue(ctx.resource(queue)).await?.into_inner().count;
                ctx.out.outcome(format!("Purged {}", counted(count, "message")), &json!({"messages": count}))
            }
            Self::DropUnreadable { queue } => {
                ctx.out.banner(format!("Dropping the unreadable messages of queue '{queue}' in vhost '{vhost}'"))?;
                let count = topology.drop_unreadable(ctx.resource(queue)).await?.into_inner().count;
                ctx.out.outcome(format!("Dropped {}", counted(count, "message")), &json!({"messages": count}))
            }
            Self::DeleteQueue { queue, if_empty, if_unused } => {
                ctx.out.banner(format!("Deleting queue '{queue}' on vhost '{vhost}'"))?;
                let reply = topology.delete_queue(DeleteRequest { vhost, name: queue, if_unused, if_empty }).await;
                let count = reply.exit_on(Reason::NoSuchQueue, Exit::Usage)?.into_inner().count;
                let text = format!("Queue was successfully deleted with {}", counted(count, "ready message"));
                ctx.out.outcome(text, &json!({"messages": count}))
            }
        }
    }
}
