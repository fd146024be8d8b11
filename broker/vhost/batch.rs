//! Messages and settlements, staged by queue so that each queue is locked once and the journal told once.

use std::ops::Range;
use std::sync::Arc;

use foldhash::HashMap;

use crate::clock::{Micros, NEVER};
use crate::queue::{CheckedKeys, ConsumerId, Disposition, Queue, Sender, Services, Step};
use crate::routing::delay_ms;
use crate::store::{Body, Change, Envelope, LARGE_BODY, Position, QueueId, Records, Run};
use crate::wire::Properties;

const HEAVY: usize = 4 << 20;
/// What a message takes in a queue besides its bytes.
const MESSAGE_OVERHEAD: usize = 32;
/// Stretches that have more bytes than this on average are not worth [gathering](Work::gather).
const SHORT_STRETCH: usize = 1 << 10;

#[derive(Default)]
struct Work {
    arrivals: Vec<Range<u32>>,
    settlements: Vec<(Run, Option<ConsumerId>, Disposition)>,
    keys: Option<Box<CheckedKeys>>,
}

#[derive(Default)]
pub struct Batch {
    pub(super) messages: Records,
    queues: Vec<(Arc<Queue>, Work)>,
    slots: HashMap<QueueId, usize>,
    last_slot: usize,
    spare: Vec<Work>,
    /// For [`Work::gather`].
    gathered: Records,
    record: Vec<Change>,
    weight: usize,
}

/// What came of a batch.
#[derive(Default)]
pub struct Receipt {
    /// What must be committed before the batch may be confirmed, if it changed anything durable.
    pub position: Option<Position>,
    /// The messages that some full queue turned away, by ascending index.
    pub refused: Vec<u32>,
    /// Some queue's background work is falling behind, so the sender should pause.
    pub behind: bool,
    /// That work is paging, so even the broker's own moves should pause.
    pub outruns_paging: bool,
}

/// Writes a message once for ordinary queues, and once more, with its delay for a deadline, for holders.
pub(super) fn stage<'q>(
    batch: &mut Batch,
    envelope: &Envelope,
    body: Body,
    ttl: Micros,
    queues: impl Iterator<Item = &'q Arc<Queue>>,
) -> Range<u32> {
    let first = batch.len();
    let (mut copies, mut count) = ([None; 2], 0);
    for queue in queues {
        count += 1;
        let index = *copies[usize::from(queue.holds_delayed)].get_or_insert_with(|| {
            let delay =
                || delay_ms(&Properties::trusted(envelope.properties)).map_or(NEVER, |ms| ms.saturating_mul(1000));
            batch.messages.push(envelope, body, if queue.holds_delayed { delay() } else { ttl });
            batch.len() - 1
        });
        batch.send(queue, index..index + 1);
    }
    batch.weigh(envelope, body, count);
    first..batch.len()
}

impl Work {
    #[inline]
    fn stretches(&self) -> impl Iterator<Item = Range<usize>> {
        self.arrivals.iter().map(|range| range.start as usize..range.end as usize)
    }

    /// Copies the arrivals side by side if that pays, and returns whether it has. A queue pays for each stretch that it
    /// takes in, and a publisher that sends to many queues in turn makes each message a stretch.
    ///
    /// The journal and the search for keys name messages by their places in the batch, and a refusal must be reported
    /// by its place. So this is only for messages that meet none of those.
    #[inline]
    fn gather(&self, step: &Step, messages: &Records, gathered: &mut Records) -> bool {
        let bytes = || self.stretches().map(|range| messages.size_of(range)).sum::<usize>();
        let pays = self.arrivals.len() > 1
            && self.stretches().flatten().all(|index| step.takes_plainly(messages, index))
            && bytes() <= self.arrivals.len() * SHORT_STRETCH;
        if pays {
            self.stretches().for_each(|range| gathered.extend(messages, range, |ttl| ttl));
        }
        pays
    }

