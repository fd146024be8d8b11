//! The command line as a whole: parsing, completion, and handing over to a command.

use std::{env, ffi::OsString, iter, sync::Arc, time::Duration};

use clap::{
    Arg, ArgMatches, Args, CommandFactory, FromArgMatches, Parser,
    error::{ContextKind, ContextValue, ErrorKind},
};
use clap_complete::{ArgValueCandidates, CompleteEnv, CompletionCandidate};
use tokio::runtime::{self, Runtime};

use crate::{
    commands::{self, Command},
    error::{Error, Exit, Result},
    manual,
    names::{self, Kind},
    options::Options,
    output::Output,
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

pub fn parse(words: Vec<OsString>) -> Result<Invocation> {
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
        let Cli { request, options } = self.cli;
        let command = match request {
            Request::Command(command) => command,
            Request::Manual(command) => return command.run(Cli::command(), Output::new(&options)),
        };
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

/// If a shell is asking for completions, answers and exits.
pub fn answer_completion_request() {
    let with_names = || {
        let mut cli = Cli::command();
        cli.build();
        offer_live_names(cli, &Arc::new(options_typed_so_far()))
    };
    CompleteEnv::with_factory(with_names).var(manual::COMPLETION_VARIABLE).complete();
}

/// The shell passes the unfinished line after `--`. Its `-n` and `-p` say where to look for names.
fn options_typed_so_far() -> Option<Options> {
    let mut words: Vec<_> = env::args_os().skip_while(|word| word != "--").skip(1).collect();
    words.pop();
    if words.last().is_some_and(|word| word == "-p" || word == "--vhost") {
        words.pop();
    }
    Options::from_arg_matches(&Cli::command().ignore_errors(true).try_get_matches_from(words).ok()?).ok()
}

fn offer_live_names(command: clap::Command, options: &Arc<Option<Options>>) -> clap::Command {
    let offer = |argument: Arg| {
        let Some(kind) = Kind::of_argument(argument.get_id().as_str()) else { return argument };
        let options = Arc::clone(options);
        argument.add(ArgValueCandidates::new(move || {
            let (Some(options), Ok(runtime)) = (&*options, runtime()) else { return Vec::new() };
            runtime.block_on(kind.live(options)).into_iter().map(CompletionCandidate::new).collect()
        }))
    };
    command.mut_args(offer).mut_subcommands(|subcommand| offer_live_names(subcommand, options))
}

#[cfg(test)]
mod tests;
