//! A block's marks: the delivery counts and retry waits of the messages that consumers gave back.
//!
//! A long outage can mark a whole backlog, so marks go to disk too. Those in memory are then let go, unless the
//! block's messages are in memory or any is taken. Which messages wait is always known, from the block's bitmaps.

use super::{Block, Word};
use crate::clock::Micros;
use crate::store::{BlockId, Extent, Fate, Mark, Place, Run, StoredMarks};

/// Marks as they were read, and from where.
pub type ReadMarks = (Place, Vec<Mark>);

#[derive(Default)]
pub(super) struct Marks {
    /// By ascending index. They replace any of the same messages in `stored`.
    held: Vec<Mark>,
    stored: Option<Extent>,
    /// `stored` has some that `held` lacks.
    partial: bool,
    /// `stored` has all that `held` has.
    saved: bool,
}

impl Block {
    /// Those in memory.
    pub fn marks(&self) -> &[Mark] {
        self.detail.as_ref().map_or(&[], |detail| &detail.marks.held)
    }

    pub fn mark(&self, index: usize) -> Option<&Mark> {
        self.marks().binary_search_by_key(&index, |mark| mark.index.into()).ok().map(|at| &self.marks()[at])
    }

    /// Notes what is known of a message, and changes nothing else.
    pub fn set_mark(&mut self, mark: Mark) {
        let marks = &mut self.detail().marks;
        marks.saved = false;
        match marks.held.binary_search_by_key(&mark.index, |mark| mark.index) {
            Ok(at) => marks.held[at] = mark,
            Err(at) => marks.held.insert(at, mark),
        }
    }

    /// Takes in a mark that was recovered. Its message is left ready, until the queue follows the mark.
    pub fn replay_mark(&mut self, mark: Mark) {
        if self.is_live(mark.index.into()) {
            self.set_mark(mark);
            let run = Run::single(0, mark.index.into());
            if self.word(run.word).waiting & run.mask != 0 {
                self.restore(run, true);
            }
        }
    }

    #[inline]
    pub(super) fn remove_marks(&mut self, run: Run) {
        let held = &mut self.detail().marks.held;
        let in_word = |word: u8| held.partition_point(|mark| mark.index < u16::from(word) * 64);
        let span = in_word(run.word)..in_word(run.word + 1);
        held.extract_if(span, |mark| run.mask >> (mark.index % 64) & 1 == 1).for_each(drop);
    }

    /// Has a taken message, whose mark says so, wait until `retry_at`.
    pub fn hold(&mut self, run: Run, retry_at: Micros) {
        self.word_mut(run).waiting |= run.mask;
        self.waiting += 1;
        self.due = self.due.min(retry_at);
        self.watch_deadlines(run);
    }

    /// Makes ready each waiting message whose mark `is_over`.
    pub(super) fn wake(&mut self, block: BlockId, is_over: impl Fn(&Self, usize, Micros) -> bool) {
        for at in 0..if self.waiting > 0 { self.marks().len() } else { 0 } {
            let Mark { index, fate, .. } = self.marks()[at];
            if matches!(fate, Fate::RetryAt(time) if is_over(self, index.into(), time)) {
                self.detail().marks.held[at].fate = Fate::Requeued;
                self.restore(Run::single(block, index.into()), true);
            }
        }
    }

    #[inline]
    pub fn stored_marks(&self) -> Option<&Extent> {
        self.detail.as_ref()?.marks.stored.as_ref()
    }

    /// Where to read those that are not in memory.
    pub fn missing_marks(&self) -> Option<&Extent> {
        self.stored_marks().filter(|_| self.detail.as_ref().is_some_and(|detail| detail.marks.partial))
    }

    /// Those that are only in memory.
    #[inline]
    pub fn unsaved_marks(&self) -> &[Mark] {
        self.detail.as_ref().filter(|detail| !detail.marks.saved).map_or(&[], |detail| &detail.marks.held)
    }

    /// Takes in the stored marks, unless they have been written again since. Returns whether all are now in memory.
    pub fn learn_marks(&mut self, read: Option<ReadMarks>) -> bool {
        let Some(missing) = self.missing_marks() else { return true };
        let Some((_, stored)) = read.filter(|(place, _)| *place == missing.place()) else { return false };
        let are_lost = stored.is_empty();
        let mut marked = [0_u64; super::MOST_MESSAGES / 64];
        let is_news = |mark: &Mark| self.is_live(mark.index.into()) && self.mark(mark.index.into()).is_none();
        let mut all: Vec<_> = stored.into_iter().filter(is_news).collect();
        for mark in &mut all {
            let run = Run::single(0, mark.index.into());
            if self.word(run.word).waiting & run.mask == 0 {
                mark.fate = Fate::Requeued;
            }
        }
        let marks = &mut self.detail().marks;
        all.append(&mut marks.held);
        all.sort_by_key(|mark| mark.index);
        all.iter().for_each(|mark| marked[usize::from(mark.index) / 64] |= 1 << (mark.index % 64));
        (marks.held, marks.partial) = (all, false);
        if are_lost {
            (marks.stored, marks.saved) = (None, false);
        }

        // Only damage leaves a message waiting with no mark.
        for run in self.runs(0, |word| word.waiting).collect::<Vec<_>>() {
            self.restore(run.with_mask(run.mask & !marked[usize::from(run.word)]), true);
        }
        // Recovery could only estimate this.
        self.ready_bytes = self.live_bytes.saturating_sub(self.bytes_where(|word| word.live & !word.ready));
        true
    }

    /// Whether its marks could leave memory once they were written.
    pub fn can_store_marks(&self) -> bool {
        self.taken() == 0 && self.missing_marks().is_none()
    }

    /// Notes that `written` are at `extent`, if they still are all its marks. Returns where they were before.
    pub fn adopt_marks(&mut self, written: &[Mark], extent: Extent) -> Option<Extent> {
        if !self.can_store_marks() || self.marks() != written {
            return None;
        }
        self.detail().marks.saved = true;
        self.move_marks(extent)
    }

    /// Notes that the stored marks have been copied to `extent`, and returns where they were.
    pub fn move_marks(&mut self, extent: Extent) -> Option<Extent> {
        self.detail().marks.stored.replace(extent)
    }

    #[inline]
    pub(super) fn shed_marks(&mut self) {
        if self.records.is_none()
            && self.taken() == 0
            && let Some(detail) = self.detail.as_mut().filter(|detail| detail.marks.saved)
        {
            (detail.marks.held, detail.marks.partial) = (Vec::new(), true);
        }
    }

    pub(super) fn image_of_stored_marks(&self) -> Option<StoredMarks> {
        let place = self.stored_marks()?.place();
        let waiting = (0..self.word_count()).map(|n| self.word(n)).map(|word| word.waiting & word.durable).collect();
        Some(StoredMarks { place, waiting, waiting_bytes: self.live_bytes.saturating_sub(self.ready_bytes) })
    }

    /// For a block just recovered, all of whose messages are ready.
    pub(super) fn restore_stored_marks(&mut self, image: &StoredMarks, extent: Extent) {
        let detail = self.detail();
        detail.marks = Marks { held: Vec::new(), stored: Some(extent), partial: true, saved: true };
        for (word, &waiting) in detail.words.iter_mut().zip(&image.waiting) {
            *word = Word { waiting, ready: word.ready & !waiting, ..*word };
        }
        self.waiting = image.waiting.iter().map(|word| word.count_ones() as u16).sum();
        self.ready -= self.waiting;
        self.ready_bytes = self.ready_bytes.saturating_sub(image.waiting_bytes);
    }
}
