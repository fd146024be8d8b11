//! How large one thing that an AMQP client sends may be.

use leveret::wire::{FrameKind, MAX_NESTING, Properties, Table, TableRef, Value, frame};

use super::{Capped, MIB, SMALL_MESSAGES};
use crate::raw::{FRAME_MAX, NO_PROPERTIES, Raw, encoded, message, part_of_message};

#[test]
fn a_frame_is_refused_on_its_claim_alone() {
    let broker = Capped::start(0, "handshake_timeout = '1h'");
    for size in [FRAME_MAX + 1, u32::MAX] {
        let mut raw = Raw::open(&broker, 1);
        raw.write(&frame::head(FrameKind::Method, 1, size as usize));
        raw.expect_close(501, "frame_too_large");
    }
    let mut stranger = Raw::silent(broker.amqp_port);
    stranger.write(&[&frame::PROTOCOL_HEADER[..], &frame::head(FrameKind::Method, 0, (16 << 10) + 1)].concat());
    stranger.expect_hang_up();
    broker.assert_unharmed();
}

#[test]
fn a_message_is_refused_on_its_claim_alone() {
    let broker = Capped::start(0, SMALL_MESSAGES);
    for size in [MIB as u64 + 1, u64::MAX] {
        let mut raw = Raw::open(&broker, 1);
        raw.write(&message("q", MIB));
        raw.sync();
        raw.write(&part_of_message(1, "q", NO_PROPERTIES, size, 0));
        raw.expect_close(406, "larger than configured max size");
    }
    broker.assert_unharmed();
}

#[test]
fn a_table_may_fill_a_frame_and_no_more() {
    let broker = Capped::start(0, "");
    let entry = |key: u32| [&[5], format!("{key:05}").as_bytes(), b"V"].concat();
    let entries: Vec<_> = (0..18_000).flat_map(entry).collect();
    let headers =
        encoded(|out| Properties { headers: Some(TableRef::trusted(&entries)), ..Properties::EMPTY }.write(out));
    let mut raw = Raw::open(&broker, 1);
    raw.declare("q", &entries);
    raw.declare("q", &entries);
    raw.write(&part_of_message(1, "q", &headers, 0, 0));
    raw.sync();
    assert_eq!(broker.depth("q"), 1);
    raw.declare("larger", &(0..19_000).flat_map(entry).collect::<Vec<_>>());
    raw.expect_close(501, "frame_too_large");
    broker.assert_unharmed();
}

#[test]
fn tables_nest_to_the_limit_and_no_further() {
    let mut broker = Capped::start(0, "");
    let nested = |levels| (1..levels).fold(Table::new(), |inner, _| Table::from_iter([("t", Value::Table(inner))]));
    let mut raw = Raw::open(&broker, 1);
    raw.declare("deepest", &nested(MAX_NESTING).to_bytes());
    raw.expect("queue.declare_ok");
    raw.declare("too deep", &nested(MAX_NESTING + 1).to_bytes());
    raw.expect_close(501, "nested more than");
    broker.assert_unharmed();
    broker.restart();
    assert_eq!(broker.depth("deepest"), 0);
}

#[test]
fn a_ttl_or_an_expiry_is_at_most_ten_years() {
    const TEN_YEARS_MS: i64 = 10 * 365 * 86_400_000;
    let broker = Capped::start(0, "");
    let lasting = |key, millis: i64| Table::from_iter([(key, millis)]).to_bytes();
    let expiring = |millis: i64| {
        let text = millis.to_string();
        let properties =
            encoded(|out| Properties { expiration: Some(text.as_bytes()), ..Properties::EMPTY }.write(out));
        part_of_message(1, "x-expires", &properties, 0, 0)
    };
    for key in ["x-message-ttl", "x-expires"] {
        let mut raw = Raw::open(&broker, 1);
        raw.declare(key, &lasting(key, TEN_YEARS_MS));
        raw.expect("queue.declare_ok");
        raw.declare("too long", &lasting(key, TEN_YEARS_MS + 1));
        raw.expect_close(406, "value_too_large");
    }
    let mut raw = Raw::open(&broker, 1);
    raw.write(&[expiring(TEN_YEARS_MS), expiring(TEN_YEARS_MS + 1)].concat());
    raw.expect_close(406, "value_too_large");
    broker.await_depth("x-expires", 1);
    broker.assert_unharmed();
}
