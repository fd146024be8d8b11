//! RabbitMQ's management API: every route, under the tag that it needs.

pub mod bindings;
pub mod clients;
mod definitions;
pub mod exchanges;
mod features;
mod health;
pub mod messages;
mod node;
mod parameters;
mod policies;
pub mod queues;
mod recovery;
mod totals;
mod traffic;
mod users;
mod vhosts;

use axum::extract::Request;
use axum::http::StatusCode;
use axum::response::IntoResponse;
use axum::routing::{delete, get, post, put};
use axum::{Extension, Json};
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use super::Routes;
use super::call::{Call, reading};
use super::error::{Refusal, Reply};
use super::tag::Tag;
use crate::admin::lenient;
use crate::policy::PolicyKind::{Operator, User};
use crate::wire::Table;

pub fn routes() -> Routes {
    management()
        .merge(policymaker().route_layer(Extension(Tag::Policymaker)))
        .merge(monitoring().route_layer(Extension(Tag::Monitoring)))
        .merge(administrator().route_layer(Extension(Tag::Administrator)))
        .method_not_allowed_fallback(async || Refusal::new(StatusCode::METHOD_NOT_ALLOWED, "use another method"))
        .fallback(async |_: Call| Refusal::not_found())
}

fn management() -> Routes {
    const BINDINGS: &str = "/bindings/{vhost}/e/{name}/{kind}/{destination}";
    Routes::new()
        .route("/overview", reading(node::overview))
        .route("/whoami", get(users::whoami))
        .route("/cluster-name", get(node::cluster_name))
        .route("/version", get(node::version))
        .route("/feature-flags", reading(features::flags))
        .route("/deprecated-features", reading(features::none))
        .route("/deprecated-features/used", reading(features::none))
        .route("/extensions", reading(features::none))
        .nest("/health/checks", health::routes())
        .route("/healthchecks/node", get(health::aliveness))
        .route("/healthchecks/node/{name}", get(health::aliveness_of_node))
        .route("/aliveness-test/{vhost}", get(health::aliveness))
        .route("/vhosts", reading(vhosts::list))
        .route("/vhosts/{vhost}", reading(vhosts::show))
        .route("/vhosts/{vhost}/connections", reading(clients::connections))
        .route("/vhosts/{vhost}/channels", reading(clients::channels))
        .route("/vhost-limits", reading(vhosts::limits))
        .route("/vhost-limits/{vhost}", reading(vhosts::limits))
        .route("/connections", reading(clients::connections))
        .route("/connections/{name}", reading(clients::connection).delete(clients::close))
        .route("/connections/{name}/channels", reading(clients::channels_of_connection))
        .route("/connections/username/{user}", reading(clients::connections_of_user).delete(clients::close_all_of_user))
        .route("/channels", reading(clients::channels))
        .route("/channels/{name}", reading(clients::channel))
        .route("/consumers", reading(clients::consumers))
        .route("/consumers/{vhost}", reading(clients::consumers))
        .route("/queues", reading(queues::list))
        .route("/queues/detailed", reading(queues::list))
        .route("/queues/{vhost}", reading(queues::list))
        .route("/queues/{vhost}/{name}", reading(queues::show).put(queues::declare).delete(queues::delete))
        .route("/queues/{vhost}/{name}/contents", delete(queues::purge))
        .route("/queues/{vhost}/{name}/bindings", reading(bindings::to_queue))
        .route("/queues/{vhost}/{name}/get", post(messages::get))
        .route("/queues/{vhost}/{name}/messages", get(messages::peek))
        .route("/queues/{vhost}/{name}/dead-letters", get(recovery::dead_letters))
        .route("/queues/{vhost}/{name}/replay", post(recovery::replay))
        .route("/queues/{vhost}/{name}/move", post(recovery::move_messages))
        .route("/exchanges", reading(exchanges::list))
        .route("/exchanges/{vhost}", reading(exchanges::list))
        .route("/exchanges/{vhost}/{name}", reading(exchanges::show).put(exchanges::declare).delete(exchanges::delete))
        .route("/exchanges/{vhost}/{name}/bindings/source", reading(bindings::from_exchange))
        .route("/exchanges/{vhost}/{name}/bindings/destination", reading(bindings::to_exchange))
        .route("/exchanges/{vhost}/{name}/publish", post(messages::publish))
        .route("/exchanges/{vhost}/{name}/delayed", get(messages::delayed).delete(recovery::cancel_delayed))
        .route("/bindings", reading(bindings::list))
        .route("/bindings/{vhost}", reading(bindings::list))
        .route(BINDINGS, reading(bindings::between).post(bindings::bind))
        .route(&format!("{BINDINGS}/{{key}}"), reading(bindings::show).delete(bindings::unbind))
        .route("/topology-check", reading(recovery::check_topology))
        .route("/topology-check/{vhost}", reading(recovery::check_topology))
        .route("/policies", reading(|call| policies::list(call, User)))
        .route("/policies/{vhost}", reading(|call| policies::list(call, User)))
        .route("/policies/{vhost}/{name}", reading(|call| policies::show(call, User)))
        .route("/operator-policies", reading(|call| policies::list(call, Operator)))
        .route("/operator-policies/{vhost}", reading(|call| policies::list(call, Operator)))
        .route("/operator-policies/{vhost}/{name}", reading(|call| policies::show(call, Operator)))
}

