//! The regular expressions of permissions and policies.

use std::fmt;
use std::sync::{Arc, OnceLock};

use pcre2::bytes::{Regex, RegexBuilder};
use serde::{Deserialize, Serialize};

const MAX_SOURCE_BYTES: usize = 16 << 10;
/// Bounds on one search: its steps from each starting point, and its memory in KiB. Names are at most 255 bytes, so an
/// honest pattern stays far below both.
const SEARCH_LIMITS: &str = "(*LIMIT_MATCH=100000)(*LIMIT_HEAP=1024)";

/// An unanchored search by PCRE, the engine that RabbitMQ uses, in bounded time and space.
///
/// It is compiled at its first use, and clones share the result. So thousands that lie idle cost only their text.
#[derive(Clone, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub struct Pattern(Arc<Inner>);

struct Inner {
    source: Box<str>,
    compiled: OnceLock<Option<Box<Regex>>>,
}

#[derive(Debug, thiserror::Error)]
pub enum PatternError {
    #[error("a pattern of {0} bytes is longer than the limit of {MAX_SOURCE_BYTES}")]
    TooLong(usize),
    #[error("'{pattern:.200}' is not a valid regular expression: {reason}")]
    Invalid { pattern: String, reason: String },
}

impl Pattern {
    pub fn new(source: &str) -> Result<Self, PatternError> {
        let pattern = Self::from(source.to_owned());
        if !pattern.matches_everything() {
            compile(source, "")?;
        }
        Ok(pattern)
    }

    pub fn everything() -> Self {
        Self::from(".*".to_owned())
    }

    pub fn as_str(&self) -> &str {
        &self.0.source
    }

    /// A search that runs out of steps finds nothing, so a permission fails closed.
    pub fn is_match(&self, text: impl AsRef<[u8]>) -> bool {
        if self.matches_everything() {
            return true;
        }
        let Some(regex) = self.0.compiled.get_or_init(|| self.compile_for_use()) else { return false };
        // `Regex::is_match` would keep the memory of its search, for each pattern and thread.
        regex.captures_read(&mut regex.capture_locations(), text.as_ref()).is_ok_and(|found| found.is_some())
    }

    fn compile_for_use(&self) -> Option<Box<Regex>> {
        let compiled = compile(self.as_str(), SEARCH_LIMITS);
        compiled.inspect_err(|error| tracing::warn!("a pattern matches nothing: {error}")).ok().map(Box::new)
    }

    fn matches_everything(&self) -> bool {
        matches!(self.as_str(), "" | ".*" | "^" | "^.*")
    }
}

fn compile(source: &str, limits: &str) -> Result<Regex, PatternError> {
    if source.len() > MAX_SOURCE_BYTES {
        return Err(PatternError::TooLong(source.len()));
    }
    let invalid = |reason: String| PatternError::Invalid { pattern: source.into(), reason };
    if source.starts_with("(*") && source.contains("(*LIMIT_") {
        return Err(invalid("a pattern may not set its own limits".into()));
    }
    // RabbitMQ matches bytes. A pattern with other letters than ASCII's matches whole characters, as its author meant.
    RegexBuilder::new()
        .ucp(!source.is_ascii())
        .build(&format!("{limits}{}", with_literal_hyphens(source)))
        .map_err(|error| invalid(error.to_string().trim_start_matches("PCRE2: ").into()))
}

/// Escapes a hyphen that follows a shorthand, as in `[\w-.]`. The older PCRE in RabbitMQ takes such a hyphen for
/// itself, where PCRE2 reports a bad range. Outside a class, escaping it changes nothing.
fn with_literal_hyphens(source: &str) -> String {
    let (mut escaped, mut rest) = (String::with_capacity(source.len()), source);
    while let Some(first) = rest.chars().next() {
        let through = |end: &str| rest.find(end).map_or(rest.len(), |at| at + end.len());
        let (length, is_shorthand) = match (first, rest.chars().nth(1)) {
            ('\\', Some('Q')) => (through(r"\E"), false),
            ('\\', Some('p' | 'P')) if rest[2..].starts_with('{') => (through("}"), true),
            ('\\', Some(letter)) => (1 + letter.len_utf8(), "dDhHsSvVwW".contains(letter)),
            (':', Some(']')) => (2, true),
            _ => (first.len_utf8(), false),
        };
        escaped.push_str(&rest[..length]);
        rest = &rest[length..];
        if is_shorthand && rest.starts_with('-') {
            escaped.push('\\');
        }
    }
    escaped
}

impl Default for Pattern {
    fn default() -> Self {
        Self::everything()
    }
}

/// Takes the text unchecked, as when it was checked before it was stored. An invalid one matches nothing.
impl From<String> for Pattern {
    fn from(source: String) -> Self {
        Self(Arc::new(Inner { source: source.into(), compiled: OnceLock::new() }))
    }
}

impl From<Pattern> for String {
    fn from(pattern: Pattern) -> Self {
        pattern.as_str().into()
    }
}

impl PartialEq for Pattern {
    fn eq(&self, other: &Self) -> bool {
        self.as_str() == other.as_str()
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

impl fmt::Debug for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self.as_str(), f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_is_an_unanchored_search_with_lookahead() {
        for (source, text, expected) in [
            ("write", "a.write.z", true),
            (r"^(?!amq\.).*", "amq.gen-1", false),
            (r"^(?!amq\.).*", "订单", true),
            (r"^[报表]+$", "表", true),
            (r"^tmp\.\w+", "tmp.", false),
            ("", "anything", true),
        ] {
            assert_eq!(Pattern::new(source).unwrap().is_match(text), expected, "{source} on {text}");
        }
    }

    #[test]
    fn a_pattern_means_what_it_does_in_rabbitmq() {
        for (source, matching, other) in [
            (r"^[\w-.]+$", "a-b.c", "a/b"),
            (r"^[[:alpha:]-_]+$", "a-_", "0"),
            (r"^[\p{Lu}-z]+$", "A-z", "b"),
            (r"^\d-\\w-\Q\d-\E$", r"1-\w-\d-", r"1-\w-\d\-"),
            (r"^[a&&b]$", "&", "c"),
            (r"^[a~~b]$", "~", "c"),
            (r"\<a", "<a", "a"),
        ] {
            let pattern = Pattern::new(source).unwrap();
            assert!(pattern.is_match(matching) && !pattern.is_match(other), "{source}");
        }
    }

    #[test]
    fn a_stored_pattern_that_pcre_refuses_loads_and_matches_nothing() {
        let pattern: Pattern = serde_json::from_str(r#""\\u{61}""#).unwrap();
        assert!(pattern.as_str() == r"\u{61}" && !pattern.is_match("a"));
    }

    #[test]
    fn a_name_that_is_not_utf8_is_searched_all_the_same() {
        assert!(Pattern::new("^é").unwrap().is_match(b"\xc3\xa9\xff"));
    }

    #[test]
    fn a_pathological_pattern_gives_up() {
        // Without a limit, the second branch would match after the first had taken for ever.
        assert!(!Pattern::new(r"^(?:(a|aa)*\d|a)").unwrap().is_match("a".repeat(255)));
    }

    #[test]
    fn invalid_and_huge_patterns_are_refused() {
        for source in ["(", "(*LIMIT_MATCH=9999999)a", "((a{1000}){1000}){1000}", &"a".repeat(MAX_SOURCE_BYTES + 1)] {
            assert!(Pattern::new(source).is_err());
        }
    }
}
