//! Files that were whole when synced, and are not any more.

use leveret::node::{Compactor, Upkeep};
use leveret::store::disk::Disk;
use leveret::store::{OpenError, Sizes};
use leveret::vhost::Actor;
use serde_json::json;

use crate::disk::FakeDisk;
use crate::rig::{Letter, Rig, SIZES, START};

const MESSAGES: u32 = 120;
const ROOMY: Sizes = Sizes { block: 8 << 10, ..SIZES };

/// A disk whose queue has half its messages in segments, and the rest in the journal, one to a record.
fn half_checkpointed() -> FakeDisk {
    let disk = FakeDisk::seeded(0);
    let rig = Rig::open(&disk, ROOMY, START).unwrap();
    rig.provision();
    let mut publisher = rig.publisher();
    for id in 0..MESSAGES {
        Letter { id, size: 400, ..Letter::default() }.stage(&mut publisher, "", "plain", START);
        publisher.commit();
        rig.engine.store().journal.flush().unwrap();
        if id + 1 == MESSAGES / 2 {
            rig.checkpoint(&mut Upkeep::default());
        }
    }
    disk
}

#[test]
fn a_changed_byte_anywhere_costs_at_most_its_block_and_is_never_delivered() {
    for seed in 0..300 {
        let (disk, mut random) = (half_checkpointed(), fastrand::Rng::with_seed(seed));
        let (name, len) = random.choice(disk.files()).unwrap();
        // Headers and directories are small, and matter most.
        let offset = random.usize(..if seed % 2 == 0 { len } else { len.min(100) });
        disk.tamper(&name, |bytes| bytes[offset] ^= 1 << random.u8(0..8));

        let rig = Rig::open(&disk, ROOMY, START).unwrap();
        let served = rig.ready("plain");
        let context = format!("seed {seed}: {name} at {offset}");
        assert!(served.is_sorted_by(|a, b| a < b) && served.len() >= MESSAGES as usize - 20, "{context}: {served:?}");
        assert_eq!(rig.queue("plain").unwrap().stats().ready, served.len() as u64, "{context}");
        // Nothing vouches for the very last record, so damage to it cannot be told from a torn write.
        let unreadable = rig.queue("plain").unwrap().stats().unreadable as usize;
        if name.starts_with("segment-") {
            assert_eq!(served.len() + unreadable, MESSAGES as usize, "{context}");
        } else if (0..MESSAGES - 1).any(|id| !served.contains(&id)) {
            assert!(disk.files().iter().any(|(kept, _)| kept.starts_with(&format!("damaged-{name}"))), "{context}");
        }
    }
}

#[test]
fn a_missing_segment_is_set_aside_until_it_is_put_back() {
    let disk = half_checkpointed();
    disk.rename("segment-0", "elsewhere").unwrap();
    let mut rig = Rig::open(&disk, ROOMY, START).unwrap();
    let served = rig.ready("plain");
    assert_eq!(served, (served[0]..MESSAGES).collect::<Vec<_>>());
    assert!((1..=20).contains(&served[0]) && rig.engine.store().volume.damage_found() > 0);

    rig.compact(&mut Upkeep::default(), &mut Compactor::default(), 3);
    rig.checkpoint(&mut Upkeep::default());
    rig.crash();
    assert_eq!(rig.ready("plain"), served);
    disk.rename("elsewhere", "segment-0").unwrap();
    rig.engine.clock().advance(2_000_000);
    rig.maintain_all();
    assert_eq!(rig.ready("plain"), Vec::from_iter(0..MESSAGES));
}

#[test]
fn an_operator_drops_only_blocks_that_have_nothing_readable_left() {
    let disk = half_checkpointed();
    disk.remove("segment-0").unwrap();
    let mut rig = Rig::open(&disk, ROOMY, START).unwrap();
    let served = rig.ready("plain");
    assert_eq!(rig.queue("plain").unwrap().update(|step| step.drop_unreadable()), u64::from(served[0]));
    rig.crash();
    assert_eq!((rig.ready("plain"), rig.queue("plain").unwrap().stats().unreadable), (served, 0));
}

