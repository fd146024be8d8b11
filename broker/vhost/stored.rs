//! A vhost's definitions as the store keeps them, and rebuilding vhosts from those.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Shared, VHost, VHostSpec};
use crate::clock::Micros;
use crate::error::BrokerError;
use crate::policy::Policy;
use crate::queue::PassiveQueues;
use crate::queue::spec::QueueSpec;
use crate::routing::{Binding, ExchangeSpec};
use crate::store::{Change, Definition, Edits, OpenError, QueueChange, QueueId, Records};

impl Definition for VHostSpec {
    const KIND: &str = "vhost";

    fn key(&self) -> impl Serialize {
        &self.name
    }
}

macro_rules! definitions {
    ($($name:ident $kind:literal { $($field:ident: $type:ty),* } |$this:ident| $key:expr;)*) => {$(
        #[derive(Serialize, Deserialize)]
        pub(super) struct $name {
            pub vhost: Arc<str>,
            $(pub $field: $type,)*
        }

        impl Definition for $name {
            const KIND: &str = $kind;

            fn key(&self) -> impl Serialize {
                let $this = self;
                (&self.vhost, $key)
            }
        }
    )*};
}

definitions! {
    StoredQueue "queue" { id: QueueId, spec: QueueSpec } |this| &this.spec.name;
    StoredDrain "draining-queue" { id: QueueId, spec: QueueSpec, deleted_at: Micros } |this| this.id;
    StoredExchange "exchange" { holder: Option<QueueId>, spec: ExchangeSpec } |this| &this.spec.name;
    StoredBinding "binding" { binding: Binding } |this| &this.binding;
    StoredPolicy "policy" { policy: Policy } |this| (this.policy.kind, &this.policy.name);
}

/// Rebuilds every stored vhost, giving each queue the messages that `recovered` holds for it.
pub fn recover(
    shared: &Arc<Shared>,
    mut recovered: PassiveQueues,
) -> Result<BTreeMap<Arc<str>, Arc<VHost>>, OpenError> {
    let store = &shared.services.store;
    let vhosts = store.definitions()?.into_iter().map(|spec| VHost::new(spec, shared.clone()));
    let vhosts: BTreeMap<_, _> = vhosts.map(|vhost| (vhost.name.clone(), vhost)).collect();

    // Only damage to the journal can leave a definition without what it rests on.
    let mut orphans = Edits::default();
    macro_rules! restore {
        ($type:ty, |$vhost:ident, $stored:ident| $restore:expr) => {
            for $stored in store.definitions::<$type>()? {
                let missing = || BrokerError::NoSuchVhost($stored.vhost.to_string());
                if let Err(error) = vhosts.get(&$stored.vhost).ok_or_else(missing).and_then(|$vhost| $restore) {
                    tracing::error!("a stored {} is dropped: {error}", <$type>::KIND);
                    orphans.delete::<$type>($stored.key());
                }
            }
        };
    }
    restore!(StoredPolicy, |vhost, stored| {
        Arc::make_mut(&mut vhost.topology.write().policies).put(stored.policy.clone());
        Ok(())
    });
    // This reaches the standard exchanges. Everything else is matched as it is put back.
    vhosts.values().for_each(|vhost| vhost.apply_policies());
    restore!(StoredQueue, |vhost, stored| {
        vhost.edit()?.restore_queue(stored.id, stored.spec.clone(), recovered.claim(stored.id));
        Ok(())
    });
    restore!(StoredDrain, |vhost, stored| {
        vhost.edit()?.add_draining(stored.id, stored.spec.clone(), stored.deleted_at, recovered.claim(stored.id));
        Ok(())
    });
    restore!(StoredExchange, |vhost, stored| {
        let holder = stored.holder.map(|id| (id, recovered.claim(id)));
        let policy = vhost.topology().policies.for_exchange(&stored.spec.name);
        vhost.edit()?.insert_exchange(stored.spec.clone(), policy, || holder).map(drop)
    });
    restore!(StoredBinding, |vhost, stored| vhost.topology.write().router.bind(stored.binding.clone()).map(drop));
    store.define(orphans);
    vhosts.values().flat_map(|vhost| vhost.edit()).for_each(|mut editor| editor.delete_abandoned_exchanges());
    // A crash came between the deletion of these queues' definitions and their ends, which a follower has yet to hear.
    let ends: Vec<_> = recovered.ids().into_iter().map(|id| Change::Queue(id, QueueChange::End)).collect();
    if !ends.is_empty() {
        store.journal.append(shared.services.clock.now(), &ends, Records::NONE);
    }

    vhosts.values().flat_map(|vhost| vhost.all_backlogs()).for_each(|queue| queue.start());
    Ok(vhosts)
}
