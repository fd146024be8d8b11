//! Moving messages to another queue, and replaying dead letters to the queues that they died in.
//!
//! Each step is one journal record, so stopping between steps, or crashing at any time, leaves every message in one place.

use std::collections::{BTreeMap, HashMap};
use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep, sleep_until};

use super::dead_letters::latest_death;
use super::error::invalid;
use super::inspect::unreadable;
use super::{Admin, Entered, ErrorKind, Result};
use crate::access::{Permission, ResourceKind};
use crate::clock::NEVER;
use crate::queue::death::{DeathEntry, DeathReason};
use crate::queue::{DELIVERY_COUNT_HEADER, Page, Queue, Scan, Scanned, Sender};
use crate::resources::Alarm;
use crate::store::{Envelope, Mask, Run};
use crate::vhost::{Move, ttl_of};
use crate::wire::{MAX_SHORT_STRING, Properties, Value};

/// Under a rate, a second's messages go in this many steps.
const STEPS_PER_SECOND: u32 = 20;
const CONGESTION_PAUSE: Duration = Duration::from_millis(1);
/// Dead letters may each name another queue that is gone. Past this many, the reasons are counted as one.
const MOST_REASONS: usize = 100;

/// Which messages to move, and where.
#[derive(Default)]
pub struct MoveOrder {
    pub from: String,
    /// `None` replays each to the queue of its latest death.
    pub to: Option<String>,
    /// Stop after this many that match.
    pub count: Option<u64>,
    /// Only those whose latest death has this reason.
    pub reason: Option<DeathReason>,
    /// Only those whose latest death was in this queue.
    pub died_in: Option<String>,
    /// Only those that have all these headers, compared as text.
    pub headers: BTreeMap<String, String>,
    /// The most messages in a second.
    pub rate: Option<NonZeroU32>,
    /// Report what would be tried, and change nothing.
    pub dry_run: bool,
}

/// Totals since the move began.
#[derive(Clone, Default)]
pub struct MoveProgress {
    /// The messages that were ready at the start.
    pub total: u64,
    pub examined: u64,
    /// By destination.
    pub moved: BTreeMap<String, u64>,
    /// Those that match but stay where they are, by the reason.
    pub stranded: BTreeMap<String, u64>,
}

impl MoveProgress {
    fn strand(&mut self, why: &str, count: u64) {
        if count > 0 {
            let has_room = self.stranded.len() < MOST_REASONS || self.stranded.contains_key(why);
            *self.stranded.entry(if has_room { why } else { "other reasons" }.into()).or_default() += count;
        }
    }
}

/// A move under way. It covers only what was in the queue at its start, and stops when dropped.
pub struct Moving {
    admin: Admin,
    /// Away during a step, and gone after the last.
    mover: Option<Mover>,
    next_step: Instant,
}

struct Mover {
    admin: Admin,
    entered: Entered,
    source: Arc<Queue>,
    order: MoveOrder,
    scan: Scan,
    /// A page that a step left unfinished, and how many of its messages were examined.
    rest: Option<(Page, usize)>,
    matched: u64,
    progress: MoveProgress,
}

/// One message, with the index of its destination among those of its step.
struct Chosen<'p> {
    scanned: Scanned<'p>,
    death: Option<DeathEntry<'p>>,
    destination: usize,
}

impl Admin {
    pub fn start_move(&self, vhost: &str, order: MoveOrder) -> Result<Moving> {
        let entered = self.enter_to_move(vhost, &order.from)?;
        let source = entered.vhost.queue(&order.from, entered.actor())?;
        if let Some(to) = &order.to
            && entered.vhost.queue(to, entered.actor())?.id == source.id
        {
            return Err(invalid("the source and the destination are the same queue"));
        }
        let progress = MoveProgress { total: source.stats().ready, ..MoveProgress::default() };
        let mover = Mover {
            admin: self.clone(),
            entered,
            scan: source.scan(),
            source,
            order,
            rest: None,
            matched: 0,
            progress,
        };
        Ok(Moving { admin: self.clone(), mover: Some(mover), next_step: Instant::now() })
    }

