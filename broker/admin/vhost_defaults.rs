//! Creating a vhost with the limits, operator policies and users that the configuration gives to one of its name.

use std::sync::Arc;

use super::access_changes::AccessChange;
use crate::access::{PasswordHash, Permissions, User};
use crate::node::Node;
use crate::policy::{Policy, PolicyKind};
use crate::store::Edits;
use crate::vhost::{VHost, VHostSpec};

/// What a vhost that does not exist yet starts from. Of several sets of limits that match, the first by label holds.
pub(super) fn new_spec(node: &Node, name: &str) -> VHostSpec {
    let limits = node.config.vhost_defaults.limits.values().find(|limits| limits.vhosts.is_match(name));
    let (max_connections, max_queues) = limits.map(|one| (one.max_connections, one.max_queues)).unwrap_or_default();
    VHostSpec { name: name.into(), max_connections, max_queues, ..VHostSpec::default() }
}

/// Adds a vhost that does not exist yet. Its default users and policies, and `also`, are journalled in one record with it.
pub(super) fn add_vhost(node: &Node, spec: VHostSpec, also: Vec<AccessChange>) -> Arc<VHost> {
    let mut changes = default_users(node, &spec.name);
    changes.extend(also);
    let mut edits = Edits::default();
    for change in &changes {
        change.record(&mut edits);
    }
    let policies = default_policies(node, &spec.name);
    for policy in &policies {
        tracing::info!("vhost '{}' gets the default operator policy '{}'", spec.name, policy.name);
    }
    let (vhost, _) = node.add_vhost(spec, policies, edits);
    // Permissions take effect last, so that nobody enters before the policies are in force.
    for change in changes {
        change.apply(&node.access);
    }
    vhost
}

/// A user who exists already keeps their password and tags, and only gains the permissions.
pub(super) fn default_users(node: &Node, vhost: &str) -> Vec<AccessChange> {
    let mut changes = Vec::new();
    for (name, default) in node.config.vhost_defaults.users.iter().filter(|(_, one)| one.vhosts.is_match(vhost)) {
        tracing::info!("vhost '{vhost}' gets the default user '{name}'");
        if node.access.user(name).is_none() {
            let hash = |password: &str| PasswordHash::new(node.config.password_hashing, password.as_bytes());
            let password = default.password.as_ref().map(|secret| hash(&secret.0)).unwrap_or_default();
            let user = User { name: name.clone(), password, tags: default.tags.clone(), ..User::default() };
            changes.push(AccessChange::PutUser(user));
        }
        let [configure, write, read] = [&default.configure, &default.write, &default.read].map(Clone::clone);
        let permissions = Permissions { user: name.clone(), vhost: vhost.into(), configure, write, read };
        changes.push(AccessChange::PutPermissions(permissions));
    }
    changes
}

pub(super) fn default_policies(node: &Node, vhost: &str) -> Vec<Policy> {
    let mut policies = Vec::new();
    for (name, default) in &node.config.vhost_defaults.policies {
        if default.vhosts.is_match(vhost) && !default.definition.is_empty() {
            policies.push(Policy {
                kind: PolicyKind::Operator,
                name: name.clone(),
                pattern: default.queues.clone(),
                apply_to: default.apply_to,
                priority: 0,
                definition: default.definition.clone().sorted(),
                legacy: false,
            });
        }
    }
    policies
}
