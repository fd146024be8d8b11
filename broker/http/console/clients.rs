//! Connections and channels.

use maud::{Markup, html};

use super::forms::Action;
use super::layout::Page;
use super::table::Column::{Number, Text};
use super::table::browsable;
use super::widgets::{badge, bytes, counted, empty, link, moment, number_cell, request};
use crate::admin::{ClientState, ConnectionRow};
use crate::http::api::clients::{all_channels, all_connections, may_close};
use crate::http::call::Call;
use crate::http::error::Result;
use crate::http::listing::Shown;

fn identity(connection: &ConnectionRow) -> Markup {
    let class = match connection.state {
        ClientState::Running => "good",
        ClientState::Blocking => "warn",
        ClientState::Blocked => "bad",
    };
    html! {
        td { (connection.profile().user) }
        td.muted { (connection.profile().vhost) }
        td { span class={"state " (class)} { (connection.state.name()) } }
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
    let body = browsable(call, all_connections(call)?, &columns, nothing, |Shown { row, .. }| {
        let given: Vec<_> = ["connection_name", "product"].into_iter().filter_map(|name| row.property(name)).collect();
        html! {
            td {
                a.name href=(link("/channels", &[("name", &format!("{} (", row.name))])) { (row.name) }
                @if row.profile().ends.tls { " " (badge("TLS", "Encrypted")) }
                small { (given.join(" · ")) }
            }
            (identity(row))
            (number_cell(row.channel_count))
            td.number { (bytes(row.received_bytes)) }
            td.number { (bytes(row.sent_bytes)) }
            td.number.muted { (moment(row.profile().connected_at_unix_ms)) }
            td.buttons { @if may_close(call, &row.profile().user) { (close(row)) } }
        }
    })?;
    Ok(Page { body, ..Page::titled("Connections") })
}

fn close(connection: &ConnectionRow) -> Markup {
    let held = connection.channels().iter().map(|channel| channel.unacknowledged).sum();
    html! {
        (Action {
            label: "Close",
            class: "small danger",
            question: &format!("Close {}?", connection.name),
            warning: &format!(
                "{} will be requeued, and its exclusive queues deleted.",
                counted(held, "unacknowledged message")
            ),
            request: &request("DELETE", &["connections", &connection.name]),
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
    let body = browsable(call, all_channels(call)?, &columns, nothing, |Shown { row, .. }| {
        html! {
            td { span.name { (row.name) } }
            (identity(&row.connection))
            td {
                @if row.confirm { (badge("Confirm", "Publisher confirms")) }
                @if row.transactional { (badge("Tx", "Transactional")) }
            }
            @for count in [row.consumer_count, row.prefetch.into(), row.unacknowledged] { (number_cell(count)) }
        }
    })?;
    Ok(Page { body, ..Page::titled("Channels") })
}