    fn enter_to_move(&self, vhost: &str, from: &str) -> Result<Entered> {
        let entered = self.enter(vhost)?;
        entered.actor().may(Permission::Read, ResourceKind::Queue, from)?;
        entered.actor().may(Permission::Write, ResourceKind::Exchange, "")?;
        Ok(entered)
    }
}

impl Moving {
    /// Takes one step. The last totals come once all is on disk, and `None` after them.
    pub async fn next(&mut self) -> Result<Option<MoveProgress>> {
        let Some(mut mover) = self.mover.take() else { return Ok(None) };
        if !mover.order.dry_run {
            self.await_room().await?;
        }
        let (began, before) = (Instant::now(), mover.matched);
        let (has_more, mover) = self.admin.scan_step(move |_| Ok((mover.step()?, mover))).await?;
        if let Some(rate) = mover.order.rate {
            self.next_step = began + Duration::from_secs(mover.matched - before) / rate.get();
        }
        let progress = mover.progress.clone();
        if has_more {
            self.mover = Some(mover);
        } else {
            self.admin.all_committed().await?;
        }
        Ok(Some(progress))
    }

    async fn await_room(&self) -> Result<()> {
        if self.next_step > Instant::now() {
            sleep_until(self.next_step).await;
        }
        let resources = &self.admin.node.resources;
        loop {
            if resources.alarms().any(|alarm| alarm == Alarm::Disk) {
                return Err(ErrorKind::Unavailable
                    .error("the disk alarm is on, so the rest of the messages stay where they are"));
            }
            if !resources.is_congested(true) {
                return Ok(());
            }
            sleep(CONGESTION_PAUSE).await;
        }
    }
}

impl Mover {
    /// Deals with one page, or as much of it as the count and the rate allow. Returns whether there may be more.
    fn step(&mut self) -> Result<bool> {
        // A slow move may outlast its caller's permissions.
        self.entered.grant = self.admin.enter_to_move(&self.source.vhost, &self.order.from)?.grant;
        let wanted = self.order.count.map_or(u64::MAX, |count| count - self.matched);
        let rate = self.order.rate.filter(|_| !self.order.dry_run);
        let budget = rate.map_or(wanted, |rate| wanted.min(rate.get().div_ceil(STEPS_PER_SECOND).into()));
        let (page, skipped) = match self.rest.take() {
            Some(rest) => rest,
            None => match self.admin.read(&mut self.scan)? {
                Some(page) => (page, 0),
                None => return Ok(false),
            },
        };

        let (mut chosen, mut names, mut examined) = (Vec::new(), HashMap::new(), 0);
        for scanned in page.messages().skip(skipped) {
            if chosen.len() as u64 == budget {
                break;
            }
            examined += 1;
            let properties = Properties::trusted(scanned.message.envelope.properties);
            let death = latest_death(&properties);
            if self.matches(&properties, death) {
                let name = self.order.to.as_ref().map(|to| to.as_bytes()).or(death.map(|death| death.queue()));
                let next = names.len();
                chosen.push(Chosen { scanned, death, destination: *names.entry(name).or_insert(next) });
            }
        }
        let mut destinations = vec![Err(String::new()); names.len()];
        names.into_iter().for_each(|(name, index)| destinations[index] = self.destination(name));
        self.progress.examined += examined as u64;
        self.matched += chosen.len() as u64;
        self.source.recall(&page).map_err(unreadable)?;
        self.place(&page, chosen, &destinations);

        if page.messages().nth(skipped + examined).is_some() {
            self.rest = Some((page, skipped + examined));
        }
        Ok(self.order.count != Some(self.matched))
    }

    fn matches(&self, properties: &Properties, death: Option<DeathEntry>) -> bool {
        let has = |(name, text): (&String, &String)| {
            properties.header(name).is_some_and(|value| Value::from(value).to_string() == *text)
        };
        self.order.reason.is_none_or(|reason| death.and_then(DeathEntry::reason) == Some(reason))
            && self.order.died_in.as_ref().is_none_or(|queue| death.map(DeathEntry::queue) == Some(queue.as_bytes()))
            && self.order.headers.iter().all(has)
    }

