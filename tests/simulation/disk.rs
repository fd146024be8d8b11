//! A seeded disk that loses, tears and reorders whatever was not synced, and can fail any call.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::ops::Range;
use std::sync::Arc;

use fastrand::Rng;
use leveret::store::disk::{Disk, File, PAGE};
use parking_lot::Mutex;

const SECTOR: usize = 512;

enum Write {
    Sector(usize, Vec<u8>),
    Resize(usize),
}

impl Write {
    fn apply(&self, bytes: &mut Vec<u8>) {
        match self {
            Self::Resize(len) => bytes.resize(*len, 0),
            Self::Sector(offset, data) => {
                bytes.resize(bytes.len().max(offset + data.len()), 0);
                bytes[*offset..offset + data.len()].copy_from_slice(data);
            }
        }
    }
}

#[derive(Default)]
struct Inode {
    visible: Vec<u8>,
    stored: Vec<u8>,
    unsynced: Vec<Write>,
}

/// Names given and taken away in one step.
type Renaming = Vec<(String, Option<usize>)>;

fn rename(names: &mut BTreeMap<String, usize>, renaming: &Renaming) {
    for (name, inode) in renaming {
        _ = match inode {
            Some(inode) => names.insert(name.clone(), *inode),
            None => names.remove(name),
        };
    }
}

#[derive(Clone, Default)]
pub struct Faults {
    /// Of a thousand calls, how many fail.
    pub per_mille: u32,
    /// The process dies at this call from now: it and all later ones fail, and do nothing.
    pub calls_to_live: Option<u32>,
    /// Syncs of files whose names start with this do nothing. "." stands for the folder.
    pub dropped_sync: Option<&'static str>,
    /// Every read of a segment gives an I/O error.
    pub segments_unreadable: bool,
    /// A read of a segment gives an I/O error if it covers these bytes.
    pub bad_sector: Option<[u8; 16]>,
    /// Writes to files whose names start with this give an I/O error.
    pub unwritable: Option<&'static str>,
    /// Files whose names start with this cannot be deleted.
    pub undeletable: Option<&'static str>,
    /// The most that all files may take together.
    pub capacity: Option<usize>,
    /// Overwriting takes free space too, as on ZFS and Btrfs.
    pub copies_on_write: bool,
}

struct State {
    random: Rng,
    faults: Faults,
    inodes: Vec<Inode>,
    names: BTreeMap<String, usize>,
    stored_names: BTreeMap<String, usize>,
    unsynced_names: Vec<Renaming>,
}

impl State {
    fn call(&mut self) -> io::Result<()> {
        self.faults.calls_to_live = self.faults.calls_to_live.map(|calls| calls.saturating_sub(1));
        if self.is_dead() || self.random.u32(0..1000) < self.faults.per_mille {
            return Err(if self.random.bool() { io::ErrorKind::StorageFull } else { io::ErrorKind::Other }.into());
        }
        Ok(())
    }

    fn is_dead(&self) -> bool {
        self.faults.calls_to_live == Some(0)
    }

    fn used(&self) -> usize {
        let inodes: BTreeSet<_> = self.names.values().collect();
        inodes.into_iter().map(|inode| self.inodes[*inode].visible.len()).sum()
    }

    fn make_room(&self, inode: usize, bytes: Range<usize>) -> io::Result<()> {
        let growth = bytes.end.saturating_sub(self.inodes[inode].visible.len());
        let needed = if self.faults.copies_on_write { growth.max(bytes.len().min(SECTOR)) } else { growth };
        match self.faults.capacity {
            Some(capacity) if needed > 0 && self.used() + needed > capacity => Err(io::ErrorKind::StorageFull.into()),
            _ => Ok(()),
        }
    }

    fn inode(&self, name: &str) -> io::Result<usize> {
        self.names.get(name).copied().ok_or(io::ErrorKind::NotFound.into())
    }

    fn rename(&mut self, renaming: Renaming) {
        rename(&mut self.names, &renaming);
        self.unsynced_names.push(renaming);
    }

    fn write(&mut self, inode: usize, write: Write) {
        write.apply(&mut self.inodes[inode].visible);
        self.inodes[inode].unsynced.push(write);
    }
}

#[derive(Clone)]
pub struct FakeDisk(Arc<Mutex<State>>);

