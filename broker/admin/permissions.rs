//! Granting and revoking what users may do in vhosts.

use super::access_changes::AccessChange;
use super::clients::{ClientFilter, close};
use super::definitions::{PermissionsDefinition, TopicPermissionsDefinition};
use super::{Admin, Result};
use crate::access::{Grant, Pattern, Permissions, TopicPermissions};
use crate::login::Identity;

impl PermissionsDefinition {
    pub(super) fn checked(&self) -> Result<Permissions> {
        let Self { user, vhost, configure, write, read } = self;
        let (configure, write, read) = (Pattern::new(configure)?, Pattern::new(write)?, Pattern::new(read)?);
        Ok(Permissions { user: user.clone(), vhost: vhost.clone(), configure, write, read })
    }
}

impl TopicPermissionsDefinition {
    pub(super) fn checked(&self) -> Result<TopicPermissions> {
        Ok(TopicPermissions::new(&self.user, &self.vhost, &self.exchange, &self.write, &self.read)?)
    }
}

impl Admin {
    /// Those that match each of `user` and `vhost` that is given, which must exist.
    pub fn permissions(&self, user: Option<&str>, vhost: Option<&str>) -> Result<Vec<Permissions>> {
        Ok(self.node.access.permissions(self.picking(user, vhost)?))
    }

    /// As [`Admin::permissions`].
    pub fn topic_permissions(&self, user: Option<&str>, vhost: Option<&str>) -> Result<Vec<TopicPermissions>> {
        Ok(self.node.access.topic_permissions(self.picking(user, vhost)?))
    }

    /// Whether the user has any permissions in the vhost.
    pub fn may_enter(&self, user: &Identity, vhost: &str) -> bool {
        user.grant(&self.node.access, vhost).is_some()
    }

    fn picking(&self, user: Option<&str>, vhost: Option<&str>) -> Result<impl Fn(&str, &str) -> bool> {
        user.map(|name| self.user(name)).transpose()?;
        vhost.map(|name| self.vhost(name)).transpose()?;
        Ok(move |whose: &str, place: &str| {
            user.is_none_or(|name| name == whose) && vhost.is_none_or(|name| name == place)
        })
    }

    /// Runs `change` on what `user` may do in `vhost`, while neither can go, and waits for the store.
    async fn change_rights(&self, user: &str, vhost: &str, change: impl FnOnce() -> bool) -> Result<bool> {
        let outcome = {
            let _changing = self.shared.changing.lock().await;
            self.user(user)?;
            self.vhost(vhost)?;
            change()
        };
        self.all_committed().await.map(|()| outcome)
    }

    /// Returns whether the user had none there before.
    pub async fn set_permissions(&self, definition: &PermissionsDefinition) -> Result<bool> {
        let (permissions, access) = (definition.checked()?, &self.node.access);
        let PermissionsDefinition { user, vhost, configure, write, read } = definition;
        let set = || {
            let is_new = access.grant(user, vhost).is_none();
            self.store_access([AccessChange::PutPermissions(permissions)]);
            self.log(format_args!(
                "user '{user}' in vhost '{vhost}' may configure '{configure}', write '{write}' and read '{read}'"
            ));
            is_new
        };
        self.change_rights(user, vhost, set).await
    }

    /// Also closes the user's connections to the vhost. Returns whether there were permissions to clear.
    pub async fn clear_permissions(&self, user: &str, vhost: &str) -> Result<bool> {
        let clear = || {
            let grant = self.node.access.grant(user, vhost);
            self.store_access(
                grant.as_deref().and_then(Grant::permissions).cloned().map(AccessChange::DeletePermissions),
            );
            self.log(format_args!("user '{user}' has no permissions in vhost '{vhost}' now"));
            let theirs = ClientFilter { id: None, vhost: Some(vhost), user: Some(user) };
            close(&self.clients(theirs), &format!("access to vhost '{vhost}' is revoked for user '{user}'"));
            grant.is_some()
        };
        self.change_rights(user, vhost, clear).await
    }

    /// Returns whether the user had none on that exchange before.
    pub async fn set_topic_permissions(&self, definition: &TopicPermissionsDefinition) -> Result<bool> {
        let topic = definition.checked()?;
        let TopicPermissionsDefinition { user, vhost, exchange, write, read } = definition;
        let set = || {
            let is_new = self.topics_of(user, vhost, Some(exchange)).is_empty();
            self.store_access([AccessChange::PutTopicPermissions(topic)]);
            self.log(format_args!(
                "user '{user}' may write the topics '{write}' and read '{read}' on exchange '{exchange}' in vhost '{vhost}'"
            ));
            is_new
        };
        self.change_rights(user, vhost, set).await
    }

    /// On one exchange, or else on all. Returns whether there were any to clear.
    pub async fn clear_topic_permissions(&self, user: &str, vhost: &str, exchange: Option<&str>) -> Result<bool> {
        let clear = || {
            let topics = self.topics_of(user, vhost, exchange);
            let count = topics.len();
            self.store_access(topics.into_iter().map(AccessChange::DeleteTopicPermissions));
            self.log(format_args!("user '{user}' lost {count} topic permission(s) in vhost '{vhost}'"));
            count > 0
        };
        self.change_rights(user, vhost, clear).await
    }

    fn topics_of(&self, user: &str, vhost: &str, exchange: Option<&str>) -> Vec<TopicPermissions> {
        let mut topics = self.node.access.topic_permissions(|whose, place| (whose, place) == (user, vhost));
        topics.retain(|topic| exchange.is_none_or(|name| name == topic.exchange));
        topics
    }
}
