//! The one path by which users and permissions change, so that the store and the copy in memory always agree.

use super::Admin;
use crate::access::{Access, Permissions, TopicPermissions, User};
use crate::store::{Definition, Edits};

pub(super) enum AccessChange {
    /// Adds the user, or replaces the one of that name and keeps their permissions.
    PutUser(User),
    /// The user's permissions must be deleted first: see [`Admin::revocations`].
    DeleteUser(String),
    PutPermissions(Permissions),
    DeletePermissions(Permissions),
    PutTopicPermissions(TopicPermissions),
    DeleteTopicPermissions(TopicPermissions),
}

impl AccessChange {
    pub fn record(&self, edits: &mut Edits) {
        match self {
            Self::PutUser(user) => edits.put(user),
            Self::DeleteUser(name) => edits.delete::<User>(name),
            Self::PutPermissions(permissions) => edits.put(permissions),
            Self::DeletePermissions(permissions) => edits.delete::<Permissions>(permissions.key()),
            Self::PutTopicPermissions(topic) => edits.put(topic),
            Self::DeleteTopicPermissions(topic) => edits.delete::<TopicPermissions>(topic.key()),
        };
    }

    /// Changes only the copy in memory, which is all that loading stored definitions needs.
    pub fn apply(self, access: &Access) {
        match self {
            Self::PutUser(user) => access.put_user(user),
            Self::DeleteUser(name) => access.remove_user(&name),
            Self::PutPermissions(permissions) => access.put_permissions(permissions),
            Self::DeletePermissions(Permissions { user, vhost, .. }) => access.remove_permissions(&user, &vhost),
            Self::PutTopicPermissions(topic) => access.put_topic_permissions(&topic),
            Self::DeleteTopicPermissions(TopicPermissions { user, vhost, exchange, .. }) => {
                access.remove_topic_permissions(&user, &vhost, &exchange);
            }
        }
    }
}

impl Admin {
    /// Puts `changes` in force, in order, and adds them to `edits`, which the caller journals as one record.
    /// The caller holds the `changing` lock until it has done so.
    pub(super) fn change_access(&self, edits: &mut Edits, changes: impl IntoIterator<Item = AccessChange>) {
        for change in changes {
            change.record(edits);
            change.apply(&self.node.access);
        }
    }

    /// As [`Admin::change_access`], in a journal record of their own.
    pub(super) fn store_access(&self, changes: impl IntoIterator<Item = AccessChange>) {
        let mut edits = Edits::default();
        self.change_access(&mut edits, changes);
        self.node.store().define(edits);
    }

    /// The changes that delete the permissions, of both kinds, that `wanted(user, vhost)` picks.
    pub(super) fn revocations(&self, wanted: impl Fn(&str, &str) -> bool) -> Vec<AccessChange> {
        let access = &self.node.access;
        let permissions = access.permissions(&wanted).into_iter().map(AccessChange::DeletePermissions);
        // Topic permissions only restrict, so deleting them first would widen a user's rights for a moment.
        let topics = access.topic_permissions(&wanted).into_iter().map(AccessChange::DeleteTopicPermissions);
        permissions.chain(topics).collect()
    }
}
