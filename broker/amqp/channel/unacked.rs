//! A channel's unacknowledged deliveries, by tag. One entry stands for up to 64 of them.

use std::collections::VecDeque;

use crate::clock::Micros;
use crate::store::Run;
use crate::wire::AmqpError;

/// Messages delivered together, under consecutive tags.
#[derive(Clone, Debug, PartialEq)]
pub struct Sent<S> {
    pub first_tag: u64,
    pub run: Run,
    /// Those of `run` that this entry still answers for.
    pub open: u64,
    pub delivered_at: Micros,
    /// Where they came from.
    pub source: S,
}

impl<S> Sent<S> {
    /// Those of the open messages whose tags are in `from..=to`.
    #[inline]
    fn select(&self, from: u64, to: u64) -> u64 {
        let before = |tag: u64| self.run.first(tag.saturating_sub(self.first_tag).min(64) as u32).mask;
        self.open & before(to.saturating_add(1)) & !before(from)
    }
}

pub struct Unacked<S> {
    /// By ascending tag. Spent entries are cleared from the front at once, and from the middle when they are many.
    entries: VecDeque<Sent<S>>,
    spent: usize,
    count: u64,
}

impl<S> Default for Unacked<S> {
    fn default() -> Self {
        Self { entries: VecDeque::new(), spent: 0, count: 0 }
    }
}

impl<S> Unacked<S> {
    pub fn count(&self) -> u64 {
        self.count
    }

    #[inline]
    pub fn push(&mut self, sent: Sent<S>) {
        self.count += u64::from(sent.open.count_ones());
        self.entries.push_back(sent);
    }

    /// Takes `tag`, and with `multiple` all before it; tag 0 then means all. `each` gets the entry and the part taken.
    #[inline]
    pub fn take(&mut self, tag: u64, multiple: bool, mut each: impl FnMut(&Sent<S>, u64)) -> Result<(), AmqpError> {
        let everything = multiple && tag == 0;
        let end = if everything { self.entries.len() } else { self.entries_up_to(tag) };
        if !everything && (end == 0 || self.entries[end - 1].select(tag, tag) == 0) {
            return Err(AmqpError::precondition_failed(format!("unknown delivery tag {tag}")));
        }
        let (start, from) = if multiple { (0, 0) } else { (end - 1, tag) };
        for entry in self.entries.range_mut(start..end) {
            let taken = entry.select(from, if everything { u64::MAX } else { tag });
            if taken != 0 {
                each(entry, taken);
                entry.open &= !taken;
                self.count -= u64::from(taken.count_ones());
                self.spent += usize::from(entry.open == 0);
            }
        }
        while self.entries.pop_front_if(|entry| entry.open == 0).is_some() {
            self.spent -= 1;
        }
        if self.spent > self.entries.len() / 2 + 16 {
            self.entries.retain(|entry| entry.open != 0);
            self.spent = 0;
        }
        Ok(())
    }

    /// How many entries start at or before `tag`. Acks mostly come in order, so the front is tried first.
    #[inline]
    fn entries_up_to(&self, tag: u64) -> usize {
        match self.entries.get(1) {
            Some(second) if second.first_tag <= tag => self.entries.partition_point(|entry| entry.first_tag <= tag),
            _ => usize::from(self.entries.front().is_some_and(|first| first.first_tag <= tag)),
        }
    }

    /// Undoes the taking of these parts.
    pub fn restore(&mut self, parts: impl IntoIterator<Item = Sent<S>>) {
        parts.into_iter().for_each(|part| self.push(part));
        let mut entries = Vec::from(std::mem::take(&mut self.entries));
        entries.retain(|entry| entry.open != 0);
        entries.sort_by_key(|entry| entry.first_tag);
        entries.dedup_by(|part, whole| {
            let same = part.first_tag == whole.first_tag;
            whole.open |= if same { part.open } else { 0 };
            same
        });
        (self.entries, self.spent) = (entries.into(), 0);
    }

    /// Oldest first.
    pub fn iter(&self) -> impl Iterator<Item = &Sent<S>> {
        self.entries.iter().filter(|entry| entry.open != 0)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn it_agrees_with_a_map_from_tag_to_message() {
        for seed in 0..100 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut unacked, mut model, mut next_tag) = (Unacked::default(), BTreeMap::new(), 1);
            for block in 0..200 {
                let run = Run { block, word: 0, mask: random.choice([u64::MAX, 1, random.clone().u64(1..)]).unwrap() };
                unacked.push(Sent { first_tag: next_tag, run, open: run.mask, delivered_at: 0, source: () });
                model.extend((next_tag..).zip(run.indexes().map(|index| (block, index))));
                next_tag += u64::from(run.count()) + random.u64(0..2);

                let (tag, multiple, mut parts) = (random.u64(0..=next_tag), random.u8(..) < 40, Vec::new());
                let outcome = unacked.take(tag, multiple, |sent, open| parts.push(Sent { open, ..sent.clone() }));
                assert_eq!(outcome.is_ok(), model.contains_key(&tag) || (multiple && tag == 0), "seed {seed}");
                let covers = |other: u64| outcome.is_ok() && (other == tag || (multiple && (other < tag || tag == 0)));
                let messages = |part: &Sent<()>| part.run.with_mask(part.open).indexes().zip([part.run.block; 64]);
                let taken = parts.iter().flat_map(messages).map(|(index, block)| (block, index));
                assert!(taken.eq(model.iter().filter(|(tag, _)| covers(**tag)).map(|(_, at)| *at)), "seed {seed}");
                if random.u8(..) < 30 {
                    unacked.restore(parts);
                } else {
                    model.retain(|tag, _| !covers(*tag));
                }
                assert_eq!(unacked.count(), model.len() as u64, "seed {seed}");
            }
        }
    }
}
