//! Which plugins an operator has asked for. They are all built in and always on, so this changes nothing in the broker.
//! It is kept so that a provisioning tool sees that its work is done.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::error::invalid;
use super::{Admin, Result};
use crate::features::Plugin;
use crate::store::Definition;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct EnabledPlugins {
    names: BTreeSet<String>,
}

impl Definition for EnabledPlugins {
    const KIND: &str = "enabled-plugins";

    fn key(&self) -> impl Serialize {}
}

impl Admin {
    pub fn enabled_plugins(&self) -> BTreeSet<String> {
        self.shared.enabled_plugins.lock().names.clone()
    }

    /// Refuses them all if one is not built in. With `replace`, those that were enabled before are forgotten.
    pub async fn enable_plugins(&self, names: Vec<String>, replace: bool) -> Result<()> {
        for name in &names {
            Plugin::named(name).map_err(invalid)?;
        }
        {
            let mut enabled = self.shared.enabled_plugins.lock();
            if replace {
                enabled.names.clear();
            }
            enabled.names.extend(names);
            self.store(&*enabled);
            self.log(format_args!("the enabled plugins are {:?}", enabled.names));
        }
        self.all_committed().await
    }
}
