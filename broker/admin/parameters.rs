//! What RabbitMQ calls parameters: the node's global ones, and each vhost's limits and operator policies.

use serde_json::json;

use super::definitions::{GlobalParameter, OPERATOR_POLICY, Parameter, PolicyRule, VHOST_LIMITS};
use super::error::{check_name, invalid};
use super::{Admin, Result};
use crate::policy::PolicyKind;
use crate::vhost::VHost;

/// This global parameter overrides the configuration key of the same name.
const CLUSTER_NAME: &str = "cluster_name";

impl GlobalParameter {
    /// Only the cluster's name means anything to the broker. The others are kept for those who set them.
    pub(super) fn check(&self) -> Result<()> {
        if self.name != CLUSTER_NAME {
            return Ok(());
        }
        check_name("cluster", self.value.as_str().ok_or_else(|| invalid("a cluster's name is a string"))?)
    }
}

impl Admin {
    /// By name.
    pub fn global_parameters(&self) -> Vec<GlobalParameter> {
        let parameters = self.shared.global_parameters.lock().clone();
        parameters.into_iter().map(|(name, value)| GlobalParameter { name, value }).collect()
    }

    pub(super) fn put_global_parameter(&self, GlobalParameter { name, value }: GlobalParameter) {
        self.shared.global_parameters.lock().insert(name, value);
        self.apply_cluster_name();
    }

    pub(super) fn apply_cluster_name(&self) {
        if let Some(name) = self.shared.global_parameters.lock().get(CLUSTER_NAME).and_then(|name| name.as_str()) {
            *self.node.cluster_name.lock() = name.into();
        }
    }

    pub fn cluster_name(&self) -> String {
        self.node.cluster_name.lock().clone()
    }

    pub async fn set_cluster_name(&self, name: &str) -> Result<()> {
        let parameter = GlobalParameter { name: CLUSTER_NAME.into(), value: name.into() };
        parameter.check()?;
        {
            let _changing = self.shared.changing.lock().await;
            self.store(&parameter);
            self.put_global_parameter(parameter);
        }
        self.log(format_args!("the cluster was named '{name}'"));
        self.all_synced().await
    }

    /// Operator policies by name, then the limits if there are any.
    pub(super) fn parameters(&self, vhost: &VHost) -> Vec<Parameter> {
        let parameter = |component: &str, name: &str, value| Parameter {
            vhost: Some(vhost.name.to_string()),
            component: component.into(),
            name: name.into(),
            value,
        };
        let policies = self.policies(vhost, PolicyKind::Operator);
        let policies =
            policies.iter().map(|one| parameter(OPERATOR_POLICY, &one.name, json!(PolicyRule::from(&**one))));
        let limits = vhost.topology().spec.limits();
        policies.chain((!limits.is_empty()).then(|| parameter(VHOST_LIMITS, "limits", json!(limits)))).collect()
    }
}
