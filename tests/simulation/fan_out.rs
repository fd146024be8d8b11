//! Fan-outs so wide that a copy for each queue would be more than memory could take.

use std::collections::HashSet;

use leveret::node::{Compactor, Upkeep};
use leveret::queue::spec::QueueSpec;
use leveret::routing::{Binding, Destination};
use leveret::store::Sizes;
use leveret::vhost::Actor;
use leveret::wire::Table;

use crate::disk::FakeDisk;
use crate::rig::{Letter, Rig, START};

const QUEUES: usize = 500;
const SIZE: usize = 30_000;

fn names() -> impl Iterator<Item = String> {
    (0..QUEUES).map(|n| format!("wide-{n}"))
}

fn bound_to(disk: &FakeDisk, exchange: &str) -> Rig {
    let rig = Rig::open(disk, Sizes { journal_file: 1 << 20, ..Sizes::default() }, START).unwrap();
    rig.provision();
    let vhost = rig.vhost();
    let mut editor = vhost.edit().unwrap();
    for name in names() {
        editor.declare_queue(QueueSpec::new(&name), false, Actor::OPERATOR).unwrap();
        let (source, destination) = (exchange.into(), Destination::Queue(name));
        editor
            .bind(Binding { source, destination, key: String::new(), arguments: Table::new() }, Actor::OPERATOR)
            .unwrap();
    }
    editor.finish();
    rig
}

fn copies_in_memory(rig: &Rig, id: usize) -> usize {
    let address = |name: String| {
        let pages: Vec<_> = rig.queue(&name).unwrap().scan().map(Result::unwrap).collect();
        pages.iter().flat_map(|page| page.messages()).nth(id).unwrap().message.body.bytes().as_ptr()
    };
    names().map(address).collect::<HashSet<_>>().len()
}

#[test]
fn queues_share_a_message_that_fans_out_widely_and_do_again_after_a_crash() {
    let disk = FakeDisk::seeded(0);
    let mut rig = bound_to(&disk, "amq.direct");
    let mut publisher = rig.publisher();
    for (id, size) in (0..).zip([10, SIZE, 10]) {
        Letter { id, size, ..Letter::default() }.stage(&mut publisher, "amq.direct", "", START);
        publisher.commit();
    }
    rig.engine.store().journal.flush().unwrap();
    for checkpoint in [false, true] {
        assert_eq!(copies_in_memory(&rig, 1), 1);
        if checkpoint {
            rig.checkpoint(&mut Upkeep::default());
        }
        disk.cut_power();
        rig = Rig::open(&disk, rig.engine.store().sizes, START).unwrap();
        assert!(names().all(|name| rig.ready(&name) == [0, 1, 2]));
    }
}

#[test]
fn a_move_that_fans_out_widely_stops_at_the_memory_ceiling_and_keeps_its_order() {
    const MESSAGES: u32 = 200;
    let rig = bound_to(&FakeDisk::seeded(0), "later");
    let mut publisher = rig.publisher();
    for id in 0..MESSAGES {
        Letter { id, size: 200, delay_ms: Some(1), ..Letter::default() }.stage(&mut publisher, "later", "", START);
    }
    publisher.commit();
    let memory = &rig.engine.services().memory;
    memory.set_limits(u64::MAX, memory.pressure(), 1 << 20);
    rig.engine.clock().advance(2000);
    rig.maintain_all();
    assert!((1..MESSAGES as usize / 4).contains(&rig.ready("wide-0").len()));

    memory.set_limits(u64::MAX, memory.pressure(), u64::MAX);
    while rig.queue("later").unwrap().stats().departing > 0 {
        rig.checkpoint(&mut Upkeep::default());
        rig.engine.clock().advance(100_000);
        rig.maintain_all();
    }
    assert!(names().all(|name| rig.ready(&name).into_iter().eq(0..MESSAGES)));
}

#[test]
fn what_fans_out_is_stored_once_and_outlives_the_queues_that_settle_it_first() {
    for size in [SIZE, 200_000] {
        let mut rig = bound_to(&FakeDisk::seeded(0), "amq.direct");
        let mut publisher = rig.publisher();
        Letter { id: 7, size, ..Letter::default() }.stage(&mut publisher, "amq.direct", "", START);
        publisher.commit();
        let (mut upkeep, mut compactor) = (Upkeep::default(), Compactor::default());
        rig.checkpoint(&mut upkeep);
        assert!(rig.engine.store().segments.bytes_on_disk() < 2 * size as u64);

        names().skip(1).for_each(|name| _ = rig.vhost().purge(&name, Actor::OPERATOR).unwrap());
        rig.compact(&mut upkeep, &mut compactor, 3);
        rig.crash();
        assert_eq!((rig.ready("wide-0"), rig.ready("wide-1")), (vec![7], vec![]));
    }
}
