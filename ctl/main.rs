//! `ctl`: Leveret's rabbitmqctl.

mod cli;
mod client;
mod commands;
mod context;
mod error;
mod fields;
mod input;
mod listing;
mod manual;
mod names;
mod options;
mod output;
mod perf;
mod units;

use std::{env, process::ExitCode};

use error::{Error, Exit};

fn main() -> ExitCode {
    cli::completion::answer_request();
    let Err(error) = cli::parse(env::args_os().collect()).and_then(cli::Invocation::run) else {
        return ExitCode::SUCCESS;
    };
    match error {
        Error::ClosedPipe => ExitCode::SUCCESS,
        Error::Arguments(error) => {
            // With the stream gone there is nobody left to tell.
            let _ = error.print();
            if error.use_stderr() { Exit::Usage.into() } else { ExitCode::SUCCESS }
        }
        Error::Failed { exit, message, .. } => {
            output::error(&message);
            exit.into()
        }
    }
}
