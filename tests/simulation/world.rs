//! One seed's story: clients, background work and faults in random order, with crashes, failovers and audits between.

use fastrand::Rng;
use leveret::clock::Micros;
use leveret::ledger::Pressure;
use leveret::node::{Compactor, Replica, Upkeep};
use leveret::queue::PageOut;
use leveret::store::Sizes;

use crate::clients::Clients;
use crate::disk::FakeDisk;
use crate::follower::Follower;
use crate::model::position;
use crate::rig::{Rig, SIZES, START, open_replica};

const RESTARTS: usize = 6;
/// Longer than any retry wait, or any pause after a disk error.
const SETTLING_TIME: Micros = 1_100_000;
/// The free space at which a small disk raises its alarm.
const DISK_LIMIT: usize = 150_000;

pub struct World {
    random: Rng,
    sizes: Sizes,
    pub rig: Rig,
    upkeep: Upkeep,
    compactor: Compactor,
    follower: Option<Follower>,
    pub clients: Clients,
    /// The size of the disk, if it is small.
    capacity: Option<usize>,
    watermark: u64,
    /// While a sync hangs, so do the journal and checkpoints.
    is_stalled: bool,
    dropped_sync: Option<&'static str>,
}

/// Panics if the store breaks a promise. `dropped_sync` takes one kind of sync away, to show that it then does.
pub fn run(seed: u64, dropped_sync: Option<&'static str>) {
    fastrand::seed(seed);
    let mut random = Rng::with_seed(seed);
    let (block, index_page) = (random.choice([100, 400, 6000]).unwrap(), random.choice([1, 1000, 3000]).unwrap());
    let sizes = Sizes { block, index_page, key_table: random.choice([1, 8, 100]).unwrap(), ..SIZES };
    let rig = Rig::open(&FakeDisk::seeded(seed), sizes, START).unwrap();
    rig.provision();
    let mut world = World {
        follower: Some(Follower::open(FakeDisk::seeded(!seed), sizes, START)),
        clients: Clients::new(random.fork()),
        capacity: (random.u8(0..3) == 0).then(|| DISK_LIMIT + SIZES.reserve as usize + random.usize(86_000..146_000)),
        watermark: random.choice([8_000, u64::MAX, u64::MAX]).unwrap(),
        upkeep: Upkeep::default(),
        compactor: Compactor::default(),
        is_stalled: false,
        random,
        sizes,
        rig,
        dropped_sync,
    };
    world.begin_run();
    for _ in 0..RESTARTS {
        world.live();
        world.restart();
        // Crashes often come in a row, each after next to no work.
        while world.random.u8(0..4) == 0 {
            world.clients.act(&world.rig);
            _ = world.rig.engine.store().journal.flush();
            world.restart();
        }
        if world.random.u8(0..3) > 0 {
            world.audit();
        }
    }
    world.wind_up();
}

impl World {
    fn is_down(&self) -> bool {
        self.rig.disk.is_dead() || self.rig.engine.store().volume.failure().is_some()
    }

    fn set_faults(&mut self, most_calls: u32) {
        let per_mille = self.random.choice([0, 0, 5, 40]).unwrap();
        let calls_to_live = self.random.bool().then(|| self.random.u32(1..most_calls));
        self.rig.disk.faults(|faults| (faults.per_mille, faults.calls_to_live) = (per_mille, calls_to_live));
    }

    fn begin_run(&mut self) {
        (self.upkeep, self.compactor, self.is_stalled) = Default::default();
        self.rig.disk.heal();
        self.capacity = self.rig.disk.limit(self.capacity);
        self.rig.disk.faults(|faults| faults.dropped_sync = self.dropped_sync);
        self.catch_up();
        self.watch();
    }

    fn catch_up(&self) {
        self.follower.iter().for_each(|follower| follower.catch_up(&self.rig));
    }

