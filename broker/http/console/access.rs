//! An administrator's pages: users and their permissions, vhosts, and definitions.

use maud::{Markup, html};
use serde_json::json;

use super::forms::{self, Action, Control, Form, choice, editor, field, opener, text};
use super::layout::Page;
use super::table::table;
use super::widgets::{card, counted, empty, grouped, link, pairs, request};
use crate::access::Permissions;
use crate::admin::{Totals, VhostRow};
use crate::http::call::Call;
use crate::http::error::Result;
use crate::http::path::given;

fn tags(tags: &[String]) -> Markup {
    html! { span.badges { @for tag in tags { span.badge { (tag) } } } }
}

pub fn users(call: &Call) -> Result<Page> {
    let users = call.admin.users();
    let rows = html! {
        @for user in &users {
            tr {
                td { span.name { (user.name) } }
                td { (tags(&user.tags)) }
                td.muted { @if user.password.to_base64().is_empty() { "none, so cannot log in" } @else { "set" } }
                td { (pairs(&json!(user.limits.by_name()))) }
                td.buttons {
                    (editor("user", "Edit", json!({"name": user.name, "tags": user.tags.join(", ")})))
                    (Action {
                        label: "Delete",
                        class: "small danger",
                        question: &format!("Delete the user {}?", user.name),
                        warning: if user.name == call.user.name {
                            "This is you. You will be logged out, and your connections closed."
                        } else {
                            "Their permissions go too, and their connections are closed."
                        },
                        request: &request("DELETE", &["users", &user.name]),
                        done: "The user is deleted.",
                        ..Action::default()
                    })
                }
            }
        }
    };
    let body = html! {
        section.card { (table(&["Name", "Tags", "Password", "Limits", ""], rows)) }
        (card("Permissions", opener("permit", "small", "Set permissions"), permissions(call)?))
        (Form {
            id: "user",
            title: "Add or change a user",
            request: "PUT /api/users/{name}?keep_password=true",
            submit: "Save user",
            done: "The user is saved.",
            outcome: None,
            fields: html! {
                (text("Name", "name").required())
                (field("Password", "password", Control::Password).hint("Leave it empty to keep the present one."))
                (text("Tags", "tags").sent_if_empty()
                    .hint("With commas: management, policymaker, monitoring, administrator. An application needs none."))
            },
        })
        (Form {
            id: "permit",
            title: "Set permissions",
            request: "PUT /api/permissions/{vhost}/{user}",
            submit: "Save permissions",
            done: "The permissions are in force.",
            outcome: None,
            fields: html! {
                (choice("User", "user", users.iter().map(|user| &user.name)))
                (forms::vhost(call))
                (text("Configure", "configure").value(".*").sent_if_empty().hint("Names that may be declared and deleted."))
                (text("Write", "write").value(".*").sent_if_empty().hint("Names that may be published to."))
                (text("Read", "read").value(".*").sent_if_empty().hint("Names that may be consumed from."))
            },
        })
    };
    Ok(Page { actions: opener("user", "primary", "New user"), body, ..Page::titled("Users") })
}

fn permissions(call: &Call) -> Result<Markup> {
    let granted = call.admin.permissions(None, given(&call.names.vhost))?;
    if granted.is_empty() {
        return Ok(empty("Nobody has permissions here", "A user needs them to connect to a vhost."));
    }
    let rows = html! {
        @for permissions @ Permissions { user, vhost, configure, write, read } in &granted {
            tr {
                td { span.name { (user) } }
                td.muted { (vhost) }
                @for pattern in [configure, write, read].map(|pattern| pattern.as_str()) {
                    td { @if pattern.is_empty() { span.muted { "nothing" } } @else { code { (pattern) } } }
                }
                td.buttons {
                    (editor("permit", "Edit", json!(permissions)))
                    (Action {
                        label: "Revoke",
                        class: "small danger",
                        question: &format!("Shut {user} out of {vhost}?"),
                        warning: "Their connections to it are closed.",
                        request: &request("DELETE", &["permissions", vhost, user]),
                        done: "The permissions are revoked.",
                        ..Action::default()
                    })
                }
            }
        }
    };
    Ok(table(&["User", "Vhost", "Configure", "Write", "Read", ""], rows))
}

