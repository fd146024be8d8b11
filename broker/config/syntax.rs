//! The two file syntaxes, each reduced to a list of statements.

use std::path::Path;

use toml::de::{DeTable, DeValue};

/// What a line of a file says.
pub enum Statement {
    Set {
        key: String,
        value: String,
    },
    /// A file to read at this point. Its name may have wildcards.
    Include(String),
}

/// A line number and what is wrong there. It never quotes the line, which may hold a password.
type SyntaxError = (usize, String);

#[derive(Clone, Copy, PartialEq)]
pub enum Syntax {
    Toml,
    RabbitmqConf,
}

impl Syntax {
    pub fn of(file: &Path) -> Self {
        let is_conf = file.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("conf"));
        if is_conf { Self::RabbitmqConf } else { Self::Toml }
    }

    /// The statements of `text` with their line numbers, in order.
    pub fn statements(self, text: &str) -> Result<Vec<(usize, Statement)>, SyntaxError> {
        let text = text.trim_start_matches('\u{feff}');
        match self {
            Self::Toml => toml_statements(text),
            Self::RabbitmqConf => conf_statements(text),
        }
    }
}

fn toml_statements(text: &str) -> Result<Vec<(usize, Statement)>, SyntaxError> {
    let line_starts: Vec<usize> = text.match_indices('\n').map(|(at, _)| at + 1).collect();
    let line_at = |offset: usize| 1 + line_starts.partition_point(|&start| start <= offset);
    let root = DeTable::parse(text).map_err(|error| {
        let line = line_at(error.span().map_or(0, |span| span.start));
        (line, format!("{} (a file is read as TOML unless its name ends in .conf)", error.message()))
    })?;

    let mut statements = Vec::new();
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
        statements.push((line, Statement::Set { key, value }));
    }
    statements.sort_by_key(|&(line, _)| line);
    Ok(statements)
}

fn conf_statements(text: &str) -> Result<Vec<(usize, Statement)>, SyntaxError> {
    let mut statements = Vec::new();
    let mut lines = text.lines().zip(1..);
    while let Some((whole_line, line)) = lines.next() {
        let content = whole_line.trim();
        if content.contains('\r') {
            return Err((line, "a carriage return without a line feed; save the file with LF or CRLF".into()));
        }
        let words: Vec<_> = before_comment(content).split_whitespace().collect();
        match words[..] {
            [] => continue,
            ["include", files] if !files.starts_with('=') => {
                statements.push((line, Statement::Include(files.into())));
                continue;
            }
            _ => {}
        }
        let (key, rest) = whole_line
            .split_once('=')
            .map(|(key, rest)| (key.trim(), rest.trim_start()))
            .filter(|(key, _)| !key.is_empty() && !key.contains(char::is_whitespace))
            .ok_or((line, "expected `key = value`".to_owned()))?;
        let value = conf_value(rest, lines.by_ref().map(|(text, _)| text))
            .map_err(|message| (line, format!("{}: {message}", key.escape_debug())))?;
        statements.push((line, Statement::Set { key: key.replace(r"\.", "."), value }));
    }
    Ok(statements)
}

/// Single quotes protect `#`, which otherwise starts a comment, and let a value go on over the `next_lines`.
fn conf_value<'a>(text: &'a str, next_lines: impl Iterator<Item = &'a str>) -> Result<String, &'static str> {
    let Some(quoted) = text.strip_prefix('\'') else {
        let value = before_comment(text);
        return if value.is_empty() { Err("the value is missing") } else { Ok(value.into()) };
    };
    let mut value = String::new();
    for line in std::iter::once(quoted).chain(next_lines) {
        match line.split_once('\'') {
            Some((end, rest)) if before_comment(rest).is_empty() => return Ok(value + end),
            Some(_) if value.is_empty() => return Err("there is text after the closing quote"),
            Some(_) => break,
            None => value.extend([line, "\n"]),
        }
    }
    Err("the quote is not closed")
}

fn before_comment(text: &str) -> &str {
    text.split('#').next().unwrap_or_default().trim()
}
