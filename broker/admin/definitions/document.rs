//! RabbitMQ's definitions file, as 3.13 and 4.2 write it. Names and values are not yet checked.
//!
//! A file exported from one vhost leaves out every `vhost`, so that it can be imported into another.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::admin::error::{Result, invalid};
use crate::admin::{Limits, lenient};

/// The `component` of the parameters that hold operator policies.
pub const OPERATOR_POLICY: &str = "operator_policy";
/// The `component` of the parameters that hold a vhost's limits.
pub const VHOST_LIMITS: &str = "vhost-limits";

#[derive(Default, Serialize, Deserialize)]
#[serde(default, expecting = "an object with lists such as \"users\" and \"queues\"")]
pub struct Definitions {
    /// Versions and remarks, and any list that this broker does not know.
    #[serde(flatten)]
    pub other: Map<String, Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub users: Option<Vec<UserDefinition>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub vhosts: Option<Vec<VhostDefinition>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub permissions: Option<Vec<PermissionsDefinition>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub topic_permissions: Option<Vec<TopicPermissionsDefinition>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub global_parameters: Option<Vec<GlobalParameter>>,
    #[serde(deserialize_with = "lenient::or_default")]
    pub parameters: Vec<Parameter>,
    #[serde(deserialize_with = "lenient::or_default")]
    pub policies: Vec<PolicyDefinition>,
    #[serde(deserialize_with = "lenient::or_default")]
    pub queues: Vec<QueueDefinition>,
    #[serde(deserialize_with = "lenient::or_default")]
    pub exchanges: Vec<ExchangeDefinition>,
    #[serde(deserialize_with = "lenient::or_default")]
    pub bindings: Vec<BindingDefinition>,
}

impl Definitions {
    /// Whether it says where its items go. One vhost's export does not.
    pub fn names_vhosts(&self) -> bool {
        self.users.is_some()
            || self.vhosts.as_ref().is_some_and(|vhosts| !vhosts.is_empty())
            || self.parameters.iter().any(|one| one.vhost.is_some())
            || self.policies.iter().any(|one| one.vhost.is_some())
            || self.queues.iter().any(|one| one.vhost.is_some())
            || self.exchanges.iter().any(|one| one.vhost.is_some())
            || self.bindings.iter().any(|one| one.vhost.is_some())
    }

    pub fn parse(json: &[u8]) -> Result<Self> {
        let json = json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(json);
        let json = str::from_utf8(json).map_err(|error| invalid(format!("the definitions are not UTF-8: {error}")))?;
        serde_json::from_str(json).map_err(|error| invalid(format!("the definitions are not valid: {error}")))
    }
}

#[derive(Serialize, Deserialize)]
pub struct UserDefinition {
    pub name: String,
    pub password_hash: Option<String>,
    pub hashing_algorithm: Option<String>,
    /// Files written by hand may give this instead of a hash.
    #[serde(skip_serializing)]
    pub password: Option<String>,
    #[serde(default, deserialize_with = "lenient::tags")]
    pub tags: Vec<String>,
    #[serde(default, deserialize_with = "lenient::object")]
    pub limits: Limits,
}

/// The HTTP API writes metadata beside the name as well as under `metadata`; rabbitmqctl only under it.
#[derive(Serialize, Deserialize)]
pub struct VhostDefinition {
    pub name: String,
    #[serde(flatten)]
    pub beside: VhostMetadata,
    #[serde(default, deserialize_with = "lenient::object")]
    pub metadata: VhostMetadata,
    #[serde(default, deserialize_with = "lenient::object")]
    pub limits: Limits,
}

/// What is left out is left as it is.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct VhostMetadata {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub description: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none", deserialize_with = "lenient::tags")]
    pub tags: Option<Vec<String>>,
    /// `undefined` asks for the node's default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub default_queue_type: Option<String>,
    #[serde(skip_serializing, deserialize_with = "lenient::scalar")]
    pub tracing: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none", deserialize_with = "lenient::scalar")]
    pub protected_from_deletion: Option<bool>,
}

impl VhostMetadata {
    /// The options that it asks for and this broker lacks.
    pub fn not_built(&self) -> impl Iterator<Item = &'static str> + use<> {
        (self.tracing == Some(true)).then_some("tracing").into_iter()
    }
}

#[derive(Serialize, Deserialize)]
pub struct PermissionsDefinition {
    pub user: String,
    pub vhost: String,
    pub configure: String,
    pub write: String,
    pub read: String,
}

#[derive(Serialize, Deserialize)]
pub struct TopicPermissionsDefinition {
    pub user: String,
    pub vhost: String,
    pub exchange: String,
    pub write: String,
    pub read: String,
}

#[derive(Serialize, Deserialize)]
pub struct GlobalParameter {
    pub name: String,
    pub value: Value,
}

#[derive(Serialize, Deserialize)]
pub struct Parameter {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub vhost: Option<String>,
    pub component: String,
    pub name: String,
    pub value: Value,
}

#[derive(Serialize, Deserialize)]
pub struct PolicyDefinition {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub vhost: Option<String>,
    pub name: String,
    #[serde(flatten)]
    pub rule: PolicyRule,
}

/// All of a policy but its name. It is also the value of an operator policy's parameter.
#[derive(Serialize, Deserialize)]
pub struct PolicyRule {
    pub pattern: String,
    #[serde(rename = "apply-to")]
    pub apply_to: Option<String>,
    #[serde(deserialize_with = "lenient::object")]
    pub definition: Value,
    #[serde(default, deserialize_with = "lenient::scalar")]
    pub priority: i64,
}

#[derive(Serialize, Deserialize)]
pub struct QueueDefinition {
    pub name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub vhost: Option<String>,
    #[serde(rename = "type")]
    pub kind: Option<String>,
    #[serde(default = "yes", deserialize_with = "lenient::scalar")]
    pub durable: bool,
    #[serde(default, deserialize_with = "lenient::scalar")]
    pub auto_delete: bool,
    #[serde(default = "empty_object", deserialize_with = "lenient::object")]
    pub arguments: Value,
}

#[derive(Serialize, Deserialize)]
pub struct ExchangeDefinition {
    pub name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub vhost: Option<String>,
    #[serde(rename = "type")]
    pub kind: String,
    #[serde(default = "yes", deserialize_with = "lenient::scalar")]
    pub durable: bool,
    #[serde(default, deserialize_with = "lenient::scalar")]
    pub auto_delete: bool,
    #[serde(default, deserialize_with = "lenient::scalar")]
    pub internal: bool,
    #[serde(default = "empty_object", deserialize_with = "lenient::object")]
    pub arguments: Value,
}

#[derive(Serialize, Deserialize)]
pub struct BindingDefinition {
    pub source: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub vhost: Option<String>,
    pub destination: String,
    pub destination_type: DestinationType,
    #[serde(default, deserialize_with = "lenient::or_default")]
    pub routing_key: String,
    #[serde(default = "empty_object", deserialize_with = "lenient::object")]
    pub arguments: Value,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum DestinationType {
    Queue,
    Exchange,
}

fn yes() -> bool {
    true
}

fn empty_object() -> Value {
    Value::Object(Map::new())
}
