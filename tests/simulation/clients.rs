//! What publishers, consumers and operators do in the simulation, each act mirrored in the model.

use std::sync::Arc;
use std::task::Waker;

use fastrand::Rng;
use leveret::clock::NEVER;
use leveret::ledger::Pressure;
use leveret::queue::spec::QueueSpec;
use leveret::queue::{ConsumerId, ConsumerSpec, Delivery, Disposition, Recipient, Requeue, Sender};
use leveret::store::{Envelope, LARGE_BODY, Run};
use leveret::vhost::{Actor, Move, Publisher};

use crate::model::{Copy, Event, KEY_TTL, Model, TRANSIENT, UNCOMMITTED, family, position};
use crate::rig::{Letter, Rig, id_of};

pub const QUEUES: [&str; 13] = [
    "plain",
    "ranked",
    "work",
    "bounded",
    "strict",
    "poison",
    "later",
    "due",
    "dead",
    "leveret.undeliverable",
    "once",
    "once-in-a-while",
    "temporary",
];

/// A delivery that has not been settled.
pub struct Unacked {
    pub queue: &'static str,
    pub id: u32,
    run: Run,
    consumer: Option<ConsumerId>,
}

struct Unheard;

impl Recipient for Unheard {
    fn deliveries_wait(&self) {}
    fn queue_deleted(&self) {}
    fn set_active(&self, _: bool) {}
}

/// Whether publishers must wait, for an alarm or for the store to catch up.
fn is_blocked(rig: &Rig) -> bool {
    let (store, memory) = (rig.engine.store(), rig.engine.memory());
    store.space().is_low() || store.is_congested() || memory.pressure() == Pressure::Alarm
}

pub struct Clients {
    pub random: Rng,
    pub model: Model,
    pub unacked: Vec<Unacked>,
    pub consumers: Vec<(&'static str, ConsumerId)>,
    last_id: u32,
}

impl Clients {
    pub fn new(random: Rng) -> Self {
        Self { random, model: Model::default(), unacked: Vec::new(), consumers: Vec::new(), last_id: 0 }
    }

    pub fn act(&mut self, rig: &Rig) {
        match self.random.u8(0..100) {
            0..45 => self.commit_batch(rig),
            45..70 => {
                let queue = self
                    .random
                    .choice(QUEUES.into_iter().filter(|queue| *queue != "later").collect::<Vec<_>>())
                    .unwrap();
                (0..self.random.u8(1..12)).for_each(|_| self.get(rig, queue));
            }
            70..82 => self.collect(rig),
            82..88 => self.add_or_cancel_consumer(rig),
            88..90 => self.purge(rig),
            90..94 => self.declare_or_delete(rig),
            _ if is_blocked(rig) => {}
            _ => self.move_dead_letters(rig),
        }
    }

    /// Publishes and settles in one batch, as a read or a transaction does.
    fn commit_batch(&mut self, rig: &Rig) {
        let mut publisher = rig.publisher();
        let most = self.random.choice([1, 4, 4, 12, 80]).unwrap();
        let targets: Vec<_> = (0..2)
            .map(|_| {
                self.random
                    .choice([
                        "both",
                        "plain",
                        "ranked",
                        "work",
                        "work",
                        "bounded",
                        "strict",
                        "poison",
                        "later",
                        "once",
                        "once-in-a-while",
                        "temporary",
                    ])
                    .unwrap()
            })
            .collect();
        for _ in 0..self.random.usize(0..=self.unacked.len()) {
            let unacked = self.unacked.swap_remove(self.random.usize(..self.unacked.len()));
            self.stage_settlement(rig, &mut publisher, &unacked);
        }
        let mut staged = Vec::new();
        for _ in 0..if is_blocked(rig) { 0 } else { self.random.usize(0..=most) } {
            let target = targets[self.random.usize(..2)];
            staged.push((self.stage_publish(rig, &mut publisher, target), self.last_id));
        }
        // A key that cannot be read lets a repeat in, which the model could not foresee.
        let receipt = rig.disk.spared(|| publisher.commit());
        for (_, id) in
            staged.into_iter().filter(|(index, _)| index.is_some_and(|index| receipt.refused.contains(&index)))
        {
            self.model.copy("strict", id).events.push((UNCOMMITTED, Event::Rejected));
        }
        self.model.committed(receipt.position);
    }

