//! Everything that `ctl` prints passes through here. Text from the broker never reaches a stream unescaped.

mod cell;
mod escape;
mod table;

use std::{
    io::{self, BufWriter, IsTerminal, Write},
    time::Duration,
};

pub use cell::{Cell, readable_size};
use console::style;
pub use escape::{escape, escape_json, escape_multiline};
use indicatif::{ProgressBar, ProgressStyle};
use serde_json::Value as Json;
pub use table::{Format, Table};

use crate::{
    error::{Error, Result},
    options::{Formatter, Options},
};

#[derive(Clone, Copy)]
pub struct Output {
    pub format: Format,
    quiet: bool,
    headers: bool,
}

impl Output {
    pub fn new(options: &Options) -> Self {
        let format = match options.formatter {
            Formatter::Table if !io::stdout().is_terminal() => Format::Tabs,
            Formatter::Table | Formatter::PrettyTable => Format::Aligned,
            Formatter::Json => Format::Json,
            Formatter::Csv => Format::Csv,
        };
        Self { format, quiet: options.quiet || options.silent, headers: !options.silent && !options.no_table_headers }
    }

    /// For the listings that rabbitmqctl prints with no header.
    pub fn without_header_in_pipe(self) -> Self {
        Self { headers: self.headers && self.format != Format::Tabs, ..self }
    }

    /// For rows too wide to read side by side.
    pub fn as_cards(self) -> Self {
        Self { format: if self.format == Format::Aligned { Format::Cards } else { self.format }, ..self }
    }

    /// Says what is about to happen.
    pub fn banner(self, text: impl AsRef<str>) -> Result {
        self.remark(style(format!("{} ...", escape(text.as_ref()))).dim())
    }

    /// Says how it went.
    pub fn note(self, text: impl AsRef<str>) -> Result {
        self.remark(escape(text.as_ref()))
    }

    fn remark(self, line: impl std::fmt::Display) -> Result {
        if self.quiet || matches!(self.format, Format::Json | Format::Csv) {
            return Ok(());
        }
        match writeln!(io::stdout(), "{line}").map_err(Error::writing) {
            // A closed pipe ends a command with success, which must not happen before it has made its change.
            Err(Error::ClosedPipe) => Ok(()),
            written => written,
        }
    }

    /// Says how it went: in words, or as `facts` to a script that asked for JSON or CSV.
    pub fn outcome(self, text: impl AsRef<str>, facts: &Json) -> Result {
        match self.format {
            Format::Json | Format::Csv => self.document(&[], facts),
            _ => self.note(text),
        }
    }

    /// A result that is not a list of rows: `lines` for people, or the JSON object `facts`.
    pub fn document(self, lines: &[String], facts: &Json) -> Result {
        match self.format {
            Format::Json => self.raw(format!("{}\n", escape_json(facts)).as_bytes()),
            Format::Csv => {
                let entries = || facts.as_object().into_iter().flatten();
                let mut table = self.table(entries().map(|(key, _)| key.clone()).collect());
                table.push(entries().map(|(_, value)| Cell::from(value.clone())).collect())?;
                table.finish()
            }
            _ => self.raw(lines.iter().map(|line| format!("{}\n", escape(line))).collect::<String>().as_bytes()),
        }
    }

    pub fn table(self, columns: Vec<String>) -> Table<impl Write> {
        Table::new(BufWriter::with_capacity(64 << 10, io::stdout()), self.format, self.headers, columns)
    }

    /// An empty listing of the kinds for which rabbitmqctl prints a blank line, which Ansible counts on.
    pub fn nothing_listed(self) -> Result {
        if self.format == Format::Tabs { self.raw(b"\n") } else { self.table(Vec::new()).finish() }
    }

    /// Bytes that are the result itself, such as a script or an export.
    pub fn raw(self, bytes: &[u8]) -> Result {
        let mut stdout = io::stdout().lock();
        stdout.write_all(bytes).and_then(|()| stdout.flush()).map_err(Error::writing)
    }

    /// A progress line in indicatif's `template` syntax. It shows on a terminal only, and clears itself when dropped.
    pub fn progress(self, template: &str) -> ProgressBar {
        if self.quiet || !io::stderr().is_terminal() {
            return ProgressBar::hidden();
        }
        let bar =
            ProgressBar::no_length().with_style(ProgressStyle::with_template(template).expect("a valid template"));
        bar.enable_steady_tick(Duration::from_millis(100));
        bar
    }
}

pub fn warn(message: &str) {
    complain(style("Warning:").yellow(), message);
}

pub fn error(message: &str) {
    complain(style("Error:").red(), message);
}

fn complain(label: console::StyledObject<&str>, message: &str) {
    // With standard error gone there is nobody left to tell.
    let _ = writeln!(io::stderr(), "{} {}", label.for_stderr().bold(), escape(message));
}

/// `1 message`, `2 messages`.
pub fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
