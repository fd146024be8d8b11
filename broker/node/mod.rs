//! The running broker apart from its listeners: the store, the vhosts, the users and the clients.

mod background;
pub mod clients;
mod compactor;
mod engine;
mod replica;
mod upkeep;

use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

pub use self::background::Background;
use self::clients::Clients;
pub use self::compactor::Compactor;
pub use self::engine::Engine;
pub use self::replica::Replica;
pub use self::upkeep::{Backlogs, Upkeep};
use crate::access::Access;
use crate::clock::Clock;
use crate::config::Config;
use crate::ledger::Use;
use crate::login::Logins;
use crate::resources::Resources;
use crate::store::disk::Folder;
use crate::store::{OpenError, Sizes};

/// How long a stop waits for connections to hand back their messages.
const CLOSING_TIME: Duration = Duration::from_secs(5);

pub struct Node {
    pub config: Config,
    /// The configuration's, until an operator sets another.
    pub cluster_name: Mutex<String>,
    pub access: Access,
    pub logins: Logins,
    pub clients: Clients,
    pub resources: Resources,
    pub started: Instant,
    engine: Engine,
    stopping: AtomicBool,
}

impl Deref for Node {
    type Target = Engine;

    #[inline]
    fn deref(&self) -> &Engine {
        &self.engine
    }
}

impl Node {
    /// Locks the data folder and recovers from it. Nothing is written or timed until [`Background::start`].
    pub fn open(config: Config) -> Result<Arc<Self>, OpenError> {
        let folder = Arc::new(Folder::lock(&config.data_dir)?);
        let engine = Engine::open(folder, Sizes::default(), Clock::system, config.default_queue_type)?;
        Self::around(engine, config)
    }

    /// A node whose engine may have any disk and clock.
    pub fn around(engine: Engine, config: Config) -> Result<Arc<Self>, OpenError> {
        Ok(Arc::new(Self {
            access: Access::new(config.loopback_users.clone()),
            logins: Logins::new(&config.logins).map_err(std::io::Error::other)?,
            cluster_name: config.cluster_name.clone().into(),
            clients: Clients::default(),
            resources: Resources::new(&config, engine.services().clone())?,
            started: Instant::now(),
            config,
            engine,
            stopping: false.into(),
        }))
    }

    /// How large each of a connection's buffers may grow. With many connections they shrink, so that together they
    /// cannot hold up the memory alarm, which only they could then clear.
    #[inline]
    pub fn buffer_allowance(&self) -> usize {
        const BUFFERS_EACH: u64 = 3;
        let budget = self.memory().share(Use::ConnectionBuffers);
        (budget / (BUFFERS_EACH * self.clients.count().max(1))).clamp(4 << 10, 256 << 10) as usize
    }

    pub fn is_stopping(&self) -> bool {
        self.stopping.load(Relaxed)
    }

    /// The first half of a clean stop: closes every AMQP connection. [`Background::stop`] is the second.
    pub async fn close_clients(&self) {
        self.stopping.store(true, Relaxed);
        for client in self.clients.all() {
            client.close("broker forced connection closure with reason 'shutdown'");
        }
        _ = tokio::time::timeout(CLOSING_TIME, self.clients.all_gone()).await;
    }
}
