//! What one user may do in one vhost.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Pattern, PatternError};
pub use crate::error::ResourceKind;
use crate::error::{BrokerError, Resource};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Permission {
    Configure,
    Write,
    Read,
}

impl Permission {
    fn as_str(self) -> &'static str {
        match self {
            Self::Configure => "configure",
            Self::Write => "write",
            Self::Read => "read",
        }
    }
}

/// The names that a user may configure, write and read in a vhost.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Permissions {
    pub user: String,
    pub vhost: String,
    pub configure: Pattern,
    pub write: Pattern,
    pub read: Pattern,
}

/// The routing keys that a user may publish with (write) and bind with (read) on one topic exchange.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TopicPermissions {
    pub user: String,
    pub vhost: String,
    pub exchange: String,
    pub write: Pattern,
    pub read: Pattern,
}

impl TopicPermissions {
    /// Checks the patterns as they will be once their variables are filled in.
    pub fn new(user: &str, vhost: &str, exchange: &str, write: &str, read: &str) -> Result<Self, PatternError> {
        let (write, read) = (write.to_owned().into(), read.to_owned().into());
        let topic = Self { user: user.into(), vhost: vhost.into(), exchange: exchange.into(), write, read };
        Pattern::new(topic.expand(&topic.write).as_str())?;
        Pattern::new(topic.expand(&topic.read).as_str())?;
        Ok(topic)
    }

    /// Names are filled in as literal text: a user called `.*` gains nothing by it.
    fn expand(&self, pattern: &Pattern) -> Pattern {
        let (user, vhost) = (pcre2::escape(&self.user), pcre2::escape(&self.vhost));
        pattern.as_str().replace("{username}", &user).replace("{vhost}", &vhost).into()
    }
}

/// A snapshot that a connection keeps until [`Access::version`](super::Access::version) moves.
#[derive(Debug)]
pub struct Grant {
    permissions: Permissions,
    /// By exchange: the write and read patterns, expanded.
    topics: BTreeMap<String, (Pattern, Pattern)>,
}

impl Grant {
    pub(super) fn new<'a>(permissions: Permissions, topics: impl Iterator<Item = &'a TopicPermissions>) -> Self {
        let topics = topics.map(|t| (t.exchange.clone(), (t.expand(&t.write), t.expand(&t.read)))).collect();
        Self { permissions, topics }
    }

    pub fn permissions(&self) -> &Permissions {
        &self.permissions
    }

    pub fn check(&self, permission: Permission, kind: ResourceKind, name: &str) -> Result<(), BrokerError> {
        let name = if kind == ResourceKind::Exchange && name.is_empty() { "amq.default" } else { name };
        let pattern = match permission {
            Permission::Configure => &self.permissions.configure,
            Permission::Write => &self.permissions.write,
            Permission::Read => &self.permissions.read,
        };
        if allows(pattern, name.as_bytes()) {
            return Ok(());
        }
        let Permissions { user, vhost, .. } = &self.permissions;
        let resource = Resource::new(kind, name, vhost);
        Err(BrokerError::NoPermission { permission: permission.as_str(), resource, user: user.clone() })
    }

    /// Whether [`Grant::check_topic`] can refuse anything on this exchange.
    pub fn restricts_topics(&self, exchange: &str) -> bool {
        self.topics.contains_key(exchange)
    }

    /// For a topic exchange. One without topic permissions allows every key.
    pub fn check_topic(&self, permission: Permission, exchange: &str, key: &[u8]) -> Result<(), BrokerError> {
        match self.topics.get(exchange) {
            Some((write, read)) if !allows(if permission == Permission::Write { write } else { read }, key) => {
                Err(BrokerError::NoTopicPermission {
                    permission: permission.as_str(),
                    topic: String::from_utf8_lossy(key).into(),
                    exchange: Resource::exchange(exchange, &self.permissions.vhost),
                    user: self.permissions.user.clone(),
                })
            }
            _ => Ok(()),
        }
    }
}

/// An empty permission stands for `^$`.
fn allows(pattern: &Pattern, name: &[u8]) -> bool {
    if pattern.as_str().is_empty() { name.is_empty() } else { pattern.is_match(name) }
}
