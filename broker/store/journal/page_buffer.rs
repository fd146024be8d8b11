//! Memory aligned as unbuffered writes need it.

use std::io;
use std::ops::Range;

use memmap2::{Advice, MmapMut};

use crate::store::disk::File;

/// The most that is staged for one write.
pub const STAGE_LEN: usize = 2 << 20;

/// Below this a write is not worth the memory of a huge page.
const HUGE_FROM: usize = 64 << 10;

#[derive(Default)]
pub struct PageBuffer(Option<MmapMut>);

impl PageBuffer {
    /// `len` bytes that start on a page boundary, at most [`STAGE_LEN`]. They are zero unless written before.
    pub fn pages(&mut self, len: usize) -> io::Result<&mut [u8]> {
        let pages = match self.0.take().filter(|pages| pages.len() >= len) {
            Some(pages) => pages,
            None if len <= HUGE_FROM => MmapMut::map_anon(HUGE_FROM)?,
            None => {
                // Contiguous memory reaches the device as one piece, which can halve the time of a large write.
                let pages = MmapMut::map_anon(STAGE_LEN)?;
                _ = pages.advise(Advice::HugePage);
                pages
            }
        };
        Ok(&mut self.0.insert(pages)[..len])
    }

    /// Overwrites whole pages of a file with zeros.
    pub fn zero(file: &dyn File, bytes: Range<u64>) -> io::Result<()> {
        let mut zeros = Self::default();
        for offset in bytes.clone().step_by(STAGE_LEN) {
            file.write_at(&[zeros.pages(STAGE_LEN.min((bytes.end - offset) as usize))?], offset)?;
        }
        Ok(())
    }
}
