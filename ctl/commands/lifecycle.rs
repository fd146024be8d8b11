//! Whether the broker is up, and stopping it. These commands expect that it may not be there.

use std::{path::PathBuf, time::Duration};

use clap::Subcommand;
use leveret::{
    control::proto::{Empty, Pong},
    product::RABBITMQ_VERSION,
};
use serde_json::json;
use sysinfo::{Pid, ProcessRefreshKind, ProcessStatus, ProcessesToUpdate, System};
use tokio::time::{sleep, timeout};

use super::examples;
use crate::{
    client::Dialer,
    error::{Error, Exit, Result},
    options::Options,
    output::Output,
};

const POLL: Duration = Duration::from_millis(20);
const PING_TIMEOUT: Duration = Duration::from_secs(60);
const STARTUP_TIMEOUT: Duration = Duration::from_secs(300);

#[derive(Subcommand)]
#[command(rename_all = "snake_case", defer = true)]
pub enum Command {
    /// Check that the broker answers
    #[command(visible_alias = "node_health_check", after_help = examples!["ctl -q ping --timeout 5"])]
    Ping,

    /// Wait until the broker accepts clients, for 300 seconds unless told otherwise
    #[command(after_help = examples!["ctl await_startup --timeout 30"])]
    AwaitStartup,

    /// Like await_startup, for scripts written for a cluster; fails for more than one node
    #[command(after_help = examples!["ctl await_online_nodes 1"])]
    AwaitOnlineNodes {
        /// How many nodes to wait for
        count: u32,
    },

    /// Like await_startup, but can also watch the broker's process
    #[command(after_help = examples!["ctl wait --pid 4242 --timeout 30"])]
    Wait {
        /// Accepted from rabbitmqctl's scripts, and not read: the broker writes none
        #[arg(value_name = "PIDFILE")]
        pid_file: Option<PathBuf>,
        /// Fail as soon as this process has gone
        #[arg(short = 'P', long, conflicts_with = "pid_file")]
        pid: Option<u32>,
    },

    /// Stop the broker cleanly, and wait until it has gone
    #[command(visible_alias = "stop", after_help = examples!["ctl shutdown", "ctl stop --idempotent"])]
    Shutdown {
        /// Accepted from rabbitmqctl's scripts, and not read: ctl finds the process to wait for by itself
        #[arg(value_name = "PIDFILE")]
        pid_file: Option<PathBuf>,
        /// Return as soon as the broker has been told
        #[arg(long = "no-wait")]
        no_wait: bool,
        /// Accepted from rabbitmqctl's scripts: waiting is the default
        #[arg(long, hide = true, overrides_with = "no_wait")]
        wait: bool,
        /// Succeed if no broker is running
        #[arg(long)]
        idempotent: bool,
    },

    /// Print the RabbitMQ version that ctl matches; --version prints Leveret's
    #[command(after_help = examples!["ctl version"])]
    Version,
}

impl Command {
    pub async fn run(self, options: &Options) -> Result {
        let out = Output::new(options);
        match self {
            Self::Ping => {
                let limit = options.timeout.unwrap_or(PING_TIMEOUT);
                let answer = timeout(limit, ping(&Dialer::new(options)?)).await;
                let pong = answer.map_err(|_| overdue(Exit::Unavailable, "answer", limit))??;
                out.outcome("Ping succeeded", &json!({"result": "ok", "node": pong.node}))
            }
            Self::AwaitOnlineNodes { count: count @ 2.. } => {
                Err(Error::new(Exit::Software, format!("{count} nodes will never be online: Leveret runs as one")))
            }
            Self::AwaitStartup | Self::AwaitOnlineNodes { .. } => await_startup(options, None).await,
            Self::Wait { pid_file: _, pid } => await_startup(options, pid).await,
            Self::Shutdown { pid_file: _, no_wait, wait: _, idempotent } => {
                let limit = options.timeout.unwrap_or(Duration::MAX);
                let stopped = timeout(limit, shut_down(options, !no_wait, idempotent)).await;
                stopped.map_err(|_| overdue(Exit::TimedOut, "stop", limit))?
            }
            Self::Version => {
                out.document(&[RABBITMQ_VERSION.into()], &json!({"result": "ok", "value": RABBITMQ_VERSION}))
            }
        }
    }
}

async fn ping(dialer: &Dialer) -> Result<Pong> {
    Ok(dialer.connect().await?.node().ping(Empty {}).await?.into_inner())
}

fn overdue(exit: Exit, act: &str, limit: Duration) -> Error {
    Error::new(exit, format!("the broker did not {act} within {}", humantime::format_duration(limit)))
}

async fn await_startup(options: &Options, pid: Option<u32>) -> Result {
    let (dialer, limit) = (Dialer::new(options)?, options.timeout.unwrap_or(STARTUP_TIMEOUT));
    let _spinner = Output::new(options).progress("{spinner} Waiting for the broker ({elapsed})");
    let mut obstacle = None;
    let wait = async {
        loop {
            match ping(&dialer).await {
                Ok(Pong { ready: true, .. }) => return Ok(()),
                Ok(_) => obstacle = None,
                Err(error @ Error::Failed { exit: Exit::Unavailable, .. }) => obstacle = Some(error),
                Err(error) => return Err(error),
            }
            if let Some(pid) = pid
                && !is_running(pid)?
            {
                return Err(Error::new(Exit::Unavailable, format!("process {pid} is not running")));
            }
            sleep(POLL).await;
        }
    };
    let waited = timeout(limit, wait).await;
    waited.map_err(|_| obstacle.unwrap_or_else(|| overdue(Exit::Unavailable, "start", limit)))?
}

async fn shut_down(options: &Options, wait: bool, idempotent: bool) -> Result {
    let (dialer, out) = (Dialer::new(options)?, Output::new(options));
    let client = if idempotent { dialer.find().await? } else { Some(dialer.connect().await?) };
    let Some(client) = client else { return out.note("No broker is running") };
    out.banner("Stopping the broker")?;
    client.node().stop(Empty {}).await?;
    let pid = client.broker_pid;
    drop(client);
    if wait {
        // The listener closes before the data folder is free, so a local broker's process is what counts.
        while match pid {
            Some(pid) => is_running(pid)?,
            None => dialer.connect().await.is_ok(),
        } {
            sleep(POLL).await;
        }
    }
    Ok(())
}

fn is_running(pid: u32) -> Result<bool> {
    let pid = Pid::from_u32(pid);
    let mut system =
        System::new().map_err(|error| Error::new(Exit::Software, format!("cannot watch the broker: {error}")))?;
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), true, ProcessRefreshKind::nothing());
    Ok(system.process(pid).is_some_and(|process| process.status() != ProcessStatus::Zombie))
}
