//! Comparing every queue with the model.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use crate::clients::QUEUES;
use crate::model::{FLOW, family};
use crate::rig::id_of;
use crate::world::World;

impl World {
    pub fn audit(&mut self) {
        while !self.clients.consumers.is_empty() {
            self.clients.cancel_consumer(&self.rig);
        }
        self.check_counts();
        self.settle();
        self.rig.check_invariants();
        let (model, now) = (&mut self.clients.model, self.rig.now());
        assert_eq!(self.rig.queue("temporary").is_some(), model.has_temporary());
        let mut found: BTreeSet<_> = self.clients.unacked.iter().map(|one| (family(one.queue), one.id)).collect();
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
                    order.push((Reverse(if name == "ranked" { copy.priority.min(2) } else { 0 }), id));
                }
            }
            assert_eq!(queue.stats().ready_bytes, ready_bytes, "ready bytes in {name}");
            assert!(FLOW.contains(&name) || name == "poison" || order.is_sorted(), "{name} is out of order: {order:?}");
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

    pub fn check_counts(&self) {
        for group in QUEUES.map(family) {
            let queues =
                QUEUES.into_iter().filter(|name| family(name) == group).filter_map(|name| self.rig.queue(name));
            let counted = queues.map(|queue| queue.stats()).fold((0, 0), |(messages, bytes), stats| {
                (
                    messages + stats.ready + stats.unacknowledged + stats.delayed + stats.departing + stats.unreadable,
                    bytes + stats.bytes,
                )
            });
            let expected =
                self.clients.model.alive(group).fold((0, 0), |(n, bytes), (_, copy)| (n + 1, bytes + copy.size as u64));
            assert_eq!(counted, expected, "messages and bytes in {group}");
        }
    }
}
