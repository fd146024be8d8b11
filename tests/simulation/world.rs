//! One seed's story: clients, background work and faults in random order, with crashes and audits between.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use fastrand::Rng;
use leveret::clock::Micros;
use leveret::node::Upkeep;
use leveret::store::{Position, Sizes};

use crate::clients::{Clients, QUEUES};
use crate::disk::FakeDisk;
use crate::model::{FLOW, family};
use crate::rig::{Rig, SIZES, START, id_of};

const RESTARTS: usize = 6;
/// Longer than any retry wait, or any pause after a disk error.
const SETTLING_TIME: Micros = 1_100_000;

struct World {
    random: Rng,
    disk: FakeDisk,
    sizes: Sizes,
    rig: Rig,
    upkeep: Upkeep,
    clients: Clients,
}

/// Panics if the store breaks a promise. `dropped_sync` takes one kind of sync away, to show that it then does.
pub fn run(seed: u64, dropped_sync: Option<&'static str>) {
    fastrand::seed(seed);
    let (mut random, disk) = (Rng::with_seed(seed), FakeDisk::seeded(seed));
    let (block, marks) = (random.choice([100, 400, 6000]).unwrap(), random.choice([0, 0, 10]).unwrap());
    let sizes = Sizes { block, marks, ..SIZES };
    let rig = Rig::open(&disk, sizes, START).unwrap();
    rig.provision();
    disk.faults(|faults| faults.dropped_sync = dropped_sync);
    let mut world = World { clients: Clients::new(random.fork()), random, disk, sizes, rig, upkeep: Upkeep::default() };
    for _ in 0..RESTARTS {
        world.live();
        world = world.restart();
        if world.random.u8(0..3) > 0 {
            world.audit();
        }
    }
    world.wind_up();
}

impl World {
    fn is_down(&self) -> bool {
        self.disk.is_dead() || self.rig.engine.store().volume.failure().is_some()
    }

    fn set_faults(&mut self, most_calls: u32) {
        let per_mille = self.random.choice([0, 0, 5, 40]).unwrap();
        let calls_to_live = self.random.bool().then(|| self.random.u32(1..most_calls));
        self.disk.faults(|faults| (faults.per_mille, faults.calls_to_live) = (per_mille, calls_to_live));
    }

    fn heal(&self) {
        self.disk.faults(|faults| (faults.per_mille, faults.calls_to_live) = (0, None));
    }

    fn live(&mut self) {
        self.set_faults(400);
        let steps = if self.random.u8(0..4) == 0 { self.random.usize(0..5) } else { self.random.usize(50..200) };
        for _ in 0..steps {
            if self.is_down() {
                return;
            }
            self.step();
        }
        if self.random.bool() && !self.is_down() {
            self.audit();
        }
    }

    fn step(&mut self) {
        let Self { rig, clients, random, upkeep, .. } = self;
        let engine = &rig.engine;
        match random.u8(0..100) {
            0..48 => clients.act(rig),
            48..68 => _ = rig.tend(),
            68..78 => _ = engine.store().journal.flush(),
            78..87 => engine.clock().advance(random.choice([1, 1000, 15_000, 15_000, 120_000, 2_000_000]).unwrap()),
            87..93 => _ = upkeep.step(engine),
            93..95 => engine.squeeze(),
            95..97 => engine.store().volume.measured(1 << 40, 0),
            _ => {
                _ = upkeep.checkpoint(engine, || match random.u8(0..6) {
                    0 | 1 => clients.act(rig),
                    2 => _ = rig.tend(),
                    3 => _ = engine.store().tidy(false),
                    _ => {}
                });
            }
        }
    }

    fn restart(mut self) -> Self {
        let mut promised: Position = 0;
        if self.random.u8(0..5) == 0 && !self.is_down() {
            self.clients.disconnect(&self.rig);
            if self.upkeep.finish(&self.rig.engine).is_ok() {
                promised = self.rig.engine.store().journal.end();
            }
        }
        promised = promised.max(self.rig.engine.store().journal.synced());
        let now = self.rig.now() + self.random.u64(0..200_000);
        self.upkeep = Upkeep::default();
        (self.clients.held, self.clients.consumers) = Default::default();
        // Recovery itself may fail or be cut short, any number of times.
        loop {
            if self.random.u8(0..3) > 0 {
                self.disk.cut_power();
            }
            let faulty = self.random.u8(0..3) == 0;
            if faulty {
                self.set_faults(30)
            } else {
                self.heal()
            }
            match Rig::open(&self.disk, self.sizes, now) {
                Ok(rig) => break self.rig = rig,
                Err(error) => assert!(faulty, "recovery failed on a healthy disk: {error}"),
            }
        }
        self.heal();
        let store = self.rig.engine.store();
        assert_eq!(store.volume.damage_found(), 0, "a crash was taken for damage: {:?}", self.disk.files());
        assert!(
            store.journal.end() >= promised,
            "the journal ends at {}, and was synced to {promised}",
            store.journal.end()
        );
        self.clients.model.restart(store.journal.end());
        self
    }

