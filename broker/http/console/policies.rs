//! Policies and operator policies.

use maud::{Markup, html};
use serde_json::json;

use super::forms::{self, Action, Control, Form, choice, editor, field, opener, text};
use super::layout::Page;
use super::table::table;
use super::widgets::{card, empty, pairs, request};
use crate::admin::InVhost;
use crate::http::call::Call;
use crate::http::error::Result;
use crate::http::tag::Tag;
use crate::policy::{Policy, PolicyKind};

/// Each kind with its name in the API's paths, and the tag that may change it.
const KINDS: [(PolicyKind, &str, Tag); 2] =
    [(PolicyKind::User, "policies", Tag::Policymaker), (PolicyKind::Operator, "operator-policies", Tag::Administrator)];

pub fn page(call: &Call) -> Result<Page> {
    let vhosts = call.scope()?;
    let [own, operator] = KINDS.map(|(kind, path, tag)| {
        let rows = html! {
            @for InVhost { vhost, item } in call.admin.list_policies(&vhosts, kind) {
                (row(&vhost, &item, call.has(tag).then_some(path)))
            }
        };
        (!rows.0.is_empty())
            .then(|| table(&["Name", "Vhost", "Pattern", "Applies to", "Priority", "Definition", ""], rows))
    });
    let allowed = KINDS.iter().filter(|(.., tag)| call.has(*tag));
    let fields = html! {
        (text("Name", "name").required())
        (forms::vhost(call))
        (text("Pattern", "pattern").sent_if_empty().hint(r"A regular expression on names, such as ^orders\."))
        (choice("Applies to", "apply-to", ["queues", "exchanges", "all", "classic_queues", "quorum_queues", "streams"]))
        (field("Priority", "priority", Control::Number).hint("Of those that match, only the highest applies."))
        (field("Kind", "kind", Control::Choice(allowed.map(|&(kind, path, _)| (path.into(), kind.as_str().into())).collect())))
        (forms::queue_settings("definition.", None))
        (field("Other keys", "definition", Control::Json).hint(r#"JSON, such as {"queue-mode": "lazy"}"#))
    };
    let body = html! {
        (card("Policies", html! {}, own.unwrap_or_else(|| {
            empty("No policies", "A policy changes the TTL, limits or dead-letter exchange of queues that already exist.")
        })))
        (card("Operator policies", html! {}, operator.unwrap_or_else(|| {
            empty("No operator policies", "An operator policy caps what arguments and policies may ask for.")
        })))
        (Form {
            id: "policy",
            title: "Set a policy",
            request: "PUT /api/{kind}/{vhost}/{name}",
            submit: "Set policy",
            done: "The policy is in force.",
            outcome: None,
            fields,
        })
    };
    let actions = html! { @if call.has(Tag::Policymaker) { (opener("policy", "primary", "New policy")) } };
    let about = html! { "They act at once on every queue or exchange whose name matches." };
    Ok(Page { about, actions, body, ..Page::titled("Policies") })
}

/// `path` is absent if the user may not change it.
fn row(vhost: &str, policy: &Policy, path: Option<&str>) -> Markup {
    let Policy { name, pattern, apply_to, priority, .. } = policy;
    let definition = policy.definition.to_json();
    html! {
        tr {
            td { span.name { (name) } }
            td.muted { (vhost) }
            td { code { (pattern.as_str()) } }
            td { (apply_to.as_str()) }
            td { (priority) }
            td { (pairs(&definition)) }
            td.buttons {
                @if let Some(path) = path {
                    (editor("policy", "Edit", json!({
                        "name": name, "vhost": vhost, "kind": path, "pattern": pattern, "apply-to": apply_to.as_str(),
                        "priority": priority, "definition": definition,
                    })))
                    (Action {
                        label: "Delete",
                        class: "small danger",
                        question: &format!("Delete the {} {name}?", policy.kind.as_str()),
                        warning: "What it governs falls to the next policy that matches, or to its own arguments.",
                        request: &request("DELETE", &[path, vhost, name]),
                        done: "The policy is deleted.",
                        ..Action::default()
                    })
                }
            }
        }
    }
}
