//! Users, their limits and their permissions.

use serde::Deserialize;
use serde_json::{Value, json};

use super::{Limit, done, ok, removed, stored};
use crate::access::{User, UserLimits};
use crate::admin::definitions::{Limits, PermissionsDefinition, TopicPermissionsDefinition};
use crate::admin::{AdminError, ErrorKind, Password, lenient};
use crate::http::call::Call;
use crate::http::error::{Refusal, Reply, Result};
use crate::http::listing;
use crate::http::payload::Payload;

pub async fn whoami(call: Call) -> Reply {
    ok(json!({"name": call.user.name, "tags": call.user.tags}))
}

fn describe(user: &User) -> Value {
    json!({
        "name": user.name,
        "password_hash": user.password.to_base64(),
        "hashing_algorithm": user.password.algorithm().as_str(),
        "tags": user.tags,
        "limits": user.limits.by_name(),
    })
}

pub fn list(call: &Call) -> Reply {
    listing::list(call.admin.users().iter().map(|user| describe(user)).collect(), &call.query)
}

pub fn show(call: &Call) -> Reply {
    listing::one(&describe(&*call.admin.user(&call.names.user)?), &call.query)
}

/// A user who exists keeps their password unless another is given.
pub async fn put(call: Call, payload: Payload) -> Reply {
    #[derive(Deserialize)]
    struct Body {
        password: Option<String>,
        password_hash: Option<String>,
        hashing_algorithm: Option<String>,
        #[serde(deserialize_with = "lenient::tags")]
        tags: Vec<String>,
        limits: Option<Limits>,
    }
    let Body { password, password_hash, hashing_algorithm, tags, limits } = payload.json().await?;
    let limits = limits.as_ref().map(UserLimits::from_names).transpose()?;
    let algorithm = hashing_algorithm.as_deref().filter(|name| !name.is_empty());
    let password = match (password.as_deref(), password_hash.as_deref()) {
        (None, None) => None,
        (None | Some(""), Some(base64)) => Some(Password::Hashed { base64, algorithm }),
        (Some(text), None | Some("")) => Some(Password::Clear(text)),
        _ => return Err(Refusal::bad_request("give a password or a password_hash, not both")),
    };
    let password = password.map(|password| call.admin.hash(password)).transpose()?;
    let and_password = if password.is_some() { " and a new password" } else { "" };
    let change = format!("has the tags [{}]{and_password}", tags.join(", "));
    let make = |existing: Option<User>| {
        let password = password.or_else(|| Some(existing.as_ref()?.password.clone()));
        let password = password.ok_or_else(|| ErrorKind::Invalid.error("a new user needs a password or its hash"))?;
        let existing = existing.unwrap_or_default();
        Ok(User { password, tags, limits: limits.unwrap_or(existing.limits), ..existing })
    };
    stored(call.admin.put_user(&call.names.user, &change, make).await?)
}

pub async fn delete(call: Call) -> Reply {
    call.admin.delete_user(&call.names.user).await?;
    done()
}

pub fn limits(call: &Call) -> Reply {
    let users = match given(&call.names.user) {
        Some(name) => vec![call.admin.user(name)?],
        None => call.admin.users(),
    };
    let limited = users.iter().map(|user| (&user.name, user.limits.by_name())).filter(|(_, set)| !set.is_empty());
    ok(limited.map(|(user, value)| json!({"user": user, "value": value})).collect())
}

pub async fn set_limit(call: Call, payload: Payload) -> Reply {
    change_limit(call, payload.json().await?).await
}

pub async fn clear_limit(call: Call) -> Reply {
    change_limit(call, Limit { value: -1 }).await
}

async fn change_limit(call: Call, Limit { value }: Limit) -> Reply {
    call.admin.set_user_limit(&call.names.user, &call.names.name, value).await?;
    done()
}

fn given(name: &str) -> Option<&str> {
    (!name.is_empty()).then_some(name)
}

fn granted(call: &Call) -> Result<Vec<Value>> {
    let found = call.admin.permissions(given(&call.names.user), given(&call.names.vhost))?;
    Ok(found.iter().map(|permissions| json!(permissions)).collect())
}

fn granted_on_topics(call: &Call) -> Result<Vec<Value>> {
    let found = call.admin.topic_permissions(given(&call.names.user), given(&call.names.vhost))?;
    Ok(found.iter().map(|permissions| json!(permissions)).collect())
}

pub fn permissions(call: &Call) -> Reply {
    listing::list(granted(call)?, &call.query)
}

pub fn permission(call: &Call) -> Reply {
    listing::one(granted(call)?.first().ok_or_else(Refusal::not_found)?, &call.query)
}

pub fn topic_permissions(call: &Call) -> Reply {
    listing::list(granted_on_topics(call)?, &call.query)
}

pub fn topic_permission(call: &Call) -> Reply {
    let found = Some(granted_on_topics(call)?).filter(|found| !found.is_empty());
    listing::list(found.ok_or_else(Refusal::not_found)?, &call.query)
}

/// RabbitMQ takes a grant to no user, or in no vhost, as a bad request rather than a bad address.
fn granting(outcome: Result<bool, AdminError>) -> Reply {
    match outcome {
        Err(error) if matches!(error.kind, ErrorKind::NoSuchUser | ErrorKind::NoSuchVhost) => {
            Err(Refusal::bad_request(error))
        }
        outcome => stored(outcome?),
    }
}

pub async fn permit(call: Call, payload: Payload) -> Reply {
    #[derive(Deserialize)]
    struct Body {
        configure: String,
        write: String,
        read: String,
    }
    let Body { configure, write, read } = payload.json().await?;
    let definition = PermissionsDefinition { user: call.names.user, vhost: call.names.vhost, configure, write, read };
    granting(call.admin.set_permissions(&definition).await)
}

pub async fn revoke(call: Call) -> Reply {
    removed(call.admin.clear_permissions(&call.names.user, &call.names.vhost).await?)
}

pub async fn permit_topics(call: Call, payload: Payload) -> Reply {
    #[derive(Deserialize)]
    struct Body {
        exchange: String,
        write: String,
        read: String,
    }
    let Body { exchange, write, read } = payload.json().await?;
    let definition =
        TopicPermissionsDefinition { user: call.names.user, vhost: call.names.vhost, exchange, write, read };
    granting(call.admin.set_topic_permissions(&definition).await)
}

pub async fn revoke_topics(call: Call) -> Reply {
    removed(call.admin.clear_topic_permissions(&call.names.user, &call.names.vhost, given(&call.names.name)).await?)
}
