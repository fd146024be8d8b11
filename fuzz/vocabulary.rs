//! Names and arguments from small sets, so that the steps of a random script meet one another.

use arbitrary::{Arbitrary, Result, Unstructured};
use leveret::wire::{Properties, Table, TableRef, Value};

macro_rules! words {
    ($($name:ident = $words:expr;)*) => {$(
        #[derive(Clone, Copy, Debug)]
        pub struct $name(pub &'static str);

        impl Arbitrary<'_> for $name {
            fn arbitrary(input: &mut Unstructured) -> Result<Self> {
                input.choose(&$words).copied().map(Self)
            }
        }
    )*};
}

words! {
    Queue = ["a", "b", "c", "a", "b", "", "amq.rabbitmq.reply-to", "leveret.undeliverable"];
    Exchange = ["", "", "x", "y", "amq.fanout", "amq.topic", "amq.headers"];
    Kind = ["direct", "fanout", "topic", "headers", "x-delayed-message", "x-consistent-hash", "x-local-random"];
    Key = ["a", "b", "c", "", "1", "4294967295", "a.b", "#", "*.b", "#.#.a"];
    Tag = ["", "s", "t"];
    Millis = ["0", "1", "50", "5000", "315360000000", "99999999999999999999", "-1"];
}

const NUMBERS: &[&str] = &[
    "x-message-ttl",
    "x-expires",
    "x-max-length",
    "x-max-length-bytes",
    "x-max-priority",
    "x-priority",
    "x-delivery-limit",
    "x-delivery-count",
    "x-consumer-timeout",
    "x-delayed-retry-min",
    "x-delayed-retry-max",
    "x-delayed-retry-multiplier",
    "x-cache-ttl",
    "x-cache-size",
    "x-delay",
    "x-deduplication-header",
    "count",
];
const FLAGS: &[&str] = &["x-single-active-consumer", "x-message-deduplication"];
const TEXTS: &[(&str, &[&str])] = &[
    ("x-dead-letter-exchange", &["", "x", "amq.fanout"]),
    ("x-dead-letter-routing-key", &["a", "b", "c"]),
    ("x-overflow", &["drop-head", "reject-publish", "reject-publish-dlx"]),
    ("x-queue-mode", &["lazy"]),
    ("x-queue-type", &["classic", "quorum"]),
    ("x-delayed-retry-type", &["all", "failed", "returned"]),
    ("x-deduplication-key", &["header", "message-id"]),
    ("x-delayed-type", &["direct", "fanout", "topic", "headers", "x-consistent-hash"]),
    ("x-match", &["all", "any", "all-with-x", "any-with-x"]),
    ("alternate-exchange", &["x", "y", "amq.fanout"]),
    ("hash-header", &["count"]),
    ("hash-property", &["message_id", "timestamp"]),
    ("queue", &["a", "b"]),
    ("reason", &["expired", "rejected", "maxlen"]),
];
const ARRAYS: &[&str] = &["CC", "BCC", "x-death", "routing-keys"];

/// Arguments or headers. Most have a value of the kind that their name calls for.
#[derive(Debug, Default)]
pub struct Fields(Table);

impl Fields {
    pub fn with<T>(&self, act: impl FnOnce(TableRef) -> T) -> T {
        act(TableRef::trusted(&self.0.to_bytes()))
    }
}

impl Arbitrary<'_> for Fields {
    fn arbitrary(input: &mut Unstructured) -> Result<Self> {
        table(input, 2).map(Self)
    }
}

fn table(input: &mut Unstructured, depth: u8) -> Result<Table> {
    (0..input.int_in_range(0..=4)?).map(|_| field(input, depth)).collect()
}

fn field(input: &mut Unstructured, depth: u8) -> Result<(&'static str, Value)> {
    Ok(match input.int_in_range(0..=if depth == 0 { 9 } else { 11 })? {
        0..=2 => (*input.choose(NUMBERS)?, input.int_in_range(0..=8_i64)?.into()),
        3 => (*input.choose(NUMBERS)?, (*input.choose(&[-1, 255, 5000, 1 << 32, i64::MIN, i64::MAX])?).into()),
        4 => (*input.choose(NUMBERS)?, Value::F64(input.arbitrary()?)),
        5 => (*input.choose(FLAGS)?, true.into()),
        6..=9 => {
            let (name, words) = input.choose(TEXTS)?;
            (*name, (*input.choose(words)?).into())
        }
        10 => {
            let item = |input: &mut Unstructured| match input.arbitrary()? {
                true => Key::arbitrary(input).map(|key| key.0.into()),
                false => table(input, depth - 1).map(Value::Table),
            };
            let items = (0..input.int_in_range(0..=3)?).map(|_| item(input)).collect::<Result<_>>()?;
            (*input.choose(ARRAYS)?, Value::Array(items))
        }
        _ => (field(input, depth - 1)?.0, field(input, depth - 1)?.1),
    })
}

#[derive(Arbitrary, Debug)]
pub struct Letter {
    transient: bool,
    priority: Option<u8>,
    expiration: Option<Millis>,
    message_id: Option<Tag>,
    reply_to: Option<Queue>,
    headers: Option<Fields>,
    size: u8,
}

impl Letter {
    pub fn properties(&self) -> Vec<u8> {
        let headers = self.headers.as_ref().map(|fields| fields.0.to_bytes());
        let mut encoded = Vec::new();
        Properties {
            delivery_mode: Some(if self.transient { 1 } else { 2 }),
            priority: self.priority,
            expiration: self.expiration.map(|millis| millis.0.as_bytes()),
            message_id: self.message_id.map(|id| id.0.as_bytes()),
            reply_to: self.reply_to.map(|queue| queue.0.as_bytes()),
            headers: headers.as_deref().map(TableRef::trusted),
            ..Properties::EMPTY
        }
        .write(&mut encoded);
        encoded
    }

    pub fn body(&self) -> Vec<u8> {
        body_of(match self.size {
            254 => 5000,
            255 => 33_000,
            size => size.into(),
        })
    }
}

/// A body follows from its length, so that any change to it shows.
pub fn body_of(len: usize) -> Vec<u8> {
    vec![(len % 251) as u8 + 1; len]
}
