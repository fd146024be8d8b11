//! Counts and rates, of one queue or summed over vhosts.

use serde_json::{Map, Value, json};

use crate::admin::Totals;
use crate::http::history::{Flow, Point, Trend};
use crate::queue::Counters;

pub fn depths(totals: &Totals, trend: &Trend) -> Value {
    json!({
        "messages": totals.messages,
        "messages_details": rate(trend.growth(|point| point.messages)),
        "messages_ready": totals.ready,
        "messages_ready_details": rate(trend.growth(|point| point.ready)),
        "messages_unacknowledged": totals.unacknowledged,
        "messages_unacknowledged_details": rate(trend.growth(|point| point.unacknowledged)),
        "messages_delayed": totals.delayed,
        "messages_unreadable": totals.unreadable,
    })
}

pub fn rate(per_second: f64) -> Value {
    json!({"rate": per_second})
}

/// Each name in `message_stats`, with that of its rate.
pub const FLOWS: [(&str, &str, Flow); 6] = [
    ("publish", "publish_details", Flow::Published),
    ("deliver", "deliver_details", Flow::Delivered),
    ("deliver_get", "deliver_get_details", Flow::Delivered),
    ("ack", "ack_details", Flow::Acknowledged),
    ("redeliver", "redeliver_details", Flow::Redelivered),
    ("dead_letter", "dead_letter_details", Flow::Died),
];

pub fn message_stats(counters: &Counters, now: &Point) -> Value {
    let mut stats = Map::new();
    for (total, details, flow) in FLOWS {
        stats.insert(total.into(), flow.total(counters).into());
        stats.insert(details.into(), rate(now.rate(flow)));
    }
    stats.insert("retry".into(), counters.retried.into());
    stats.insert("duplicate".into(), counters.duplicates.into());
    stats.into()
}
