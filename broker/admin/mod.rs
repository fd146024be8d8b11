//! Every operator action, written once. gRPC and HTTP are adapters over [`Admin`].
//!
//! A change is logged in one line, and its future completes only once the store has synced it. Dropping the future
//! leaves the change made or not made, never half made. Listings are plain functions that wait for no queue.

mod access_changes;
mod check;
mod clients;
mod dead_letters;
pub mod definitions;
mod error;
mod fetch;
mod inspect;
pub mod lenient;
mod limits;
mod messages;
mod moving;
mod node;
mod parameters;
mod permissions;
mod plugins;
mod policies;
mod policy_warnings;
mod rows;
mod stored;
mod subscription;
mod topology;
mod users;
mod vhost_defaults;
mod vhosts;
mod wiring;

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::{Semaphore, watch};

pub use self::check::Finding;
pub use self::clients::ClientFilter;
pub use self::dead_letters::{DeadLetterGroup, death_reason};
pub use self::error::{AdminError, ErrorKind, Result};
pub use self::inspect::Pages;
pub use self::limits::Limits;
pub use self::messages::{Message, Outgoing, Published};
pub use self::moving::{MoveOrder, MoveProgress, Moving};
pub use self::node::{Listener, Phase, Place, Setup, Status};
use self::plugins::EnabledPlugins;
pub use self::policies::PolicySet;
pub use self::rows::{
    Activity, ChannelRow, ClientState, ConnectionRow, ConsumerRow, Counted, ExchangeRow, InVhost, QueueRow, Scope,
    Totals, VhostRow,
};
pub use self::subscription::{Deliveries, Subscription};
pub use self::topology::with_queue_type;
pub use self::users::Password;
pub use self::wiring::{Wire, WireKind};
use crate::access::Grant;
use crate::login::Identity;
use crate::node::Node;
use crate::store::{Definition, Edits, OpenError, Position};
use crate::vhost::{Actor, VHost};

/// How many blocks of messages may be read for operators at once.
const SCAN_STEPS: usize = 4;

/// A handle on the broker for one caller. Cloning it is cheap.
#[derive(Clone)]
pub struct Admin {
    node: Arc<Node>,
    shared: Arc<Shared>,
    caller: Caller,
}

struct Shared {
    setup: Setup,
    phase: watch::Sender<Phase>,
    /// Held across each change to users, permissions, vhosts or policies, so that memory and journal see one order.
    changing: Arc<tokio::sync::Mutex<()>>,
    global_parameters: Mutex<BTreeMap<String, serde_json::Value>>,
    enabled_plugins: Mutex<EnabledPlugins>,
    scan_steps: Arc<Semaphore>,
}

/// Who acts. Which tag an action needs is the adapter's to check.
#[derive(Clone)]
pub enum Caller {
    /// Whoever can open the control socket, or the broker itself.
    Owner,
    /// Acts like the owner, and is named in the log.
    Administrator(Arc<str>),
    /// Acts on queues, exchanges and messages only within this user's permissions.
    User(Identity),
}

/// A vhost as one caller may use it.
struct Entered {
    vhost: Arc<VHost>,
    grant: Option<Arc<Grant>>,
}

impl Entered {
    fn actor(&self) -> Actor<'_> {
        Actor { grant: self.grant.as_deref(), connection: None }
    }
}

impl Admin {
    /// Loads the stored users, or gives a new data folder its first. Call it before anything else changes the store.
    pub fn open(node: Arc<Node>, setup: Setup) -> Result<Self, OpenError> {
        let global_parameters = stored::restore(&node)?.into();
        let enabled_plugins = Mutex::new(node.store().definitions()?.pop().unwrap_or_default());
        let (phase, changing) = Default::default();
        let shared = Shared {
            setup,
            phase,
            changing,
            global_parameters,
            enabled_plugins,
            scan_steps: Semaphore::new(SCAN_STEPS).into(),
        };
        let admin = Self { node, shared: Arc::new(shared), caller: Caller::Owner };
        admin.apply_cluster_name();
        Ok(admin)
    }

    pub fn acting_as(&self, caller: Caller) -> Self {
        Self { caller, ..self.clone() }
    }

    /// For starting and stopping the broker. The adapters read [rows] instead.
    pub fn node(&self) -> &Arc<Node> {
        &self.node
    }

    fn vhost(&self, name: &str) -> Result<Arc<VHost>> {
        self.node.vhost(name).ok_or_else(|| ErrorKind::NoSuchVhost.error(format!("no vhost '{name}'")))
    }

    /// The vhost named, or else all of them.
    fn vhosts(&self, only: Option<&str>) -> Result<Vec<Arc<VHost>>> {
        only.map_or_else(|| Ok(self.node.vhosts()), |name| Ok(vec![self.vhost(name)?]))
    }

    fn enter(&self, name: &str) -> Result<Entered> {
        let vhost = self.vhost(name)?;
        let Caller::User(identity) = &self.caller else { return Ok(Entered { vhost, grant: None }) };
        let user = &identity.user.name;
        match identity.grant(&self.node.access, name) {
            None => Err(ErrorKind::Forbidden.error(format!("access to vhost '{name}' refused for user '{user}'"))),
            grant => Ok(Entered { vhost, grant }),
        }
    }

    fn log(&self, change: impl Display) {
        match &self.caller {
            Caller::Owner => tracing::info!("{change}"),
            Caller::Administrator(user) => tracing::info!(by = %user, "{change}"),
            Caller::User(identity) => tracing::info!(by = %identity.user.name, "{change}"),
        }
    }

    fn store(&self, definition: &impl Definition) {
        let mut edits = Edits::default();
        edits.put(definition);
        self.node.store().define(edits);
    }

    /// Waits until the journal is committed up to `position`.
    async fn committed(&self, position: Option<Position>) -> Result<()> {
        let Some(position) = position else { return Ok(()) };
        let store = self.node.store();
        tokio::select! {
            biased;
            () = store.journal.wait_committed(position) => Ok(()),
            cause = store.volume.failed() => Err(ErrorKind::Unavailable.error(format!("the store has failed: {cause}"))),
        }
    }

    /// Waits until every change made so far is on disk.
    pub async fn all_committed(&self) -> Result<()> {
        self.committed(Some(self.node.store().journal.end())).await
    }

    /// Runs `work`, which reads the disk or is long, where it holds up no connection.
    pub async fn off_thread<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let admin = self.clone();
        tokio::task::spawn_blocking(move || work(&admin)).await.map_err(|_| error::stopping())?
    }

    /// As [`Admin::off_thread`], once `line` has a place. The place is kept until the work ends, even if nobody waits.
    pub async fn in_turn<T: Send + 'static>(
        &self,
        line: &Arc<Semaphore>,
        work: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let turn = line.clone().acquire_owned().await;
        self.off_thread(move |admin| {
            let _turn = turn;
            work(admin)
        })
        .await
    }

    /// Deals with one block of a scan. Scans take turns, so a long one holds up no other, and can be abandoned.
    async fn scan_step<T: Send + 'static>(&self, step: impl FnOnce(&Self) -> Result<T> + Send + 'static) -> Result<T> {
        self.in_turn(&self.shared.scan_steps, step).await
    }
}
