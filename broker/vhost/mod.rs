//! A virtual host: exchanges, queues and policies, and the ways in which messages pass between them.

mod batch;
mod dead_letters;
mod editor;
mod maintenance;
mod publisher;
mod stored;
mod tallies;
mod undeliverable;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use foldhash::HashMap;
use parking_lot::{Mutex, RwLock, RwLockReadGuard};
use serde::{Deserialize, Serialize};

pub use self::batch::{Batch, Move, Receipt};
pub use self::editor::{Additions, Editor, import, validate_queue};
pub use self::publisher::{Publish, Publisher, ttl_of};
pub use self::stored::recover;
use crate::access::{Grant, Permission, ResourceKind};
use crate::error::{BrokerError, Resource};
use crate::policy::{Applied, Policies, Policy};
use crate::queue::settings::{QueueSettings, Setting};
pub use crate::queue::spec::UNDELIVERABLE;
use crate::queue::spec::{QueueSpec, QueueType};
use crate::queue::{Counters, Queue, Services, State};
use crate::routing::Router;
use crate::store::{Position, QueueId};

/// What an operator says about a vhost.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct VHostSpec {
    pub name: String,
    pub description: String,
    pub tags: Vec<String>,
    /// Absent to follow the broker's configuration.
    pub default_queue_type: Option<QueueType>,
    pub max_connections: Option<u64>,
    pub max_queues: Option<u64>,
    #[serde(default)]
    pub protected_from_deletion: bool,
}

impl VHostSpec {
    /// Refuses a new queue called `name` if `router` already has as many as are allowed.
    pub fn check_queue_limit<Q>(&self, router: &Router<Q>, name: &str) -> Result<(), BrokerError> {
        let counted = router.queues().len() - usize::from(router.queue(UNDELIVERABLE).is_some());
        match self.max_queues.filter(|most| counted as u64 >= *most && name != UNDELIVERABLE) {
            Some(limit) => Err(BrokerError::QueueLimit { queue: Resource::queue(name, &self.name), limit }),
            None => Ok(()),
        }
    }
}

/// What all vhosts share.
pub struct Shared {
    pub services: Arc<Services>,
    pub default_queue_type: QueueType,
    /// The counts of queues that have been deleted, so that the broker's totals never fall.
    pub retired: Mutex<Counters>,
    pub queue_churn: Mutex<QueueChurn>,
}

/// Since the broker started.
#[derive(Clone, Copy, Default)]
pub struct QueueChurn {
    /// Whether or not the queue existed.
    pub declared: u64,
    pub created: u64,
    pub deleted: u64,
}

pub struct Topology {
    pub spec: VHostSpec,
    pub router: Router<Arc<Queue>>,
    /// Replaced whole by each change, so that patterns can be matched against a copy with the lock released.
    pub policies: Arc<Policies>,
    /// What the policies came to for each queue and exchange that any of them matches, by name.
    queue_policies: HashMap<Box<str>, Applied>,
    exchange_policies: HashMap<Box<str>, Arc<Policy>>,
    /// Deleted queues that have dead letters still to send.
    draining: BTreeMap<QueueId, Arc<Queue>>,
    deleted: bool,
}

/// Who asks for something. An operator has no grant to check, and is not locked out of exclusive queues.
#[derive(Clone, Copy)]
pub struct Actor<'a> {
    pub grant: Option<&'a Grant>,
    pub connection: Option<u64>,
}

impl Actor<'_> {
    pub const OPERATOR: Self = Self { grant: None, connection: None };

    pub fn may(&self, permission: Permission, kind: ResourceKind, name: &str) -> Result<(), BrokerError> {
        self.grant.map_or(Ok(()), |grant| grant.check(permission, kind, name))
    }

    fn may_use(&self, queue: &Queue) -> Result<(), BrokerError> {
        let locked_out = self.grant.is_some() && queue.owner.is_some() && queue.owner != self.connection;
        if locked_out { Err(BrokerError::Locked(Resource::queue(queue.name(), &queue.vhost))) } else { Ok(()) }
    }
}

pub struct VHost {
    pub name: Arc<str>,
    shared: Arc<Shared>,
    topology: RwLock<Topology>,
    /// Moves with each change to the topology, which voids cached routes.
    version: AtomicU64,
    /// The journal position after the last durable change to the topology.
    defined_at: Mutex<Option<Position>>,
}

