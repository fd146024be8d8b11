//! Changes to a vhost's topology, whoever asks for them: their checks, their effects and their journal record.

mod exchanges;
mod queues;

use std::sync::Arc;
use std::sync::atomic::Ordering;

use parking_lot::RwLockWriteGuard;

use super::stored::{StoredBinding, StoredDrain, StoredExchange, StoredPolicy, StoredQueue};
use super::{Topology, VHost, VHostSpec};
use crate::error::BrokerError;
use crate::policy::{Policy, PolicyKind};
use crate::queue::Queue;
use crate::routing::Router;
use crate::store::{Edits, Position};

/// Has the topology to itself. Its changes are journalled as one record when it is finished or dropped, before
/// anyone can route by them.
pub struct Editor<'a> {
    vhost: &'a VHost,
    topology: RwLockWriteGuard<'a, Topology>,
    /// A caller may add its own, to have them stored with the vhost's.
    pub edits: Edits,
    /// Deleted holders and queues, which keep their messages until the journal has the deletion.
    removed: Vec<Arc<Queue>>,
    /// Whether anything durable was asked for, even if it was already so.
    durable: bool,
    /// Exchanges follow when the editor is dropped, so that many policies cost one pass.
    policies_changed: bool,
}

impl VHost {
    pub fn edit(&self) -> Result<Editor<'_>, BrokerError> {
        let topology = self.topology.write();
        if topology.deleted {
            return Err(BrokerError::NoSuchVhost(self.name.to_string()));
        }
        Ok(Editor {
            vhost: self,
            topology,
            edits: Edits::default(),
            removed: Vec::new(),
            durable: false,
            policies_changed: false,
        })
    }

    /// Brings each queue's settings in line with the policies. Call it after an [`Editor`] has changed those.
    /// Publishers and declarations go on meanwhile.
    pub fn apply_policies(&self) {
        let queues: Vec<_> = self.topology().router.queues().cloned().collect();
        for queue in queues {
            let topology = self.topology();
            let settings = topology.settings_of(&queue.spec);
            queue.lock().set_settings(settings);
        }
    }
}

impl Editor<'_> {
    pub fn topology(&self) -> &Topology {
        &self.topology
    }

    /// Returns the position to wait for before saying that the changes are made.
    pub fn finish(mut self) -> Position {
        self.store();
        if self.durable { self.vhost.defined_at() } else { 0 }
    }

    fn store(&mut self) {
        let position = self.vhost.services().store.define(std::mem::take(&mut self.edits));
        self.durable |= position > 0;
        self.vhost.defined_at.fetch_max(position, Ordering::AcqRel);
    }

    fn name(&self) -> Arc<str> {
        self.vhost.name.clone()
    }

    fn routes_changed(&self) {
        self.vhost.version.fetch_add(1, Ordering::AcqRel);
    }

    pub fn set_spec(&mut self, spec: VHostSpec) {
        self.edits.put(&spec);
        self.topology.spec = spec;
    }

    /// Returns whether the policy is new. Queues follow at [`VHost::apply_policies`].
    pub fn set_policy(&mut self, policy: Policy) -> bool {
        self.edits.put(&StoredPolicy { vhost: self.name(), policy: policy.clone() });
        let replaced = self.topology.policies.put(policy);
        self.policies_changed = true;
        replaced.is_none()
    }

    /// Returns whether there was such a policy. Queues follow at [`VHost::apply_policies`].
    pub fn clear_policy(&mut self, kind: PolicyKind, name: &str) -> bool {
        self.edits.delete::<StoredPolicy>((&self.vhost.name, (kind, name)));
        let removed = self.topology.policies.remove(kind, name);
        self.policies_changed = true;
        removed.is_some()
    }

    fn apply_exchange_policies(&mut self) {
        let names: Vec<_> = self.topology.router.exchanges().map(|exchange| exchange.spec().name.clone()).collect();
        names.iter().for_each(|name| self.apply_exchange_policy(name));
    }

    /// Ends the vhost with all that is in it.
    pub fn delete_vhost(&mut self) {
        let vhost = self.name();
        let Topology { router, policies, draining, .. } = &*self.topology;
        self.edits.delete::<VHostSpec>(&vhost);
        router.queues().for_each(|queue| _ = self.edits.delete::<StoredQueue>((&vhost, queue.name())));
        router
            .exchanges()
            .for_each(|exchange| _ = self.edits.delete::<StoredExchange>((&vhost, &exchange.spec().name)));
        router.bindings().for_each(|binding| _ = self.edits.delete::<StoredBinding>((&vhost, binding)));
        for policy in policies.of_kind(PolicyKind::User).chain(policies.of_kind(PolicyKind::Operator)) {
            self.edits.delete::<StoredPolicy>((&vhost, (policy.kind, &policy.name)));
        }
        draining.keys().for_each(|id| _ = self.edits.delete::<StoredDrain>((&vhost, id)));
        self.removed.extend(self.topology.all_queues().cloned());
        self.removed.extend(std::mem::take(&mut self.topology.draining).into_values());
        self.topology.router = Router::new(&*vhost);
        self.topology.deleted = true;
        self.routes_changed();
    }
}

impl Drop for Editor<'_> {
    fn drop(&mut self) {
        if self.policies_changed {
            self.apply_exchange_policies();
        }
        self.store();
        for queue in &self.removed {
            let mut state = queue.lock();
            if !queue.holds_delayed && !state.is_deleted() {
                *self.vhost.shared.retired.lock() += *state.counters();
            }
            state.end();
        }
    }
}
