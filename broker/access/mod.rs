//! Users, and what each may do. This is the copy in memory; `admin` stores every change that it makes here.

mod answers;
mod grant;
mod password;
mod pattern;
mod scopes;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::RwLock;
use serde::{Deserialize, Serialize};

pub use answers::{Answers, MOST_TRIES, Question};
pub use grant::{Grant, Permission, Permissions, ResourceKind, TopicPermissions};
pub use password::{HashAlgorithm, PasswordHash, PasswordRule};
pub use pattern::{Pattern, PatternError};
pub use scopes::{Scopes, Wildcard};

/// The tag of those who may use the control plane over TCP.
pub const ADMINISTRATOR: &str = "administrator";
/// The tag of those who may publish with another's `user_id`.
pub const IMPERSONATOR: &str = "impersonator";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct User {
    pub name: String,
    pub password: PasswordHash,
    pub tags: Vec<String>,
    pub limits: UserLimits,
}

impl User {
    pub fn has_tag(&self, tag: &str) -> bool {
        self.tags.iter().any(|own| own == tag)
    }
}

/// Counted over all of a user's connections.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct UserLimits {
    pub max_connections: Option<u64>,
    pub max_channels: Option<u64>,
}

/// Why a login failed. This is for the log: a client is told only that it was refused.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum LoginRefused {
    #[error("user '{0}' does not exist")]
    NoSuchUser(String),
    #[error("wrong password for user '{0}'")]
    WrongPassword(String),
    #[error(
        "user '{0}' can only connect via localhost; add another user with `ctl add_user` and `ctl set_permissions`, \
         or start a new container with RABBITMQ_DEFAULT_USER and RABBITMQ_DEFAULT_PASS"
    )]
    LoopbackOnly(String),
}

struct Account {
    user: Arc<User>,
    /// By vhost.
    grants: BTreeMap<String, Arc<Grant>>,
    /// By vhost, then exchange. They outlive the vhost's grant, as in RabbitMQ.
    topics: BTreeMap<String, BTreeMap<String, TopicPermissions>>,
}

impl Account {
    fn grant(&mut self, permissions: Permissions) {
        let topics = self.topics.get(&permissions.vhost).into_iter().flat_map(BTreeMap::values);
        self.grants.insert(permissions.vhost.clone(), Arc::new(Grant::new(permissions, topics)));
    }

    fn change_topics(&mut self, vhost: &str, change: impl FnOnce(&mut BTreeMap<String, TopicPermissions>)) {
        change(self.topics.entry(vhost.into()).or_default());
        if let Some(old) = self.grants.get(vhost).and_then(|grant| grant.permissions()) {
            self.grant(old.clone());
        }
    }
}

#[derive(Default)]
pub struct Access {
    accounts: RwLock<BTreeMap<String, Account>>,
    loopback_users: BTreeSet<String>,
    version: AtomicU64,
}

impl Access {
    /// Has no users yet. Those named may log in from loopback only.
    pub fn new(loopback_users: BTreeSet<String>) -> Self {
        Self { loopback_users, ..Self::default() }
    }

    pub fn authenticate(&self, name: &str, password: &[u8]) -> Result<Arc<User>, LoginRefused> {
        let user = self.user(name);
        // Hashed even for nobody, so that the time taken does not tell who exists.
        let matches = user.as_ref().map_or(&PasswordHash::default(), |user| &user.password).matches(password);
        match user {
            None => Err(LoginRefused::NoSuchUser(name.into())),
            Some(_) if !matches => Err(LoginRefused::WrongPassword(name.into())),
            Some(user) => Ok(user),
        }
    }

    pub fn known_user(&self, name: &str) -> Result<Arc<User>, LoginRefused> {
        self.user(name).ok_or_else(|| LoginRefused::NoSuchUser(name.into()))
    }

    /// It goes by the name alone, whichever back end knows the user.
    pub fn check_origin(&self, name: &str, from_loopback: bool) -> Result<(), LoginRefused> {
        let is_allowed = from_loopback || !self.loopback_users.contains(name);
        if is_allowed { Ok(()) } else { Err(LoginRefused::LoopbackOnly(name.into())) }
    }

    /// `None` if the user may not enter the vhost.
    pub fn grant(&self, user: &str, vhost: &str) -> Option<Arc<Grant>> {
        self.accounts.read().get(user)?.grants.get(vhost).cloned()
    }

    /// Moves with every change. Read it before fetching a grant, and fetch again when it differs.
    pub fn version(&self) -> u64 {
        self.version.load(Ordering::Acquire)
    }

    pub fn limits(&self, user: &str) -> UserLimits {
        self.user(user).map(|user| user.limits).unwrap_or_default()
    }

    pub fn has_tag(&self, user: &str, tag: &str) -> bool {
        self.user(user).is_some_and(|user| user.has_tag(tag))
    }

    pub fn user(&self, name: &str) -> Option<Arc<User>> {
        self.accounts.read().get(name).map(|account| account.user.clone())
    }

    /// Sorted by name.
    pub fn users(&self) -> Vec<Arc<User>> {
        self.accounts.read().values().map(|account| account.user.clone()).collect()
    }

    /// Those that `wanted(user, vhost)` picks, sorted by user and vhost.
    pub fn permissions(&self, wanted: impl Fn(&str, &str) -> bool) -> Vec<Permissions> {
        let accounts = self.accounts.read();
        let all = accounts.values().flat_map(|account| account.grants.values()).filter_map(|grant| grant.permissions());
        all.filter(|one| wanted(&one.user, &one.vhost)).cloned().collect()
    }

    /// Those that `wanted(user, vhost)` picks, sorted by user, vhost and exchange.
    pub fn topic_permissions(&self, wanted: impl Fn(&str, &str) -> bool) -> Vec<TopicPermissions> {
        let accounts = self.accounts.read();
        let all = accounts.values().flat_map(|account| account.topics.values()).flat_map(BTreeMap::values);
        all.filter(|one| wanted(&one.user, &one.vhost)).cloned().collect()
    }

    /// Adds the user, or replaces the one of that name and keeps its permissions.
    pub fn put_user(&self, user: User) {
        let user = Arc::new(user);
        self.change(|accounts| {
            let account = accounts.entry(user.name.clone()).and_modify(|account| account.user = user.clone());
            account.or_insert(Account { user, grants: BTreeMap::new(), topics: BTreeMap::new() });
        });
    }

    pub fn remove_user(&self, name: &str) {
        self.change(|accounts| drop(accounts.remove(name)));
    }

    pub fn put_permissions(&self, permissions: Permissions) {
        self.change_account(&permissions.user.clone(), |account| account.grant(permissions));
    }

    pub fn remove_permissions(&self, user: &str, vhost: &str) {
        self.change_account(user, |account| drop(account.grants.remove(vhost)));
    }

    pub fn put_topic_permissions(&self, topic: &TopicPermissions) {
        self.change_account(&topic.user, |account| {
            account.change_topics(&topic.vhost, |topics| drop(topics.insert(topic.exchange.clone(), topic.clone())));
        });
    }

    pub fn remove_topic_permissions(&self, user: &str, vhost: &str, exchange: &str) {
        self.change_account(user, |account| account.change_topics(vhost, |topics| drop(topics.remove(exchange))));
    }

    fn change_account(&self, user: &str, change: impl FnOnce(&mut Account)) {
        self.change(|accounts| accounts.get_mut(user).map_or((), change));
    }

    fn change(&self, change: impl FnOnce(&mut BTreeMap<String, Account>)) {
        change(&mut self.accounts.write());
        self.version.fetch_add(1, Ordering::Release);
    }
}
