//! Connections and channels.

use maud::{Markup, html};
use serde_json::Value;

use super::forms::Action;
use super::layout::Page;
use super::table::Column::{Number, Text};
use super::table::browsable;
use super::widgets::{badge, bytes, counted, empty, link, moment, number_cell, plain, request};
use crate::http::api::clients::{ClientRow, may_close};
use crate::http::call::Call;
use crate::http::error::Result;
use crate::http::listing::Row;

fn number(value: &Value) -> u64 {
    value.as_u64().unwrap_or_default()
}

fn identity(described: &Value) -> Markup {
    let class = match described["state"].as_str() {
        Some("running") => "good",
        Some("blocked") => "bad",
        _ => "warn",
    };
    html! {
        td { (plain(&described["user"])) }
        td.muted { (plain(&described["vhost"])) }
        td { span class={"state " (class)} { (plain(&described["state"])) } }
    }
}

pub fn connections(call: &Call) -> Result<Page> {
    let columns = [
        Text("Connection", "name"),
        Text("User", "user"),
        Text("Vhost", "vhost"),
        Text("State", "state"),
        Number("Channels", "channels"),
        Number("Received", "recv_oct"),
        Number("Sent", "send_oct"),
        Number("Opened", "connected_at"),
        Text("", ""),
    ];
    let nothing = empty("No connections", "An application appears here as soon as it connects over AMQP.");
    let body = browsable(call, ClientRow::connections(call)?, &columns, nothing, |row| {
        let (connection, name) = (row.whole(), row.name());
        let given = [&connection["user_provided_name"], &connection["client_properties"]["product"]];
        html! {
            td {
                a.name href=(link("/channels", &[("name", &format!("{name} ("))])) { (name) }
                @if connection["ssl"] == true { " " (badge("TLS", "Encrypted")) }
                small { (given.into_iter().filter_map(Value::as_str).collect::<Vec<_>>().join(" · ")) }
            }
            (identity(&connection))
            (number_cell(number(&connection["channels"])))
            td.number { (bytes(number(&connection["recv_oct"]))) }
            td.number { (bytes(number(&connection["send_oct"]))) }
            td.number.muted { (moment(number(&connection["connected_at"]))) }
            td.buttons { @if may_close(call, &row.client) { (close(row)) } }
        }
    })?;
    Ok(Page { body, ..Page::titled("Connections") })
}

fn close(connection: &ClientRow) -> Markup {
    let held = connection.channels().iter().map(|channel| number(&channel.whole()["messages_unacknowledged"])).sum();
    html! {
        (Action {
            label: "Close",
            class: "small danger",
            question: &format!("Close {}?", connection.name()),
            warning: &format!(
                "{} will be requeued, and its exclusive queues deleted.",
                counted(held, "unacknowledged message")
            ),
            request: &request("DELETE", &["connections", connection.name()]),
            done: "The connection was told to close.",
            ..Action::default()
        })
    }
}

pub fn channels(call: &Call) -> Result<Page> {
    let columns = [
        Text("Channel", "name"),
        Text("User", "user"),
        Text("Vhost", "vhost"),
        Text("State", "state"),
        Text("Mode", ""),
        Number("Consumers", "consumer_count"),
        Number("Prefetch", "prefetch_count"),
        Number("Unacked", "messages_unacknowledged"),
    ];
    let nothing = empty("No channels", "Applications publish and consume on channels within their connections.");
    let body = browsable(call, ClientRow::all_channels(call)?, &columns, nothing, |row| {
        let channel = row.whole();
        html! {
            td { span.name { (row.name()) } }
            (identity(&channel))
            td {
                @if channel["confirm"] == true { (badge("Confirm", "Publisher confirms")) }
                @if channel["transactional"] == true { (badge("Tx", "Transactional")) }
            }
            @for field in ["consumer_count", "prefetch_count", "messages_unacknowledged"] {
                (number_cell(number(&channel[field])))
            }
        }
    })?;
    Ok(Page { body, ..Page::titled("Channels") })
}
