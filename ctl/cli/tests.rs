use std::{env, fmt::Write, fs};

use clap::Arg;

use super::*;
use crate::options::Formatter;

fn parse_line(line: &str) -> Result<Invocation> {
    parse(shlex::split(line).unwrap().into_iter().map(OsString::from).collect())
}

fn complaint(line: &str) -> String {
    match parse_line(line).err().expect("an error") {
        Error::Arguments(error) => error.to_string(),
        other => format!("{other:?}"),
    }
}

fn built() -> clap::Command {
    let mut cli = Cli::command().disable_help_subcommand(true);
    cli.build();
    cli
}

/// The commands that do something: `declare queue` rather than `declare`.
fn leaves(command: &clap::Command) -> Vec<&clap::Command> {
    let visible = command.get_subcommands().filter(|subcommand| !subcommand.is_hide_set());
    if command.has_subcommands() { visible.flat_map(leaves).collect() } else { vec![command] }
}

fn examples_of(command: &clap::Command) -> Vec<String> {
    let help = command.get_after_help().map(ToString::to_string).unwrap_or_default();
    help.lines().skip(1).map(|line| line.trim().to_owned()).filter(|line| !line.is_empty()).collect()
}

fn own_arguments(command: &clap::Command) -> impl Iterator<Item = &Arg> {
    command.get_arguments().filter(|arg| !arg.is_global_set() && !arg.is_hide_set() && arg.get_id() != "help")
}

#[test]
fn every_command_has_examples_and_each_of_them_parses() {
    for command in leaves(&built()) {
        let examples = examples_of(command);
        assert!(!examples.is_empty(), "{} has no example", command.get_name());
        for example in examples.iter().filter(|example| example.contains("ctl ")) {
            let from_ctl = &example[example.find("ctl ").unwrap()..];
            let line = [" | ", " < ", " > ", ")"].iter().fold(from_ctl, |line, end| line.split(end).next().unwrap());
            assert!(parse_line(line).is_ok(), "{line}: {}", complaint(line));
        }
    }
}

#[test]
fn every_argument_is_described_and_flags_use_hyphens() {
    for command in leaves(&built()) {
        for argument in own_arguments(command) {
            let hyphenated = argument.get_long().is_none_or(|flag| !flag.contains('_'));
            assert!(argument.get_help().is_some() && hyphenated, "{} {argument}", command.get_name());
        }
    }
}

#[test]
fn global_flags_go_anywhere() {
    for line in [
        "ctl -q -p shop -t 3 --formatter json list_queues name messages",
        "ctl list_queues name --quiet messages --vhost=shop --timeout 3 --formatter=json",
        "rabbitmqctl -q list_queues name, messages -p shop -q -t3 -l --formatter json",
    ] {
        let options = parse_line(line).unwrap().cli.options;
        let seen = (options.quiet, options.vhost.as_str(), options.timeout, options.formatter == Formatter::Json);
        assert_eq!(seen, (true, "shop", Some(Duration::from_secs(3)), true), "{line}");
    }
}

#[test]
fn a_value_may_be_spelled_like_a_command() {
    let matches = parse_line("ctl -p status purge list_queues").unwrap().matches;
    let (command, arguments) = matches.subcommand().unwrap();
    let [vhost, queue] = ["vhost", "queue"].map(|id| arguments.get_one::<String>(id).unwrap().as_str());
    assert_eq!((vhost, command, queue), ("status", "purge_queue", "list_queues"));
}

#[test]
fn a_slip_gets_a_suggestion() {
    assert!(complaint("ctl list_qeues").contains("a similar subcommand exists: 'list_queues'"));
    assert!(complaint("ctl list_queues mesages").contains("'messages'"));
    assert!(complaint("ctl delete_queue q --if-emtpy").contains("'--if-empty'"));
}

#[test]
fn an_erlang_command_is_refused_with_the_reason() {
    assert!(complaint("ctl -q eval 'node().'").contains("eval is not supported: Leveret does not run Erlang"));
}

#[test]
fn the_overview_lists_every_command() {
    let help = complaint("ctl help");
    for command in built().get_subcommands().filter(|command| !command.is_hide_set()) {
        assert!(help.contains(&format!("\n  {} ", command.get_name())), "{} is missing", command.get_name());
    }
}

#[test]
fn the_reference_in_the_manual_is_current() {
    const MARK: &str = "<!-- The rest is generated: UPDATE_DOCS=1 cargo test --bin ctl -->\n";
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/ctl.md");
    let manual = fs::read_to_string(path).unwrap();
    let current = format!("{}{MARK}{}", manual.split_once(MARK).unwrap().0, reference().unwrap());
    if env::var_os("UPDATE_DOCS").is_some() {
        fs::write(path, &current).unwrap();
    }
    assert!(fs::read_to_string(path).unwrap() == current, "docs/ctl.md is stale: UPDATE_DOCS=1 cargo test --bin ctl");
}

fn reference() -> std::result::Result<String, std::fmt::Error> {
    let (cli, mut page) = (built(), String::from("\n## Flags of every command\n"));
    argument_table(&mut page, cli.get_arguments().filter(|arg| arg.is_global_set() && !arg.is_hide_set()))?;
    for (title, members) in manual::families(&cli) {
        writeln!(page, "\n## {title}")?;
        for command in members.into_iter().flat_map(leaves) {
            let name = command.get_bin_name().unwrap().trim_start_matches("ctl ");
            let operands: String = command.get_positionals().map(|arg| format!(" {arg}")).collect();
            let aliases: String = command.get_visible_aliases().map(|alias| format!(" Also `{alias}`.")).collect();
            writeln!(page, "\n### `{name}{operands}`\n\n{}.{aliases}", command.get_about().unwrap())?;
            argument_table(&mut page, own_arguments(command))?;
            writeln!(page, "\n```sh\n{}\n```", examples_of(command).join("\n"))?;
        }
    }
    writeln!(page, "\n## Commands that are refused\n\n| RabbitMQ's command | Why |\n| --- | --- |")?;
    for (names, why) in commands::unsupported::UNSUPPORTED {
        writeln!(page, "| `{}` | {why} |", names.join("`, `"))?;
    }
    Ok(page)
}

fn argument_table<'a>(page: &mut String, arguments: impl Iterator<Item = &'a Arg>) -> std::fmt::Result {
    for (index, argument) in arguments.enumerate() {
        if index == 0 {
            writeln!(page, "\n| Argument | Meaning |\n| --- | --- |")?;
        }
        let short = argument.get_short().map(|short| format!("-{short}, ")).unwrap_or_default();
        write!(page, "| `{short}{argument}` | {}.", argument.get_help().unwrap().to_string().replace('|', "\\|"))?;
        if argument.get_action().takes_values() {
            let values = argument.get_possible_values();
            let values = values.iter().filter(|value| !value.is_hide_set()).map(|value| value.get_name().into());
            let defaults = argument.get_default_values().iter().map(|value| value.to_string_lossy());
            let variable = argument.get_env().map(|name| name.to_string_lossy());
            for (label, words) in [
                ("Values", values.collect::<Vec<_>>()),
                ("Default", defaults.collect()),
                ("Variable", Vec::from_iter(variable)),
            ] {
                if !words.is_empty() {
                    write!(page, " {label}: `{}`.", words.join("`, `"))?;
                }
            }
        }
        writeln!(page, " |")?;
    }
    Ok(())
}