    #[inline]
    fn apply(
        &self,
        step: &mut Step,
        (messages, gathered): (&Records, &mut Records),
        sender: Sender,
        receipt: &mut Receipt,
        mut source: Option<&mut Source>,
    ) {
        // Settlements come first: a message published just after its original was acked is no repeat.
        for &(run, consumer, disposition) in &self.settlements {
            step.dispose(run, consumer, disposition);
        }
        if let Some(source) = &mut source {
            self.stretches().flatten().for_each(|index| source.takers[index] += 1);
        }
        if self.gather(step, messages, gathered) {
            step.enqueue(gathered, 0..gathered.len(), sender, None, |_, _| {});
            gathered.clear();
        } else {
            for range in self.stretches() {
                step.enqueue(messages, range, sender, self.keys.as_deref(), |index, dead_lettered| {
                    receipt.refused.push(index as u32);
                    if let Some(source) = &mut source {
                        source.takers[index] -= u32::from(!dead_lettered);
                    }
                });
            }
        }
        if !self.arrivals.is_empty() && step.is_behind() {
            receipt.behind = true;
            receipt.outruns_paging |= step.outruns_paging();
        }
    }
}

impl Batch {
    #[inline]
    pub(super) fn len(&self) -> u32 {
        self.messages.len() as u32
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.queues.is_empty() && self.messages.is_empty()
    }

    /// Counts a message that goes to `queues` queues.
    #[inline]
    pub(super) fn weigh(&mut self, envelope: &Envelope, body: Body, queues: usize) {
        let head = envelope.exchange.len() + envelope.routing_key.len() + envelope.properties.len() + MESSAGE_OVERHEAD;
        self.weight += match body.bytes().len() {
            shared @ LARGE_BODY.. => head * queues + shared,
            copied => (head + copied) * queues,
        };
    }

    /// About how much memory the staged messages will take once they are in their queues.
    #[inline]
    pub(super) fn weight(&self) -> usize {
        self.weight
    }

    /// Whether it is time to commit, so that limits are looked at before a wide fan-out multiplies much more.
    #[inline]
    pub(super) fn is_heavy(&self) -> bool {
        self.weight >= HEAVY
    }

    #[inline]
    fn work_for(&mut self, queue: &Arc<Queue>) -> &mut Work {
        if !self.queues.get(self.last_slot).is_some_and(|(last, _)| Arc::ptr_eq(last, queue)) {
            self.last_slot = *self.slots.entry(queue.id).or_insert_with(|| {
                self.queues.push((queue.clone(), self.spare.pop().unwrap_or_default()));
                self.queues.len() - 1
            });
        }
        &mut self.queues[self.last_slot].1
    }

    #[inline]
    pub(super) fn send(&mut self, queue: &Arc<Queue>, messages: Range<u32>) {
        let arrivals = &mut self.work_for(queue).arrivals;
        match arrivals.last_mut() {
            Some(last) if last.end == messages.start => last.end = messages.end,
            _ => arrivals.push(messages),
        }
    }

    #[inline]
    pub fn settle(&mut self, queue: &Arc<Queue>, run: Run, consumer: Option<ConsumerId>, disposition: Disposition) {
        let settlements = &mut self.work_for(queue).settlements;
        let joins =
            |(last, whose, how): &mut (Run, _, _)| (*whose, *how) == (consumer, disposition) && last.absorb(run);
        if !settlements.last_mut().is_some_and(joins) {
            settlements.push((run, consumer, disposition));
        }
    }

    /// Applies all that is staged, as one journal record, and leaves the batch empty.
    pub fn commit(&mut self, services: &Services) -> Receipt {
        self.apply(services, Sender::Publisher, None)
    }