fn policymaker() -> Routes {
    Routes::new()
        .route("/policies/{vhost}/{name}", policies::changes(User))
        .route("/parameters", reading(parameters::list))
        .route("/parameters/{kind}", reading(parameters::list))
        .route("/parameters/{kind}/{vhost}", reading(parameters::list))
        .route("/parameters/{kind}/{vhost}/{name}", reading(parameters::show))
        .route("/global-parameters", reading(parameters::list_global))
        .route(
            "/global-parameters/{name}",
            reading(parameters::show_global).put(parameters::set_global).delete(parameters::clear_global),
        )
}

fn monitoring() -> Routes {
    Routes::new()
        .route("/nodes", reading(node::list))
        .route("/nodes/{name}", reading(node::show))
        .route("/nodes/{name}/memory", reading(node::memory))
        .route("/nodes/{name}/memory/relative", reading(node::relative_memory))
}

fn administrator() -> Routes {
    Routes::new()
        .route("/cluster-name", put(node::set_cluster_name))
        .route("/feature-flags/{name}/enable", put(features::enable_flag))
        // With one node, every queue is already where it should be.
        .route("/rebalance/queues", post(async |_: Call| done()))
        .route("/auth/hash_password/{key}", get(users::hash_password))
        .route("/parameters/{kind}/{vhost}/{name}", put(parameters::set).delete(parameters::clear))
        .route("/all-configuration", reading(definitions::export).post(definitions::import))
        .route("/definitions", reading(definitions::export).post(definitions::import))
        .route("/definitions/{vhost}", reading(definitions::export).post(definitions::import))
        .route("/operator-policies/{vhost}/{name}", policies::changes(Operator))
        .route("/vhosts/{vhost}", put(vhosts::put).delete(vhosts::delete))
        .route(
            "/vhosts/{vhost}/deletion/protection",
            post(|call| vhosts::protect(call, true)).delete(|call| vhosts::protect(call, false)),
        )
        .route("/vhosts/{vhost}/start/{name}", post(vhosts::start))
        .route("/vhosts/{vhost}/permissions", reading(users::permissions))
        .route("/vhosts/{vhost}/topic-permissions", reading(users::topic_permissions))
        .route("/vhost-limits/{vhost}/{name}", put(vhosts::set_limit).delete(vhosts::clear_limit))
        .route("/users", reading(users::list))
        .route("/users/without-permissions", reading(users::without_permissions))
        .route("/users/bulk-delete", post(users::delete_many))
        .route("/users/{user}", reading(users::show).put(users::put).delete(users::delete))
        .route("/users/{user}/permissions", reading(users::permissions))
        .route("/users/{user}/topic-permissions", reading(users::topic_permissions))
        .route("/user-limits", reading(users::limits))
        .route("/user-limits/{user}", reading(users::limits))
        .route("/user-limits/{user}/{name}", put(users::set_limit).delete(users::clear_limit))
        .route("/permissions", reading(users::permissions))
        .route("/permissions/{vhost}/{user}", reading(users::permission).put(users::permit).delete(users::revoke))
        .route("/topic-permissions", reading(users::topic_permissions))
        .route(
            "/topic-permissions/{vhost}/{user}",
            reading(users::topic_permission).put(users::permit_topics).delete(users::revoke_topics),
        )
        .route("/topic-permissions/{vhost}/{user}/{name}", delete(users::revoke_topics))
}

/// Some clients ask for `users/`.
pub fn without_trailing_slash(mut request: Request) -> Request {
    let uri = request.uri();
    if let Some(path) = uri.path().strip_suffix('/').filter(|path| path.starts_with("/api/"))
        && let Ok(trimmed) = format!("{path}?{}", uri.query().unwrap_or_default()).parse()
    {
        *request.uri_mut() = trimmed;
    }
    request
}

fn ok(value: Value) -> Reply {
    Ok(Json(value).into_response())
}

fn done() -> Reply {
    Ok(StatusCode::NO_CONTENT.into_response())
}

fn stored(is_new: bool) -> Reply {
    if is_new { Ok(StatusCode::CREATED.into_response()) } else { done() }
}

fn removed(existed: bool) -> Reply {
    if existed { done() } else { Err(Refusal::not_found()) }
}

/// Reads arguments or headers, for `#[serde(deserialize_with)]`.
fn table<'de, D: Deserializer<'de>>(input: D) -> Result<Table, D::Error> {
    Table::from_json(&lenient::object(input)?).map_err(serde::de::Error::custom)
}

/// The body that sets one limit.
#[derive(Deserialize)]
struct Limit {
    #[serde(deserialize_with = "lenient::scalar")]
    value: i64,
}