#[test]
fn looking_at_a_queue_during_read_errors_changes_nothing() {
    let disk = half_checkpointed();
    let rig = Rig::open(&disk, ROOMY, START).unwrap();
    let (queue, end) = (rig.queue("plain").unwrap(), rig.engine.store().journal.end());
    disk.faults(|faults| faults.segments_unreadable = true);
    for _ in 0..100 {
        assert!(queue.scan().next().unwrap().is_err());
        rig.engine.clock().advance(1_000_000);
    }
    disk.heal();
    assert_eq!((rig.ready("plain"), rig.engine.store().journal.end()), (Vec::from_iter(0..MESSAGES), end));
}

/// A queue whose messages have all expired on disk, with a bad sector under the body of one.
fn expired_over_a_bad_sector(size: usize) -> Rig {
    let rig = Rig::open(&FakeDisk::seeded(0), Sizes { block: 20 * size, ..Sizes::default() }, START).unwrap();
    rig.provision();
    let arguments = json!({"x-message-ttl": 1000, "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead"});
    rig.declare("expiring", arguments);
    rig.publish("expiring", (0..MESSAGES).map(|id| Letter { id, size, ..Letter::default() }));
    rig.page_out();
    rig.disk.faults(|faults| faults.bad_sector = 30u32.to_le_bytes().repeat(4).try_into().ok());
    rig.engine.clock().advance(2_000_000);
    rig
}

fn work_for(rig: &Rig, seconds: u64) {
    for _ in 0..seconds {
        rig.maintain_all();
        rig.engine.store().journal.flush().unwrap();
        rig.engine.clock().advance(1_000_000);
    }
}

#[test]
fn a_bad_sector_holds_up_only_its_own_dead_letters() {
    let rig = expired_over_a_bad_sector(400);
    work_for(&rig, 15);
    let [unreadable, moved] =
        [rig.queue("expiring").unwrap().stats().unreadable, rig.queue("dead").unwrap().stats().ready];
    assert!((1..=20).contains(&unreadable) && unreadable + moved == u64::from(MESSAGES), "{unreadable}, {moved}");
    rig.disk.heal();
    work_for(&rig, 40);
    assert_eq!(rig.ready("dead").len(), MESSAGES as usize);
}

#[test]
fn a_deleted_queue_that_cannot_be_read_waits_until_the_disk_is_needed() {
    let rig = expired_over_a_bad_sector(20_000);
    rig.vhost().edit().unwrap().delete_queue("expiring", false, false, Actor::OPERATOR).unwrap();
    let is_kept = || rig.engine.all_backlogs().iter().any(|queue| queue.name() == "expiring");
    work_for(&rig, 15);
    assert!(is_kept());
    rig.engine.store().space().measured(1 << 30, 2 << 30);
    work_for(&rig, 2);
    assert!(!is_kept());
}

#[test]
fn a_lost_checkpoint_stops_the_start_rather_than_serving_an_empty_broker() {
    let disk = half_checkpointed();
    disk.tamper("checkpoint", |bytes| bytes.fill(0));
    assert!(matches!(Rig::open(&disk, ROOMY, START), Err(OpenError::CheckpointLost)));
}

#[test]
fn files_of_a_newer_format_are_refused_and_left_alone() {
    for (name, second_copy) in [("checkpoint", None), ("journal-0", Some(2048))] {
        let disk = half_checkpointed();
        disk.tamper(name, |bytes| {
            [0, second_copy.unwrap_or(bytes.len() / 2)].into_iter().for_each(|copy| bytes[copy + 8] = 99)
        });
        let before = disk.files();
        assert!(
            matches!(Rig::open(&disk, ROOMY, START), Err(OpenError::NewerFormat { file, version: 99 }) if file == name)
        );
        assert_eq!(disk.files(), before);
    }
}
