//! Setting and clearing policies and operator policies.

use std::sync::Arc;

use super::definitions::PolicyRule;
use super::error::{check_name, invalid};
use super::policy_warnings::PolicyWarnings;
use super::{Admin, ClientFilter, ErrorKind, Result};
use crate::access::Pattern;
use crate::node::clients::Signal;
use crate::policy::{ApplyTo, Policy, PolicyKind};
use crate::queue::keys::validate_policy;
use crate::vhost::{Editor, VHost};
use crate::wire::Table;

pub struct PolicySet {
    pub is_new: bool,
    /// One line for each way in which the policy will not do what it says.
    pub warnings: Vec<String>,
}

impl PolicyRule {
    pub(super) fn checked(&self, kind: PolicyKind, name: &str) -> Result<Policy> {
        check_name("policy", name)?;
        let definition =
            Table::from_json(&self.definition).map_err(|error| invalid(format!("the definition: {error}")))?;
        validate_policy(&definition, kind == PolicyKind::Operator).map_err(invalid)?;
        let apply_to = self.apply_to.as_deref().map_or(Ok(ApplyTo::All), str::parse).map_err(invalid)?;
        let (pattern, definition) = (Pattern::new(&self.pattern)?, definition.sorted());
        Ok(Policy { kind, name: name.into(), pattern, apply_to, priority: self.priority, definition, legacy: false })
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
        let all = vhost.topology().policies.clone();
        let mut policies: Vec<_> = all.of_kind(kind).cloned().collect();
        policies.sort_by(|a, b| a.name.cmp(&b.name));
        policies
    }

    /// It is in force on every queue when this returns.
    pub async fn set_policy(&self, vhost: &str, kind: PolicyKind, name: &str, rule: &PolicyRule) -> Result<PolicySet> {
        let (vhost, policy) = (self.enter(vhost)?.vhost, rule.checked(kind, name)?);
        let Policy { pattern, definition, .. } = &policy;
        let change = format!(
            "{} '{name}' in vhost '{}' sets {} on '{pattern}'",
            kind.as_str(),
            vhost.name,
            definition.to_json()
        );
        let mut warnings = PolicyWarnings::about(&vhost.name, [&policy]);
        let is_new = self.change_policies(vhost.clone(), change, |editor| Ok(editor.set_policy(policy))).await?;
        self.off_thread(move |_| {
            let queues: Vec<_> = vhost.topology().router.queues().cloned().collect();
            for queue in queues {
                let applied = vhost.topology().policies_of(&queue.spec);
                warnings.consider(&queue.spec, &applied);
            }
            let warnings = warnings.lines();
            warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
            Ok(PolicySet { is_new, warnings })
        })
        .await
    }

    pub async fn clear_policy(&self, vhost: &str, kind: PolicyKind, name: &str) -> Result<()> {
        let (what, name) = (format!("{} '{name}' in vhost '{vhost}'", kind.as_str()), name.to_owned());
        let change = format!("{what} was cleared");
        let clear = move |editor: &mut Editor| match editor.clear_policy(kind, &name) {
            true => Ok(()),
            false => Err(ErrorKind::NoSuchPolicy.error(format!("no {what}"))),
        };
        self.change_policies(self.enter(vhost)?.vhost, change, clear).await
    }

    /// Has the vhost's connections look again at the time-outs of the deliveries that they hold.
    pub(super) fn announce_policies(&self, vhost: &str) {
        for client in self.clients(ClientFilter { vhost: Some(vhost), ..ClientFilter::default() }) {
            client.signal(Signal::PoliciesChanged);
        }
    }

    async fn change_policies<T: Send + 'static>(
        &self,
        vhost: Arc<VHost>,
        change: String,
        edit: impl FnOnce(&mut Editor) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        // An import works from a copy of the policies, so they must not change under it.
        let changing = self.shared.changing.clone().lock_owned().await;
        let apply = move |admin: &Self| {
            let outcome = edit(&mut vhost.edit()?)?;
            drop(changing);
            admin.log(change);
            vhost.apply_policies();
            admin.announce_policies(&vhost.name);
            Ok(outcome)
        };
        let outcome = self.off_thread(apply).await?;
        self.all_committed().await.map(|()| outcome)
    }
}