pub fn vhosts(call: &Call) -> Result<Page> {
    let rows = html! {
        @for VhostRow { spec, default_queue_type, scope } in call.admin.list_vhosts(&call.visible_vhosts()) {
            @let totals = Totals::of(&scope, &[]);
            @let with_held = totals.ready + totals.unacknowledged + totals.delayed;
            tr {
                td { a.name href=(link("/", &[("vhost", &spec.name)])) { (spec.name) } small { (spec.description) } }
                td { (tags(&spec.tags)) }
                td { (default_queue_type.name()) }
                td { (pairs(&json!(spec.limits()))) }
                td { (grouped(totals.queues)) }
                td { (grouped(totals.messages)) }
                td.buttons {
                    (editor("vhost", "Edit", json!({
                        "name": spec.name, "description": spec.description, "tags": spec.tags.join(", "),
                        "default_queue_type": spec.default_queue_type.map_or("undefined", |kind| kind.name()),
                    })))
                    (Action {
                        label: "Delete",
                        class: "small danger",
                        question: &format!("Delete the vhost {}?", spec.name),
                        warning: &format!(
                            "{} with {} will be dropped for good, and its connections closed.",
                            counted(totals.queues, "queue"),
                            counted(with_held, "message"),
                        ),
                        request: &request("DELETE", &["vhosts", &spec.name]),
                        done: "The vhost is deleted.",
                        then: Some(&link("/vhosts", &[])),
                        ..Action::default()
                    })
                }
            }
        }
    };
    let types = [("undefined", "the broker's default"), ("classic", "classic"), ("quorum", "quorum")];
    let body = html! {
        section.card { (table(&["Name", "Tags", "Queue type", "Limits", "Queues", "Messages", ""], rows)) }
        (Form {
            id: "vhost",
            title: "Add or change a vhost",
            request: "PUT /api/vhosts/{name}",
            submit: "Save vhost",
            done: "The vhost is saved.",
            outcome: None,
            fields: html! {
                (text("Name", "name").required())
                (text("Description", "description").sent_if_empty())
                (text("Tags", "tags").sent_if_empty().hint("With commas between them."))
                (field("Queue type", "default_queue_type", Control::Choice(types.map(|(value, label)| (value.into(), label.into())).into())))
            },
        })
    };
    let about = html! { "Each has its own queues, exchanges, policies and permissions." };
    Ok(Page { about, actions: opener("vhost", "primary", "New vhost"), body, ..Page::titled("Vhosts") })
}

pub fn definitions(call: &Call) -> Result<Page> {
    call.scope()?;
    let vhost = &*call.names.vhost;
    let path: &[&str] = if vhost.is_empty() { &["definitions"] } else { &["definitions", vhost] };
    let export = html! {
        div.inset.stack {
            @if vhost.is_empty() {
                p { "Users, vhosts, permissions, policies, queues, exchanges and bindings, but no messages. The file holds password hashes, so keep it private." }
            } @else {
                p { "The policies, queues, exchanges and bindings of " b { (vhost) } ", in a form that any vhost can import." }
            }
            p { a.button.primary href=(link(request("", path).trim(), &[])) download="definitions.json" { "Download definitions" } }
        }
    };
    let import = html! {
        form.inset.stack data-request={(request("POST", path)) "?report=true&dry_run={dry_run}"} data-outcome="imported" {
            p {
                "An export of Leveret or RabbitMQ" @if !vhost.is_empty() { ", into " b { (vhost) } }
                ". It is checked before anything changes, and nothing is deleted."
            }
            label.field { span { "Definitions file" } input type="file" name="file" accept=".json,application/json" required; }
            (forms::checkbox("Only check it", "dry_run", false))
            p.error role="alert" hidden {}
            p.report role="status" hidden {}
            p { button.primary { "Import" } }
        }
    };
    let body = html! { div.columns { (card("Export", html! {}, export)) (card("Import", html! {}, import)) } };
    Ok(Page { body, ..Page::titled("Import and export") })
}
