//! Making, describing, limiting and deleting vhosts.

use super::clients::{ClientFilter, close};
use super::definitions::VhostMetadata;
use super::error::{check_name, invalid};
use super::{Admin, ErrorKind, Limits, Result, vhost_defaults};
use crate::queue::spec::QueueType;
use crate::store::Edits;
use crate::vhost::VHostSpec;

impl VHostSpec {
    pub(super) fn describe(&mut self, metadata: VhostMetadata) -> Result<()> {
        match metadata.default_queue_type.as_deref() {
            None => {}
            Some("undefined" | "") => self.default_queue_type = None,
            Some(name) => self.default_queue_type = Some(name.parse().map_err(invalid)?),
        }
        if let Some(description) = metadata.description {
            self.description = description;
        }
        if let Some(tags) = metadata.tags {
            self.tags = tags;
        }
        if let Some(protected) = metadata.protected_from_deletion {
            self.protected_from_deletion = protected;
        }
        Ok(())
    }
}

impl Admin {
    pub fn default_queue_type(&self, vhost: &VHostSpec) -> QueueType {
        vhost.default_queue_type.unwrap_or(self.node.config.default_queue_type)
    }

    /// Makes the vhost, or updates the fields given. Returns whether it is new.
    pub async fn put_vhost(&self, name: &str, metadata: VhostMetadata) -> Result<bool> {
        self.describe_vhost(name, true, metadata).await
    }

    /// Updates the fields given.
    pub async fn update_vhost(&self, name: &str, metadata: VhostMetadata) -> Result<()> {
        self.describe_vhost(name, false, metadata).await.map(drop)
    }

    async fn describe_vhost(&self, name: &str, may_add: bool, metadata: VhostMetadata) -> Result<bool> {
        if let Some(option) = metadata.not_built().next() {
            return Err(invalid(format!("Leveret does not have {option} for vhosts")));
        }
        self.change_vhost(name, may_add, "was updated", |spec| spec.describe(metadata)).await
    }

    /// While it is protected, a vhost cannot be deleted.
    pub async fn protect_vhost(&self, name: &str, protected: bool) -> Result<()> {
        let change = if protected { "is protected from deletion" } else { "is no longer protected from deletion" };
        let metadata = VhostMetadata { protected_from_deletion: Some(protected), ..VhostMetadata::default() };
        self.change_vhost(name, false, change, |spec| spec.describe(metadata)).await.map(drop)
    }

    pub async fn set_vhost_limits(&self, name: &str, limits: &Limits) -> Result<()> {
        self.change_vhost(name, false, &format!("has the limits {limits:?}"), |spec| spec.set_limits(limits))
            .await
            .map(drop)
    }

    /// Leaves the other limits as they are.
    pub async fn set_vhost_limit(&self, name: &str, limit: &str, value: i64) -> Result<()> {
        let edit = |spec: &mut VHostSpec| {
            let mut limits = spec.limits();
            limits.insert(limit.into(), value);
            spec.set_limits(&limits)
        };
        self.change_vhost(name, false, &format!("has the limit {limit:?}: {value}"), edit).await.map(drop)
    }

    async fn change_vhost(
        &self,
        name: &str,
        may_add: bool,
        change: &str,
        edit: impl FnOnce(&mut VHostSpec) -> Result<()>,
    ) -> Result<bool> {
        let is_new = {
            let _changing = self.shared.changing.lock().await;
            let mut spec = if may_add { self.vhost_or_new(name)? } else { self.vhost(name)?.topology().spec.clone() };
            edit(&mut spec)?;
            self.store_vhost(spec)?
        };
        self.log(format_args!("vhost '{name}' {}", if is_new { "was added" } else { change }));
        self.all_committed().await.map(|()| is_new)
    }

    pub(super) fn vhost_or_new(&self, name: &str) -> Result<VHostSpec> {
        check_name("vhost", name)?;
        let existing = self.node.vhost(name).map(|vhost| vhost.topology().spec.clone());
        Ok(existing.unwrap_or_else(|| vhost_defaults::new_spec(&self.node, name)))
    }

    /// Returns whether the vhost is new.
    pub(super) fn store_vhost(&self, spec: VHostSpec) -> Result<bool> {
        let existing = self.node.vhost(&spec.name);
        let is_new = existing.is_none();
        let vhost = existing.unwrap_or_else(|| vhost_defaults::add_vhost(&self.node, spec.clone(), Vec::new()));
        if vhost.topology().spec != spec {
            vhost.edit()?.set_spec(spec);
        }
        Ok(is_new)
    }

    /// Deletes everything in it and every permission on it, and closes its connections.
    pub async fn delete_vhost(&self, name: &str) -> Result<()> {
        let changing = self.shared.changing.clone().lock_owned().await;
        let vhost = self.vhost(name)?;
        if vhost.topology().spec.protected_from_deletion {
            return Err(ErrorKind::Protected.error(format!(
                "vhost '{name}' is protected from deletion; lift that with `ctl disable_vhost_deletion_protection`"
            )));
        }
        let name = vhost.name.clone();
        let delete = move |admin: &Self| {
            let its = ClientFilter { vhost: Some(&name), ..ClientFilter::default() };
            let mut edits = Edits::default();
            admin.change_access(&mut edits, admin.revocations(|_, vhost| vhost == &*name));
            close(&admin.clients(its), &format!("vhost '{name}' is deleted"));
            admin.node.delete_vhost(&name, edits);
            admin.log(format_args!("vhost '{name}' was deleted"));
            drop(changing);
            Ok(())
        };
        self.off_thread(delete).await?;
        self.all_committed().await
    }
}
