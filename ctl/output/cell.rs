//! One value of a listing, in its three spellings: exact for a pipe, readable for a terminal, and JSON.

use std::{
    net::IpAddr,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use bytesize::ByteSize;
use leveret::control::proto::Field;
use serde_json::{Value as Json, json};

use crate::fields;

/// The last second that RFC 3339 can spell.
const END_OF_YEAR_9999: u64 = 253_402_300_799;

pub enum Cell {
    Text(String),
    Number(serde_json::Number),
    Bytes(u64),
    /// Milliseconds since the Unix epoch.
    Time(u64),
    Millis(u64),
    Tags(Vec<String>),
    Fields(Vec<Field>),
    Address(String),
    /// An Erlang tuple of numbers.
    Tuple(&'static [u8]),
    /// The `x-death` header.
    Deaths(Json),
    /// An object that rabbitmqctl prints as a list of pairs.
    Pairs(Json),
    Json(Json),
}

impl Cell {
    /// How long ago a time was.
    pub fn since(unix_millis: u64) -> Self {
        Self::Millis(now().saturating_sub(unix_millis))
    }

    /// How far off a time is.
    pub fn until(unix_millis: u64) -> Self {
        Self::Millis(unix_millis.saturating_sub(now()))
    }

    pub fn exact(self) -> String {
        match self {
            Self::Text(text) | Self::Address(text) => text,
            Self::Number(number) => number.to_string(),
            Self::Bytes(number) | Self::Time(number) | Self::Millis(number) => number.to_string(),
            Self::Tags(tags) => format!("[{}]", tags.join(", ")),
            Self::Fields(fields) => fields::to_term(&fields),
            Self::Tuple(parts) => format!("{{{}}}", parts.iter().map(u8::to_string).collect::<Vec<_>>().join(",")),
            Self::Pairs(object) => {
                let pairs: Vec<_> = entries(&object)
                    .map(|(key, value)| format!("{{<<{}>>, {}}}", json!(key), Self::from(value.clone()).exact()))
                    .collect();
                format!("[{}]", pairs.join(", "))
            }
            Self::Deaths(json) | Self::Json(json) => json.to_string(),
        }
    }

    pub fn readable(self) -> String {
        match self {
            Self::Bytes(bytes) => readable_size(bytes),
            Self::Time(millis) if millis / 1000 <= END_OF_YEAR_9999 => {
                humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_millis(millis)).to_string()
            }
            Self::Millis(millis) => readable_duration(millis),
            Self::Fields(fields) => fields::to_pairs(&fields),
            Self::Deaths(Json::Array(deaths)) => deaths.iter().map(readable_death).collect::<Vec<_>>().join("\n"),
            Self::Json(Json::Object(entries)) | Self::Pairs(Json::Object(entries)) => {
                entries.iter().map(|(name, value)| format!("{name}={value}")).collect::<Vec<_>>().join(" ")
            }
            other => other.exact(),
        }
    }

    pub fn json(self) -> Json {
        match self {
            Self::Text(text) => text.into(),
            Self::Number(number) => number.into(),
            Self::Bytes(number) | Self::Time(number) | Self::Millis(number) => number.into(),
            Self::Tags(tags) => tags.into(),
            Self::Fields(fields) => fields::to_triples(&fields),
            Self::Address(address) => match address.parse() {
                Ok(IpAddr::V4(address)) => json!(address.octets()),
                Ok(IpAddr::V6(address)) => json!(address.segments()),
                Err(_) => address.into(),
            },
            Self::Tuple(parts) => parts.into(),
            Self::Pairs(object) => entries(&object).map(|pair| json!(pair)).collect(),
            Self::Deaths(json) | Self::Json(json) => json,
        }
    }

    pub fn is_quantity(&self) -> bool {
        matches!(self, Self::Number(_) | Self::Bytes(_) | Self::Millis(_))
    }
}

fn entries(object: &Json) -> impl Iterator<Item = (&String, &Json)> {
    object.as_object().into_iter().flatten()
}

fn now() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as u64
}

fn readable_death(death: &Json) -> String {
    let [reason, queue, count] = ["reason", "queue", "count"].map(|key| Cell::from(death[key].clone()).exact());
    let time = Cell::Time(death["time"].as_u64().unwrap_or(0).saturating_mul(1000)).readable();
    format!("{reason} in '{queue}' at {time} (count {count})")
}

pub fn readable_size(bytes: u64) -> String {
    ByteSize(bytes).display().si().to_string()
}

/// The two largest units: `3m 12s`.
fn readable_duration(millis: u64) -> String {
    let rounded = if millis < 1000 { Duration::from_millis(millis) } else { Duration::from_secs(millis / 1000) };
    humantime::format_duration(rounded).to_string().split(' ').take(2).collect::<Vec<_>>().join(" ")
}

impl From<&str> for Cell {
    fn from(text: &str) -> Self {
        Self::Text(text.to_owned())
    }
}

impl From<&String> for Cell {
    fn from(text: &String) -> Self {
        Self::Text(text.clone())
    }
}

impl From<bool> for Cell {
    fn from(flag: bool) -> Self {
        Self::Json(flag.into())
    }
}

impl From<u64> for Cell {
    fn from(number: u64) -> Self {
        Self::Number(number.into())
    }
}

impl From<u32> for Cell {
    fn from(number: u32) -> Self {
        Self::Number(number.into())
    }
}

impl From<Json> for Cell {
    fn from(json: Json) -> Self {
        match json {
            Json::String(text) => Self::Text(text),
            Json::Number(number) => Self::Number(number),
            other => Self::Json(other),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn spellings(cell: impl Fn() -> Cell) -> [String; 3] {
        [cell().exact(), cell().readable(), cell().json().to_string()]
    }

    #[test]
    fn only_a_terminal_gets_rounded_values() {
        assert_eq!(spellings(|| Cell::Bytes(1_500_000)), ["1500000", "1.5 MB", "1500000"]);
        assert_eq!(spellings(|| Cell::Millis(3_725_500)), ["3725500", "1h 2m", "3725500"]);
        assert_eq!(spellings(|| Cell::Time(86_400_000)), ["86400000", "1970-01-02T00:00:00Z", "86400000"]);
        assert_eq!(Cell::Time(u64::MAX).readable(), u64::MAX.to_string());
    }

    #[test]
    fn erlang_values_are_spelled_as_rabbitmqctl_spells_them() {
        let pairs = [r#"[{<<"n">>, 9}, {<<"k">>, text}]"#, r#"n=9 k="text""#, r#"[["n",9],["k","text"]]"#];
        assert_eq!(spellings(|| Cell::Pairs(json!({"n": 9, "k": "text"}))), pairs);
        assert_eq!(spellings(|| Cell::Tuple(&[0, 9, 1])), ["{0,9,1}", "{0,9,1}", "[0,9,1]"]);
        assert_eq!(spellings(|| Cell::Address("127.0.0.1".into())), ["127.0.0.1", "127.0.0.1", "[127,0,0,1]"]);
        assert_eq!(spellings(|| Cell::Tags(vec!["a".into(), "b".into()])), ["[a, b]", "[a, b]", r#"["a","b"]"#]);
    }
}