impl FakeDisk {
    pub fn seeded(seed: u64) -> Self {
        let (faults, inodes, names, stored_names, unsynced_names) = Default::default();
        Self(Arc::new(Mutex::new(State {
            random: Rng::with_seed(seed),
            faults,
            inodes,
            names,
            stored_names,
            unsynced_names,
        })))
    }

    pub fn faults(&self, change: impl FnOnce(&mut Faults)) {
        change(&mut self.0.lock().faults);
    }

    /// Runs `work` with no call failing at random, and no segment unreadable.
    pub fn spared<T>(&self, work: impl FnOnce() -> T) -> T {
        let before = self.0.lock().faults.clone();
        self.heal();
        let outcome = work();
        self.0.lock().faults = before;
        outcome
    }

    /// Ends the faults that pass. A small disk stays small.
    pub fn heal(&self) {
        self.faults(|faults| (faults.per_mille, faults.calls_to_live, faults.segments_unreadable) = (0, None, false));
        self.faults(|faults| (faults.bad_sector, faults.unwritable) = (None, None));
    }

    /// Gives the disk a size, but none that is less than what it holds. Returns the size.
    pub fn limit(&self, capacity: Option<usize>) -> Option<usize> {
        let capacity = capacity.map(|capacity| capacity.max(self.used()));
        self.faults(|faults| faults.capacity = capacity);
        capacity
    }

    pub fn used(&self) -> usize {
        self.0.lock().used()
    }

    pub fn free(&self) -> u64 {
        let state = self.0.lock();
        state.faults.capacity.map_or(1 << 40, |capacity| capacity.saturating_sub(state.used()) as u64)
    }

    /// A healthy disk with the same files.
    pub fn copy(&self, seed: u64) -> Self {
        let (copy, state) = (Self::seeded(seed), self.0.lock());
        for (name, inode) in &state.names {
            let (bytes, other) = (&state.inodes[*inode].visible, &mut *copy.0.lock());
            other.inodes.push(Inode { visible: bytes.clone(), stored: bytes.clone(), unsynced: Vec::new() });
            other.names.insert(name.clone(), other.inodes.len() - 1);
            other.stored_names.insert(name.clone(), other.inodes.len() - 1);
        }
        copy
    }

    pub fn is_dead(&self) -> bool {
        self.0.lock().is_dead()
    }

    /// Keeps all that was synced, and any part of the rest in any order.
    pub fn cut_power(&self) {
        let State { random, inodes, names, stored_names, unsynced_names, .. } = &mut *self.0.lock();
        let survival = random.choice([0, 128, 240, 256]).unwrap();
        for inode in inodes {
            random.shuffle(&mut inode.unsynced);
            inode
                .unsynced
                .drain(..)
                .filter(|_| random.u16(0..256) < survival)
                .for_each(|write| write.apply(&mut inode.stored));
            inode.visible.clone_from(&inode.stored);
        }
        unsynced_names.drain(..).filter(|_| random.bool()).for_each(|renaming| rename(stored_names, &renaming));
        names.clone_from(stored_names);
    }

    /// Each file's name and length.
    pub fn files(&self) -> Vec<(String, usize)> {
        let state = self.0.lock();
        state.names.iter().map(|(name, inode)| (name.clone(), state.inodes[*inode].visible.len())).collect()
    }

    /// Changes a file behind the broker's back.
    pub fn tamper(&self, name: &str, change: impl FnOnce(&mut Vec<u8>)) {
        let state = &mut *self.0.lock();
        let inode = &mut state.inodes[state.names[name]];
        change(&mut inode.visible);
        inode.stored.clone_from(&inode.visible);
    }

    fn handle(&self, name: &str, unbuffered: bool) -> io::Result<Arc<dyn File>> {
        let inode = self.calling()?.inode(name)?;
        Ok(Arc::new(Handle { disk: self.clone(), name: name.to_owned(), inode, unbuffered }))
    }

    fn calling(&self) -> io::Result<parking_lot::MutexGuard<'_, State>> {
        let mut state = self.0.lock();
        state.call().map(|()| state)
    }
}

impl Disk for FakeDisk {
    fn list(&self) -> io::Result<Vec<String>> {
        Ok(self.calling()?.names.keys().cloned().collect())
    }

    fn create(&self, name: &str) -> io::Result<Arc<dyn File>> {
        let mut state = self.calling()?;
        if let Ok(inode) = state.inode(name) {
            state.write(inode, Write::Resize(0));
        } else {
            let inode = state.inodes.len();
            state.inodes.push(Inode::default());
            state.rename(vec![(name.to_owned(), Some(inode))]);
        }
        drop(state);
        self.open(name)
    }

