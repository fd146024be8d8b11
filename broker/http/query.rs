//! The fields of a query string or a form.

use std::collections::BTreeMap;
use std::str::FromStr;

use super::error::{Refusal, Result};

#[derive(Clone, Default)]
pub struct Query(pub BTreeMap<String, String>);

impl Query {
    pub fn parse(encoded: &[u8]) -> Self {
        Self(url::form_urlencoded::parse(encoded).into_owned().collect())
    }

    /// Empty if it is absent.
    pub fn text(&self, key: &str) -> &str {
        self.0.get(key).map_or("", String::as_str)
    }

    pub fn get<T: FromStr>(&self, key: &str) -> Result<Option<T>> {
        let parse = |text: &str| {
            let refusal = |_| Refusal::bad_request(format_args!("'{text}' is not a valid value for {key}"));
            text.to_ascii_lowercase().parse().map_err(refusal)
        };
        Some(self.text(key)).filter(|text| !text.is_empty()).map(parse).transpose()
    }

    pub fn flag(&self, key: &str) -> Result<bool> {
        Ok(self.get(key)?.unwrap_or(false))
    }
}
