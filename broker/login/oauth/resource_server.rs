//! Reading a user and scopes from a token's claims, wherever identity providers put them.

use std::collections::BTreeMap;

use serde_json::{Map, Value};

use crate::access::Wildcard;
use crate::login::settings::ResourceServerSettings;

/// Where Keycloak puts the scopes of a requesting party token.
const KEYCLOAK_SCOPES: &str = "authorization.permissions.scopes";
const TAGS: [&str; 4] = ["administrator", "monitoring", "management", "policymaker"];

pub struct ResourceServer {
    pub id: String,
    /// The `type` of the `authorization_details` that are meant for it.
    kind: Option<String>,
    scope_prefix: String,
    /// Paths of claims, with dots between their steps.
    scope_claims: Vec<String>,
    username_claims: Vec<String>,
    aliases: BTreeMap<String, Vec<String>>,
}

/// The items of a claim that is either a list, or one string with spaces between them.
pub fn words(claim: &Value) -> Vec<String> {
    match claim {
        Value::String(text) => split(text),
        Value::Array(items) => items.iter().filter_map(Value::as_str).map(str::to_owned).collect(),
        _ => Vec::new(),
    }
}

fn split(text: &str) -> Vec<String> {
    text.split_whitespace().map(str::to_owned).collect()
}

impl ResourceServer {
    pub fn new(id: &str, own: &ResourceServerSettings, unnamed: &ResourceServerSettings) -> Self {
        let either =
            |field: fn(&ResourceServerSettings) -> &Option<String>| field(own).clone().or(field(unnamed).clone());
        let additional = either(|settings| &settings.additional_scopes_key).unwrap_or_default();
        let preferred = if own.username_claims.is_empty() { &unnamed.username_claims } else { &own.username_claims };
        let aliases = if own.aliases.is_empty() { &unnamed.aliases } else { &own.aliases };
        let aliases =
            aliases.iter().map(|(label, one)| (one.alias.as_ref().unwrap_or(label).clone(), split(&one.scopes)));
        Self {
            id: id.into(),
            kind: either(|settings| &settings.kind),
            scope_prefix: either(|settings| &settings.scope_prefix).unwrap_or_else(|| format!("{id}.")),
            scope_claims: split(&format!("{KEYCLOAK_SCOPES} {additional}")),
            username_claims: preferred.values().cloned().chain(split("sub client_id")).collect(),
            aliases: aliases.collect(),
        }
    }

    pub fn user(&self, claims: &Map<String, Value>) -> String {
        self.username_claims.iter().find_map(|claim| claims.get(claim)?.as_str()).unwrap_or("unknown").into()
    }

    pub fn scopes(&self, claims: &Map<String, Value>) -> Vec<String> {
        let mut scopes = claims.get("scope").map(words).unwrap_or_default();
        for path in &self.scope_claims {
            self.collect_in(claims, path, &mut scopes);
        }
        let aliased: Vec<_> = scopes.iter().filter_map(|scope| self.aliases.get(scope)).flatten().cloned().collect();
        scopes.extend(aliased);
        for detail in claims.get("authorization_details").and_then(Value::as_array).into_iter().flatten() {
            scopes.extend(self.scopes_of_detail(detail));
        }
        let mut scopes: Vec<_> =
            scopes.iter().filter_map(|scope| scope.strip_prefix(&self.scope_prefix)).map(str::to_owned).collect();
        scopes.sort();
        scopes.dedup();
        scopes
    }

    /// A claim's own name may have dots, as Auth0's URLs do.
    fn collect_in(&self, object: &Map<String, Value>, path: &str, scopes: &mut Vec<String>) {
        match (object.get(path), path.split_once('.')) {
            // Scopes without their prefix, listed by resource server.
            (Some(Value::Object(by_server)), _) => {
                let own = by_server.get(&self.id).map(words).unwrap_or_default();
                scopes.extend(own.iter().map(|scope| format!("{}.{scope}", self.id)));
            }
            (Some(claim), _) => scopes.extend(words(claim)),
            (None, Some((step, rest))) => {
                let Some(next) = object.get(step) else { return };
                let items = next.as_array().map_or(std::slice::from_ref(next), Vec::as_slice);
                for inner in items.iter().filter_map(Value::as_object) {
                    self.collect_in(inner, rest, scopes);
                }
            }
            (None, None) => {}
        }
    }

    /// From one entry of a Rich Authorization Request (RFC 9396).
    fn scopes_of_detail(&self, detail: &Value) -> Vec<String> {
        let mut scopes = Vec::new();
        if self.kind.is_none() || detail["type"].as_str() != self.kind.as_deref() {
            return scopes;
        }
        for path in words(&detail["locations"]).iter().filter_map(|location| self.path_of_location(location)) {
            for action in words(&detail["actions"]) {
                match &*action {
                    "read" | "write" | "configure" => scopes.push(format!("{}.{action}:{path}", self.id)),
                    tag if TAGS.contains(&tag) => scopes.push(format!("{}.tag:{tag}", self.id)),
                    _ => {}
                }
            }
        }
        scopes
    }

    /// A location is like `cluster:rabbitmq/vhost:shop/queue:orders`. `None` if it is meant for another broker.
    fn path_of_location(&self, location: &str) -> Option<String> {
        let parts: BTreeMap<_, _> = location.split('/').filter_map(|part| part.split_once(':')).collect();
        let name = match (parts.get("queue"), parts.get("exchange")) {
            (Some(queue), Some(exchange)) if queue != exchange => return None,
            (queue, exchange) => queue.or(exchange),
        };
        let path = [parts.get("vhost"), name, parts.get("routing-key")].map(|part| *part.unwrap_or(&"*")).join("/");
        Wildcard::new(parts.get("cluster")?, &str::to_owned).is_match(self.id.as_bytes()).then_some(path)
    }
}
