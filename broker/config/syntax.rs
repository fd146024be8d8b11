//! The two file syntaxes, each reduced to a list of keys and values.

use std::path::Path;

use toml::de::{DeTable, DeValue};

/// One setting as the file gives it.
#[derive(PartialEq)]
pub struct Entry {
    pub line: usize,
    pub key: String,
    pub value: String,
}

/// A line number and what is wrong there. It never quotes the line, which may hold a password.
type SyntaxError = (usize, String);

#[derive(Clone, Copy)]
pub enum Syntax {
    Toml,
    RabbitmqConf,
}

impl Syntax {
    pub fn of(file: &Path) -> Self {
        let is_conf = file.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("conf"));
        if is_conf { Self::RabbitmqConf } else { Self::Toml }
    }

    /// The entries of `text`, in the order of their lines.
    pub fn entries(self, text: &str) -> Result<Vec<Entry>, SyntaxError> {
        let text = text.trim_start_matches('\u{feff}');
        match self {
            Self::Toml => toml_entries(text),
            Self::RabbitmqConf => conf_entries(text),
        }
    }
}

fn toml_entries(text: &str) -> Result<Vec<Entry>, SyntaxError> {
    let line_starts: Vec<usize> = text.match_indices('\n').map(|(at, _)| at + 1).collect();
    let line_at = |offset: usize| 1 + line_starts.partition_point(|&start| start <= offset);
    let root = DeTable::parse(text).map_err(|error| {
        let line = line_at(error.span().map_or(0, |span| span.start));
        (line, format!("{} (a file is read as TOML unless its name ends in .conf)", error.message()))
    })?;

    let mut entries = Vec::new();
    let mut pending: Vec<_> = root.get_ref().iter().map(|(key, value)| (key.get_ref().to_string(), value)).collect();
    while let Some((key, value)) = pending.pop() {
        let line = line_at(value.span().start);
        let value = match value.get_ref() {
            DeValue::Table(table) => {
                pending.extend(table.iter().map(|(name, value)| (format!("{key}.{}", name.get_ref()), value)));
                continue;
            }
            // rabbitmq.conf spells a list as numbered keys.
            DeValue::Array(items) => {
                pending.extend(items.iter().zip(1..).map(|(item, number)| (format!("{key}.{number}"), item)));
                continue;
            }
            DeValue::String(text) => text.to_string(),
            DeValue::Integer(number) => i128::from_str_radix(number.as_str(), number.radix())
                .map_err(|error| (line, format!("{key}: {error}")))?
                .to_string(),
            DeValue::Float(number) => number.as_str().to_owned(),
            DeValue::Boolean(flag) => flag.to_string(),
            DeValue::Datetime(moment) => moment.to_string(),
        };
        entries.push(Entry { line, key, value });
    }
    entries.sort_by_key(|entry| entry.line);
    Ok(entries)
}

fn conf_entries(text: &str) -> Result<Vec<Entry>, SyntaxError> {
    let mut entries = Vec::new();
    for (content, line) in text.lines().map(str::trim).zip(1..) {
        if content.contains('\r') {
            return Err((line, "a carriage return without a line feed; save the file with LF or CRLF".into()));
        }
        if content.is_empty() || content.starts_with('#') {
            continue;
        }
        let (key, rest) = content
            .split_once('=')
            .map(|(key, rest)| (key.trim_end(), rest.trim_start()))
            .filter(|(key, _)| !key.is_empty() && !key.contains(char::is_whitespace))
            .ok_or((line, "expected `key = value`".to_owned()))?;
        let value = conf_value(rest).map_err(|message| (line, format!("{}: {message}", key.escape_debug())))?;
        entries.push(Entry { line, key: key.into(), value });
    }
    Ok(entries)
}

/// Single quotes protect `#`, which otherwise starts a comment.
fn conf_value(text: &str) -> Result<String, String> {
    let before_comment = |text: &str| text.split('#').next().unwrap_or_default().trim().to_owned();
    let value = match text.strip_prefix('\'') {
        Some(quoted) => match quoted.split_once('\'') {
            Some((value, rest)) if before_comment(rest).is_empty() => value.to_owned(),
            Some(_) => return Err("there is text after the closing quote".into()),
            None => return Err("the quote is not closed".into()),
        },
        None => Some(before_comment(text)).filter(|value| !value.is_empty()).ok_or("the value is missing")?,
    };
    with_environment(&value)
}

/// Replaces each `$(NAME)` with that environment variable, as RabbitMQ does.
fn with_environment(mut text: &str) -> Result<String, String> {
    let mut expanded = String::new();
    while let Some((before, rest)) = text.split_once("$(")
        && let Some((name, after)) = rest.split_once(')')
    {
        let value = std::env::var(name).map_err(|_| format!("the environment variable {name:?} is not set"))?;
        expanded.extend([before, &value]);
        text = after;
    }
    Ok(expanded + text)
}
