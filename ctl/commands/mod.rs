//! A module for each family of commands.

mod bodies;
mod connections;
mod consume;
mod declare;
mod definitions;
mod diagnostics;
mod features;
mod inspect;
mod lifecycle;
mod limits;
mod maintenance;
mod message;
mod node;
mod parameters;
mod perf;
mod permissions;
mod plugins;
mod policies;
mod publish;
mod queues;
mod recovery;
mod refusal;
mod routing;
mod status;
pub mod unsupported;
mod users;
mod vhosts;

use std::time::Duration;

use clap::Subcommand;

use crate::{context::Context, error::Result, options::Options, output::Output};

/// The text of a command's `after_help`.
macro_rules! examples {
    ($($line:literal),+ $(,)?) => { concat!("Examples:", $("\n  ", $line),+) };
}
pub(crate) use examples;

#[derive(Subcommand)]
pub enum Command {
    #[command(flatten)]
    Lifecycle(lifecycle::Command),
    #[command(flatten)]
    Node(node::Command),
    #[command(flatten)]
    Diagnostics(diagnostics::Command),
    #[command(flatten)]
    Maintenance(maintenance::Command),
    #[command(flatten)]
    Features(features::Command),
    #[command(flatten)]
    Plugins(plugins::Command),
    #[command(flatten)]
    Declare(declare::Command),
    #[command(flatten)]
    Queues(queues::Command),
    #[command(flatten)]
    Routing(routing::Command),
    #[command(flatten)]
    Publish(publish::Command),
    #[command(flatten)]
    Consume(consume::Command),
    #[command(flatten)]
    Inspect(inspect::Command),
    #[command(flatten)]
    Recovery(recovery::Command),
    #[command(flatten)]
    Connections(connections::Command),
    #[command(flatten)]
    Users(users::Command),
    #[command(flatten)]
    Permissions(permissions::Command),
    #[command(flatten)]
    Vhosts(vhosts::Command),
    #[command(flatten)]
    Limits(limits::Command),
    #[command(flatten)]
    Policies(policies::Command),
    #[command(flatten)]
    Parameters(parameters::Command),
    #[command(flatten)]
    Definitions(definitions::Command),
    #[command(flatten)]
    Perf(perf::Command),
}

type HasCommand = fn(&str) -> bool;

/// How the help and the manual group the commands.
pub const FAMILIES: &[(&str, &[HasCommand])] = &[
    ("The broker", &[lifecycle::Command::has_subcommand, node::Command::has_subcommand]),
    ("Health checks", &[diagnostics::Command::has_subcommand]),
    ("Maintenance", &[maintenance::Command::has_subcommand]),
    ("Feature flags and plugins", &[features::Command::has_subcommand, plugins::Command::has_subcommand]),
    (
        "Queues and exchanges",
        &[declare::Command::has_subcommand, queues::Command::has_subcommand, routing::Command::has_subcommand],
    ),
    (
        "Messages",
        &[publish::Command::has_subcommand, consume::Command::has_subcommand, inspect::Command::has_subcommand],
    ),
    ("Dead letters", &[recovery::Command::has_subcommand]),
    ("Connections", &[connections::Command::has_subcommand]),
    ("Users and permissions", &[users::Command::has_subcommand, permissions::Command::has_subcommand]),
    ("Vhosts and limits", &[vhosts::Command::has_subcommand, limits::Command::has_subcommand]),
    (
        "Policies and definitions",
        &[policies::Command::has_subcommand, parameters::Command::has_subcommand, definitions::Command::has_subcommand],
    ),
    ("Measuring", &[perf::Command::has_subcommand]),
];

impl Command {
    /// When to cut the command off. Those that wait by design watch `--timeout` themselves, to end in good order.
    pub fn time_limit(&self, options: &Options) -> Duration {
        match self {
            Self::Lifecycle(_) | Self::Consume(_) | Self::Perf(_) => Duration::MAX,
            _ => options.timeout.unwrap_or(Duration::MAX),
        }
    }

    pub async fn run(self, options: &Options) -> Result {
        let connect = || Context::connect(options);
        match self {
            Self::Lifecycle(command) => command.run(options).await,
            Self::Perf(command) => command.run(options).await,
            Self::Consume(command) => command.run(&connect().await?, options.timeout).await,
            Self::Node(command) => command.run(&connect().await?).await,
            Self::Plugins(command) => command.run(options).await,
            Self::Diagnostics(command) => command.run(&connect().await?, options).await,
            Self::Maintenance(command) => command.run(&connect().await?).await,
            Self::Features(command) => command.run(&connect().await?).await,
            Self::Parameters(command) => command.run(&connect().await?).await,
            Self::Users(users::Command::HashPassword(hashing)) => hashing.run(Output::new(options)),
            Self::Declare(command) => command.run(&connect().await?).await,
            Self::Queues(command) => command.run(&connect().await?).await,
            Self::Routing(command) => command.run(&connect().await?).await,
            Self::Publish(command) => command.run(&connect().await?).await,
            Self::Inspect(command) => command.run(&connect().await?).await,
            Self::Recovery(command) => command.run(&connect().await?).await,
            Self::Connections(command) => command.run(&connect().await?).await,
            Self::Users(command) => command.run(&connect().await?).await,
            Self::Permissions(command) => command.run(&connect().await?).await,
            Self::Vhosts(command) => command.run(&connect().await?).await,
            Self::Limits(command) => command.run(&connect().await?).await,
            Self::Policies(command) => command.run(&connect().await?).await,
            Self::Definitions(command) => command.run(&connect().await?).await,
        }
    }
}