    /// Lets all background work finish on a healthy disk.
    fn settle(&mut self) {
        self.heal();
        let engine = &self.rig.engine;
        engine.store().volume.measured(1 << 40, 0);
        // A retry may end in expiry, and that in a move. Moves pause whenever the journal is congested.
        let is_moving = || engine.all_backlogs().iter().any(|queue| queue.stats().departing > 0);
        for _ in (0..100).take_while(|round| *round < 3 || is_moving()) {
            engine.clock().advance(SETTLING_TIME - self.rig.now() % 1000);
            while self.rig.tend() {
                engine.store().journal.flush().unwrap();
                if engine.store().is_congested() {
                    self.upkeep.step(engine).unwrap();
                }
            }
        }
    }

    /// Compares every queue with the model.
    fn audit(&mut self) {
        while !self.clients.consumers.is_empty() {
            self.clients.cancel_consumer(&self.rig);
        }
        self.check_counts();
        self.settle();
        let (model, now) = (&mut self.clients.model, self.rig.now());
        assert_eq!(self.rig.queue("temporary").is_some(), model.has_temporary());
        let mut found: BTreeSet<_> = self.clients.held.iter().map(|held| (family(held.queue), held.id)).collect();
        for (name, queue) in QUEUES.into_iter().filter_map(|name| Some((name, self.rig.queue(name)?))) {
            let (mut order, mut ready_bytes) = (Vec::new(), 0);
            for page in queue.scan().map(Result::unwrap) {
                for scanned in page.messages() {
                    let id = id_of(&scanned.message);
                    let copy = model.copy(name, id);
                    copy.check_place(name, now);
                    assert!(found.insert((family(name), id)), "{id} is in two places");
                    assert!(scanned.deadline > now, "{name} has kept {id} past its deadline");
                    assert_eq!(scanned.message.body.bytes().len(), copy.size);
                    ready_bytes += copy.size as u64;
                    order.push((Reverse(if name == "ranked" { copy.priority } else { 0 }), id));
                }
            }
            assert_eq!(queue.stats().ready_bytes, ready_bytes, "ready bytes in {name}");
            assert!(FLOW.contains(&name) || order.is_sorted(), "{name} is out of order: {order:?}");
        }
        let lost: Vec<_> = model.copies.iter().filter(|(key, copy)| copy.is_alive() && !found.contains(key)).collect();
        let stats = || {
            self.rig
                .engine
                .all_backlogs()
                .iter()
                .map(|queue| (queue.name().to_owned(), queue.stats()))
                .collect::<Vec<_>>()
        };
        assert!(lost.is_empty(), "at {now}, with {:?}, these are lost: {lost:?}", stats());
        assert_eq!(self.rig.engine.store().volume.damage_found(), 0, "a crash was taken for damage");
    }

    fn check_counts(&self) {
        for group in QUEUES.map(family) {
            let queues =
                QUEUES.into_iter().filter(|name| family(name) == group).filter_map(|name| self.rig.queue(name));
            let counted = queues.map(|queue| queue.stats()).fold((0, 0), |(messages, bytes), stats| {
                (messages + stats.ready + stats.unacknowledged + stats.delayed + stats.departing, bytes + stats.bytes)
            });
            let expected =
                self.clients.model.alive(group).fold((0, 0), |(n, bytes), (_, copy)| (n + 1, bytes + copy.size as u64));
            assert_eq!(counted, expected, "messages and bytes in {group}");
        }
    }

    /// Once all is settled, the space must come back.
    fn wind_up(mut self) {
        self.audit();
        self.clients.drain(&self.rig);
        self.check_counts();
        let engine = &self.rig.engine;
        assert_eq!(engine.services().memory.resident(), 0);
        self.upkeep.checkpoint(engine, || {}).unwrap();
        for _ in 0..3 {
            self.upkeep.step(engine).unwrap();
            engine.clock().advance(4_000_000);
        }
        let files = self.disk.files();
        let total =
            |prefix| files.iter().filter(|(name, _)| name.starts_with(prefix)).map(|(_, len)| len).sum::<usize>();
        assert!(total("segment-") <= 2 * self.sizes.segment as usize / 32, "segments are left: {files:?}");
    }
}