    fn stage_publish(&mut self, rig: &Rig, publisher: &mut Publisher, target: &'static str) -> Option<u32> {
        self.last_id += 1;
        let (random, now) = (&mut self.random, rig.now());
        let letter = Letter {
            id: self.last_id,
            size: if random.u16(..) < 150 { LARGE_BODY + random.usize(..100) } else { random.usize(4..60) },
            transient: random.u8(0..5) == 0,
            priority: random.choice([0, 1, 2, 9]).unwrap(),
            key: random.u32(0..24),
            ttl_ms: (target == "work" && random.bool()).then(|| random.u64(0..300)),
            delay_ms: (target == "later").then(|| random.u64(1..400)),
            padding: 0,
        };
        let (exchange, queues) = match target {
            "both" => ("amq.fanout", vec!["plain", "ranked"]),
            "later" => ("later", vec![target]),
            "temporary" if !self.model.has_temporary() => ("", vec![]),
            _ => ("", vec![target]),
        };
        let index = letter.stage(publisher, exchange, target, now);
        for queue in queues {
            let is_durable = !letter.transient || ["work", "bounded", "poison", "later"].contains(&queue);
            if self.model.is_repeat(queue, letter.key, is_durable, now) {
                continue;
            }
            let durable_from = if is_durable { UNCOMMITTED } else { TRANSIENT };
            let deadline = letter.ttl_ms.or(letter.delay_ms).map_or(NEVER, |ms| now + ms * 1000);
            let (Letter { size, priority, key, .. }, events) =
                (letter, vec![(UNCOMMITTED, Event::Entered { queue, deadline })]);
            self.model.copies.insert(
                (family(queue), letter.id),
                Copy { size, priority, key, durable_from, events, delivered_from: None, may_be_marked: false },
            );
            if queue == "once-in-a-while" {
                self.model.timed_keys.push((key, durable_from, now + KEY_TTL));
            }
        }
        index
    }

    fn stage_settlement(&mut self, rig: &Rig, publisher: &mut Publisher, unacked: &Unacked) {
        let (how, event) = match (self.random.u8(0..4), unacked.queue) {
            (0 | 1, "work" | "poison") | (0, "bounded") => {
                (Disposition::Requeue(Requeue::Failed), Some(Event::Requeued { at: rig.now() }))
            }
            (2, "work") => (Disposition::Discard, Some(Event::Rejected)),
            (0, _) => (Disposition::Requeue(Requeue::Returned), None),
            _ => (Disposition::Ack, Some(Event::Removed)),
        };
        publisher.batch().settle(&rig.queue(unacked.queue).unwrap(), unacked.run, unacked.consumer, how);
        self.model.copy(unacked.queue, unacked.id).events.extend(event.map(|event| (UNCOMMITTED, event)));
    }

    fn receive(&mut self, rig: &Rig, queue: &'static str, consumer: Option<ConsumerId>, delivery: &Delivery) {
        for (index, (message, redelivered, count)) in delivery.run.indexes().zip(delivery.messages()) {
            let id = id_of(&message);
            assert!(
                !self.unacked.iter().any(|unacked| (family(unacked.queue), unacked.id) == (family(queue), id)),
                "{id} is out twice"
            );
            let copy = self.model.copy(queue, id);
            let was_delivered = copy.delivered_from.filter(|(from, _)| *from == queue);
            assert!(!redelivered || copy.may_be_marked, "{queue} marks as redelivered: {copy:?}");
            assert_eq!(count as usize, copy.check_place(queue, rig.now()), "the delivery count of {copy:?}");
            assert!(redelivered || was_delivered.is_none(), "{queue} does not mark as redelivered: {copy:?}");
            assert!(consumer.is_some() || queue != "work" || rig.now() <= copy.stay().1, "expired: {copy:?}");
            (copy.delivered_from, copy.may_be_marked) =
                (was_delivered.or(Some((queue, position(delivery.after)))), true);
            self.unacked.push(Unacked { queue, id, run: Run::single(delivery.run.block, index), consumer });
        }
    }

    pub fn get(&mut self, rig: &Rig, name: &'static str) {
        if let Some(queue) = rig.queue(name) {
            queue.update(|step| step.get(false, Waker::noop(), |delivery, _| self.receive(rig, name, None, delivery)));
        }
    }

    fn collect(&mut self, rig: &Rig) {
        for (name, id) in self.consumers.clone() {
            rig.queue(name).unwrap().update(|step| {
                step.collect(id, |delivery| {
                    self.receive(rig, name, Some(id), delivery);
                    self.random.u8(0..8) > 0
                })
            });
        }
    }

