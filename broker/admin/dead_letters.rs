//! Summing up a queue's dead letters by where and why they died.

use std::collections::BTreeMap;

use super::error::invalid;
use super::messages::unix_ms;
use super::{Admin, ErrorKind, Result};
use crate::clock::Clock;
use crate::queue::death::{self, DeathEntry, DeathReason};
use crate::queue::{Page, Scanned};
use crate::wire::{MAX_SHORT_STRING, Properties};

/// A client may have written the headers, and so made each message a group of its own.
const MOST_GROUPS: usize = 50_000;

/// The messages in a queue whose latest death was in one queue for one reason.
pub struct DeadLetterGroup {
    /// Empty for those that never died.
    pub queue: String,
    pub reason: Option<DeathReason>,
    pub count: u64,
    /// The earliest of these deaths, in milliseconds since the Unix epoch.
    pub oldest_at: u64,
}

/// Each group's count and earliest time.
#[derive(Default)]
struct Groups(BTreeMap<(Vec<u8>, Option<DeathReason>), (u64, u64)>);

impl Groups {
    fn add(&mut self, page: &Page, clock: &Clock) -> Result<()> {
        for Scanned { message, .. } in page.messages() {
            let death = latest_death(&Properties::trusted(message.envelope.properties));
            let died_at = death.and_then(DeathEntry::unix_seconds).map(|seconds| seconds.saturating_mul(1000));
            let at = died_at.unwrap_or_else(|| unix_ms(clock, message.envelope.published_at));
            let key = death.map(|death| (death.queue().to_vec(), death.reason())).unwrap_or_default();
            let (count, oldest_at) = self.0.entry(key).or_insert((0, at));
            (*count, *oldest_at) = (*count + 1, at.min(*oldest_at));
        }
        let refusal = || format!("these dead letters make over {MOST_GROUPS} groups; peek at them instead");
        if self.0.len() > MOST_GROUPS { Err(ErrorKind::Conflict.error(refusal())) } else { Ok(()) }
    }
}

/// One that names what no queue could be called was written by a client, and does not count.
pub(super) fn latest_death<'a>(properties: &Properties<'a>) -> Option<DeathEntry<'a>> {
    death::history(properties).next().filter(|death| death.queue().len() <= MAX_SHORT_STRING)
}

/// The reason that an operator means by `name`.
pub fn death_reason(name: &str) -> Result<DeathReason> {
    let known = DeathReason::ALL.map(DeathReason::name).join(", ");
    DeathReason::from_name(name).ok_or_else(|| invalid(format!("no message dies of '{name}'; the reasons are {known}")))
}

impl Admin {
    /// Sorted by queue and reason. It reads the whole queue, and stops if the future is dropped.
    pub async fn dead_letters(&self, vhost: &str, queue: &str) -> Result<Vec<DeadLetterGroup>> {
        let (mut scan, mut groups, mut has_more) = (self.readable_queue(vhost, queue)?.scan(), Groups::default(), true);
        while has_more {
            let step = move |admin: &Self| {
                let added = admin.read(&mut scan)?.map(|page| groups.add(&page, admin.node.clock())).transpose()?;
                Ok((scan, groups, added.is_some()))
            };
            (scan, groups, has_more) = self.scan_step(step).await?;
        }
        let rows = groups.0.into_iter().map(|((queue, reason), (count, oldest_at))| DeadLetterGroup {
            queue: String::from_utf8_lossy(&queue).into(),
            reason,
            count,
            oldest_at,
        });
        Ok(rows.collect())
    }
}
