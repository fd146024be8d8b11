//! What a backlog costs in memory, writes and start-up must follow what changes, and not its size.

use leveret::node::{Compactor, Upkeep};
use leveret::store::Sizes;
use serde_json::json;

use crate::disk::FakeDisk;
use crate::rig::{Letter, Rig, SIZES, START};

fn open(sizes: Sizes) -> Rig {
    let rig =
        Rig::open(&FakeDisk::seeded(0), Sizes { journal_file: 1 << 20, segment: 1 << 20, ..sizes }, START).unwrap();
    rig.provision();
    rig
}

fn letters(ids: std::ops::Range<u32>, size: usize) -> impl Iterator<Item = Letter> {
    ids.map(move |id| Letter { id, size, ..Letter::default() })
}

fn checkpoint_bytes(rig: &Rig) -> usize {
    rig.disk.files().iter().filter(|(name, _)| name.starts_with("checkpoint")).map(|(_, len)| len).sum()
}

#[test]
fn a_long_backlog_keeps_its_blocks_in_index_pages_and_comes_back_in_order() {
    let mut rig = open(Sizes { index_page: 16 << 10, ..SIZES });
    rig.publish("plain", letters(0..20_000, 50));
    rig.page_out();
    rig.checkpoint(&mut Upkeep::default());
    for _ in 0..2 {
        assert!(rig.queue("plain").unwrap().stats().index_bytes < 32 << 10 && checkpoint_bytes(&rig) < 24 << 10);
        rig.crash();
    }
    assert_eq!(rig.ready("plain"), Vec::from_iter(0..20_000));
}

#[test]
fn a_checkpoint_writes_only_what_has_changed() {
    let (mut rig, mut upkeep) = (open(Sizes { index_page: u64::MAX, ..SIZES }), Upkeep::default());
    rig.publish("plain", letters(0..5000, 50));
    rig.checkpoint(&mut upkeep);
    let full = checkpoint_bytes(&rig);
    rig.publish("plain", letters(5000..5001, 50));
    rig.declare("new", json!({}));
    rig.checkpoint(&mut upkeep);
    assert!(full > 40_000 && checkpoint_bytes(&rig) - full < 1000, "{full} and {}", checkpoint_bytes(&rig));
    rig.crash();
    assert_eq!((rig.ready("plain"), rig.ready("new")), (Vec::from_iter(0..5001), vec![]));
}

#[test]
fn a_trickle_fills_whole_blocks_and_is_written_only_a_few_times() {
    const MESSAGES: u32 = 1500;
    let mut rig = open(Sizes { checkpoint_interval: SIZES.checkpoint_interval, ..Sizes::default() });
    let (mut upkeep, mut compactor) = (Upkeep::default(), Compactor::default());
    for id in 0..MESSAGES {
        rig.publish("plain", letters(id..id + 1, 200));
        rig.checkpoint(&mut upkeep);
        rig.page_out();
        rig.compact(&mut upkeep, &mut compactor, 1);
    }
    assert!(rig.engine.store().segments.bytes_written() < 7 * 200 * u64::from(MESSAGES));
    assert!(rig.queue("plain").unwrap().stats().index_bytes < 3000);
    rig.crash();
    assert_eq!((rig.queue("plain").unwrap().scan().count(), rig.ready("plain")), (2, Vec::from_iter(0..MESSAGES)));
}

#[test]
fn the_scattered_survivors_of_a_backlog_are_compacted_once() {
    let rig = open(Sizes::default());
    let (mut upkeep, mut compactor) = (Upkeep::default(), Compactor::default());
    let letter = |id| Letter { id, size: 4, padding: 255, ttl_ms: (id % 4 > 0).then_some(1000), ..Letter::default() };
    rig.publish("plain", (0..5000).map(letter));
    rig.page_out();
    rig.engine.clock().advance(2_000_000);
    rig.maintain_all();
    let written = [0, 6, 6].map(|surveys| {
        rig.compact(&mut upkeep, &mut compactor, surveys);
        rig.engine.store().segments.bytes_written()
    });
    assert!(written[0] < written[1] && written[1] == written[2], "{written:?}");
}
