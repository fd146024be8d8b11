//! Users, their limits and their permissions.

use std::collections::HashSet;

use serde::Deserialize;
use serde_json::{Value, json};

use super::{Limit, done, ok, removed, stored};
use crate::access::User;
use crate::admin::definitions::{PermissionsDefinition, TopicPermissionsDefinition};
use crate::admin::{AdminError, ErrorKind, Limits, Password, lenient};
use crate::http::call::Call;
use crate::http::error::{Refusal, Reply, Result};
use crate::http::listing;
use crate::http::path::given;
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

pub fn without_permissions(call: &Call) -> Reply {
    let permitted: HashSet<_> = call.admin.permissions(None, None)?.into_iter().map(|one| one.user).collect();
    let users = call.admin.users().into_iter().filter(|user| !permitted.contains(&user.name));
    listing::list(users.map(|user| describe(&user)).collect(), &call.query)
}

pub async fn hash_password(call: Call) -> Reply {
    ok(json!({"ok": call.admin.hash(Password::Clear(&call.names.key))?.to_base64()}))
}

pub fn show(call: &Call) -> Reply {
    listing::one(&describe(&*call.admin.user(&call.names.user)?), &call.query)
}

/// As in RabbitMQ, a user who is put with no password has none. `keep_password` is for changing only the rest.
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
    let password = Password::given(password.as_deref(), password_hash.as_deref(), hashing_algorithm.as_deref())?;
    let password = password.or((!call.query.flag("keep_password")?).then_some(Password::None));
    stored(call.admin.put_user(&call.names.user, password, tags, limits.as_ref()).await?)
}

pub async fn delete(call: Call) -> Reply {
    call.admin.delete_user(&call.names.user).await?;
    done()
}

/// Users who do not exist are passed over, as in RabbitMQ.
pub async fn delete_many(call: Call, payload: Payload) -> Reply {
    #[derive(Deserialize)]
    struct Body {
        users: Vec<String>,
    }
    for name in payload.json::<Body>().await?.users {
        match call.admin.delete_user(&name).await {
            Err(error) if error.kind == ErrorKind::NoSuchUser => {}
            outcome => outcome?,
        }
    }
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