    /// Queues are locked in the order of their ids. One that has something for the journal stays locked until that
    /// is appended, or an ack could be journalled before its publish.
    fn apply(&mut self, services: &Services, sender: Sender, mut source: Option<&mut Source>) -> Receipt {
        self.queues.sort_unstable_by_key(|(queue, _)| queue.id);
        self.messages.expect_copies(self.weight.saturating_sub(self.messages.size()));
        for (queue, work) in self.queues.iter_mut().filter(|(_, work)| !work.arrivals.is_empty()) {
            work.keys = queue.check_keys(&self.messages, work.stretches().flatten()).map(Box::new);
        }
        let (mut receipt, mut any_repeat, mut now) = (Receipt::default(), false, 0);
        let mut unfinished: Vec<(QueueId, Step)> = Vec::new();
        for (queue, work) in &self.queues {
            let mut step = queue.begin();
            if !step.is_deleted() {
                let repeats = step.counters().duplicates;
                work.apply(
                    &mut step,
                    (&self.messages, &mut self.gathered),
                    sender,
                    &mut receipt,
                    source.as_deref_mut(),
                );
                any_repeat |= queue.is_stored() && step.counters().duplicates > repeats;
            }
            let recorded = self.record.len();
            step.take_changes(&mut self.record);
            if self.record.len() > recorded || source.as_ref().is_some_and(|source| source.queue == queue.id) {
                now = step.now().max(now);
                unfinished.push((queue.id, step));
            } else {
                step.finish();
            }
        }
        if let Some(source) = source
            && let Some((_, step)) = unfinished.iter_mut().find(|(id, _)| *id == source.queue)
        {
            source.settle_placed(step);
            step.take_changes(&mut self.record);
        }
        let journal = &services.store.journal;
        if !self.record.is_empty() {
            let position = journal.append(now, &self.record, &self.messages);
            unfinished.iter_mut().for_each(|(_, step)| step.journalled(position));
            receipt.position = Some(position);
        } else if any_repeat {
            // A repeat is confirmed only once its original is safe.
            receipt.position = Some(journal.end());
        }
        unfinished.into_iter().for_each(|(_, step)| step.finish());
        receipt.refused.sort_unstable();
        receipt.refused.dedup();
        self.clear();
        receipt
    }

    pub fn clear(&mut self) {
        self.messages.clear();
        self.record.clear();
        self.weight = 0;
        self.slots.clear();
        for (_, mut work) in self.queues.drain(..) {
            work.arrivals.clear();
            work.settlements.clear();
            work.keys = None;
            self.spare.push(work);
        }
    }
}

struct Source {
    queue: QueueId,
    /// Each message's place in the source, and its copies in the batch.
    messages: Vec<(Run, Range<u32>)>,
    /// For each copy, how many queues took it.
    takers: Vec<u32>,
    unplaced: Vec<Run>,
}

impl Source {
    fn settle_placed(&mut self, step: &mut Step) {
        let mut placed: Vec<Run> = Vec::new();
        for (run, copies) in &self.messages {
            if copies.clone().all(|copy| self.takers[copy as usize] == 0) {
                self.unplaced.push(*run);
            } else if !placed.last_mut().is_some_and(|last| last.absorb(*run)) {
                placed.push(*run);
            }
        }
        placed.into_iter().for_each(|run| step.settle(run));
    }
}

/// Messages on their way from one queue to others. After any crash each is in one place or the other.
#[derive(Default)]
pub struct Move {
    batch: Batch,
    messages: Vec<(Run, Range<u32>)>,
}

impl Move {
    /// Stages one message, which is taken in the source at `from`. `ttl` counts from its arrival in `queues`.
    #[inline]
    pub fn add<'q>(
        &mut self,
        from: Run,
        envelope: &Envelope,
        body: Body,
        ttl: Micros,
        queues: impl Iterator<Item = &'q Arc<Queue>>,
    ) {
        let copies = stage(&mut self.batch, envelope, body, ttl, queues);
        self.messages.push((from, copies));
    }

    pub fn is_heavy(&self) -> bool {
        self.batch.is_heavy()
    }

    /// Settles in `source` each message that some queue took. Returns the others, which are still taken there.
    pub fn commit(&mut self, services: &Services, source: &Arc<Queue>, sender: Sender) -> (Vec<Run>, Receipt) {
        self.batch.work_for(source);
        let takers = vec![0; self.batch.messages.len()];
        let mut source =
            Source { queue: source.id, messages: std::mem::take(&mut self.messages), takers, unplaced: Vec::new() };
        let receipt = self.batch.apply(services, sender, Some(&mut source));
        source.messages.clear();
        self.messages = source.messages;
        (source.unplaced, receipt)
    }
}
