//! Bytes received and not yet acted on.

/// An idle connection keeps this much.
const SMALLEST: usize = 1 << 10;

#[derive(Default)]
pub struct Input {
    buffer: Vec<u8>,
    start: usize,
    end: usize,
    was_filled: bool,
    /// The buffer doubles whenever a read fills it, as long as it stays within this.
    pub largest: usize,
}

impl Input {
    #[inline]
    pub fn unread(&self) -> &[u8] {
        &self.buffer[self.start..self.end]
    }

    #[inline]
    pub fn consume(&mut self, len: usize) {
        self.start += len;
    }

    /// Room for the next read. It outgrows `largest` only for one frame that is really being sent.
    pub fn space(&mut self) -> &mut [u8] {
        self.move_to_front();
        let size = self.buffer.len();
        if self.end == size || (self.was_filled && 2 * size <= self.largest) {
            self.buffer.resize((2 * size).max(SMALLEST), 0);
        }
        self.was_filled = false;
        &mut self.buffer[self.end..]
    }

    fn move_to_front(&mut self) {
        if self.start > 0 {
            self.buffer.copy_within(self.start..self.end, 0);
            (self.start, self.end) = (0, self.end - self.start);
        }
    }

    /// Takes in what was read into [`Input::space`].
    pub fn received(&mut self, len: usize) {
        self.end += len;
        self.was_filled = self.end == self.buffer.len();
    }

    /// Puts back frames that were set aside, ahead of all that came after them.
    pub fn prepend(&mut self, mut earlier: Vec<u8>) {
        earlier.extend_from_slice(self.unread());
        *self = Self { start: 0, end: earlier.len(), buffer: earlier, was_filled: false, largest: self.largest };
    }

    pub fn is_grown(&self) -> bool {
        self.buffer.len() > SMALLEST
    }

    pub fn shrink(&mut self) {
        self.move_to_front();
        self.buffer.truncate(self.end.max(SMALLEST));
        self.buffer.shrink_to_fit();
    }
}
