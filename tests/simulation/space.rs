//! Disks that are full, or that will not give space back.

use std::task::Waker;

use leveret::node::{Compactor, Upkeep};
use leveret::queue::{Disposition, Requeue};
use leveret::store::Sizes;
use leveret::vhost::{Actor, UNDELIVERABLE};
use serde_json::json;

use crate::disk::FakeDisk;
use crate::rig::{Letter, Rig, SIZES, START};

/// A broker with 100 kB of messages in segments.
fn filled() -> (Rig, Upkeep) {
    let (rig, mut upkeep) = (Rig::open(&FakeDisk::seeded(0), SIZES, START).unwrap(), Upkeep::default());
    rig.provision();
    for id in 0..100 {
        rig.publish("plain", [Letter { id, size: 1000, ..Letter::default() }]);
        rig.engine.store().journal.flush().unwrap();
        upkeep.step(&rig.engine).unwrap();
    }
    rig.compact(&mut upkeep, &mut Compactor::default(), 3);
    (rig, upkeep)
}

#[test]
fn a_full_disk_that_copies_on_write_can_still_be_emptied() {
    let (mut rig, mut upkeep) = filled();
    let used = rig.disk.used();
    rig.disk.faults(|faults| (faults.capacity, faults.copies_on_write) = (Some(used), true));
    rig.engine.store().space().measured(0, 10_000);
    rig.vhost().purge("plain", Actor::OPERATOR).unwrap();
    rig.compact(&mut upkeep, &mut Compactor::default(), 1);
    assert!(rig.disk.free() > 90_000);
    rig.crash();
    assert_eq!(rig.ready("plain"), [0; 0]);
}

#[test]
fn crashes_on_a_full_disk_take_no_more_of_it() {
    let (mut rig, _) = filled();
    // A crash may bring back files whose deletion was not synced.
    rig.crash();
    let used = rig.disk.used();
    rig.disk.faults(|faults| faults.capacity = Some(used));
    for round in 0..20 {
        rig.engine.store().space().measured(0, 10_000);
        rig.declare(&format!("after-{round}"), json!({}));
        rig.crash();
    }
    assert!(rig.disk.used() <= used, "{:?}", rig.disk.files());
    assert_eq!((rig.ready("plain").len(), rig.ready("after-19").len()), (100, 0));
}

#[test]
fn checkpoints_go_on_while_a_segment_cannot_be_deleted() {
    let (rig, mut upkeep) = filled();
    rig.disk.faults(|faults| faults.undeletable = Some("segment-"));
    rig.vhost().purge("plain", Actor::OPERATOR).unwrap();
    for id in 0..200 {
        rig.publish("plain", [Letter { id, size: 1000, ..Letter::default() }]);
        rig.engine.store().journal.flush().unwrap();
        assert!(upkeep.step(&rig.engine).is_err() && !rig.engine.store().is_congested());
    }
}

#[test]
fn publishers_that_wait_for_failing_checkpoints_raise_the_alarm_until_one_succeeds() {
    let (rig, mut upkeep) = filled();
    rig.disk.faults(|faults| faults.unwritable = Some("checkpoint"));
    for id in 0..250 {
        rig.publish("plain", [Letter { id, size: 1000, ..Letter::default() }]);
    }
    rig.engine.store().journal.flush().unwrap();
    assert!(upkeep.step(&rig.engine).is_err() && rig.engine.store().is_stuck());
    rig.disk.heal();
    assert!(upkeep.step(&rig.engine).is_ok() && !rig.engine.store().is_stuck());
}

#[test]
fn a_consumer_frees_a_full_disk_on_which_no_checkpoint_fits() {
    let (rig, mut upkeep) = filled();
    rig.page_out();
    rig.compact(&mut upkeep, &mut Compactor::default(), 2);
    rig.publish("dead", [Letter { id: 0, size: 9000, ..Letter::default() }]);
    rig.engine.store().journal.flush().unwrap();
    let before = rig.engine.store().segments.bytes_on_disk();
    rig.disk.faults(|faults| faults.unwritable = Some("segment-"));
    let queue = rig.queue("plain").unwrap();
    while queue.stats().ready > 0 {
        queue.update(|step| step.get(true, Waker::noop(), |_, _| {}));
        rig.maintain_all();
    }
    rig.engine.store().journal.flush().unwrap();
    _ = upkeep.step(&rig.engine);
    let left = rig.engine.store().segments.bytes_on_disk();
    assert!(left < before / 4, "{left} of {before} bytes are left");
}

#[test]
fn letters_that_reach_no_queue_are_kept_up_to_a_tenth_of_the_free_disk_unless_they_must_be() {
    let capped = json!({"x-max-length": 10, "x-dead-letter-exchange": "nowhere"});
    let mut at_least_once = capped.clone();
    (at_least_once["x-queue-type"], at_least_once["x-dead-letter-strategy"]) =
        ("quorum".into(), "at-least-once".into());
    for (arguments, kept) in [(capped, 50..=100), (at_least_once, 990..=990)] {
        let sizes = Sizes { journal_file: 16 << 10, ..Sizes::default() };
        let (rig, mut upkeep) = (Rig::open(&FakeDisk::seeded(0), sizes, START).unwrap(), Upkeep::default());
        rig.provision();
        let queue = rig.declare("capped", arguments);
        for id in 0..1000 {
            rig.publish("capped", [Letter { id, size: 1000, ..Letter::default() }]);
            rig.engine.store().journal.flush().unwrap();
            upkeep.step(&rig.engine).unwrap();
            rig.engine.store().space().measured(1_000_000, 0);
            rig.maintain_all();
        }
        let ready = rig.queue(UNDELIVERABLE).unwrap().stats().ready;
        assert!(kept.contains(&ready), "{ready} are kept");
        assert_eq!((queue.stats().ready, queue.stats().counters.undeliverable_dropped), (10, 990 - ready));
    }
}

#[test]
fn requeueing_to_the_back_waits_for_a_journal_that_has_stalled() {
    let rig = Rig::open(&FakeDisk::seeded(0), SIZES, START).unwrap();
    rig.provision();
    rig.publish("poison", (0..3).map(|id| Letter { id, size: 1000, ..Letter::default() }));
    let (queue, journal) = (rig.queue("poison").unwrap(), &rig.engine.store().journal);
    for _ in 0..1000 {
        let mut held = None;
        queue.update(|step| step.get(false, Waker::noop(), |delivery, _| held = Some(delivery.run)));
        held.into_iter().for_each(|run| {
            queue.update(|step| step.dispose(run, None, Disposition::Requeue(Requeue::Returned)));
        });
        rig.maintain_all();
    }
    assert!(journal.uncommitted_bytes() < SIZES.journal_file, "{}", journal.uncommitted_bytes());
    journal.flush().unwrap();
    rig.engine.clock().advance(100_000);
    rig.maintain_all();
    assert_eq!(rig.ready("poison").len(), 3);
}
