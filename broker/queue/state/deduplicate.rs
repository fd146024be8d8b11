//! Telling repeats from new messages.
//!
//! The keys on disk are searched before the queue is locked, as that may wait for the disk. Those in memory are looked
//! at under the lock.

use std::ops::Range;
use std::sync::Arc;

use sha2::{Digest as _, Sha256};

use super::{Sender, State};
use crate::clock::{Micros, micros};
use crate::ledger::Ledger;
use crate::queue::core::{Durability, Epoch, IndexPage};
use crate::queue::death;
use crate::queue::settings::DeduplicationKey;
use crate::store::{Arrival, BlockId, KeyExpiry, KeyRun, Probe, QueueChange, Records, SeenKey, Segments, StoredKey};
use crate::wire::{Properties, ValueRef};

/// For the count of forgotten keys, those whose expiries lie within this part of the TTL are counted together.
const EXPIRY_STEPS: Micros = 64;

/// Keys are kept as digests, so that their length costs nothing and no publisher can make two collide.
fn digest(key: ValueRef) -> u128 {
    let hash = match (key.as_bytes(), key.as_i64()) {
        (Some(text), _) => Sha256::new().chain_update(b"S").chain_update(text).finalize(),
        (None, integer) => {
            let mut encoded = Vec::new();
            integer.map_or(key, ValueRef::I64).write(&mut encoded);
            Sha256::digest(encoded)
        }
    };
    u128::from_be_bytes(*hash.first_chunk().expect("SHA-256 is 32 bytes long"))
}

/// What it takes to search a queue's keys on disk without its lock.
pub struct KeySearch {
    source: DeduplicationKey,
    runs: Vec<Arc<KeyRun>>,
    epoch: Epoch,
    /// Whether a key may last as long as a message whose block is in an index page.
    pub(in crate::queue) may_need_pages: bool,
}

/// The keys of a batch's messages, and what the disk has under them.
pub struct CheckedKeys {
    /// By ascending index in the batch.
    keys: Vec<MessageKey>,
    /// By ascending digest.
    on_disk: Vec<StoredKey>,
    pub(in crate::queue) unchecked: u64,
    _epoch: Epoch,
}

#[derive(Clone, Copy)]
struct MessageKey {
    index: usize,
    digest: u128,
    /// A dead letter that comes back is no repeat.
    has_died: bool,
}

impl MessageKey {
    #[inline]
    fn may_be_repeat(&self, sender: Sender) -> bool {
        matches!(sender, Sender::Publisher | Sender::Delay) && !self.has_died
    }
}

impl KeySearch {
    /// It may wait for the disk. A message whose key cannot be looked up counts as new, so that none is lost.
    pub(in crate::queue) fn run(
        self,
        messages: &Records,
        indexes: impl Iterator<Item = usize>,
        segments: &Segments,
        ledger: &Ledger,
    ) -> CheckedKeys {
        let key_of = |index| {
            let properties = Properties::trusted(messages.get(index).envelope.properties);
            let digest = digest(self.source.of(&properties)?);
            Some(MessageKey { index, digest, has_died: death::history(&properties).next().is_some() })
        };
        let keys: Vec<_> = indexes.filter_map(key_of).collect();
        let (probes, mut on_disk): (Vec<_>, _) = (keys.iter().map(|key| Probe::new(key.digest)).collect(), Vec::new());
        let unchecked =
            self.runs.iter().map(|run| run.find(segments, ledger, &probes, &mut on_disk)).max().unwrap_or(0);
        on_disk.sort_unstable_by_key(|key| key.digest);
        CheckedKeys { keys, on_disk, unchecked, _epoch: self.epoch }
    }
}

impl CheckedKeys {
    #[inline]
    fn of(&self, indexes: Range<usize>) -> &[MessageKey] {
        let at = |index| self.keys.partition_point(|key| key.index < index);
        &self.keys[at(indexes.start)..at(indexes.end)]
    }
}

impl State {
    #[inline]
    pub fn deduplicates(&self) -> bool {
        self.settings.deduplication.is_some()
    }

    pub(in crate::queue) fn begin_key_search(&mut self) -> Option<KeySearch> {
        let settings = self.settings.deduplication?;
        let (runs, epoch) = self.core.keys.get_or_insert_default().begin_search();
        let may_need_pages = settings.ttl.is_none() && self.backlog().pages().len() > 0;
        Some(KeySearch { source: settings.key, runs, epoch, may_need_pages })
    }

    /// Whether `is_wanted` says so of any key that the queue knows under a digest, in force or not.
    #[inline]
    fn knows(&self, digest: u128, checked: &CheckedKeys, mut is_wanted: impl FnMut(&StoredKey) -> bool) -> bool {
        let on_disk = &checked.on_disk[checked.on_disk.partition_point(|key| key.digest < digest)..];
        self.core.keys.as_ref().is_some_and(|keys| keys.any_in_memory(digest, &mut is_wanted))
            || on_disk.iter().take_while(|key| key.digest == digest).any(is_wanted)
    }

    /// The index pages that say whether the originals of these messages are still queued.
    pub(in crate::queue) fn pages_of_originals(&self, checked: &CheckedKeys) -> Vec<IndexPage> {
        let mut pages = Vec::new();
        for key in &checked.keys {
            self.knows(key.digest, checked, |known| {
                if let KeyExpiry::WithMessage { block, .. } = known.expiry() {
                    pages.extend(self.backlog().page_of(block));
                }
                false
            });
        }
        pages.sort_unstable_by_key(|page| page.first);
        pages.dedup_by_key(|page| page.first);
        pages.into_iter().cloned().collect()
    }

