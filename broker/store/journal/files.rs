//! The journal's files: those in use, and spare ones that are written in full ahead of need.
//!
//! Overwriting a file syncs about three times as fast as growing one, and needs no free space. So the spares are
//! also the reserve on which consumers' settlements live while the disk is full.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;

use parking_lot::Mutex;

use super::page_buffer::PageBuffer;
use crate::store::position::Position;
use crate::store::volume::Volume;

pub const PREFIX: &str = "journal-";
const SPARES: usize = 2;

pub fn name(number: u64) -> String {
    format!("{PREFIX}{number}")
}

#[derive(Default)]
pub struct Inventory {
    pub next_number: u64,
    /// Oldest first, each with the position at which it starts.
    pub in_use: VecDeque<(u64, Position)>,
    pub spare: Vec<u64>,
    /// Those in use that are to be deleted rather than reused.
    pub damaged: Vec<u64>,
    /// Where the last checkpoint starts replay.
    pub checkpointed: Position,
    /// The records from here on are kept for a follower, though a checkpoint covers them.
    pub kept_from: Option<Position>,
}

pub struct Files {
    pub volume: Arc<Volume>,
    pub size: u64,
    pub inventory: Mutex<Inventory>,
}

impl Files {
    /// A file for the next generation. If no spare is ready, confirms are waiting, so a new one is not filled first.
    pub fn take(&self) -> io::Result<u64> {
        let (spare, first) = {
            let mut inventory = self.inventory.lock();
            (inventory.spare.pop(), inventory.in_use.is_empty())
        };
        spare.map_or_else(|| self.create(first), Ok)
    }

    /// Whether taking a file would use up the reserve, with little hope of making it up.
    #[inline]
    pub fn is_short_of_room(&self) -> bool {
        self.volume.space.is_low() || self.volume.space.headroom() < self.size
    }

    /// Whether a checkpoint would free a file.
    pub fn has_spent_files(&self) -> bool {
        self.inventory.lock().in_use.len() > 1
    }

    fn create(&self, fill: bool) -> io::Result<u64> {
        let number = {
            let mut inventory = self.inventory.lock();
            inventory.next_number += 1;
            inventory.next_number - 1
        };
        let name = name(number);
        let make = || {
            self.volume.create(&name)?.allocate(self.size)?;
            let file = self.volume.open_unbuffered(&name)?;
            if fill {
                PageBuffer::zero(&*file, 0..self.size)?;
            }
            self.volume.sync(&name, &*file)?;
            self.volume.sync_names()
        };
        self.volume.spend(self.size, make).map(|()| number).inspect_err(|_| _ = self.volume.remove(&name))
    }

    /// Frees the files that neither a restart nor a follower needs.
    pub fn release(&self) {
        let mut inventory = self.inventory.lock();
        let position = inventory.checkpointed.min(inventory.kept_from.unwrap_or(inventory.checkpointed));
        while inventory.in_use.get(1).is_some_and(|(_, next_start)| *next_start <= position) {
            match inventory.in_use.pop_front() {
                Some((number, _)) if inventory.damaged.contains(&number) => _ = self.volume.remove(&name(number)),
                spent => inventory.spare.extend(spent.map(|(number, _)| number)),
            }
        }
    }

    /// Makes up the reserve. When `idle`, also gives back what a burst or a huge message took beyond it.
    pub fn stock(&self, idle: bool) -> io::Result<()> {
        if idle || self.volume.space.is_low() {
            while self.give_up_spare(SPARES)? {}
            let spares = self.inventory.lock().spare.clone();
            for number in spares {
                if self.is_oversized(number)? {
                    return self.remove_spare(number).map(drop);
                }
            }
        }
        if self.inventory.lock().spare.len() < SPARES && !self.is_short_of_room() {
            let number = self.create(true)?;
            self.inventory.lock().spare.push(number);
        }
        Ok(())
    }

    fn is_oversized(&self, number: u64) -> io::Result<bool> {
        Ok(self.volume.size_of(&name(number))? > self.size)
    }

    /// Whether the file being written has been stretched by a huge message, and a plain spare could take its place.
    pub fn should_leave_last(&self) -> io::Result<bool> {
        let inventory = self.inventory.lock();
        let (Some(&(last, _)), Some(&spare)) = (inventory.in_use.back(), inventory.spare.last()) else {
            return Ok(false);
        };
        drop(inventory);
        Ok(self.is_oversized(last)? && !self.is_oversized(spare)?)
    }

    /// Deletes a spare to make room, if there are more than `keep`.
    pub fn give_up_spare(&self, keep: usize) -> io::Result<bool> {
        let surplus = self.inventory.lock().spare.get(keep).copied();
        surplus.map_or(Ok(false), |number| self.remove_spare(number))
    }

    fn remove_spare(&self, number: u64) -> io::Result<bool> {
        let still_spare = self.inventory.lock().spare.extract_if(.., |spare| *spare == number).count() > 0;
        if still_spare {
            self.volume.remove(&name(number))?;
        }
        Ok(still_spare)
    }

    pub fn bytes_on_disk(&self) -> u64 {
        let inventory = self.inventory.lock();
        (inventory.in_use.len() + inventory.spare.len()) as u64 * self.size
    }
}
