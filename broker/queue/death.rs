//! The history of a dead letter, kept in its `x-death` header and rewritten there without decoding it.

use std::fmt;

use crate::routing::{BCC_HEADER, CC_HEADER};
use crate::wire::{ArrayRef, ArrayWriter, Properties, TableRef, ValueRef};

const HISTORY: &str = "x-death";
const FIRST_DEATH: [&str; 3] = ["x-first-death-exchange", "x-first-death-queue", "x-first-death-reason"];
const LAST_DEATH: [&str; 3] = ["x-last-death-exchange", "x-last-death-queue", "x-last-death-reason"];

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum DeathReason {
    Rejected,
    Expired,
    MaxLen,
    DeliveryLimit,
}

impl DeathReason {
    pub const ALL: [Self; 4] = [Self::Rejected, Self::Expired, Self::MaxLen, Self::DeliveryLimit];

    /// As `x-death` spells it.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Rejected => "rejected",
            Self::Expired => "expired",
            Self::MaxLen => "maxlen",
            Self::DeliveryLimit => "delivery_limit",
        }
    }

    pub fn from_name(name: impl AsRef<[u8]>) -> Option<Self> {
        Self::ALL.into_iter().find(|reason| reason.name().as_bytes() == name.as_ref())
    }

    /// A message's `hops` after this death: its run of deaths that no client had a hand in.
    #[inline]
    pub fn hops_after(self, hops: u8) -> u8 {
        if self == Self::Rejected { 0 } else { hops.saturating_add(1) }
    }
}

impl fmt::Display for DeathReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// A death to add to a message's history.
#[derive(Debug, Clone, Copy)]
pub struct Death<'a> {
    pub queue: &'a str,
    pub reason: DeathReason,
    pub unix_seconds: u64,
    /// The exchange and routing key with which the message came to `queue`.
    pub exchange: &'a [u8],
    pub routing_key: &'a [u8],
    /// The queue has a dead-letter routing key, so CC must not route the dead letter as well.
    pub overrides_key: bool,
}

impl Death<'_> {
    /// Appends the encoded properties of the dead letter that a message with `properties` becomes.
    pub fn record(&self, properties: &Properties<'_>, out: &mut Vec<u8>) {
        Properties { expiration: None, ..*properties }.write_with_headers(out, |headers| {
            let (mut earlier, mut cc, mut first) = (None, None, [None; 3]);
            for (name, value) in properties.headers.unwrap_or_default().iter() {
                let is = |header: &str| name == header.as_bytes();
                if is(HISTORY) {
                    earlier = earlier.or(value.as_array());
                } else if let Some(at) = FIRST_DEATH.into_iter().position(is) {
                    first[at] = Some(value);
                } else if is(CC_HEADER) {
                    cc = cc.or(value.as_array());
                    if !self.overrides_key {
                        headers.put(name, value);
                    }
                } else if !is(BCC_HEADER) && !LAST_DEATH.into_iter().any(is) {
                    headers.put(name, value);
                }
            }
            headers.put_array(HISTORY, |history| {
                self.write_history(earlier.unwrap_or_default(), cc.unwrap_or_default(), properties.expiration, history);
            });
            let summary = [self.exchange, self.queue.as_bytes(), self.reason.name().as_bytes()].map(ValueRef::String);
            for at in 0..FIRST_DEATH.len() {
                headers.put(FIRST_DEATH[at], first[at].filter(|_| earlier.is_some()).unwrap_or(summary[at]));
            }
            for (name, value) in LAST_DEATH.into_iter().zip(summary) {
                headers.put(name, value);
            }
        });
    }

    /// A repeat of a queue and reason moves its entry to the front and counts up; the rest of the entry stays.
    #[inline]
    fn write_history(&self, earlier: ArrayRef<'_>, cc: ArrayRef<'_>, ttl: Option<&[u8]>, out: &mut ArrayWriter<'_>) {
        let repeated = entries(earlier)
            .enumerate()
            .find(|(_, entry)| entry.queue() == self.queue.as_bytes() && entry.reason() == Some(self.reason));
        out.push_table(|fields| match repeated {
            Some((_, entry)) => {
                fields.put("count", ValueRef::I64(entry.count().saturating_add(1)));
                entry.0.iter().filter(|(name, _)| name != b"count").for_each(|(name, value)| fields.put(name, value));
            }
            None => {
                fields.put("count", ValueRef::I64(1));
                fields.put("reason", ValueRef::String(self.reason.name().as_bytes()));
                fields.put("queue", ValueRef::String(self.queue.as_bytes()));
                fields.put("time", ValueRef::Timestamp(self.unix_seconds));
                fields.put("exchange", ValueRef::String(self.exchange));
                fields.put_array("routing-keys", |keys| {
                    keys.push(ValueRef::String(self.routing_key));
                    cc.iter().filter_map(ValueRef::as_bytes).for_each(|key| keys.push(ValueRef::String(key)));
                });
                if let Some(ttl) = ttl {
                    fields.put("original-expiration", ValueRef::String(ttl));
                }
            }
        });
        let moved = repeated.map(|(at, _)| at);
        for (_, entry) in entries(earlier).enumerate().filter(|&(at, _)| Some(at) != moved) {
            out.push(ValueRef::Table(entry.0));
        }
    }
}

