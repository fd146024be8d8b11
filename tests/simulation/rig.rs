//! The production engine on a fake disk, with a topology that uses every feature which touches the store.

use std::sync::Arc;

use leveret::clock::{Clock, Micros};
use leveret::node::{Compactor, Engine, Replica, Upkeep};
use leveret::queue::spec::{QueueSpec, QueueType};
use leveret::queue::{PageOut, Queue};
use leveret::routing::{Binding, Destination, ExchangeKind, ExchangeSpec};
use leveret::store::{Body, Edits, Message, OpenError, Sizes};
use leveret::vhost::{Actor, Publish, Publisher, VHost, VHostSpec};
use leveret::wire::{Properties, Table, TableRef};
use serde_json::json;

use crate::disk::FakeDisk;
use crate::model::{DELIVERY_LIMIT, KEY_TTL, RETRY_WAIT};

pub const START: Micros = 1_700_000_000_000_000;

/// So small that a few hundred messages fill, reuse and compact files.
pub const SIZES: Sizes = Sizes {
    journal_file: 16 << 10,
    segment: 8 << 10,
    block: 400,
    checkpoint_interval: 24 << 10,
    index_page: 1000,
    key_table: 8,
    reserve: 16 << 10,
};

pub struct Rig {
    pub engine: Engine,
    pub disk: FakeDisk,
}

pub fn open_replica(disk: &FakeDisk, sizes: Sizes, now: Micros) -> Result<Replica, OpenError> {
    Replica::open(Arc::new(disk.clone()), sizes, |_| Clock::manual(now))
}

impl Rig {
    pub fn open(disk: &FakeDisk, sizes: Sizes, now: Micros) -> Result<Self, OpenError> {
        Self::promote(open_replica(disk, sizes, now)?, disk)
    }

    pub fn promote(replica: Replica, disk: &FakeDisk) -> Result<Self, OpenError> {
        Engine::promote(replica, QueueType::Classic).map(|engine| Self { engine, disk: disk.clone() })
    }

    /// Stores the topology.
    pub fn provision(&self) {
        let (vhost, _) =
            self.engine.add_vhost(VHostSpec { name: "/".into(), ..VHostSpec::default() }, Vec::new(), Edits::default());
        let mut editor = vhost.edit().unwrap();
        let queues = json!({
            "plain": {},
            "ranked": {"x-max-priority": 2, "x-queue-mode": "lazy"},
            "work": {
                "x-queue-type": "quorum", "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead",
                "x-delivery-limit": DELIVERY_LIMIT, "x-delayed-retry-type": "all", "x-delayed-retry-min": RETRY_WAIT / 1000,
            },
            "bounded": {
                "x-queue-type": "quorum", "x-max-length": 5, "x-dead-letter-exchange": "nowhere",
                "x-dead-letter-strategy": "at-least-once", "x-delivery-limit": 1000,
            },
            "strict": {
                "x-max-length": 3, "x-overflow": "reject-publish-dlx", "x-dead-letter-exchange": "",
                "x-dead-letter-routing-key": "dead",
            },
            "poison": {"x-queue-type": "quorum", "x-delivery-limit": -1},
            "dead": {},
            "due": {},
            "once": {"x-message-deduplication": true, "x-deduplication-key": "message-id"},
            "once-in-a-while": {"x-message-deduplication": true, "x-deduplication-key": "message-id", "x-cache-ttl": KEY_TTL / 1000},
        });
        for (name, arguments) in queues.as_object().unwrap() {
            let spec = QueueSpec { arguments: Table::from_json(arguments).unwrap(), ..QueueSpec::new(name) };
            editor.declare_queue(spec, false, Actor::OPERATOR).unwrap();
        }
        let arguments = Table::from_iter([("x-delayed-type", "fanout")]);
        editor
            .declare_exchange(
                ExchangeSpec { arguments, ..ExchangeSpec::new("later", ExchangeKind::Delayed) },
                Actor::OPERATOR,
            )
            .unwrap();
        for (source, queue) in [("amq.fanout", "plain"), ("amq.fanout", "ranked"), ("later", "due")] {
            let destination = Destination::Queue(queue.into());
            editor
                .bind(
                    Binding { source: source.into(), destination, key: String::new(), arguments: Table::new() },
                    Actor::OPERATOR,
                )
                .unwrap();
        }
        editor.finish();
        self.engine.store().journal.flush().unwrap();
    }

    pub fn now(&self) -> Micros {
        self.engine.clock().now()
    }

    pub fn vhost(&self) -> Arc<VHost> {
        self.engine.vhost("/").expect("the vhost was synced")
    }

    /// A queue, or a delayed exchange's holder.
    pub fn queue(&self, name: &str) -> Option<Arc<Queue>> {
        self.vhost().all_queues().into_iter().find(|queue| queue.name() == name)
    }

    pub fn publisher(&self) -> Publisher {
        Publisher::new(self.vhost(), None, false)
    }