    /// The queue, or why messages for it are stranded.
    fn destination(&self, name: Option<&[u8]>) -> Result<Arc<Queue>, String> {
        let name = String::from_utf8_lossy(name.ok_or("no x-death header names a queue to return to")?);
        self.entered.vhost.queue(&name, self.entered.actor()).map_err(|error| error.to_string())
    }

    fn place(&mut self, page: &Page, mut chosen: Vec<Chosen>, destinations: &[Result<Arc<Queue>, String>]) {
        let mut unplaced = Vec::new();
        if !self.order.dry_run {
            self.take(page, &mut chosen);
            let (mut staged, mut buffer) = (Move::default(), Vec::new());
            for one in &chosen {
                let envelope = self.envelope(one, &mut buffer);
                let ttl = ttl_of(&Properties::trusted(envelope.properties)).unwrap_or(NEVER);
                staged.add(
                    one.scanned.run,
                    &envelope,
                    one.scanned.message.body,
                    ttl,
                    destinations[one.destination].iter(),
                );
            }
            (unplaced, _) = staged.commit(self.admin.node.services(), &self.source, Sender::Operator);
            self.source.update(|step| unplaced.iter().for_each(|run| step.put_back(*run)));
        }

        let mut unplaced = unplaced.into_iter().peekable();
        let mut tallies = vec![[0; 2]; destinations.len()];
        chosen.iter().for_each(|one| {
            tallies[one.destination][usize::from(unplaced.next_if_eq(&one.scanned.run).is_some())] += 1
        });
        for (destination, [placed, refused]) in destinations.iter().zip(tallies) {
            match destination {
                Err(why) => self.progress.strand(why, placed + refused),
                Ok(queue) => {
                    if placed > 0 {
                        *self.progress.moved.entry(queue.name().into()).or_default() += placed;
                    }
                    self.progress.strand(&format!("queue '{}' is full", queue.name()), refused);
                }
            }
        }
    }

    /// Takes the messages in the source, and forgets those that a consumer or their TTL has had since they were read.
    fn take(&self, page: &Page, chosen: &mut Vec<Chosen>) {
        let mut runs: Vec<Run> = Vec::new();
        for one in chosen.iter() {
            if !runs.last_mut().is_some_and(|last| last.absorb(one.scanned.run)) {
                runs.push(one.scanned.run);
            }
        }
        let mut taken = Mask::default();
        self.source.update(|step| runs.into_iter().for_each(|run| taken.add(step.take(run, &page.opened))));
        chosen.retain(|Chosen { scanned: Scanned { run, .. }, .. }| taken.contains(run.start()));
    }

    /// A replayed message gets back the exchange and routing key that it died with, and loses its delivery count.
    fn envelope<'m>(&self, one: &Chosen<'m>, buffer: &'m mut Vec<u8>) -> Envelope<'m> {
        let old = one.scanned.message.envelope;
        let mut new = Envelope { persistent: old.persistent || one.scanned.durable, hops: 0, ..old };
        if let Some(death) = one.death.filter(|_| self.order.to.is_none()) {
            // A client may have written the header, and so made them longer than a name can be.
            let fits = |name: &&[u8]| name.len() <= MAX_SHORT_STRING;
            new.exchange = Some(death.exchange()).filter(fits).unwrap_or(old.exchange);
            new.routing_key = death.routing_keys().next().filter(fits).unwrap_or(old.routing_key);
            let properties = Properties::trusted(old.properties);
            if properties.header(DELIVERY_COUNT_HEADER).is_some() {
                buffer.clear();
                properties.write_edited(&[(DELIVERY_COUNT_HEADER, None)], buffer);
                new.properties = buffer;
            }
        }
        new
    }
}

impl Drop for Mover {
    fn drop(&mut self) {
        if !self.order.dry_run {
            let MoveProgress { moved, stranded, .. } = &self.progress;
            let [moved, stranded] = [moved, stranded].map(|counts| counts.values().sum::<u64>());
            let (from, vhost) = (self.source.name(), &self.source.vhost);
            let change = self.order.to.as_ref().map_or("replayed".into(), |to| format!("moved to '{to}'"));
            self.admin.log(format_args!(
                "{moved} message(s) of queue '{from}' in vhost '{vhost}' were {change}; {stranded} could not be"
            ));
        }
    }
}
