//! A queue that is deleted while some of its dead letters have yet to be sent.

use std::task::Waker;

use leveret::access::Pattern;
use leveret::node::Upkeep;
use leveret::policy::{ApplyTo, Policy, PolicyKind};
use leveret::queue::spec::QueueSpec;
use leveret::queue::{Disposition, PageOut, Requeue};
use leveret::vhost::Actor;
use leveret::wire::Table;
use serde_json::json;

use crate::disk::FakeDisk;
use crate::rig::{Letter, Rig, SIZES, START};

const MESSAGES: u32 = 300;
const MAX_LENGTH: u32 = 250;

/// Deletes a queue before any worker has had a turn, and returns the ids that must still reach `dead`, in order.
fn delete_with_pending_dead_letters(rig: &Rig, size: usize, random: &mut fastrand::Rng) -> Vec<u32> {
    let definition = json!({"dead-letter-exchange": "", "dead-letter-routing-key": "dead"});
    let policy = Policy {
        name: "doom".into(),
        kind: PolicyKind::User,
        pattern: Pattern::new("^doomed$").unwrap(),
        apply_to: ApplyTo::Queues,
        priority: 0,
        legacy: false,
        definition: Table::from_json(&definition).unwrap(),
    };
    let spec = QueueSpec {
        arguments: Table::from_iter([("x-max-length", i64::from(MAX_LENGTH))]),
        ..QueueSpec::new("doomed")
    };
    let vhost = rig.vhost();
    vhost.edit().unwrap().set_policy(policy);
    let (queue, _) = vhost.edit().unwrap().declare_queue(spec.clone(), false, Actor::OPERATOR).unwrap();

    // Either a length limit or deadlines are at work: after a crash, one changes what the other takes.
    let overflows = random.bool();
    let (count, overflow) = if overflows { (MESSAGES, MESSAGES - MAX_LENGTH) } else { (MAX_LENGTH, 0) };
    let mut pending: Vec<_> = (0..overflow).collect();
    let mut publisher = rig.publisher();
    for id in 0..count {
        let ttl_ms = random.choice([None, Some(10), Some(30)]).unwrap().filter(|_| !overflows && id >= 5);
        pending.extend((ttl_ms == Some(10)).then_some(id));
        Letter { id, size, ttl_ms, ..Letter::default() }.stage(&mut publisher, "", "doomed", rig.now());
    }
    publisher.commit();
    for id in 0..if overflows { 0 } else { random.u32(0..5) } {
        let mut run = None;
        queue.update(|step| step.get(false, Waker::noop(), |delivery, _| run = Some(delivery.run)));
        queue.update(|step| step.dispose(run.unwrap(), None, Disposition::Discard));
        pending.push(id);
    }
    // Held at the deletion, and given back after it.
    let mut held = None;
    if overflows {
        queue.update(|step| step.get(false, Waker::noop(), |delivery, _| held = Some(delivery.run)));
        Letter { id: count, size, ..Letter::default() }.stage(&mut publisher, "", "doomed", rig.now());
        publisher.commit();
    }
    if random.bool() {
        queue.update(|step| step.ask_to_page_out(PageOut::All));
        queue.page_out().unwrap();
    }
    rig.engine.clock().advance(20_000);

    let mut editor = vhost.edit().unwrap();
    editor.delete_queue("doomed", false, false, Actor::OPERATOR).unwrap();
    assert!(editor.declare_queue(spec, false, Actor::OPERATOR).unwrap().1, "the name is free at once");
    editor.clear_policy(PolicyKind::User, "doom");
    editor.finish();
    held.into_iter()
        .for_each(|run| queue.update(|step| step.dispose(run, None, Disposition::Requeue(Requeue::Failed))));
    rig.engine.store().journal.flush().unwrap();
    pending.sort_unstable();
    pending
}

fn finish_work(rig: &Rig) {
    for _ in 0..3 {
        rig.engine.clock().advance(1_000_000);
        while rig.maintain() {
            rig.checkpoint(&mut Upkeep::default());
        }
    }
}

fn sorted(mut ids: Vec<u32>) -> Vec<u32> {
    ids.sort_unstable();
    ids
}

#[test]
fn a_deleted_queue_sends_each_pending_dead_letter_once_and_no_other() {
    for seed in 0..200 {
        let (disk, mut random) = (FakeDisk::seeded(seed), fastrand::Rng::with_seed(seed));
        let mut rig = Rig::open(&disk, SIZES, START).unwrap();
        rig.provision();
        let backlogs = rig.engine.all_backlogs().len() + 1;
        let pending = delete_with_pending_dead_letters(&rig, 40, &mut random);
        for _ in 0..random.u8(0..8) {
            rig.engine.clock().advance(random.u64(0..40_000));
            match random.u8(0..4) {
                0 => _ = rig.maintain(),
                1 => _ = rig.engine.store().journal.flush().unwrap(),
                2 => Upkeep::default().checkpoint(&rig.engine, || _ = rig.maintain()).unwrap(),
                _ => {
                    disk.cut_power();
                    rig = Rig::open(&disk, SIZES, rig.now()).unwrap();
                }
            }
        }
        finish_work(&rig);
        assert_eq!((sorted(rig.ready("dead")), rig.ready("doomed")), (pending, vec![]), "seed {seed}");
        assert_eq!(rig.engine.all_backlogs().len(), backlogs, "seed {seed}");
        rig.engine.store().journal.flush().unwrap();
        let restarted = Rig::open(&disk, SIZES, rig.now()).unwrap();
        assert_eq!(restarted.engine.all_backlogs().len(), backlogs, "seed {seed}");
    }
}

#[test]
fn on_a_full_disk_a_large_deleted_queue_goes_at_once_and_a_small_one_waits() {
    for (seed, size) in (0..8).zip([40, 8000].into_iter().cycle()) {
        let rig = Rig::open(&FakeDisk::seeded(seed), SIZES, START).unwrap();
        rig.provision();
        let pending = delete_with_pending_dead_letters(&rig, size, &mut fastrand::Rng::with_seed(seed));
        rig.engine.store().space().measured(0, 1 << 30);
        rig.maintain_all();
        rig.engine.store().journal.flush().unwrap();
        rig.engine.store().tidy(true).unwrap();
        let taken = rig.engine.store().segments.bytes_on_disk() + rig.engine.services().memory.resident();
        assert!(taken < 100_000, "seed {seed}: {taken} bytes are kept");

        rig.engine.store().space().measured(1 << 40, 0);
        finish_work(&rig);
        assert_eq!(sorted(rig.ready("dead")), if size == 40 { pending } else { Vec::new() }, "seed {seed}");
    }
}