    /// Lets one background worker take a turn. Returns whether there was anything to do.
    pub fn maintain(&self) -> bool {
        self.engine.services().scheduler.poll(self.now()).map(|queue| self.engine.maintain(&queue)).is_some()
    }

    /// Lets the workers do all that is due.
    pub fn maintain_all(&self) {
        while self.maintain() {}
    }

    /// Takes every message out of memory.
    pub fn page_out(&self) {
        // A block that was just read is spared once.
        for _ in 0..2 {
            self.engine.page_out(PageOut::All);
            self.maintain_all();
        }
    }

    /// One full checkpoint, or an increment if `upkeep` has taken the last.
    pub fn checkpoint(&self, upkeep: &mut Upkeep) {
        upkeep.checkpoint(&self.engine, || {}).unwrap();
    }

    /// Lets merging and compaction run for `surveys` rounds, with the checkpoints and deletions that follow.
    pub fn compact(&self, upkeep: &mut Upkeep, compactor: &mut Compactor, surveys: usize) {
        for _ in 0..surveys {
            self.engine.clock().advance(2_000_000);
            compactor.step(&self.engine, || false).unwrap();
            self.engine.store().journal.flush().unwrap();
            (0..2).for_each(|_| _ = upkeep.step(&self.engine).unwrap());
        }
    }

    pub fn declare(&self, name: &str, arguments: serde_json::Value) -> Arc<Queue> {
        let spec = QueueSpec { arguments: Table::from_json(&arguments).unwrap(), ..QueueSpec::new(name) };
        self.vhost().edit().unwrap().declare_queue(spec, false, Actor::OPERATOR).unwrap().0
    }

    /// Publishes letters to one queue in one batch.
    pub fn publish(&self, queue: &str, letters: impl IntoIterator<Item = Letter>) {
        let mut publisher = self.publisher();
        letters.into_iter().for_each(|letter| _ = letter.stage(&mut publisher, "", queue, self.now()));
        publisher.commit();
    }

    /// Cuts the power once the journal is on disk, and starts again.
    pub fn crash(&mut self) {
        self.engine.store().journal.flush().unwrap();
        self.disk.cut_power();
        *self = Self::open(&self.disk, self.engine.store().sizes, self.now()).unwrap();
    }

    /// Panics if any queue's counts have drifted from its messages.
    pub fn check_invariants(&self) {
        for queue in self.engine.all_backlogs() {
            queue.read(|state| state.check()).unwrap_or_else(|problem| panic!("in {}, {problem}", queue.name()));
        }
    }

    /// The ids of a queue's ready messages, each checked to be whole.
    pub fn ready(&self, name: &str) -> Vec<u32> {
        let pages: Vec<_> = self.queue(name).unwrap().scan().map(Result::unwrap).collect();
        pages.iter().flat_map(|page| page.messages()).map(|scanned| id_of(&scanned.message)).collect()
    }
}

#[derive(Clone, Copy, Default)]
pub struct Letter {
    pub id: u32,
    /// At least 4.
    pub size: usize,
    pub transient: bool,
    pub priority: u8,
    pub key: u32,
    pub ttl_ms: Option<u64>,
    pub delay_ms: Option<u64>,
    /// The length of two properties that mean nothing, up to 255.
    pub padding: usize,
}

impl Letter {
    /// Returns its index in the batch.
    pub fn stage(&self, publisher: &mut Publisher, exchange: &str, routing_key: &str, now: Micros) -> Option<u32> {
        let headers = Table::from_iter(self.delay_ms.map(|ms| ("x-delay", ms as i64))).to_bytes();
        let (expiration, message_id) = (self.ttl_ms.map(|ms| ms.to_string()), self.key.to_le_bytes());
        let properties = &Properties {
            headers: Some(TableRef::trusted(&headers)),
            delivery_mode: Some(if self.transient { 1 } else { 2 }),
            priority: Some(self.priority),
            expiration: expiration.as_deref().map(str::as_bytes),
            message_id: Some(&message_id),
            app_id: (self.padding > 0).then_some(&[b'.'; 255][..self.padding]),
            correlation_id: (self.padding > 0).then_some(&[b'.'; 255][..self.padding]),
            ..Properties::EMPTY
        };
        let mut encoded = Vec::new();
        properties.write(&mut encoded);
        let (exchange, routing_key, body) = (exchange.as_bytes(), routing_key.as_bytes(), body_of(self.id, self.size));
        let message = Publish { exchange, routing_key, properties, encoded: &encoded, body: Body::Borrowed(&body) };
        publisher.stage(&message, now).unwrap()
    }
}

fn body_of(id: u32, size: usize) -> Vec<u8> {
    let mut body = id.to_le_bytes().repeat(size.div_ceil(4));
    body.truncate(size);
    body
}

/// A message's id, after checking that its body is whole.
pub fn id_of(message: &Message) -> u32 {
    let body = message.body.bytes();
    let id = u32::from_le_bytes(*body.first_chunk().unwrap());
    assert!(body == body_of(id, body.len()), "message {id} was delivered damaged");
    id
}
