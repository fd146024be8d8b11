//! An index page stands in for many idle blocks, whose images it keeps in a segment. So the memory that a backlog
//! takes, and the time that a start takes, hardly grow with its length.

use std::io;
use std::sync::Arc;

use super::block::{Block, Imaging};
use crate::clock::{Micros, NEVER};
use crate::store::{
    BlockId, BlockImage, Census, Extent, IndexPageImage, Lifetime, Place, ReadError, Segment, Segments,
};

#[derive(Clone)]
pub struct IndexPage {
    pub first: BlockId,
    pub last: BlockId,
    pub extent: Extent,
    pub born: Micros,
    /// Nothing in its blocks expires or comes due before this.
    pub due: Micros,
    pub(super) all: Census,
    pub(super) durable: Census,
    /// The segments that its blocks are in, and about how many bytes of each they need.
    pub segments: Vec<(Arc<Segment>, u64)>,
    /// An earlier run of the broker wrote it, so its transient messages are gone.
    is_inherited: bool,
    /// It could not be read, and its messages are set aside.
    pub is_unreadable: bool,
    pub(super) imaging: Imaging,
}

/// Neighbouring idle blocks on their way into an index page.
pub struct PageDraft {
    pub(super) images: Vec<BlockImage>,
    born: Micros,
    due: Micros,
    all: Census,
    durable: Census,
    segments: Vec<(Arc<Segment>, u64)>,
}

impl PageDraft {
    pub(super) fn new(blocks: &[(BlockId, &Block)]) -> Self {
        let (images, all, durable, segments) = Default::default();
        let mut draft = Self { images, born: blocks[0].1.born(), due: NEVER, all, durable, segments };
        for (id, block) in blocks {
            draft.images.push(block.image(*id, 0));
            draft.due = draft.due.min(block.due());
            block.add_to(&mut draft.all, &mut draft.durable);
            for (extent, needed) in block.extents() {
                match draft.segments.iter_mut().rfind(|(segment, _)| segment.id == extent.segment.id) {
                    Some((_, total)) => *total += needed,
                    None => draft.segments.push((extent.segment.clone(), needed)),
                }
            }
        }
        draft
    }

    pub fn write(&self, segments: &Segments) -> io::Result<IndexPage> {
        let bytes = postcard::to_stdvec(&self.images).expect("writing to memory cannot fail");
        let lifetime = if self.durable.live > 0 { Lifetime::Index } else { Lifetime::Transient };
        Ok(IndexPage {
            first: self.images[0].id,
            last: self.images[self.images.len() - 1].id,
            extent: segments.write_twice(&bytes, lifetime)?,
            born: self.born,
            due: self.due,
            all: self.all,
            durable: self.durable,
            segments: self.segments.clone(),
            is_inherited: false,
            is_unreadable: false,
            imaging: Imaging::default(),
        })
    }
}

impl IndexPage {
    pub fn read(&self, segments: &Segments) -> Result<Vec<(BlockId, Block)>, ReadError> {
        let bytes = segments.read_either_copy(&self.extent)?;
        let images: Vec<BlockImage> = postcard::from_bytes(&bytes).map_err(io::Error::other)?;
        let claim = |place: Place| {
            let held = self.segments.iter().find(|(segment, _)| segment.id == place.segment);
            Extent::new(held.expect("a page holds the segments of its blocks").0.clone(), place)
        };
        let blocks = images.iter().map(|image| (image.id, Block::from_image(image, None, self.is_inherited, &claim)));
        Ok(blocks.filter(|(_, block)| block.counts().live > 0).collect())
    }

    pub(super) fn image(&self) -> IndexPageImage {
        let Self { first, last, born, due, durable, .. } = *self;
        let segments = self.segments.iter().filter(|(segment, _)| segment.durable);
        let segments = segments.map(|(segment, needed)| (segment.id, *needed)).collect();
        IndexPageImage { first, last, place: self.extent.place(), born, due, durable, segments }
    }

    pub(super) fn from_image(image: IndexPageImage, segments: &Segments) -> Self {
        let IndexPageImage { first, last, born, due, durable, .. } = image;
        Self {
            first,
            last,
            extent: segments.claim(image.place),
            born,
            due,
            all: durable,
            durable,
            segments: image.segments.into_iter().map(|(id, needed)| (segments.claim_segment(id), needed)).collect(),
            is_inherited: true,
            is_unreadable: false,
            imaging: Imaging::default(),
        }
    }
}
