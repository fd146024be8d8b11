//! Setting and clearing policies and operator policies.

use std::sync::Arc;

use super::definitions::PolicyRule;
use super::error::{check_name, invalid};
use super::{Admin, ErrorKind, Result};
use crate::access::Pattern;
use crate::policy::{ApplyTo, Policy, PolicyKind};
use crate::queue::keys::validate_policy;
use crate::vhost::VHost;
use crate::wire::Table;

impl PolicyRule {
    pub(super) fn checked(&self, kind: PolicyKind, name: &str) -> Result<Policy> {
        check_name("policy", name)?;
        let definition =
            Table::from_json(&self.definition).map_err(|error| invalid(format!("the definition: {error}")))?;
        validate_policy(&definition, kind == PolicyKind::Operator).map_err(invalid)?;
        let apply_to = self.apply_to.as_deref().map_or(Ok(ApplyTo::All), str::parse).map_err(invalid)?;
        let (pattern, definition) = (Pattern::new(&self.pattern)?, definition.sorted());
        Ok(Policy { kind, name: name.into(), pattern, apply_to, priority: self.priority, definition })
    }
}

impl From<&Policy> for PolicyRule {
    fn from(policy: &Policy) -> Self {
        let (pattern, apply_to) = (policy.pattern.to_string(), Some(policy.apply_to.as_str().into()));
        Self { pattern, apply_to, definition: policy.definition.to_json(), priority: policy.priority }
    }
}

impl Admin {
    /// By name.
    pub fn policies(&self, vhost: &VHost, kind: PolicyKind) -> Vec<Arc<Policy>> {
        let mut policies: Vec<_> = vhost.topology().policies.of_kind(kind).cloned().collect();
        policies.sort_by(|a, b| a.name.cmp(&b.name));
        policies
    }

    /// It is in force on every queue when this returns. Returns whether the policy is new.
    pub async fn set_policy(&self, vhost: &str, kind: PolicyKind, name: &str, rule: &PolicyRule) -> Result<bool> {
        let (vhost, policy) = (self.enter(vhost)?.vhost, rule.checked(kind, name)?);
        let Policy { pattern, definition, .. } = &policy;
        let change = format!(
            "{} '{name}' in vhost '{}' sets {} on '{pattern}'",
            kind.as_str(),
            vhost.name,
            definition.to_json()
        );
        self.change_policies(vhost, change, |vhost| Ok(vhost.edit()?.set_policy(policy))).await
    }

    pub async fn clear_policy(&self, vhost: &str, kind: PolicyKind, name: &str) -> Result<()> {
        let (what, name) = (format!("{} '{name}' in vhost '{vhost}'", kind.as_str()), name.to_owned());
        let change = format!("{what} was cleared");
        let clear = move |vhost: &VHost| match vhost.edit()?.clear_policy(kind, &name) {
            true => Ok(()),
            false => Err(ErrorKind::NoSuchPolicy.error(format!("no {what}"))),
        };
        self.change_policies(self.enter(vhost)?.vhost, change, clear).await
    }

    async fn change_policies<T: Send + 'static>(
        &self,
        vhost: Arc<VHost>,
        change: String,
        edit: impl FnOnce(&VHost) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let apply = move |admin: &Self| {
            let outcome = edit(&vhost)?;
            admin.log(change);
            vhost.apply_policies();
            Ok(outcome)
        };
        let outcome = self.off_thread(apply).await?;
        self.all_synced().await.map(|()| outcome)
    }
}