    /// Measures memory and disk, as the broker's watch does.
    fn watch(&self) {
        let (engine, memory) = (&self.rig.engine, self.rig.engine.memory());
        engine.store().space().measured(self.rig.disk.free(), DISK_LIMIT as u64);
        let pressure = match memory.resident() {
            resident if resident > self.watermark => Pressure::Alarm,
            resident if resident > self.watermark / 2 => Pressure::Paging,
            _ => Pressure::None,
        };
        memory.set_limits(self.watermark, pressure, self.watermark / 4 * 3);
        if pressure != Pressure::None {
            engine.page_out(PageOut::All);
        }
    }

    fn live(&mut self) {
        self.set_faults(500);
        let steps = if self.random.u8(0..4) == 0 { self.random.usize(0..5) } else { self.random.usize(50..250) };
        for _ in 0..steps {
            if self.is_down() {
                return;
            }
            self.step();
        }
        self.rig.check_invariants();
        if self.random.bool() && !self.is_down() {
            self.audit();
        }
    }

    fn step(&mut self) {
        let Self { rig, clients, random, upkeep, compactor, .. } = self;
        let engine = &rig.engine;
        match random.u8(0..130) {
            0..48 => clients.act(rig),
            48..70 => _ = rig.maintain(),
            70..79 => engine
                .clock()
                .advance(random.choice([1, 1000, 15_000, 15_000, 120_000, 2_000_000, 11_000_000]).unwrap()),
            79..82 => engine.page_out(PageOut::All),
            82..86 => _ = compactor.step(engine, || false),
            86..98 => self.follower.iter_mut().for_each(|follower| follower.step(rig, random)),
            98..106 => self.watch(),
            106..109 => self.change_faults(),
            109 => rig.check_invariants(),
            _ if self.is_stalled => _ = engine.store().tidy(false),
            110..120 => _ = engine.store().journal.flush(),
            120..126 => _ = upkeep.step(engine),
            _ => {
                _ = upkeep.checkpoint(engine, || match random.u8(0..8) {
                    0 | 1 => clients.act(rig),
                    2 => _ = rig.maintain(),
                    3 => _ = engine.store().tidy(false),
                    4 => _ = compactor.step(engine, || false),
                    _ => {}
                });
            }
        }
    }

    /// Starts or ends a read error, a stalled sync, or another program's filling of the disk.
    fn change_faults(&mut self) {
        let (disk, [unreadable, stalled, filled]) = (&self.rig.disk, [(); 3].map(|()| self.random.u8(0..4) == 0));
        let capacity = if filled { Some(disk.used()) } else { self.capacity };
        disk.faults(|faults| (faults.segments_unreadable, faults.capacity) = (unreadable, capacity));
        self.is_stalled = stalled;
    }

    fn restart(&mut self) {
        let is_clean = self.random.u8(0..5) == 0 && !self.is_down() && !self.is_stalled && {
            self.clients.disconnect(&self.rig);
            self.rig.engine.finish(&mut self.upkeep).is_ok()
        };
        let promised = self.rig.engine.store().journal.committed().position();
        self.catch_up();
        let now = self.rig.now() + self.random.u64(0..200_000);
        (self.clients.unacked, self.clients.consumers) = Default::default();

        let fails_over = self.random.u8(0..4) == 0;
        let (replica, disk) = match self.follower.take_if(|_| fails_over) {
            Some(follower) => follower.step_forward(now),
            None => (self.recover(now), self.rig.disk.clone()),
        };
        disk.heal();
        let (store, cut) = (replica.store(), replica.store().journal.end());
        assert_eq!(store.volume.damage_found(), 0, "a crash was taken for damage: {:?}", disk.files());
        assert!(cut >= promised, "the journal ends at {cut}, and was committed to {promised}");
        self.clients.model.restart(position(cut), is_clean);
        self.follower.get_or_insert_with(|| Follower::open(disk.copy(self.random.u64(..)), self.sizes, now));
        self.rig = Rig::promote(replica, &disk).unwrap();
        self.begin_run();
        self.rig.check_invariants();
    }