/// One entry of `x-death`. Clients may have written it, so any field can be missing or of another type.
#[derive(Debug, Clone, Copy)]
pub struct DeathEntry<'a>(TableRef<'a>);

impl<'a> DeathEntry<'a> {
    #[inline]
    fn bytes(self, field: &str) -> Option<&'a [u8]> {
        self.0.get(field)?.as_bytes()
    }

    /// The queue that the message died in, or empty if the entry names none.
    #[inline]
    pub fn queue(self) -> &'a [u8] {
        self.bytes("queue").unwrap_or_default()
    }

    #[inline]
    pub fn reason(self) -> Option<DeathReason> {
        self.bytes("reason").and_then(DeathReason::from_name)
    }

    /// How often the message died in this queue for this reason: at least 1.
    #[inline]
    pub fn count(self) -> i64 {
        self.0.get("count").and_then(ValueRef::as_i64).unwrap_or(1).max(1)
    }

    /// When it first did.
    pub fn unix_seconds(self) -> Option<u64> {
        match self.0.get("time")? {
            ValueRef::Timestamp(seconds) => Some(seconds),
            other => other.as_i64()?.try_into().ok(),
        }
    }

    pub fn exchange(self) -> &'a [u8] {
        self.bytes("exchange").unwrap_or_default()
    }

    /// The routing key, then the CC keys.
    pub fn routing_keys(self) -> impl Iterator<Item = &'a [u8]> {
        let keys = self.0.get("routing-keys").and_then(ValueRef::as_array);
        keys.unwrap_or_default().iter().filter_map(ValueRef::as_bytes)
    }
}

#[inline]
fn entries(history: ArrayRef<'_>) -> impl Iterator<Item = DeathEntry<'_>> {
    history.iter().filter_map(ValueRef::as_table).map(DeathEntry)
}

/// A message's deaths, most recent first.
#[inline]
pub fn history<'a>(properties: &Properties<'a>) -> impl Iterator<Item = DeathEntry<'a>> + use<'a> {
    entries(properties.header(HISTORY).and_then(ValueRef::as_array).unwrap_or_default())
}

/// Whether a dead letter would return to a queue that it died in, with no client having had a hand in it since.
///
/// `properties` and `hops` both include the death just recorded. Only those `hops` entries are the broker's own
/// word. A count that has saturated may stand for a longer ring, so then the whole history is searched.
#[inline]
pub fn would_cycle(properties: &Properties<'_>, hops: u8, target_queue: &str) -> bool {
    let recent = if hops == u8::MAX { usize::MAX } else { hops.into() };
    hops > 0 && history(properties).take(recent).any(|entry| entry.queue() == target_queue.as_bytes())
}

#[cfg(test)]
mod tests {
    use serde_json::{Value as Json, json};

    use super::DeathReason::{Expired, MaxLen, Rejected};
    use super::*;
    use crate::wire::Table;

