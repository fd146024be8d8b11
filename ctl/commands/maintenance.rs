//! The commands of `rabbitmq-upgrade` and `rabbitmq-queues`, answered for a broker of one node.

use clap::Subcommand;
use leveret::control::proto::{Empty, ListQueuesRequest, Reason};
use serde_json::json;

use super::{diagnostics::check_running, examples, queues::queues};
use crate::{
    context::Context,
    error::{Error, Exit, Result},
    output::{Cell, counted},
};

#[derive(Subcommand)]
#[command(rename_all = "snake_case", defer = true)]
pub enum Command {
    /// Close every AMQP connection and refuse new ones, until revive or a restart
    #[command(after_help = examples!["ctl drain"])]
    Drain,

    /// Take AMQP connections again after drain
    #[command(after_help = examples!["ctl revive"])]
    Revive,

    /// For scripts written for a cluster; a lone node has no replicas to wait for, so this checks only that it runs
    #[command(
        visible_aliases = [
            "await_online_synchronized_mirror",
            "check_if_node_is_quorum_critical",
            "check_if_node_is_mirror_sync_critical",
            "check_if_new_quorum_queue_replicas_have_finished_initial_sync",
            "has_reached_target_cluster_size",
        ],
        after_help = examples!["ctl await_online_quorum_plus_one"],
    )]
    AwaitOnlineQuorumPlusOne,

    /// For scripts written for a cluster; a lone node leads every queue, so this checks only that it runs
    #[command(visible_alias = "post_upgrade", after_help = examples!["ctl rebalance all"])]
    Rebalance {
        /// Which queues
        #[arg(value_parser = ["all", "classic", "quorum", "stream"], default_value = "all")]
        kind: String,
        /// Only those in vhosts whose names match
        #[arg(long = "vhost-pattern", value_name = "PATTERN")]
        vhost_pattern: Option<String>,
        /// Only those whose names match
        #[arg(long = "queue-pattern", value_name = "PATTERN")]
        queue_pattern: Option<String>,
    },

    /// Show a quorum queue's one replica
    #[command(after_help = examples!["ctl quorum_status orders"])]
    QuorumStatus {
        /// The queue's name
        queue: String,
    },
}

impl Command {
    pub async fn run(self, ctx: &Context) -> Result {
        match self {
            Self::Drain => {
                ctx.out.banner("Putting the broker under maintenance")?;
                let closed = ctx.client.node().drain(Empty {}).await?.into_inner().count;
                ctx.out.outcome(format!("Closed {}", counted(closed, "connection")), &json!({"connections": closed}))
            }
            Self::Revive => {
                ctx.out.banner("Putting the broker back into service")?;
                ctx.client.node().revive(Empty {}).await?;
                Ok(())
            }
            Self::AwaitOnlineQuorumPlusOne => {
                check_running(ctx, "is the only node, so it has no replicas to wait for").await
            }
            Self::Rebalance { .. } => check_running(ctx, "is the only node, so there is nothing to rebalance").await,
            Self::QuorumStatus { queue: name } => {
                let request = ListQueuesRequest { vhost: ctx.scope().vhost, detailed: true, heads: false };
                let found = queues(ctx, request).await?.into_iter().find(|queue| queue.name == name);
                let missing = || Reason::NoSuchQueue.status(format!("no queue '{name}' in vhost '{}'", ctx.vhost));
                let queue = found.ok_or_else(missing)?;
                if queue.r#type != "quorum" {
                    return Err(Error::new(Exit::Unavailable, format!("'{name}' is not a quorum queue")));
                }
                ctx.out.banner(format!("Status of quorum queue {name}"))?;
                let mut table = ctx.out.table(["Node Name", "Raft State", "Membership"].map(String::from).into());
                table.push(vec![Cell::Text(queue.node), "leader".into(), "voter".into()])?;
                table.finish()
            }
        }
    }
}
