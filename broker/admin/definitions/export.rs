//! Writing the broker's definitions out, sorted, so that two exports of the same state are the same.

use std::collections::HashSet;
use std::sync::Arc;

use super::{
    BindingDefinition, Definitions, DestinationType, ExchangeDefinition, Parameter, PermissionsDefinition,
    PolicyDefinition, QueueDefinition, TopicPermissionsDefinition, UserDefinition, VhostDefinition, VhostMetadata,
};
use crate::access::{Permissions, TopicPermissions, User};
use crate::admin::topology::sorted;
use crate::admin::{Admin, Result};
use crate::error::RESERVED_PREFIX;
use crate::policy::PolicyKind;
use crate::product::{PRODUCT_NAME, PRODUCT_VERSION, RABBITMQ_VERSION};
use crate::routing::{Destination, Snapshot};
use crate::vhost::{VHost, VHostSpec};

impl Admin {
    /// Everything, or with `only` what is in that vhost, written so that it can be imported into any other.
    pub fn export(&self, only: Option<&str>) -> Result<Definitions> {
        let versions = [
            ("rabbit_version", RABBITMQ_VERSION),
            ("rabbitmq_version", RABBITMQ_VERSION),
            ("product_name", PRODUCT_NAME),
            ("product_version", PRODUCT_VERSION),
        ];
        let other = versions.into_iter().map(|(key, value)| (key.into(), value.into())).collect();
        let mut document = Definitions { other, ..Definitions::default() };
        let vhosts = self.vhosts(only)?;
        for vhost in &vhosts {
            let name = only.is_none().then(|| vhost.name.to_string());
            self.export_rules(vhost, &name, &mut document);
            self.export_topology(vhost, &name, &mut document);
        }
        if only.is_none() {
            document.users = Some(self.users().iter().map(|user| (&**user).into()).collect());
            document.vhosts = Some(vhosts.iter().map(|vhost| (&vhost.topology().spec).into()).collect());
            document.permissions = Some(self.permissions(None, None)?.into_iter().map(Into::into).collect());
            document.topic_permissions =
                Some(self.topic_permissions(None, None)?.into_iter().map(Into::into).collect());
            document.global_parameters = Some(self.global_parameters());
        }
        Ok(document)
    }

    fn export_rules(&self, from: &VHost, vhost: &Option<String>, document: &mut Definitions) {
        for policy in self.policies(from, PolicyKind::User) {
            document.policies.push(PolicyDefinition {
                vhost: vhost.clone(),
                name: policy.name.clone(),
                rule: (&*policy).into(),
            });
        }
        let parameters = self.parameters(from).into_iter();
        document.parameters.extend(parameters.map(|one| Parameter { vhost: vhost.clone(), ..one }));
    }

    /// Leaves out what belongs to one client: exclusive queues, and transient ones that the broker named.
    fn export_topology(&self, from: &VHost, vhost: &Option<String>, document: &mut Definitions) {
        // One snapshot, so that no binding lacks an end.
        let Snapshot { mut queues, exchanges, bindings } = from.topology().router.snapshot();
        let mut exchanges: Vec<_> = exchanges.into_iter().map(|(spec, _)| spec).collect();
        let mut bindings: Vec<_> = bindings.into_iter().map(Arc::unwrap_or_clone).collect();
        queues.retain(|queue| {
            !queue.spec.exclusive && (queue.spec.durable || !queue.name().starts_with(RESERVED_PREFIX))
        });
        queues.sort_unstable_by(|a, b| a.name().cmp(b.name()));
        document.queues.extend(queues.iter().map(|queue| QueueDefinition {
            name: queue.name().into(),
            vhost: vhost.clone(),
            kind: Some(queue.spec.queue_type().to_string()),
            durable: queue.spec.durable,
            auto_delete: queue.spec.auto_delete,
            arguments: queue.spec.arguments.to_json(),
        }));

        exchanges.retain(|spec| !spec.name.is_empty() && !spec.name.starts_with(RESERVED_PREFIX));
        exchanges.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        document.exchanges.extend(exchanges.into_iter().map(|spec| ExchangeDefinition {
            name: spec.name,
            vhost: vhost.clone(),
            kind: spec.kind.to_string(),
            durable: spec.durable,
            auto_delete: spec.auto_delete,
            internal: spec.internal,
            arguments: spec.arguments.to_json(),
        }));

        let exported: HashSet<_> = queues.iter().map(|queue| queue.name()).collect();
        bindings
            .retain(|binding| !matches!(&binding.destination, Destination::Queue(name) if !exported.contains(&**name)));
        document.bindings.extend(sorted(bindings).into_iter().map(|binding| {
            let (destination_type, destination) = match binding.destination {
                Destination::Queue(name) => (DestinationType::Queue, name),
                Destination::Exchange(name) => (DestinationType::Exchange, name),
            };
            let (source, routing_key, arguments) = (binding.source, binding.key, binding.arguments.to_json());
            BindingDefinition { source, vhost: vhost.clone(), destination, destination_type, routing_key, arguments }
        }));
    }
}

impl From<&User> for UserDefinition {
    fn from(user: &User) -> Self {
        Self {
            name: user.name.clone(),
            password_hash: Some(user.password.to_base64()),
            hashing_algorithm: Some(user.password.algorithm().as_str().into()),
            password: None,
            tags: user.tags.clone(),
            limits: user.limits.by_name(),
        }
    }
}

impl From<&VHostSpec> for VhostDefinition {
    fn from(spec: &VHostSpec) -> Self {
        let metadata = VhostMetadata {
            description: Some(spec.description.clone()),
            tags: Some(spec.tags.clone()),
            default_queue_type: spec.default_queue_type.map(|kind| kind.to_string()),
            protected_from_deletion: spec.protected_from_deletion.then_some(true),
            ..VhostMetadata::default()
        };
        Self { name: spec.name.clone(), beside: VhostMetadata::default(), metadata, limits: spec.limits() }
    }
}

impl From<Permissions> for PermissionsDefinition {
    fn from(Permissions { user, vhost, configure, write, read }: Permissions) -> Self {
        Self { user, vhost, configure: configure.into(), write: write.into(), read: read.into() }
    }
}

impl From<TopicPermissions> for TopicPermissionsDefinition {
    fn from(TopicPermissions { user, vhost, exchange, write, read }: TopicPermissions) -> Self {
        Self { user, vhost, exchange, write: write.into(), read: read.into() }
    }
}
