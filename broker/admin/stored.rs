//! The definitions that belong to the whole node, as the store keeps them.

use std::collections::BTreeMap;

use serde::Serialize;

use super::access_changes::AccessChange;
use super::definitions::GlobalParameter;
use super::vhost_defaults;
use crate::access::{PasswordHash, Permissions, TopicPermissions, User};
use crate::config::FirstBoot;
use crate::node::Node;
use crate::store::{Definition, OpenError};

impl Definition for User {
    const KIND: &str = "user";

    fn key(&self) -> impl Serialize {
        &self.name
    }
}

impl Definition for Permissions {
    const KIND: &str = "permissions";

    fn key(&self) -> impl Serialize {
        (&self.user, &self.vhost)
    }
}

impl Definition for TopicPermissions {
    const KIND: &str = "topic-permissions";

    fn key(&self) -> impl Serialize {
        (&self.user, &self.vhost, &self.exchange)
    }
}

impl Definition for GlobalParameter {
    const KIND: &str = "global-parameter";

    fn key(&self) -> impl Serialize {
        &self.name
    }
}

/// Fills `node.access`, and returns the global parameters.
pub fn restore(node: &Node) -> Result<BTreeMap<String, serde_json::Value>, OpenError> {
    let (store, access) = (node.store(), &node.access);
    if store.is_new() && node.config.load_definitions.is_none() {
        store_first_user(node);
    }
    let users = store.definitions()?.into_iter().map(AccessChange::PutUser);
    let topics = store.definitions()?.into_iter().map(AccessChange::PutTopicPermissions);
    let permissions = store.definitions()?.into_iter().map(AccessChange::PutPermissions);
    for change in users.chain(topics).chain(permissions) {
        change.apply(access);
    }
    Ok(store.definitions()?.into_iter().map(|GlobalParameter { name, value }| (name, value)).collect())
}

/// In one record with its vhost, so that a crash leaves the folder either new or complete.
fn store_first_user(node: &Node) {
    let FirstBoot { vhost, user, password, tags, configure, write, read } = node.config.first_boot.clone();
    tracing::info!("a new data folder starts with vhost '{vhost}' and user '{user}'");
    let password = PasswordHash::new(node.config.password_hashing, password.0.as_bytes());
    let spec = vhost_defaults::new_spec(node, &vhost);
    let first = User { name: user.clone(), password, tags: tags.into_iter().collect(), ..User::default() };
    let permissions = Permissions { user, vhost, configure, write, read };
    vhost_defaults::add_vhost(
        node,
        spec,
        vec![AccessChange::PutUser(first), AccessChange::PutPermissions(permissions)],
    );
}
