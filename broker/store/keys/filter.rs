//! A Bloom filter that sets all the bits of one key in one cache line. Its bytes are part of the stored format.

/// The bits that a key sets: one in each word of its line.
const WORDS: usize = 8;
const LINE_BYTES: usize = WORDS * 8;

#[derive(Clone, Copy, Default)]
#[repr(align(64))]
pub struct Line([u64; WORDS]);

impl Line {
    #[inline]
    pub fn may_contain(&self, probe: &Probe) -> bool {
        self.0.iter().zip(&probe.bits).fold(0, |missing, (word, bit)| missing | (bit & !word)) == 0
    }

    /// Brings `lines` into the processor's cache. The loop does so little else that many are fetched at once, which
    /// halves the time of a search.
    #[inline]
    pub fn fetch(lines: &[&Self]) {
        std::hint::black_box(lines.iter().fold(0, |all, line| all | line.0[0]));
    }

    /// Stands in for a filter that is not in memory.
    pub const FULL: Self = Self([u64::MAX; WORDS]);
}

/// A digest with the bits that it sets. They are the same in every filter, so they are worked out once.
pub struct Probe {
    pub digest: u128,
    bits: [u64; WORDS],
}

impl Probe {
    /// The digest's low 48 bits choose the bits.
    #[inline]
    pub fn new(digest: u128) -> Self {
        Self { digest, bits: std::array::from_fn(|word| 1 << (digest as u64 >> (6 * word) & 63)) }
    }
}

pub struct Filter(Box<[Line]>);

impl Filter {
    pub fn new(bits: usize) -> Self {
        Self(vec![Line::default(); bits.div_ceil(8 * LINE_BYTES).max(1)].into())
    }

    /// Bits 48 to 79 of the digest choose the line. Its high bits choose the chunk and bucket.
    #[inline]
    fn place(&self, digest: u128) -> usize {
        ((u64::from((digest >> 48) as u32) * self.0.len() as u64) >> 32) as usize
    }

    #[inline]
    pub fn insert(&mut self, digest: u128) {
        let line = &mut self.0[self.place(digest)];
        line.0.iter_mut().zip(Probe::new(digest).bits).for_each(|(word, bit)| *word |= bit);
    }

    #[inline]
    pub fn line(&self, digest: u128) -> &Line {
        &self.0[self.place(digest)]
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        self.0.iter().flat_map(|line| line.0).flat_map(u64::to_le_bytes).collect()
    }

    pub fn from_bytes(bytes: &[u8]) -> Self {
        let line = |bytes: &[u8; LINE_BYTES]| Line(std::array::from_fn(|n| u64::from_le_bytes(bytes.as_chunks().0[n])));
        Self(bytes.as_chunks().0.iter().map(line).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_misses_no_key_and_rarely_claims_another() {
        let mut random = fastrand::Rng::with_seed(0);
        let (mut filter, keys) = (Filter::new(14 * 10_000), Vec::from_iter((0..10_000).map(|_| random.u128(..))));
        keys.iter().for_each(|key| filter.insert(*key));
        let filter = Filter::from_bytes(&filter.to_bytes());
        assert!(keys.iter().all(|key| filter.line(*key).may_contain(&Probe::new(*key))));
        assert!(
            (0..100_000)
                .map(|_| random.u128(..))
                .filter(|key| filter.line(*key).may_contain(&Probe::new(*key)))
                .count()
                < 300
        );
    }
}
