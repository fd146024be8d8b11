//! Deduplication keys that have gone to disk.

use std::task::Waker;

use leveret::ledger::Pressure;
use leveret::node::{Compactor, Upkeep};
use leveret::store::Sizes;
use leveret::vhost::Actor;
use serde_json::{Value, json};

use crate::disk::FakeDisk;
use crate::rig::{Letter, Rig, SIZES, START};

const HOUR_MS: u64 = 3_600_000;

fn keyed(mut arguments: Value, key_table: usize) -> Rig {
    let sizes = Sizes { journal_file: 4 << 20, segment: 256 << 10, block: 4000, key_table, ..SIZES };
    let rig = Rig::open(&FakeDisk::seeded(0), sizes, START).unwrap();
    rig.provision();
    arguments["x-message-deduplication"] = true.into();
    arguments["x-deduplication-key"] = "message-id".into();
    rig.declare("keyed", arguments);
    rig
}

/// Returns how many of the keys were new.
fn offer(rig: &Rig, keys: std::ops::Range<u32>) -> u64 {
    let before = rig.queue("keyed").unwrap().stats().counters.published;
    rig.publish("keyed", keys.map(|key| Letter { id: key, key, size: 4, ..Letter::default() }));
    rig.maintain_all();
    rig.queue("keyed").unwrap().stats().counters.published - before
}

#[test]
fn keys_block_repeats_through_merges_and_crashes_and_are_gone_once_they_expire() {
    let (mut rig, mut upkeep, mut compactor) =
        (keyed(json!({"x-cache-ttl": HOUR_MS}), 1000), Upkeep::default(), Compactor::default());
    for first in (0..40_000).step_by(5000) {
        assert_eq!(offer(&rig, first..first + 5000), 5000);
        rig.vhost().purge("keyed", Actor::OPERATOR).unwrap();
        rig.compact(&mut upkeep, &mut compactor, 1);
    }
    assert_eq!(rig.queue("keyed").unwrap().stats().memory_bytes, 0);
    rig.crash();
    assert_eq!(offer(&rig, 0..40_010), 10);

    // With no room for filters, the answers are the same.
    (upkeep, compactor) = Default::default();
    rig.engine.memory().set_limits(0, Pressure::None, u64::MAX);
    rig.compact(&mut upkeep, &mut compactor, 1);
    assert!(!rig.engine.memory().has_too_many_key_filters());
    assert_eq!(offer(&rig, 39_000..40_020), 10);

    rig.vhost().purge("keyed", Actor::OPERATOR).unwrap();
    rig.engine.clock().advance(HOUR_MS * 1000);
    rig.compact(&mut upkeep, &mut compactor, 2);
    assert!(rig.engine.store().segments.bytes_on_disk() < 20_000 && rig.engine.memory().resident() == 0);
    assert_eq!(offer(&rig, 0..100), 100);
}

#[test]
fn a_key_lasts_as_long_as_its_message_though_both_are_on_disk() {
    let mut rig = keyed(json!({}), 100);
    assert_eq!(offer(&rig, 0..5000), 5000);
    rig.page_out();
    rig.checkpoint(&mut Upkeep::default());
    rig.crash();
    assert_eq!(offer(&rig, 0..5001), 1);
    rig.vhost().purge("keyed", Actor::OPERATOR).unwrap();
    assert_eq!(offer(&rig, 0..5001), 5001);
}

#[test]
fn a_cache_size_keeps_the_newest_keys_and_counts_the_rest() {
    let mut rig = keyed(json!({"x-cache-ttl": HOUR_MS, "x-cache-size": 100}), 30);
    (0..30).for_each(|n| assert_eq!(offer(&rig, 10 * n..10 * n + 10), 10));
    assert_eq!(rig.queue("keyed").unwrap().stats().counters.keys_forgotten, 200);
    rig.crash();
    assert_eq!([offer(&rig, 200..300), offer(&rig, 199..200)], [0, 1]);
}

#[test]
fn a_key_that_cannot_be_read_lets_its_message_in_and_is_counted() {
    let rig = keyed(json!({"x-cache-ttl": HOUR_MS}), 10);
    assert_eq!(offer(&rig, 0..10), 10);
    rig.disk.faults(|faults| faults.segments_unreadable = true);
    assert_eq!((offer(&rig, 0..3), rig.queue("keyed").unwrap().stats().counters.keys_unchecked), (3, 3));
}

#[test]
fn a_transient_original_still_blocks_repeats_once_its_persistent_twin_is_gone() {
    let rig = keyed(json!({"x-max-priority": 1}), 1000);
    let letter = |id, transient| Letter { id, size: 4, transient, priority: (!transient).into(), ..Letter::default() };
    rig.publish("keyed", [letter(1, true), letter(2, false)]);
    rig.queue("keyed").unwrap().update(|step| step.get(true, Waker::noop(), |_, _| {}));
    rig.publish("keyed", [letter(3, true)]);
    assert_eq!(rig.ready("keyed"), [1]);
}
