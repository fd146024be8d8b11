//! The broker's state and its node-wide settings.

use clap::Subcommand;
use leveret::control::proto::{
    Alarm, Empty, Name, Reason, SetLimitRequest, SetLogLevelRequest, environment::Setting, set_limit_request::Value,
};
use serde_json::json;

use super::{
    examples,
    refusal::Refusal,
    status::{Report, Unit},
};
use crate::{
    context::Context,
    error::{Error, Exit, Result},
    listing::{Column, Row, View},
    output::readable_size,
};

#[derive(Subcommand)]
#[command(rename_all = "snake_case", defer = true)]
pub enum Command {
    /// Show alarms, memory, disk, listeners and totals
    #[command(after_help = examples!["ctl status", "ctl status --formatter json"])]
    Status {
        /// Give every size in this unit; JSON is always in bytes
        #[arg(long, ignore_case = true)]
        unit: Option<Unit>,
    },

    /// Show this node as a cluster of one
    #[command(after_help = examples!["ctl cluster_status --formatter json"])]
    ClusterStatus,

    /// Set the name that clients and the console are shown
    #[command(after_help = examples!["ctl set_cluster_name shop-eu"])]
    SetClusterName {
        /// It is stored, and overrides `cluster_name` in the configuration
        name: String,
    },

    /// Show the settings in effect
    #[command(after_help = examples!["ctl environment"])]
    Environment,

    /// Set the memory use at which publishers are blocked, until a restart
    #[command(after_help = examples![
        "ctl set_vm_memory_high_watermark 0.4",
        "ctl set_vm_memory_high_watermark absolute 512MiB",
    ])]
    SetVmMemoryHighWatermark {
        /// A fraction of total memory from 0 to 1, or the word `absolute`
        #[arg(allow_negative_numbers = true)]
        fraction: String,
        /// After `absolute`: a size such as 50MB or 2GiB
        #[arg(allow_negative_numbers = true)]
        size: Option<String>,
    },

    /// Set the free disk space below which publishers are blocked, until a restart
    #[command(after_help = examples!["ctl set_disk_free_limit 1GB", "ctl set_disk_free_limit mem_relative 1.5"])]
    SetDiskFreeLimit {
        /// A size such as 50MB or 2GiB, or the word `mem_relative` (also `memory_limit`)
        #[arg(allow_negative_numbers = true)]
        size: String,
        /// After `mem_relative`: a multiple of total memory
        #[arg(allow_negative_numbers = true)]
        factor: Option<String>,
    },

    /// Set how much the broker logs, until a restart
    #[command(after_help = examples!["ctl set_log_level debug"])]
    SetLogLevel {
        /// The least severe lines to keep
        #[arg(value_parser = ["debug", "info", "warning", "error", "critical", "none"])]
        level: String,
    },
}

impl Row for Setting {
    const COLUMNS: &[Column<Self>] = &[("key", |s| (&s.key).into()), ("value", |s| (&s.value).into())];
    const DEFAULT: &[&str] = &["key", "value"];

    fn key(&self) -> impl Ord {
        &self.key
    }
}

impl Command {
    pub async fn run(self, ctx: &Context) -> Result {
        let mut node = ctx.client.node();
        match self {
            Self::Status { unit } => {
                let report = Report::fetch(ctx, unit).await?;
                ctx.out.banner(format!("Status of node {}", report.status.node))?;
                ctx.out.document(&report.lines(), &report.json())
            }
            Self::ClusterStatus => {
                let report = Report::fetch(ctx, None).await?;
                ctx.out.banner(format!("Cluster status of node {}", report.status.node))?;
                ctx.out.document(&report.cluster_lines(), &report.cluster_json())
            }
            Self::SetClusterName { name } => {
                ctx.out.banner(format!("Setting cluster name to {name}"))?;
                node.set_cluster_name(Name { name }).await?;
                Ok(())
            }
            Self::Environment => {
                ctx.out.banner("Listing the settings in effect")?;
                View::default().print(ctx.out, node.get_environment(Empty {}).await?.into_inner().settings)
            }
            Self::SetVmMemoryHighWatermark { fraction, size } => {
                set_limit(ctx, Alarm::Memory, watermark(fraction, size)?).await
            }
            Self::SetDiskFreeLimit { size, factor } => set_limit(ctx, Alarm::Disk, disk_limit(size, factor)?).await,
            Self::SetLogLevel { level } => {
                ctx.out.banner(format!("Setting log level to \"{level}\""))?;
                node.set_log_level(SetLogLevelRequest { level }).await?;
                Ok(())
            }
        }
    }
}

fn watermark(first: String, second: Option<String>) -> Result<Value> {
    match (first == "absolute", second) {
        (true, Some(size)) => Ok(Value::Absolute(size)),
        (false, None) => Ok(Value::Relative(first)),
        _ => Err(Error::new(Exit::Usage, "give a fraction such as `0.4`, or a size such as `absolute 512MB`")),
    }
}

fn disk_limit(first: String, second: Option<String>) -> Result<Value> {
    match (matches!(first.as_str(), "mem_relative" | "memory_limit"), second) {
        (true, Some(factor)) => Ok(Value::Relative(factor)),
        (false, None) => Ok(Value::Absolute(first)),
        _ => Err(Error::new(Exit::Usage, "give a size such as `1GB`, or a factor such as `mem_relative 1.5`")),
    }
}

async fn set_limit(ctx: &Context, resource: Alarm, value: Value) -> Result {
    let name = if resource == Alarm::Memory { "memory high watermark" } else { "free disk space limit" };
    ctx.out.banner(match &value {
        Value::Absolute(size) => format!("Setting the {name} to {size}"),
        Value::Relative(factor) => format!("Setting the {name} to {factor} times total memory"),
    })?;
    let request = SetLimitRequest { resource: resource.into(), value: Some(value) };
    let bytes = ctx.client.node().set_limit(request).await.exit_on(Reason::Invalid, Exit::Data)?.into_inner().bytes;
    ctx.out.outcome(format!("It is {} until the broker restarts", readable_size(bytes)), &json!({"bytes": bytes}))
}
