//! Listing, purging and deleting queues.

use clap::Subcommand;
use leveret::control::proto::{DeleteRequest, Queue, Reason};
use serde_json::json;

use super::{examples, refusal::Refusal};
use crate::{
    client::collect,
    context::Context,
    error::{Exit, Result},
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
        ("messages_persistent", |q| q.messages_persistent.into()),
        ("message_bytes", |q| Cell::Bytes(q.message_bytes)),
        ("memory", |q| Cell::Bytes(q.memory_bytes)),
        ("consumers", |q| q.consumers.into()),
        ("durable", |q| q.durable.into()),
        ("auto_delete", |q| q.auto_delete.into()),
        ("exclusive", |q| q.exclusive.into()),
        ("arguments", |q| Cell::Fields(q.arguments.clone())),
        ("policy", |q| (&q.policy).into()),
        ("operator_policy", |q| (&q.operator_policy).into()),
        ("type", |q| (&q.r#type).into()),
        // RabbitMQ's other states are those of a queue whose process or node is down.
        ("state", |_| "running".into()),
    ];
    const DEFAULT: &[&str] = &["name", "messages"];

    fn key(&self) -> impl Ord {
        (&self.vhost, &self.name)
    }
}

impl Command {
    pub async fn run(self, ctx: &Context) -> Result {
        let (mut topology, vhost) = (ctx.client.topology(), ctx.vhost.clone());
        match self {
            Self::ListQueues { columns, reach, local: _ } => {
                reach.announce(ctx, "queues")?;
                let rows = collect(topology.list_queues(reach.scope(ctx)).await, |batch| batch.rows).await;
                reach.print(ctx, &columns, rows).await
            }
            Self::PurgeQueue { queue } => {
                ctx.out.banner(format!("Purging queue '{queue}' in vhost '{vhost}'"))?;
                let count = topology.purge_queue(ctx.resource(queue)).await?.into_inner().count;
                ctx.out.outcome(format!("Purged {}", counted(count, "message")), &json!({"messages": count}))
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
