//! The command line as a whole: parsing it, and handing over to a command.

pub mod completion;
#[cfg(test)]
mod tests;

use std::{ffi::OsString, iter, path::Path, time::Duration};

use clap::{
    ArgMatches, Args, CommandFactory, FromArgMatches, Parser,
    error::{ContextKind, ContextValue, ErrorKind},
    parser::ValueSource,
};
use leveret::control::endpoint::Endpoint;
use tokio::runtime::{self, Runtime};

use crate::{
    commands::{self, Command},
    error::{Error, Exit, Result},
    manual, names,
    options::{Options, Remote},
    output::{self, Output},
};

/// Operate a Leveret broker, as rabbitmqctl does RabbitMQ
#[derive(Parser)]
#[command(name = "ctl", version, args_override_self = true, max_term_width = 120)]
struct Cli {
    #[command(subcommand)]
    request: Request,

    #[command(flatten)]
    options: Options,
}

#[derive(clap::Subcommand)]
enum Request {
    #[command(flatten)]
    Command(Command),
    #[command(flatten)]
    Manual(manual::Command),
}

pub struct Invocation {
    cli: Cli,
    matches: ArgMatches,
}

/// RabbitMQ's other tools have commands whose names differ from each other's, so `ctl` takes them all under any name.
/// Only those of `rabbitmq-plugins`, such as `list`, are too short to stand alone.
pub fn parse(mut words: Vec<OsString>) -> Result<Invocation> {
    if words.first().is_some_and(|program| Path::new(program).ends_with("rabbitmq-plugins")) {
        words.splice(..1, ["ctl".into(), "plugins".into()]);
    }
    let parsed =
        narrowed_to(&words).try_get_matches_from(&words).or_else(|_| documented().try_get_matches_from(&words));
    let matches = parsed.map_err(explain)?;
    Ok(Invocation { cli: Cli::from_arg_matches(&matches).map_err(Error::Arguments)?, matches })
}

/// Only the commands named among `words`. clap copies each global flag into every command it has, which for all of
/// them takes longer than the call to the broker.
fn narrowed_to(words: &[OsString]) -> clap::Command {
    let is_named = |command: &&clap::Command| {
        iter::once(command.get_name())
            .chain(command.get_all_aliases())
            .any(|name| words.iter().any(|word| word == name))
    };
    let root = Options::augment_args(clap::Command::new("ctl")).args_override_self(true).subcommand_required(true);
    root.subcommands(Cli::command().get_subcommands().filter(is_named))
}

/// Every command, for help and for errors.
fn documented() -> clap::Command {
    manual::with_overview(Cli::command())
}

fn explain(mut error: clap::Error) -> Error {
    // With this many commands, clap's lists of them fill the screen. Its best guess comes last.
    error.remove(ContextKind::ValidSubcommand);
    if let Some(ContextValue::Strings(mut guesses)) = error.remove(ContextKind::SuggestedSubcommand) {
        let best = guesses.split_off(guesses.len().saturating_sub(1));
        error.insert(ContextKind::SuggestedSubcommand, ContextValue::Strings(best));
    }
    let unknown = error.get(ContextKind::InvalidSubcommand).filter(|_| error.kind() == ErrorKind::InvalidSubcommand);
    match unknown.and_then(|name| commands::unsupported::refusal(&name.to_string())) {
        Some(refusal) => Error::new(Exit::Usage, refusal),
        None => Error::Arguments(error),
    }
}

impl Invocation {
    pub fn run(self) -> Result {
        let Cli { request, mut options } = self.cli;
        options.names_vhost = self.matches.value_source("vhost") == Some(ValueSource::CommandLine);
        let command = match request {
            Request::Command(command) => command,
            Request::Manual(command) => return command.run(Cli::command(), Output::new(&options)),
        };
        warn_of_idle_flags(&command, &options, &self.matches);
        let runtime = runtime()?;
        let result = runtime.block_on(async {
            let limit = command.time_limit(&options);
            match (within(limit, command.run(&options)).await, self.matches.subcommand()) {
                (Err(error), Some((_, arguments))) => Err(names::with_suggestion(error, &options, arguments).await),
                (result, _) => result,
            }
        });
        // A thread may still be blocked on standard input or output.
        runtime.shutdown_background();
        result
    }
}

/// Flags that choose a broker but will not be used are a sign that the command is about to reach the wrong one.
fn warn_of_idle_flags(command: &Command, options: &Options, matches: &ArgMatches) {
    let over_tcp = matches!(options.node.as_deref().map(str::parse), Some(Ok(Endpoint::Tcp { .. })));
    let remote = Remote::augment_args(clap::Command::new("ctl"));
    let mut ids: Vec<_> = remote.get_arguments().map(|argument| argument.get_id().as_str()).collect();
    let why = match command {
        Command::Perf(_) => {
            ids.push("node");
            "perf finds its broker by --url"
        }
        _ if over_tcp => return,
        _ => "this goes to a local socket; name a remote broker with -n HOST:PORT",
    };
    for id in ids.into_iter().filter(|id| matches.value_source(id) == Some(ValueSource::CommandLine)) {
        output::warn(&format!("--{} has no effect: {why}", id.replace('_', "-")));
    }
}

async fn within(limit: Duration, work: impl Future<Output = Result>) -> Result {
    tokio::time::timeout(limit, work).await.unwrap_or_else(|_| {
        let limit = humantime::format_duration(limit);
        Err(Error::new(Exit::TimedOut, format!("timed out after {limit}; the broker may still carry the command out")))
    })
}

fn runtime() -> Result<Runtime> {
    let runtime = runtime::Builder::new_current_thread().enable_all().build();
    runtime.map_err(|error| Error::new(Exit::Software, format!("cannot start: {error}")))
}