    /// Recovery itself may fail or be cut short, any number of times.
    fn recover(&mut self, now: Micros) -> Replica {
        loop {
            if self.random.u8(0..3) > 0 {
                self.rig.disk.cut_power();
            }
            let is_faulty = self.random.u8(0..3) == 0;
            self.rig.disk.heal();
            if is_faulty {
                self.set_faults(30);
            }
            match open_replica(&self.rig.disk, self.sizes, now) {
                Ok(replica) => return replica,
                Err(error) => {
                    assert!(is_faulty, "recovery failed on a healthy disk: {error}: {:?}", self.rig.disk.files())
                }
            }
        }
    }

    /// One round of all background work, on a disk that has no passing fault.
    fn run_background(&mut self) {
        let engine = &self.rig.engine;
        self.watch();
        engine.clock().advance(SETTLING_TIME - self.rig.now() % 1000);
        while self.rig.maintain() {
            _ = engine.store().journal.flush();
            if engine.store().is_congested() {
                self.catch_up();
                _ = self.upkeep.step(engine);
            }
        }
    }

    /// Lets all background work finish, on a healthy disk with room for it.
    pub fn settle(&mut self) {
        self.is_stalled = false;
        self.rig.disk.heal();
        self.rig.disk.faults(|faults| faults.capacity = None);
        // A retry may end in expiry, and that in a move. Moves pause whenever the journal is congested.
        for round in 0..100 {
            let stats: Vec<_> = self.rig.engine.all_backlogs().iter().map(|queue| queue.stats()).collect();
            let unacknowledged: u64 = stats.iter().map(|stats| stats.unacknowledged).sum();
            let is_busy = stats.iter().any(|stats| stats.departing + stats.unreadable + stats.delayed > 0);
            if round >= 3 && !is_busy && unacknowledged == self.clients.unacked.len() as u64 {
                break;
            }
            self.run_background();
        }
        // While there is room, a broker's upkeep makes up the reserve and the spare journal files, one at a time.
        (0..2).for_each(|_| _ = self.rig.engine.store().tidy(false));
        self.capacity = self.rig.disk.limit(self.capacity);
    }

    /// Consumers alone must be able to end every alarm, however small the disk. Then the space must come back.
    fn wind_up(mut self) {
        for round in 0.. {
            let queues = self.rig.engine.all_backlogs();
            let left = Vec::from_iter(
                queues.iter().map(|queue| (queue.name(), queue.stats())).filter(|(_, stats)| stats.bytes > 0),
            );
            assert!(
                round < 100,
                "{left:?} cannot be drained with {} free: {:?}",
                self.rig.disk.free(),
                self.rig.disk.files()
            );
            if left.is_empty() {
                break;
            }
            while !self.clients.consumers.is_empty() {
                self.clients.cancel_consumer(&self.rig);
            }
            self.clients.drain(&self.rig);
            self.run_background();
            _ = self.rig.engine.store().journal.flush();
            self.catch_up();
            _ = self.upkeep.step(&self.rig.engine);
        }
        for _ in 0..6 {
            self.watch();
            self.rig.engine.clock().advance(4_000_000);
            _ = self.rig.engine.store().journal.flush();
            self.catch_up();
            _ = self.compactor.step(&self.rig.engine, || false);
            _ = self.upkeep.step(&self.rig.engine);
        }
        self.watch();
        let (engine, files) = (&self.rig.engine, self.rig.disk.files());
        assert_eq!((engine.memory().resident(), engine.memory().pressure()), (0, Pressure::None));
        assert!(!engine.store().space().is_low(), "the disk alarm outlasts the messages: {files:?}");
        let in_segments: usize =
            files.iter().filter(|(name, _)| name.starts_with("segment-")).map(|(_, len)| len).sum();
        assert!(in_segments <= 3 * self.sizes.segment as usize / 32, "segments are left: {files:?}");
        self.audit();
    }
}
