//! A whole backlog that waits for retries, so that its delivery states are on disk.

use std::collections::BTreeMap;
use std::task::Waker;

use fastrand::Rng;
use leveret::clock::{Micros, NEVER};
use leveret::node::{Compactor, Upkeep};
use leveret::queue::{Disposition, Fetched, PageOut, Requeue};
use leveret::store::{Run, Sizes};
use leveret::vhost::Actor;
use serde_json::json;

use crate::disk::FakeDisk;
use crate::rig::{Letter, Rig, SIZES, START, id_of};

const MESSAGES: u32 = 200;
/// Long enough for blocks that only wait to go into index pages.
const WAIT: Micros = 50_000_000;

/// What must be true of one message.
struct Expected {
    letter: Letter,
    expires: Micros,
    count: u32,
    ready_at: Micros,
}

struct Outage {
    random: Rng,
    rig: Rig,
    upkeep: Upkeep,
    compactor: Compactor,
    messages: BTreeMap<u32, Expected>,
    held: Vec<(u32, Run)>,
}

impl Outage {
    fn begin(seed: u64) -> Self {
        let (disk, mut random) = (FakeDisk::seeded(seed), Rng::with_seed(seed));
        let rig = Rig::open(&disk, Sizes { block: random.choice([400, 6000]).unwrap(), ..SIZES }, START).unwrap();
        rig.provision();
        rig.declare("jobs", json!({"x-delayed-retry-type": "all", "x-delayed-retry-min": WAIT / 1000}));
        let (mut publisher, mut messages) = (rig.publisher(), BTreeMap::new());
        for id in 0..MESSAGES {
            let ttl_ms = (seed % 2 == 1 && random.u8(0..4) == 0).then(|| random.u64(1..300) * 1000 + 1);
            let transient = seed % 3 == 1 && random.u8(0..4) == 0;
            let letter = Letter { id, size: random.usize(4..60), ttl_ms, transient, ..Letter::default() };
            letter.stage(&mut publisher, "", "jobs", START);
            let expires = ttl_ms.map_or(NEVER, |ms| START + ms * 1000);
            messages.insert(id, Expected { letter, expires, count: 0, ready_at: 0 });
        }
        publisher.commit();
        Self { random, rig, upkeep: Upkeep::default(), compactor: Compactor::default(), messages, held: Vec::new() }
    }

    fn take(&mut self, most: u32) {
        let (queue, now) = (self.rig.queue("jobs").unwrap(), self.rig.now());
        let wanted = self.held.len() + most as usize;
        while self.held.len() < wanted {
            let fetched = queue.update(|step| {
                step.get(false, Waker::noop(), |delivery, _| {
                    let (message, _, count) = delivery.messages().next().unwrap();
                    let expected = &self.messages[&id_of(&message)];
                    assert!((expected.ready_at..=expected.expires).contains(&now) && count == expected.count);
                    self.held.push((id_of(&message), delivery.run));
                })
            });
            match fetched {
                Fetched::Delivered => {}
                Fetched::Loading => assert!(self.rig.maintain()),
                Fetched::Empty => return,
            }
        }
    }

    fn give_back(&mut self, acks_in_ten: u8) {
        let queue = self.rig.queue("jobs").unwrap();
        for (id, run) in self.held.drain(..) {
            if self.random.u8(0..10) < acks_in_ten {
                queue.update(|step| step.dispose(run, None, Disposition::Ack));
                self.messages.remove(&id);
            } else {
                queue.update(|step| step.dispose(run, None, Disposition::Requeue(Requeue::Failed)));
                let expected = self.messages.get_mut(&id).unwrap();
                (expected.count, expected.ready_at) = (expected.count + 1, self.rig.now() + WAIT);
            }
        }
    }

    fn crash(&mut self) {
        self.rig.crash();
        (self.upkeep, self.compactor, self.held) = Default::default();
        self.messages.retain(|_, expected| !expected.letter.transient);
    }