    fn message(headers: Json) -> Vec<u8> {
        let (headers, mut out) = (Table::from_json(&headers).unwrap().to_bytes(), Vec::new());
        let headers = Some(TableRef::trusted(&headers));
        Properties { headers, expiration: Some(b"500"), message_id: Some(b"id"), ..Properties::EMPTY }.write(&mut out);
        out
    }

    fn death(queue: &str, reason: DeathReason) -> Death<'_> {
        Death { queue, reason, unix_seconds: 9, exchange: b"x", routing_key: b"k", overrides_key: false }
    }

    fn after(message: Vec<u8>, deaths: &[Death<'_>]) -> Vec<u8> {
        deaths.iter().fold(message, |message, death| {
            let mut out = Vec::new();
            death.record(&Properties::parse(&message).unwrap(), &mut out);
            out
        })
    }

    fn headers(message: &[u8]) -> Json {
        Table::from(Properties::parse(message).unwrap().headers.unwrap()).to_json()
    }

    fn counts(message: &[u8]) -> Vec<(&[u8], i64)> {
        history(&Properties::parse(message).unwrap()).map(|entry| (entry.queue(), entry.count())).collect()
    }

    #[test]
    fn a_first_death_is_recorded_as_rabbitmq_does() {
        let sent = json!({"CC": ["c"], "BCC": ["b"], "z": 1, "x-first-death-queue": "stale"});
        let dead = after(message(sent), &[death("q", Expired)]);
        let expected = json!({
            "CC": ["c"], "z": 1,
            "x-death": [{
                "count": 1, "reason": "expired", "queue": "q", "time": 9, "exchange": "x",
                "routing-keys": ["k", "c"], "original-expiration": "500",
            }],
            "x-first-death-exchange": "x", "x-first-death-queue": "q", "x-first-death-reason": "expired",
            "x-last-death-exchange": "x", "x-last-death-queue": "q", "x-last-death-reason": "expired",
        });
        assert_eq!(headers(&dead), expected);
        let properties = Properties::trusted(&dead);
        assert_eq!((properties.expiration, properties.message_id), (None, Some(&b"id"[..])));
    }

    #[test]
    fn an_overriding_key_drops_cc_but_the_history_keeps_it() {
        let dead = after(message(json!({"CC": ["c"]})), &[Death { overrides_key: true, ..death("q", Rejected) }]);
        let properties = Properties::trusted(&dead);
        assert_eq!(properties.header("CC"), None);
        assert_eq!(Vec::from_iter(history(&properties).flat_map(DeathEntry::routing_keys)), [b"k", b"c"]);
    }

    #[test]
    fn repeats_count_per_queue_and_reason_most_recent_first() {
        let deaths = [death("a", Rejected), death("b", Expired), death("a", MaxLen), death("b", Expired)];
        let dead = after(message(json!({})), &deaths);
        assert_eq!(counts(&dead), [(&b"b"[..], 2), (b"a", 1), (b"a", 1)]);
        let headers = headers(&dead);
        assert_eq!([&headers["x-first-death-queue"], &headers["x-last-death-queue"]], ["a", "b"]);
    }

    #[test]
    fn a_clients_history_continues_however_it_is_written() {
        let entry = |count: Json| json!([7, {"queue": "q", "reason": "rejected", "count": count}]);
        for (sent, count) in
            [(entry(json!(4)), 5), (entry(json!(i64::MAX)), i64::MAX), (entry(json!("x")), 2), (json!("junk"), 1)]
        {
            let dead = after(message(json!({"x-death": sent})), &[death("q", Rejected)]);
            assert_eq!(counts(&dead), [(&b"q"[..], count)]);
        }
    }

    #[test]
    fn only_the_brokers_own_hops_make_a_cycle() {
        let dead = after(message(json!({})), &[death("a", Expired), death("b", MaxLen)]);
        let cycles = |hops| ["a", "b", "c"].map(|queue| would_cycle(&Properties::trusted(&dead), hops, queue));
        assert_eq!(cycles(MaxLen.hops_after(1)), [true, true, false]);
        assert_eq!(cycles(MaxLen.hops_after(0)), [false, true, false]);
        assert_eq!(cycles(Rejected.hops_after(1)), [false; 3]);
    }
}