    fn add_or_cancel_consumer(&mut self, rig: &Rig) {
        if self.consumers.len() > self.random.usize(0..4) {
            return self.cancel_consumer(rig);
        }
        let name = self.random.choice(["plain", "work", "poison", "due"]).unwrap();
        let (prefetch, shared) = (self.random.choice([0, 1, 5]).unwrap(), Arc::default());
        let spec = ConsumerSpec {
            recipient: Arc::new(Unheard),
            no_ack: false,
            exclusive: false,
            priority: 0,
            prefetch,
            shared,
        };
        self.consumers.push((name, rig.queue(name).unwrap().update(|step| step.add_consumer(spec)).unwrap()));
    }

    pub fn cancel_consumer(&mut self, rig: &Rig) {
        let (name, id) = self.consumers.remove(0);
        rig.queue(name).unwrap().update(|step| step.remove_consumer(id));
    }

    fn purge(&mut self, rig: &Rig) {
        let name = self.random.choice(["ranked", "once"]).unwrap();
        let (count, position) = rig.vhost().purge(name, Actor::OPERATOR).unwrap();
        assert_eq!(count as usize, self.remove_all_not_unacked(name), "purged from {name}");
        self.model.committed(position);
    }

    fn remove_all_not_unacked(&mut self, queue: &'static str) -> usize {
        let is_unacked = |id: &u32| self.unacked.iter().any(|unacked| (unacked.queue, unacked.id) == (queue, *id));
        let ids: Vec<_> = self.model.alive(queue).map(|(id, _)| id).filter(|id| !is_unacked(id)).collect();
        ids.iter().for_each(|id| self.model.copy(queue, *id).events.push((UNCOMMITTED, Event::Removed)));
        ids.len()
    }

    fn declare_or_delete(&mut self, rig: &Rig) {
        let (vhost, existed) = (rig.vhost(), self.model.has_temporary());
        let mut editor = vhost.edit().unwrap();
        if existed {
            assert!(editor.delete_queue("temporary", false, false, Actor::OPERATOR).unwrap().is_some());
            self.unacked.retain(|unacked| unacked.queue != "temporary");
            self.remove_all_not_unacked("temporary");
        } else {
            assert!(editor.declare_queue(QueueSpec::new("temporary"), false, Actor::OPERATOR).unwrap().1);
        }
        let declared = editor.finish();
        self.model.committed(declared);
        self.model.temporary.push((position(declared), !existed));
    }

    /// Replays some dead letters to the queue that they died in, or moves them to another.
    fn move_dead_letters(&mut self, rig: &Rig) {
        let name = self.random.choice(["work", "due"]).unwrap();
        let (source, target) = (rig.queue("dead").unwrap(), rig.queue(name).unwrap());
        for page in source.scan().take(3).flatten() {
            let mut staged = Move::default();
            for scanned in page.messages().filter(|_| self.random.bool()) {
                let run = source.update(|step| step.take(scanned.run, &page.opened));
                let envelope = Envelope { hops: 0, ..scanned.message.envelope };
                staged.add(run, &envelope, scanned.message.body, NEVER, [&target].into_iter());
                let copy = self.model.copy(name, id_of(&scanned.message));
                copy.events.push((UNCOMMITTED, Event::Entered { queue: name, deadline: NEVER }));
                copy.delivered_from = None;
                if name == "work" && copy.durable_from == TRANSIENT {
                    // A quorum queue makes every message persistent.
                    copy.durable_from = UNCOMMITTED;
                }
            }
            let (unplaced, receipt) = staged.commit(rig.engine.services(), &source, Sender::Operator);
            assert_eq!(unplaced, []);
            self.model.committed(receipt.position);
        }
    }

    /// Gives back every delivery, as connections do when the broker stops.
    pub fn disconnect(&mut self, rig: &Rig) {
        while !self.consumers.is_empty() {
            self.cancel_consumer(rig);
        }
        for unacked in self.unacked.drain(..) {
            rig.queue(unacked.queue)
                .unwrap()
                .update(|step| step.dispose(unacked.run, None, Disposition::Requeue(Requeue::Interrupted)));
        }
    }

    /// Takes and acknowledges what is ready.
    pub fn drain(&mut self, rig: &Rig) {
        for queue in QUEUES.into_iter().filter(|queue| *queue != "later") {
            for _ in 0..2 * rig.queue(queue).map_or(0, |queue| queue.stats().ready) {
                self.get(rig, queue);
                rig.maintain();
            }
        }
        let mut publisher = rig.publisher();
        for unacked in self.unacked.drain(..) {
            publisher.batch().settle(&rig.queue(unacked.queue).unwrap(), unacked.run, None, Disposition::Ack);
            self.model.copy(unacked.queue, unacked.id).events.push((UNCOMMITTED, Event::Removed));
        }
        self.model.committed(publisher.commit().position);
    }
}
