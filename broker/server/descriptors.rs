//! Sharing out file descriptors, so that no crowd of clients can stop a file from opening or close another port.

use std::sync::Arc;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::sync::Semaphore;

/// One permit for each connection that may be open. What is left is for the store and the control socket.
pub struct Slots {
    pub control: Arc<Semaphore>,
    pub http: Arc<Semaphore>,
    pub amqp: Arc<Semaphore>,
}

impl Slots {
    /// Raises the process's limit as far as it may go, and divides it.
    pub fn claim() -> Self {
        let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
        // Where that is refused, the limit in force is the one to live within.
        _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
        let all = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX).min(u32::MAX.into()) as usize;
        let (kept, web) = ((all / 4).clamp(48, 8192), (all / 16).min(1024));
        let [control, http, amqp] = [web, web, all.saturating_sub(kept + 2 * web)].map(Semaphore::new).map(Arc::new);
        Self { control, http, amqp }
    }
}
