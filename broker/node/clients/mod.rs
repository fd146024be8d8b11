//! The open AMQP connections as the rest of the broker sees them: the list of them, and what they hold together.

mod client;

use std::collections::{BTreeMap, HashMap};
use std::hash::Hash;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::{Mutex, RwLock};
use tokio::sync::Notify;

pub use self::client::{ChannelInfo, Client, ConsumerInfo, ConsumerKey, Ends, Profile, Signal, Usage};
use crate::error::BrokerError;
use crate::ledger::Ledger;
use crate::store::Records;

/// Direct replies are at most once: those that would pile up beyond this behind a slow reader are dropped.
const MOST_REPLY_BYTES: u64 = 64 << 20;

/// The connection and channel that wait for a direct reply.
pub type Asker = (Arc<Client>, u16);

/// The most connections that may be open, where there is a limit.
pub struct ConnectionLimits {
    pub node: Option<u64>,
    pub vhost: Option<u64>,
    pub user: Option<u64>,
}

#[derive(Default)]
struct Registry {
    by_id: BTreeMap<u64, Arc<Client>>,
    last_id: u64,
    /// The broker is under maintenance.
    is_refusing: bool,
    /// That of the connections which have closed, so that the broker's totals never fall.
    retired: Usage,
    per_vhost: HashMap<Arc<str>, u64>,
    /// Each user's connections, and their channels.
    per_user: HashMap<String, (u64, Arc<AtomicU64>)>,
}

#[derive(Default)]
pub struct Clients {
    registry: Mutex<Registry>,
    count: AtomicU64,
    emptied: Notify,
    /// The channel behind each direct reply-to address.
    reply_addresses: RwLock<HashMap<Box<[u8]>, Asker>>,
}

impl Clients {
    pub fn add(
        &self,
        profile: Profile,
        limits: &ConnectionLimits,
        ledger: &Ledger,
    ) -> Result<Arc<Client>, BrokerError> {
        let registry = &mut *self.registry.lock();
        if registry.is_refusing {
            return Err(BrokerError::UnderMaintenance);
        }
        let in_vhost = registry.per_vhost.entry(profile.vhost.clone()).or_default();
        let (of_user, user_channels) = registry.per_user.entry(profile.user.clone()).or_default();
        let counts = [
            ("node", registry.by_id.len() as u64, limits.node),
            ("vhost", *in_vhost, limits.vhost),
            ("user", *of_user, limits.user),
        ];
        if let Some((scope, _, Some(limit))) =
            counts.into_iter().find(|(_, count, limit)| limit.is_some_and(|most| *count >= most))
        {
            let (vhost, user) = (profile.vhost.to_string(), profile.user);
            return Err(BrokerError::ConnectionLimit { vhost, user, scope, limit });
        }
        (*in_vhost, *of_user, registry.last_id) = (*in_vhost + 1, *of_user + 1, registry.last_id + 1);
        let client =
            Arc::new(Client::new(registry.last_id, profile, user_channels.clone(), ledger.direct_replies.share()));
        registry.by_id.insert(client.id, client.clone());
        self.recount(registry);
        Ok(client)
    }

    /// Once this has set it, no connection joins those that [`Clients::all`] lists.
    pub fn set_refusing(&self, is_refusing: bool) {
        self.registry.lock().is_refusing = is_refusing;
    }

    pub fn is_refusing(&self) -> bool {
        self.registry.lock().is_refusing
    }

    pub fn remove(&self, client: &Client) {
        let registry = &mut *self.registry.lock();
        if registry.by_id.remove(&client.id).is_some() {
            count_down(&mut registry.per_vhost, &client.profile.vhost, |count| count);
            count_down(&mut registry.per_user, &client.profile.user, |(count, _)| count);
            // What is counted after this, such as the bytes of its last words, is left out of the totals.
            registry.retired += client.usage();
            client.blocked.store(false, Relaxed);
            self.recount(registry);
        }
    }

    fn recount(&self, registry: &Registry) {
        self.count.store(registry.by_id.len() as u64, Relaxed);
        if registry.by_id.is_empty() {
            self.emptied.notify_one();
        }
    }

    #[inline]
    pub fn count(&self) -> u64 {
        self.count.load(Relaxed)
    }

    /// Oldest first.
    pub fn all(&self) -> Vec<Arc<Client>> {
        self.registry.lock().by_id.values().cloned().collect()
    }

    /// That of every connection since the broker started, then how many have opened and how many have closed.
    pub fn usage(&self) -> (Usage, u64, u64) {
        let (mut usage, opened, open) = {
            let registry = self.registry.lock();
            (registry.retired, registry.last_id, Vec::from_iter(registry.by_id.values().cloned()))
        };
        open.iter().for_each(|client| usage += client.usage());
        (usage, opened, opened - open.len() as u64)
    }

    pub(super) async fn all_gone(&self) {
        while self.count() > 0 {
            self.emptied.notified().await;
        }
    }

    pub fn add_reply_address(&self, address: &[u8], client: Arc<Client>, channel: u16) {
        self.reply_addresses.write().insert(address.into(), (client, channel));
    }

    pub fn remove_reply_address(&self, address: &[u8]) {
        self.reply_addresses.write().remove(address);
    }

    pub fn reply_address(&self, vhost: &str, address: &[u8]) -> Option<Asker> {
        self.reply_addresses.read().get(address).filter(|(client, _)| *client.profile.vhost == *vhost).cloned()
    }

    /// Passes on a direct reply, unless too many wait for its asker, or for all askers together.
    pub fn reply(&self, (client, channel): &Asker, message: Records, most_in_broker: u64) {
        client.reply(*channel, message, |waiting| {
            waiting.bytes() < MOST_REPLY_BYTES && !waiting.is_excessive(most_in_broker)
        });
    }
}

/// An entry goes with its last connection, so that deleted users and vhosts leave nothing behind.
fn count_down<K: Hash + Eq, V>(counts: &mut HashMap<K, V>, key: &K, count: fn(&mut V) -> &mut u64) {
    match counts.get_mut(key).map(count) {
        Some(count @ 2..) => *count -= 1,
        _ => drop(counts.remove(key)),
    }
}