    /// A transient original does not make a durable message a repeat, as a restart would leave neither.
    #[inline]
    fn has_original(&self, digest: u128, durability: Durability, checked: &CheckedKeys) -> bool {
        let counts = |key: &StoredKey| key.is_durable() || durability == Durability::Transient;
        self.knows(digest, checked, |key| counts(key) && self.core.is_in_force(key, self.now))
    }

    /// Counts a message that is a repeat, and returns whether it is.
    pub(super) fn drop_if_repeated(
        &mut self,
        messages: &Records,
        index: usize,
        sender: Sender,
        checked: &CheckedKeys,
    ) -> bool {
        let is_repeat =
            checked.of(index..index + 1).first().is_some_and(|key| self.is_repeat(key, messages, sender, checked));
        self.counters.duplicates += u64::from(is_repeat);
        is_repeat
    }

    #[inline]
    fn is_repeat(&self, key: &MessageKey, messages: &Records, sender: Sender, checked: &CheckedKeys) -> bool {
        key.may_be_repeat(sender)
            && self.has_original(key.digest, self.class_of(messages, key.index).durability, checked)
    }

    /// Appends the new messages in stretches that are as long as the repeats between them allow.
    pub(super) fn append_unless_repeated(
        &mut self,
        messages: &Records,
        range: Range<usize>,
        sender: Sender,
        checked: &CheckedKeys,
    ) {
        let append = |state: &mut Self, stretch| {
            state.append_each(messages, stretch, sender, |state, arrival| {
                state.remember_keys(arrival, messages, sender, checked)
            });
        };
        let (keys, mut start) = (checked.of(range.clone()), range.start);
        let mut in_stretch = foldhash::HashSet::default();
        in_stretch.reserve(if keys.len() > 1 { keys.len() } else { 0 });
        for key in keys {
            // Its original may be earlier in this stretch, and is known only once that has been appended.
            if keys.len() > 1 && !in_stretch.insert(key.digest) {
                append(self, std::mem::replace(&mut start, key.index)..key.index);
            }
            if self.is_repeat(key, messages, sender, checked) {
                append(self, std::mem::replace(&mut start, key.index + 1)..key.index);
                self.counters.duplicates += 1;
            }
        }
        append(self, start..range.end);
    }

    /// Notes the keys of messages that have just arrived, but for those that an earlier message still has.
    pub(super) fn remember_keys(
        &mut self,
        arrival: &Arrival,
        messages: &Records,
        sender: Sender,
        checked: &CheckedKeys,
    ) {
        let durability = self.class_of(messages, arrival.messages().start).durability;
        for key in checked.of(arrival.messages()) {
            // One that could have been a repeat is here because it has no original.
            if key.may_be_repeat(sender) || !self.has_original(key.digest, durability, checked) {
                let index = arrival.indexes().start + key.index - arrival.messages().start;
                self.remember(key.digest, arrival.block, index, durability);
            }
        }
    }

    /// Has the key of a message that has moved to `index` of `block` last as long as it does there.
    pub(super) fn follow_with_key(&mut self, properties: &[u8], block: BlockId, index: usize, durability: Durability) {
        let source = self.settings.deduplication.filter(|settings| settings.ttl.is_none()).map(|settings| settings.key);
        if let Some(key) = source.and_then(|source| source.of(&Properties::trusted(properties))) {
            self.remember(digest(key), block, index, durability);
        }
    }

    #[inline]
    fn remember(&mut self, digest: u128, block: BlockId, index: usize, durability: Durability) {
        let Some(settings) = self.settings.deduplication else { return };
        let expiry = match settings.ttl {
            Some(ttl) => KeyExpiry::At(self.now + micros(ttl)),
            None => KeyExpiry::WithMessage { block, index: index as u16 },
        };
        let serial = self.core.key_serials().end;
        self.change(QueueChange::Key(SeenKey { digest: digest.to_be_bytes(), expiry, serial }), durability);
        if let Some(most) = settings.max_keys {
            self.limit_keys(most, settings.ttl.map(micros));
        }
    }

    /// Forgets all but the newest `most` keys, if more than that can be in force.
    fn limit_keys(&mut self, most: u64, ttl: Option<Micros>) {
        let serials = self.core.key_serials();
        let in_force = match ttl {
            Some(ttl) => self.count_timed_key(ttl, most),
            None => self.totals().live,
        };
        if serials.end - serials.start > most && (ttl.is_some() || in_force > most) {
            self.counters.keys_forgotten += u64::from(in_force > most);
            self.change(QueueChange::ForgetKeys { below: serials.end - most }, Durability::Durable);
        }
    }

    /// Counts a key that has just been seen, and returns about how many are in force with it. No more than `most` stay.
    fn count_timed_key(&mut self, ttl: Micros, most: u64) -> u64 {
        let (expiries, expiry) = (&mut self.key_expiries, self.now + ttl);
        while expiries.pop_front_if(|(time, count)| *time <= self.now || *count == 0).is_some() {}
        match expiries.back_mut() {
            Some((time, count)) if expiry <= *time + ttl / EXPIRY_STEPS => *count += 1,
            _ => expiries.push_back((expiry, 1)),
        }
        let in_force = expiries.iter().map(|(_, count)| count).sum();
        expiries[0].1 -= u64::from(in_force > most);
        in_force
    }

    pub(super) fn forget_all_keys(&mut self) {
        let serials = self.core.key_serials();
        if !serials.is_empty() {
            self.change(QueueChange::ForgetKeys { below: serials.end }, Durability::Durable);
            self.key_expiries.clear();
        }
    }

    pub(in crate::queue) fn count_unchecked_keys(&mut self, count: u64) {
        self.counters.keys_unchecked += count;
    }
}
