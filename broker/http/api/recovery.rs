//! What RabbitMQ lacks: summing up and replaying dead letters, moving and cancelling messages, checking a topology.

use std::collections::BTreeMap;
use std::num::NonZeroU32;

use serde::Deserialize;
use serde_json::json;

use super::ok;
use crate::admin::{DeadLetterGroup, Finding, InVhost, MoveOrder, MoveProgress, death_reason};
use crate::http::call::Call;
use crate::http::error::{Refusal, Reply};
use crate::http::listing;
use crate::http::payload::Payload;
use crate::queue::death::DeathReason;

pub async fn dead_letters(call: Call) -> Reply {
    let describe = |DeadLetterGroup { queue, reason, count, oldest_at }| {
        let reason = reason.map(DeathReason::name);
        json!({"queue": queue, "reason": reason, "count": count, "oldest_at": oldest_at})
    };
    let groups = call.admin.dead_letters(&call.names.vhost, &call.names.name).await?;
    call.read(move |_| ok(groups.into_iter().map(describe).collect())).await
}

/// A misspelt filter is refused, since ignoring it would move everything.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Order {
    to: Option<String>,
    count: Option<u64>,
    reason: Option<String>,
    died_in: Option<String>,
    headers: BTreeMap<String, String>,
    rate: Option<NonZeroU32>,
    dry_run: bool,
}

pub async fn replay(call: Call, payload: Payload) -> Reply {
    match payload.json().await? {
        order @ Order { to: None, .. } => carry_out(call, order).await,
        _ => Err(Refusal::bad_request("a replay takes no 'to'; use move")),
    }
}

pub async fn move_messages(call: Call, payload: Payload) -> Reply {
    match payload.json().await? {
        order @ Order { to: Some(_), .. } => carry_out(call, order).await,
        _ => Err(Refusal::bad_request("a move needs 'to', the queue to move messages to")),
    }
}

async fn carry_out(call: Call, Order { to, count, reason, died_in, headers, rate, dry_run }: Order) -> Reply {
    let reason = reason.as_deref().map(death_reason).transpose()?;
    let order = MoveOrder { from: call.names.name.clone(), to, count, reason, died_in, headers, rate, dry_run };
    let (mut moving, mut last) = (call.admin.start_move(&call.names.vhost, order)?, MoveProgress::default());
    while let Some(progress) = moving.next().await? {
        last = progress;
    }
    ok(json!({"examined": last.examined, "moved": last.moved, "stranded": last.stranded}))
}

pub async fn cancel_delayed(call: Call) -> Reply {
    let id = call.query.0.get("message_id").cloned();
    if id.is_some() == call.query.flag("all")? {
        return Err(Refusal::bad_request("give either message_id or all=true"));
    }
    let cancelled = call.admin.cancel_delayed(&call.names.vhost, &call.names.name, id).await?;
    ok(json!({"cancelled": cancelled}))
}

pub fn check_topology(call: &Call) -> Reply {
    let describe = |InVhost { vhost, item: Finding { subject, problem } }| json!({"vhost": vhost, "type": subject.kind(), "name": subject.name(), "problem": problem});
    listing::list(call.admin.list_findings(&call.scope()?).into_iter().map(describe).collect(), &call.query)
}
