//! The regular expressions of permissions and policies.

use std::fmt;
use std::sync::{Arc, OnceLock};

use fancy_regex::{BytesMode, Regex, RegexBuilder};
use serde::{Deserialize, Serialize};

const MAX_SOURCE_BYTES: usize = 16 << 10;
const MAX_COMPILED_BYTES: usize = 1 << 20;
const MAX_INSTRUCTIONS: usize = 50_000;
/// Names are at most 255 bytes, so an honest pattern stays far below this.
const MAX_BACKTRACKS: usize = 100_000;

/// An unanchored search, with lookaround, in bounded time and space.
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
            compile(source)?;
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
        self.matches_everything() || {
            let regex = self.0.compiled.get_or_init(|| compile(self.as_str()).ok().map(Box::new));
            regex.as_ref().is_some_and(|regex| regex.is_match(text.as_ref()).unwrap_or(false))
        }
    }

    fn matches_everything(&self) -> bool {
        matches!(self.as_str(), "" | ".*" | "^" | "^.*")
    }
}

fn compile(source: &str) -> Result<Regex, PatternError> {
    if source.len() > MAX_SOURCE_BYTES {
        return Err(PatternError::TooLong(source.len()));
    }
    // RabbitMQ matches bytes, which also keeps `\w` small. Other letters in a class need Unicode.
    RegexBuilder::new(source)
        .bytes_mode(if source.is_ascii() { BytesMode::Ascii } else { BytesMode::UnicodeBytes })
        .backtrack_limit(MAX_BACKTRACKS)
        .max_prog_size(MAX_INSTRUCTIONS)
        .delegate_size_limit(MAX_COMPILED_BYTES)
        .delegate_dfa_size_limit(MAX_COMPILED_BYTES)
        .build()
        .map_err(|error| PatternError::Invalid { pattern: source.into(), reason: error.to_string() })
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
    fn a_pathological_pattern_gives_up() {
        assert!(!Pattern::new(r"^((?=a)a|a|aa)*\1b").unwrap().is_match("a".repeat(255)));
    }

    #[test]
    fn invalid_and_huge_patterns_are_refused() {
        for source in ["(", "((a{1000}){1000}){1000}", &"a".repeat(MAX_SOURCE_BYTES + 1)] {
            assert!(Pattern::new(source).is_err());
        }
    }
}
