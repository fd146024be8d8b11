//! Answering a shell that asks for completions, with the broker's live names among them.

use std::{env, sync::Arc};

use clap::{Arg, CommandFactory, FromArgMatches};
use clap_complete::{ArgValueCandidates, CompleteEnv, CompletionCandidate};

use super::{Cli, runtime};
use crate::{manual, names::Kind, options::Options};

/// If a shell is asking for completions, answers and exits.
pub fn answer_request() {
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
