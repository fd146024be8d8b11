//! The `message_stats` of channels, connections and exchanges.

use serde_json::{Map, Value};

use super::totals::rate;
use crate::admin::Counted;
use crate::http::call::Call;
use crate::traffic::Event::{self, *};
use crate::traffic::Traffic;

/// Each name in RabbitMQ's JSON, with the events that it adds up.
pub type Fields = &'static [(&'static str, &'static [Event])];

pub const OF_CLIENTS: Fields = &[
    ("publish", &[Published]),
    ("confirm", &[Confirmed]),
    ("return_unroutable", &[Returned]),
    ("drop_unroutable", &[Dropped]),
    ("deliver", &[Delivered]),
    ("deliver_no_ack", &[DeliveredNoAck]),
    ("get", &[Got]),
    ("get_no_ack", &[GotNoAck]),
    ("get_empty", &[GotNothing]),
    ("deliver_get", &[Delivered, DeliveredNoAck, Got, GotNoAck]),
    ("redeliver", &[Redelivered]),
    ("ack", &[Acknowledged]),
];

pub const OF_EXCHANGES: Fields = &[
    ("publish_in", &[Published]),
    ("publish_out", &[Routed]),
    ("return_unroutable", &[Returned]),
    ("drop_unroutable", &[Dropped]),
];

/// What the overview cannot learn from queues.
pub const OF_NODE: Fields = &[
    ("confirm", &[Confirmed]),
    ("return_unroutable", &[Returned]),
    ("drop_unroutable", &[Dropped]),
    ("get_empty", &[GotNothing]),
];

pub const BYTES: Fields = &[("recv_oct", &[ReceivedByte]), ("send_oct", &[SentByte])];

/// Each field's count, and under `FIELD_details` its rate.
pub fn with_rates(call: &Call, counted: &Counted, traffic: &Traffic, fields: Fields) -> Map<String, Value> {
    let (rates, mut stats) = (call.site.history.rates.of(counted), Map::new());
    for (name, events) in fields {
        stats.insert((*name).into(), events.iter().map(|event| traffic[*event]).sum::<u64>().into());
        stats.insert(format!("{name}_details"), rate(rates.of(events)));
    }
    stats
}

/// Adds `more` to a JSON object.
pub fn extend(object: &mut Value, more: Map<String, Value>) {
    for (key, value) in more {
        object[key] = value;
    }
}
