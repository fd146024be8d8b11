//! What `ctl` says about itself, all from the clap definitions: the overview, completions and man pages.

use std::{
    env,
    fmt::Write,
    fs,
    path::{Path, PathBuf},
};

use clap::{Subcommand, builder::StyledStr};
use clap_complete::env::Shells;

use crate::{
    commands::{self, examples},
    error::{Error, Exit, Result},
    output::Output,
};

/// A shell sets this when it calls back for completions.
pub const COMPLETION_VARIABLE: &str = "CTL_COMPLETE";

#[derive(Subcommand)]
#[command(rename_all = "snake_case", defer = true)]
pub enum Command {
    /// Print a script that makes a shell complete commands, flags and live names
    #[command(after_help = examples!["source <(ctl completions bash)", "ctl completions fish | source"])]
    Completions {
        /// The shell to load it into
        #[arg(value_parser = ["bash", "zsh", "fish", "powershell"])]
        shell: String,
    },

    /// Write a man page for each command
    #[command(hide = true)]
    ManPages {
        /// Where to put them
        folder: PathBuf,
    },
}

impl Command {
    pub fn run(self, cli: clap::Command, out: Output) -> Result {
        match self {
            Self::Completions { shell } => {
                // Under the name `rabbitmqctl`, that is the name to complete.
                let invoked = env::args_os().next().unwrap_or_default();
                let name = Path::new(&invoked).file_name().and_then(|name| name.to_str()).unwrap_or(cli.get_name());
                let (shells, mut script) = (Shells::builtins(), Vec::new());
                let shell = shells.completer(&shell).expect("clap checked the name");
                shell.write_registration(COMPLETION_VARIABLE, name, name, name, &mut script).map_err(Error::writing)?;
                out.raw(&script)
            }
            Self::ManPages { folder } => fs::create_dir_all(&folder)
                .and_then(|()| clap_mangen::generate_to(cli, &folder))
                .map_err(|error| Error::new(Exit::Io, format!("cannot write to {}: {error}", folder.display()))),
        }
    }
}

/// The visible commands of `cli` under their family's title. Those of no family come last.
pub fn families(cli: &clap::Command) -> Vec<(&'static str, Vec<&clap::Command>)> {
    let mut rest: Vec<_> = cli.get_subcommands().filter(|command| !command.is_hide_set()).collect();
    let mut families = Vec::new();
    for (title, members) in commands::FAMILIES {
        let is_member = |command: &mut &clap::Command| members.iter().any(|has| has(command.get_name()));
        families.push((*title, rest.extract_if(.., is_member).collect()));
    }
    families.push(("Tools", rest));
    families
}

/// Replaces clap's one long list of commands with a list for each family.
pub fn with_overview(cli: clap::Command) -> clap::Command {
    let (heading, literal) = (cli.get_styles().get_header(), cli.get_styles().get_literal());
    // The few names that are longer push their descriptions along, rather than every one.
    let width = 28;
    let mut template = StyledStr::from("{about}\n\n{usage-heading} {usage}\n");
    for (title, members) in families(&cli) {
        let _ = writeln!(template, "\n{heading}{title}:{heading:#}");
        for command in members {
            let about = command.get_about().expect("every command is described");
            let _ = writeln!(template, "  {literal}{:width$}{literal:#}  {about}", command.get_name());
        }
    }
    let _ = write!(template, "\n{heading}Options:{heading:#}\n{{options}}\n\n");
    template.push_str("`ctl help COMMAND` shows a command's flags and examples.");
    cli.help_template(template)
}