impl VHost {
    /// An empty vhost, not yet stored.
    pub fn new(spec: VHostSpec, shared: Arc<Shared>) -> Arc<Self> {
        let name: Arc<str> = spec.name.as_str().into();
        let (router, (policies, queue_policies, exchange_policies, draining)) =
            (Router::new(&*name), Default::default());
        let topology = Topology { spec, router, policies, queue_policies, exchange_policies, draining, deleted: false };
        Arc::new(Self { name, shared, topology: topology.into(), version: 0.into(), defined_at: None.into() })
    }

    /// Hold it briefly: declarations wait meanwhile, and publishers behind them. Never take it under a queue's lock.
    pub fn topology(&self) -> RwLockReadGuard<'_, Topology> {
        self.topology.read()
    }

    #[inline]
    fn version(&self) -> u64 {
        self.version.load(Ordering::Acquire)
    }

    /// What must be committed before anyone is told that a durable thing exists, even if it was made by another.
    pub fn defined_at(&self) -> Option<Position> {
        *self.defined_at.lock()
    }

    pub fn services(&self) -> &Services {
        &self.shared.services
    }

    pub fn queue(&self, name: &str, actor: Actor) -> Result<Arc<Queue>, BrokerError> {
        self.topology().queue(name, actor).cloned()
    }

    /// A queue that `actor` may take messages from.
    pub fn readable_queue(&self, name: &str, actor: Actor) -> Result<Arc<Queue>, BrokerError> {
        actor.may(Permission::Read, ResourceKind::Queue, name)?;
        self.queue(name, actor)
    }

    /// Returns how many messages were dropped, and the position to wait for before saying so.
    pub fn purge(&self, name: &str, actor: Actor) -> Result<(u64, Option<Position>), BrokerError> {
        self.drop_messages(name, actor, State::purge)
    }

    /// As [`VHost::purge`], for the messages that are set aside as unreadable.
    pub fn drop_unreadable(&self, name: &str, actor: Actor) -> Result<(u64, Option<Position>), BrokerError> {
        self.drop_messages(name, actor, State::drop_unreadable)
    }

    fn drop_messages(
        &self,
        name: &str,
        actor: Actor,
        drop: fn(&mut State) -> u64,
    ) -> Result<(u64, Option<Position>), BrokerError> {
        let queue = self.readable_queue(name, actor)?;
        let dropped = queue.update(|step| drop(step));
        // Settlements made just before are part of what "empty" means.
        Ok((dropped, queue.is_stored().then(|| self.services().store.journal.end())))
    }

    /// Every queue, and the holder of every delayed exchange.
    pub fn all_queues(&self) -> Vec<Arc<Queue>> {
        self.topology().all_queues().cloned().collect()
    }

    /// Those, and the deleted queues that are draining: all that hold messages.
    pub fn all_backlogs(&self) -> Vec<Arc<Queue>> {
        let topology = self.topology();
        topology.all_queues().chain(topology.draining.values()).cloned().collect()
    }
}

impl Topology {
    fn queue(&self, name: &str, actor: Actor) -> Result<&Arc<Queue>, BrokerError> {
        let queue = self.router.queue(name).ok_or_else(|| Resource::queue(name, &self.spec.name).not_found())?;
        actor.may_use(queue).map(|()| queue)
    }

    pub fn all_queues(&self) -> impl Iterator<Item = &Arc<Queue>> {
        self.router.queues().chain(self.router.exchanges().filter_map(|exchange| exchange.holder()))
    }

    pub fn policies_of(&self, queue: &QueueSpec) -> Applied {
        self.queue_policies.get(&*queue.name).cloned().unwrap_or_default()
    }

    pub fn policy_of_exchange(&self, name: &str) -> Option<Arc<Policy>> {
        self.exchange_policies.get(name).cloned()
    }

    /// A queue's settings, worked out without taking its lock.
    pub fn settings_of(&self, queue: &QueueSpec) -> QueueSettings {
        self.policies_of(queue).settings(queue)
    }

    /// Each of a queue's settings with its source.
    pub fn explain(&self, queue: &QueueSpec) -> Vec<Setting> {
        self.policies_of(queue).explain(queue)
    }
}
