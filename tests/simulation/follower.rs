//! A second, passive store that is fed the leader's journal, and pages, checkpoints and crashes on its own.

use fastrand::Rng;
use leveret::clock::Micros;
use leveret::node::{Backlogs, Compactor, Replica, Upkeep};
use leveret::store::Sizes;

use crate::disk::FakeDisk;
use crate::rig::{Rig, open_replica};

pub struct Follower {
    disk: FakeDisk,
    replica: Replica,
    upkeep: Upkeep,
    compactor: Compactor,
}

/// Gives `replica` the leader's committed records that it lacks.
fn feed(replica: &Replica, leader: &Rig) {
    let (journal, own) = (&leader.engine.store().journal, &replica.store().journal);
    leader
        .disk
        .spared(|| journal.read_from(own.end(), |position, payload| replica.receive(position, payload)))
        .unwrap();
    journal.keep_from(own.committed().position());
}

impl Follower {
    /// `disk` is empty, or a copy of the leader's.
    pub fn open(disk: FakeDisk, sizes: Sizes, now: Micros) -> Self {
        let replica = open_replica(&disk, sizes, now).unwrap();
        assert_eq!(replica.store().volume.damage_found(), 0, "a follower took a crash for damage");
        Self { disk, replica, upkeep: Upkeep::default(), compactor: Compactor::default() }
    }

    /// Has all that the leader has committed, on disk.
    pub fn catch_up(&self, leader: &Rig) {
        feed(&self.replica, leader);
        self.replica.store().journal.flush().unwrap();
        feed(&self.replica, leader);
    }

    pub fn step(&mut self, leader: &Rig, random: &mut Rng) {
        let Self { replica, upkeep, compactor, .. } = self;
        replica.services().clock.resume_from(leader.now());
        match random.u8(0..20) {
            0..7 => feed(replica, leader),
            7..11 => self.catch_up(leader),
            11..13 => {
                replica.page_out().unwrap();
                assert_eq!(replica.memory(), 0);
            }
            13..15 => _ = upkeep.step(replica).unwrap(),
            15..17 => compactor.step(replica, || false).unwrap(),
            17..19 => {
                let between_steps = || {
                    if random.u8(0..6) == 0 {
                        feed(replica, leader);
                    }
                };
                upkeep.checkpoint(replica, between_steps).unwrap();
            }
            _ => {
                self.disk.cut_power();
                *self = Self::open(self.disk.clone(), self.replica.store().sizes, leader.now());
            }
        }
    }

    /// Returns the replica as it stands, with its disk.
    pub fn step_forward(self, now: Micros) -> (Replica, FakeDisk) {
        self.replica.services().clock.resume_from(now);
        (self.replica, self.disk)
    }
}
