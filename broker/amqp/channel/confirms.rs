//! Publisher confirms: in order, coalesced, and none before the journal has committed what it covers.

use std::collections::VecDeque;

use crate::store::{Committed, Position};
use crate::vhost::Receipt;
use crate::wire::Method;

/// The index of a publish that reached no queue.
const UNROUTED: u32 = u32::MAX;

#[derive(Default)]
pub struct Confirms {
    /// The publishes in the uncommitted batch, by their index there.
    staged: Vec<u32>,
    committed: u64,
    /// Runs of tags with one verdict: the last tag, whether it is an ack, and the position that it waits for.
    waiting: VecDeque<(u64, bool, Option<Position>)>,
    sent: u64,
}

impl Confirms {
    #[inline]
    pub fn stage(&mut self, index: Option<u32>) {
        self.staged.push(index.unwrap_or(UNROUTED));
    }

    /// How many publishes have been committed, and how many of those confirmed.
    pub fn counts(&self) -> (u64, u64) {
        (self.committed, self.sent)
    }

    pub fn commit(&mut self, outcome: &Receipt) {
        let accepted = |index: &u32| outcome.refused.binary_search(index).is_err();
        for alike in self.staged.chunk_by(|a, b| outcome.refused.is_empty() || accepted(a) == accepted(b)) {
            self.committed += alike.len() as u64;
            self.waiting.push_back((self.committed, accepted(&alike[0]), outcome.position));
        }
        self.staged.clear();
    }

    /// Sends what `committed` allows, and returns the position that the next confirm waits for.
    pub fn release(&mut self, committed: Committed, mut send: impl FnMut(Method)) -> Option<Position> {
        while let Some((mut delivery_tag, ack, _)) =
            self.waiting.pop_front_if(|(.., position)| committed.covers(*position))
        {
            while let Some((tag, ..)) =
                self.waiting.pop_front_if(|(_, also, position)| *also == ack && committed.covers(*position))
            {
                delivery_tag = tag;
            }
            let multiple = delivery_tag > std::mem::replace(&mut self.sent, delivery_tag) + 1;
            send(match ack {
                true => Method::BasicAck { delivery_tag, multiple },
                false => Method::BasicNack { delivery_tag, multiple, requeue: false },
            });
        }
        self.waiting.front().and_then(|(.., position)| *position)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_confirm_waits_for_its_sync_and_for_those_before_it() {
        let (mut confirms, at) = (Confirms::default(), |bytes| Position::START + bytes);
        [Some(0), None, Some(1), Some(2)].into_iter().for_each(|index| confirms.stage(index));
        confirms.commit(&Receipt { position: Some(at(100)), refused: vec![1], ..Receipt::default() });
        confirms.stage(Some(0));
        confirms.commit(&Receipt::default());

        let mut sent = Vec::new();
        assert_eq!(
            confirms.release(Committed::assumed(at(99)), |method| sent.push(format!("{method:?}"))),
            Some(at(100))
        );
        assert_eq!(confirms.release(Committed::assumed(at(100)), |method| sent.push(format!("{method:?}"))), None);
        let expected = [
            Method::BasicAck { delivery_tag: 2, multiple: true },
            Method::BasicNack { delivery_tag: 3, multiple: false, requeue: false },
            Method::BasicAck { delivery_tag: 5, multiple: true },
        ];
        assert_eq!(sent, expected.map(|method| format!("{method:?}")));
    }
}