    fn audit(&mut self) {
        self.rig.maintain_all();
        self.rig.check_invariants();
        let now = self.rig.now();
        let is_held = |id: &u32| self.held.iter().any(|(held, _)| held == id);
        let queued = self.messages.iter().filter(|(id, expected)| !is_held(id) && expected.expires > now);
        let (ready, waiting): (Vec<_>, Vec<_>) = queued.partition(|(_, expected)| expected.ready_at <= now);
        assert_eq!(self.rig.ready("jobs"), Vec::from_iter(ready.iter().map(|(id, _)| **id)));
        let stats = self.rig.queue("jobs").unwrap().stats();
        let ready_bytes = ready.iter().map(|(_, expected)| expected.letter.size as u64).sum();
        assert_eq!((stats.delayed, stats.ready_bytes), (waiting.len() as u64, ready_bytes));
        assert_eq!(self.rig.engine.store().volume.damage_found(), 0);
    }

    fn step(&mut self) {
        match self.random.u8(0..100) {
            0..20 => {
                let most = self.random.choice([3, 40, MESSAGES]).unwrap();
                self.take(most);
            }
            20..40 => self.give_back(1),
            40..55 => self.rig.engine.clock().advance(self.random.u64(1..30) * 1_000_000),
            55..65 => self.rig.page_out(),
            65..70 => _ = self.upkeep.step(&self.rig.engine).unwrap(),
            70..75 => self.compactor.step(&self.rig.engine, || false).unwrap(),
            75..83 => self.upkeep.checkpoint(&self.rig.engine, || _ = self.rig.maintain()).unwrap(),
            83..90 => self.crash(),
            90 => {
                self.rig.vhost().purge("jobs", Actor::OPERATOR).unwrap();
                self.messages.retain(|id, _| self.held.iter().any(|(held, _)| held == id));
            }
            _ => self.audit(),
        }
    }
}

#[test]
fn waits_and_counts_hold_through_paging_compaction_and_crashes() {
    for seed in crate::seeds() {
        let run = || {
            let mut outage = Outage::begin(seed);
            (0..120).for_each(|_| outage.step());
            outage.audit();
        };
        assert!(std::panic::catch_unwind(run).is_ok(), "seed {seed}");
    }
}

#[test]
fn a_backlog_of_retries_keeps_its_waits_on_disk() {
    let mut outage = Outage::begin(0);
    outage.take(MESSAGES);
    outage.give_back(0);
    outage.rig.page_out();
    outage.rig.checkpoint(&mut outage.upkeep);
    for _ in 0..2 {
        let stats = outage.rig.queue("jobs").unwrap().stats();
        assert!(
            (stats.delayed, stats.memory_bytes) == (MESSAGES.into(), 0) && stats.index_bytes < 2 * SIZES.index_page
        );
        outage.crash();
    }
    outage.rig.engine.clock().advance(WAIT);
    outage.audit();
}

#[test]
fn an_operator_may_take_from_a_block_that_has_grown_and_left_memory_since_it_was_read() {
    let rig = Rig::open(&FakeDisk::seeded(0), Sizes { block: 6000, ..SIZES }, START).unwrap();
    rig.provision();
    let (queue, mut publisher) = (rig.queue("work").unwrap(), rig.publisher());
    let mut publish = |id, ttl_ms| {
        Letter { id, size: 10, ttl_ms, ..Letter::default() }.stage(&mut publisher, "", "work", START);
        publisher.commit();
    };
    publish(0, None);
    let page = queue.scan().next().unwrap().unwrap();
    publish(1, Some(5));
    queue.update(|step| step.ask_to_page_out(PageOut::All));
    queue.page_out().unwrap();
    queue.update(|step| step.take(page.messages().next().unwrap().run, &page.opened));
    rig.engine.clock().advance(10_000);
    rig.maintain_all();
    assert_eq!((rig.ready("dead"), queue.stats().bytes), (vec![1], 10));
}
