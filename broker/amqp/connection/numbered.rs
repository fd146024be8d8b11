//! A connection's channels by number. Clients count from 1, and one that does not reserves no memory by it.

use std::collections::BTreeMap;

use crate::amqp::channel::Channel;

/// Lower numbers are found by indexing.
const FIRST_SPARSE: u16 = 2048;

#[derive(Default)]
pub struct Numbered {
    dense: Vec<Option<Box<Channel>>>,
    sparse: BTreeMap<u16, Box<Channel>>,
    len: usize,
}

impl Numbered {
    pub fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub fn find(&mut self, number: u16) -> Option<&mut Channel> {
        match self.dense.get_mut(usize::from(number)) {
            Some(slot) => slot.as_deref_mut(),
            None => find_sparse(&mut self.sparse, number),
        }
    }

    /// `number` must be free.
    pub fn insert(&mut self, number: u16, channel: Box<Channel>) {
        self.len += 1;
        if number < FIRST_SPARSE {
            self.dense.resize_with(self.dense.len().max(usize::from(number) + 1), || None);
            self.dense[usize::from(number)] = Some(channel);
        } else {
            self.sparse.insert(number, channel);
        }
    }

    pub fn remove(&mut self, number: u16) {
        let dense = self.dense.get_mut(usize::from(number)).and_then(Option::take);
        self.len -= usize::from(dense.or_else(|| self.sparse.remove(&number)).is_some());
    }

    pub fn iter(&self) -> impl Iterator<Item = &Channel> {
        self.dense.iter().flatten().chain(self.sparse.values()).map(|channel| &**channel)
    }

    /// For going through the channels while some of them close.
    pub fn numbers(&self) -> Vec<u16> {
        self.iter().map(|channel| channel.number).collect()
    }
}

#[cold]
fn find_sparse(sparse: &mut BTreeMap<u16, Box<Channel>>, number: u16) -> Option<&mut Channel> {
    sparse.get_mut(&number).map(|channel| &mut **channel)
}
