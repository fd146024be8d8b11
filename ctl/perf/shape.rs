//! What follows from the flags: who publishes what to where, and how far ahead.
//!
//! A *key* is one way to address a message, and each key leads to one *route*: a queue, or with a fanout all of them.
//! A *lane* is one publisher's messages of one priority on a route, which must stay in order.

use super::options::{Ack, Due, Exchange, QueueType, Shape};

const AHEAD_MESSAGES: usize = 50_000;
const AHEAD_BYTES: usize = 32 << 20;

impl Shape {
    /// Deliveries for each message published.
    pub fn copies(&self) -> usize {
        if self.exchange == Some(Exchange::Fanout) { self.queues } else { 1 }
    }

    fn routes(&self) -> usize {
        (self.queues / self.copies()).max(1)
    }

    /// Publishers and routes are dealt into this many groups. A publisher sends to all routes of its group.
    fn groups(&self) -> usize {
        self.publishers.min(self.routes())
    }

    /// Lanes on each route.
    pub fn lanes(&self) -> usize {
        self.publishers.div_ceil(self.groups()) * self.priorities
    }

    pub fn keys_of(&self, publisher: usize) -> Vec<usize> {
        let (routes, groups) = (self.routes(), self.groups());
        (0..self.bindings.unwrap_or(routes)).filter(|key| key % routes % groups == publisher % groups).collect()
    }

    /// A number for each lane of each route. Those of one route are consecutive.
    pub fn stream(&self, key: usize, publisher: usize, priority: usize) -> usize {
        self.first_stream(key) + publisher / self.groups() * self.priorities + priority
    }

    pub fn first_stream(&self, key_or_queue: usize) -> usize {
        key_or_queue % self.routes() * self.lanes()
    }

    pub fn subscriptions(&self) -> usize {
        self.queues * self.consumers
    }

    /// Less than this and no publisher could start.
    pub fn least_ahead(&self) -> usize {
        self.transaction.unwrap_or(1) * self.copies()
    }

    /// Deliveries that publishers may be ahead by, besides a backlog.
    pub fn window(&self) -> usize {
        self.ahead.unwrap_or(AHEAD_MESSAGES.min(AHEAD_BYTES / self.size.max(1)).max(self.least_ahead()))
    }

    pub fn is_timed(&self) -> bool {
        self.latency || self.due.is_some()
    }

    pub fn is_ordered(&self) -> bool {
        self.due.is_none() && self.ack != Ack::Requeue
    }

    pub fn is_durable(&self) -> bool {
        self.persistent || self.queue_type == Some(QueueType::Quorum)
    }

    pub fn is_dead_lettered(&self) -> bool {
        self.ttl.is_some() || self.due == Some(Due::Ttl)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;

    #[test]
    fn each_stream_has_one_publisher_and_belongs_to_its_queue() {
        for (publishers, queues) in [(1, 1), (3, 1), (1, 3), (4, 10), (10, 4), (5, 5)] {
            let bindings = Some(queues * 2 + 1);
            let shape = Shape { publishers, queues, bindings, priorities: 2, ..Shape::default() };
            let mut owners = HashMap::new();
            let mut reached = vec![false; queues];
            for publisher in 0..publishers {
                assert!(!shape.keys_of(publisher).is_empty());
                for (key, priority) in shape.keys_of(publisher).into_iter().flat_map(|key| [(key, 0), (key, 1)]) {
                    let stream = shape.stream(key, publisher, priority);
                    assert_eq!(*owners.entry(stream).or_insert((publisher, priority)), (publisher, priority));
                    assert!(stream - shape.first_stream(key % queues) < shape.lanes());
                    reached[key % queues] = true;
                }
            }
            assert!(reached.iter().all(|&reached| reached));
        }
    }
}
