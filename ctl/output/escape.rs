//! Keeps a name from forging a row or driving the terminal. Only control characters change.

use std::borrow::Cow;

pub fn escape(text: &str) -> Cow<'_, str> {
    replace(text, char::is_control, visible)
}

/// For a message's body, whose own lines and tabs are harmless.
pub fn escape_multiline(text: &str) -> Cow<'_, str> {
    replace(text, |c| c.is_control() && !matches!(c, '\n' | '\t'), visible)
}

/// Compact JSON. The format itself lets DEL and the C1 controls through, and terminals obey those.
pub fn escape_json(json: &serde_json::Value) -> String {
    replace(&json.to_string(), char::is_control, |c| format!("\\u{:04x}", u32::from(c))).into_owned()
}

fn visible(c: char) -> String {
    match c {
        '\t' | '\n' | '\r' => c.escape_default().to_string(),
        _ => format!("\\x{:02x}", u32::from(c)),
    }
}

fn replace(text: &str, is_unsafe: fn(char) -> bool, spell: fn(char) -> String) -> Cow<'_, str> {
    if !text.contains(is_unsafe) {
        return text.into();
    }
    let mut safe = String::with_capacity(text.len());
    for c in text.chars() {
        if is_unsafe(c) { safe.push_str(&spell(c)) } else { safe.push(c) }
    }
    safe.into()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn controls_are_spelled_out_and_backslashes_stay() {
        assert_eq!(escape("a\tb\n\x1b[2J\u{9b} ^é\\.$"), r"a\tb\n\x1b[2J\x9b ^é\.$");
        assert_eq!(escape_multiline("a\tb\n\r\x07"), "a\tb\n\\r\\x07");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn no_control_gets_through_and_json_keeps_its_meaning(text in "[\\x00-\\xff]*") {
            prop_assert!(!escape(&text).contains(char::is_control));
            let json = escape_json(&text.as_str().into());
            prop_assert!(!json.contains(char::is_control));
            prop_assert_eq!(serde_json::from_str::<String>(&json).unwrap(), text);
        }
    }
}
