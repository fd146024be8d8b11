//! What one user may do in one vhost.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Answers, Pattern, PatternError, Question, Scopes};
pub use crate::error::ResourceKind;
use crate::error::{BrokerError, Resource};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Permission {
    Configure,
    Write,
    Read,
}

impl Permission {
    pub const ALL: [Self; 3] = [Self::Configure, Self::Write, Self::Read];

    pub fn as_str(self) -> &'static str {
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

/// A snapshot that a connection keeps until [`Access::version`](super::Access::version) moves or its token expires.
#[derive(Debug)]
pub struct Grant {
    user: String,
    vhost: String,
    rules: Rules,
}

#[derive(Debug)]
enum Rules {
    /// An internal user's. `topics` has, by exchange, the write and read patterns with their variables filled in.
    Patterns {
        permissions: Permissions,
        topics: BTreeMap<String, (Pattern, Pattern)>,
    },
    Scopes(Scopes),
    Answers(Arc<Answers>),
}

impl Grant {
    pub(super) fn new<'a>(permissions: Permissions, topics: impl Iterator<Item = &'a TopicPermissions>) -> Self {
        let topics = topics.map(|t| (t.exchange.clone(), (t.expand(&t.write), t.expand(&t.read)))).collect();
        let (user, vhost) = (permissions.user.clone(), permissions.vhost.clone());
        Self { user, vhost, rules: Rules::Patterns { permissions, topics } }
    }

    pub fn by_scopes(user: &str, vhost: &str, scopes: Scopes) -> Self {
        Self { user: user.into(), vhost: vhost.into(), rules: Rules::Scopes(scopes) }
    }

    pub fn by_answers(user: &str, vhost: &str, answers: Arc<Answers>) -> Self {
        Self { user: user.into(), vhost: vhost.into(), rules: Rules::Answers(answers) }
    }

    pub fn user(&self) -> &String {
        &self.user
    }

    /// Only an internal user has them.
    pub fn permissions(&self) -> Option<&Permissions> {
        match &self.rules {
            Rules::Patterns { permissions, .. } => Some(permissions),
            _ => None,
        }
    }

    /// Whether each check is a question for an outside service.
    pub fn asks_service(&self) -> bool {
        matches!(self.rules, Rules::Answers(_))
    }

    /// Whether a check has refused only for want of an answer. See [`Answers`].
    pub fn has_open_questions(&self) -> bool {
        matches!(&self.rules, Rules::Answers(answers) if answers.has_open_questions())
    }

    pub fn check(&self, permission: Permission, kind: ResourceKind, name: &str) -> Result<(), BrokerError> {
        let name = if kind == ResourceKind::Exchange && name.is_empty() { "amq.default" } else { name };
        let is_allowed = match &self.rules {
            Rules::Patterns { permissions: Permissions { configure, write, read, .. }, .. } => {
                let pattern = match permission {
                    Permission::Configure => configure,
                    Permission::Write => write,
                    Permission::Read => read,
                };
                allows(pattern, name.as_bytes())
            }
            Rules::Scopes(scopes) => scopes.allow(permission, name),
            Rules::Answers(answers) => {
                answers.allow(Question::Resource { vhost: self.vhost.clone(), permission, kind, name: name.into() })
            }
        };
        if is_allowed {
            return Ok(());
        }
        let resource = Resource::new(kind, name, &self.vhost);
        Err(BrokerError::NoPermission { permission: permission.as_str(), resource, user: self.user.clone() })
    }

    /// Whether [`Grant::check_topic`] can refuse anything on this exchange, if it is a topic exchange.
    pub fn restricts_topics(&self, exchange: &str) -> bool {
        match &self.rules {
            Rules::Patterns { topics, .. } => topics.contains_key(exchange),
            Rules::Scopes(scopes) => !scopes.allow_every_topic(exchange),
            Rules::Answers(_) => true,
        }
    }

    /// For a topic exchange. An internal user with no topic permissions on it may use every key.
    pub fn check_topic(&self, permission: Permission, exchange: &str, key: &[u8]) -> Result<(), BrokerError> {
        let is_allowed = match &self.rules {
            Rules::Patterns { topics, .. } => topics
                .get(exchange)
                .is_none_or(|(write, read)| allows(if permission == Permission::Write { write } else { read }, key)),
            Rules::Scopes(scopes) => scopes.allow_topic(permission, exchange, key),
            Rules::Answers(answers) => {
                let (vhost, exchange) = (self.vhost.clone(), exchange.into());
                answers.allow(Question::Topic { vhost, permission, exchange, key: key.into() })
            }
        };
        if is_allowed {
            return Ok(());
        }
        Err(BrokerError::NoTopicPermission {
            permission: permission.as_str(),
            topic: String::from_utf8_lossy(key).into(),
            exchange: Resource::exchange(exchange, &self.vhost),
            user: self.user.clone(),
        })
    }
}

/// An empty permission stands for `^$`.
fn allows(pattern: &Pattern, name: &[u8]) -> bool {
    if pattern.as_str().is_empty() { name.is_empty() } else { pattern.is_match(name) }
}
