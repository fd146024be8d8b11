//! What RabbitMQ calls parameters: the node's global ones, and each vhost's limits and operator policies.

use serde_json::{Value, json};

use super::definitions::{GlobalParameter, OPERATOR_POLICY, Parameter, PolicyRule, VHOST_LIMITS};
use super::error::{check_name, invalid};
use super::{Admin, ErrorKind, Limits, Result, lenient};
use crate::policy::PolicyKind;
use crate::store::Edits;
use crate::vhost::VHost;

/// This global parameter overrides the configuration key of the same name.
const CLUSTER_NAME: &str = "cluster_name";
/// Any policymaker may set global parameters, so they are bounded.
const MOST_GLOBAL_PARAMETERS: usize = 1000;
const LARGEST_GLOBAL_PARAMETER: usize = 64 << 10;
/// The name under which a vhost's limits are a parameter.
const LIMITS: &str = "limits";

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
        let parameters = self.shared.global_parameters.lock();
        let name = parameters.get(CLUSTER_NAME).and_then(Value::as_str);
        *self.node.cluster_name.lock() = name.unwrap_or(&self.node.config.cluster_name).into();
    }

    pub fn cluster_name(&self) -> String {
        self.node.cluster_name.lock().clone()
    }

    pub async fn set_cluster_name(&self, name: &str) -> Result<()> {
        self.set_global_parameter(GlobalParameter { name: CLUSTER_NAME.into(), value: name.into() }).await.map(drop)
    }

    /// Returns whether the parameter is new. Its value is not logged, since it may be a secret.
    pub async fn set_global_parameter(&self, parameter: GlobalParameter) -> Result<bool> {
        check_name("global parameter", &parameter.name)?;
        parameter.check()?;
        if parameter.value.to_string().len() > LARGEST_GLOBAL_PARAMETER {
            return Err(invalid(format!("a global parameter may take at most {LARGEST_GLOBAL_PARAMETER} bytes")));
        }
        let is_new = {
            let _changing = self.shared.changing.lock().await;
            let (is_new, count) = {
                let parameters = self.shared.global_parameters.lock();
                (!parameters.contains_key(&parameter.name), parameters.len())
            };
            if is_new && count >= MOST_GLOBAL_PARAMETERS {
                return Err(
                    ErrorKind::Conflict.error(format!("there are {count} global parameters, and no more are allowed"))
                );
            }
            self.log(format_args!("global parameter '{}' was set", parameter.name));
            self.store(&parameter);
            self.put_global_parameter(parameter);
            is_new
        };
        self.all_committed().await.map(|()| is_new)
    }

    pub async fn clear_global_parameter(&self, name: &str) -> Result<()> {
        {
            let _changing = self.shared.changing.lock().await;
            let removed = self.shared.global_parameters.lock().remove(name);
            removed.ok_or_else(|| ErrorKind::NoSuchParameter.error(format!("no global parameter '{name}'")))?;
            let mut edits = Edits::default();
            edits.delete::<GlobalParameter>(name);
            self.node.store().define(edits);
            self.apply_cluster_name();
        }
        self.log(format_args!("global parameter '{name}' was cleared"));
        self.all_committed().await
    }

    /// Sets an operator policy or a vhost's limits. Returns whether the parameter is new.
    pub async fn set_parameter(&self, vhost: &str, component: &str, name: &str, value: &Value) -> Result<bool> {
        let is_new = !self.has_parameter(vhost, component, name)?;
        match (component, name) {
            (OPERATOR_POLICY, _) => {
                let rule = lenient::object(value).map_err(invalid)?;
                self.set_policy(vhost, PolicyKind::Operator, name, &rule).await?;
            }
            (VHOST_LIMITS, LIMITS) => self.set_vhost_limits(vhost, &lenient::object(value).map_err(invalid)?).await?,
            (VHOST_LIMITS, _) => {
                return Err(invalid(format!("the one parameter of {VHOST_LIMITS} is called '{LIMITS}'")));
            }
            _ => {
                return Err(invalid(format!(
                    "component {component} is not built: Leveret has no shovels or federation, only {OPERATOR_POLICY} and {VHOST_LIMITS}"
                )));
            }
        }
        Ok(is_new)
    }

    pub async fn clear_parameter(&self, vhost: &str, component: &str, name: &str) -> Result<()> {
        if !self.has_parameter(vhost, component, name)? {
            return Err(
                ErrorKind::NoSuchParameter.error(format!("no {component} parameter '{name}' in vhost '{vhost}'"))
            );
        }
        match component {
            OPERATOR_POLICY => self.clear_policy(vhost, PolicyKind::Operator, name).await,
            _ => self.set_vhost_limits(vhost, &Limits::new()).await,
        }
    }

    fn has_parameter(&self, vhost: &str, component: &str, name: &str) -> Result<bool> {
        Ok(self.parameters(&*self.vhost(vhost)?).iter().any(|one| one.component == component && one.name == name))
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
        policies.chain((!limits.is_empty()).then(|| parameter(VHOST_LIMITS, LIMITS, json!(limits)))).collect()
    }
}