    fn open(&self, name: &str) -> io::Result<Arc<dyn File>> {
        self.handle(name, false)
    }

    fn open_unbuffered(&self, name: &str) -> io::Result<Arc<dyn File>> {
        self.handle(name, true)
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        let mut state = self.calling()?;
        state.inode(from).map(|inode| state.rename(vec![(from.to_owned(), None), (to.to_owned(), Some(inode))]))
    }

    fn link(&self, from: &str, to: &str) -> io::Result<()> {
        let mut state = self.calling()?;
        state.inode(from).map(|inode| state.rename(vec![(to.to_owned(), Some(inode))]))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        let mut state = self.calling()?;
        if state.faults.undeletable.is_some_and(|prefix| name.starts_with(prefix)) {
            return Err(io::ErrorKind::PermissionDenied.into());
        }
        state.inode(name).map(|_| state.rename(vec![(name.to_owned(), None)]))
    }

    fn sync_folder(&self) -> io::Result<()> {
        let state = &mut *self.calling()?;
        if state.faults.dropped_sync != Some(".") {
            state.unsynced_names.drain(..).for_each(|renaming| rename(&mut state.stored_names, &renaming));
        }
        Ok(())
    }
}

struct Handle {
    disk: FakeDisk,
    name: String,
    inode: usize,
    unbuffered: bool,
}

impl File for Handle {
    fn size(&self) -> io::Result<u64> {
        Ok(self.disk.calling()?.inodes[self.inode].visible.len() as u64)
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        let state = self.disk.calling()?;
        if state.faults.segments_unreadable && self.name.starts_with("segment-") {
            return Err(io::Error::other("input/output error"));
        }
        let bytes = state.inodes[self.inode].visible.get(offset as usize..offset as usize + buffer.len());
        if let Some((bytes, bad)) = bytes.zip(state.faults.bad_sector)
            && self.name.starts_with("segment-")
            && bytes.windows(bad.len()).any(|window| window == bad)
        {
            return Err(io::Error::other("input/output error"));
        }
        bytes.map(|bytes| buffer.copy_from_slice(bytes)).ok_or(io::ErrorKind::UnexpectedEof.into())
    }

    fn write_at(&self, parts: &[&[u8]], offset: u64) -> io::Result<()> {
        let aligned =
            |part: &&[u8]| [part.as_ptr().addr(), part.len(), offset as usize].iter().all(|n| n.is_multiple_of(PAGE));
        assert!(!self.unbuffered || parts.iter().all(aligned), "an unbuffered write is not aligned");
        let state = &mut *self.disk.0.lock();
        if state.faults.unwritable.is_some_and(|start| self.name.starts_with(start)) {
            return Err(io::Error::other("input/output error"));
        }
        let was_dead = state.is_dead();
        let (outcome, bytes, mut offset) = (state.call(), parts.concat(), offset as usize);
        state.make_room(self.inode, offset..offset + bytes.len())?;
        // A write that fails, or that the process dies in, may have been done in part: in whole sectors, if unbuffered.
        let done = if outcome.is_ok() { bytes.len() } else { state.random.usize(..=bytes.len()) };
        let mut rest = &bytes[..if self.unbuffered { done - done % SECTOR } else { done }];
        while !rest.is_empty() && !was_dead {
            let sector = rest.split_off(..rest.len().min(SECTOR - offset % SECTOR)).unwrap();
            state.write(self.inode, Write::Sector(offset, sector.to_vec()));
            offset += sector.len();
        }
        outcome
    }

    fn allocate(&self, size: u64) -> io::Result<()> {
        let mut state = self.disk.calling()?;
        state.make_room(self.inode, 0..size as usize).map(|()| state.write(self.inode, Write::Resize(size as usize)))
    }

    fn sync(&self) -> io::Result<()> {
        let state = &mut *self.disk.0.lock();
        let outcome = state.call();
        if state.is_dead() || state.faults.dropped_sync.is_some_and(|prefix| self.name.starts_with(prefix)) {
            return outcome;
        }
        // As in Linux, a failed sync leaves the pages readable and marked clean, so no later sync writes them.
        let inode = &mut state.inodes[self.inode];
        inode.unsynced.drain(..).filter(|_| outcome.is_ok()).for_each(|write| write.apply(&mut inode.stored));
        outcome
    }
}
