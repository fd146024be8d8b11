//! Topic patterns in a trie of words.
//!
//! A key is matched by advancing the set of live nodes one word at a time. Nothing backtracks, so the work is at
//! most words × nodes, however many `#` a pattern has.

use foldhash::HashMap;
use slab::Slab;

use super::target::{Target, Targets};

type NodeId = usize;
const ROOT: NodeId = 0;

#[derive(Debug, Default)]
struct Node {
    words: HashMap<Box<[u8]>, NodeId>,
    star: Option<NodeId>,
    hash: Option<NodeId>,
    /// Reached by `#`, so it can swallow any word and stay.
    repeats: bool,
    targets: Targets,
}

impl Node {
    fn child(&self, word: &[u8]) -> Option<NodeId> {
        match word {
            b"*" => self.star,
            b"#" => self.hash,
            _ => self.words.get(word).copied(),
        }
    }

    fn set_child(&mut self, word: &[u8], child: Option<NodeId>) {
        match (word, child) {
            (b"*", _) => self.star = child,
            (b"#", _) => self.hash = child,
            (_, Some(child)) => _ = self.words.insert(word.into(), child),
            (_, None) => _ = self.words.remove(word),
        }
    }

    fn is_unused(&self) -> bool {
        self.targets.is_empty() && self.words.is_empty() && self.star.is_none() && self.hash.is_none()
    }
}

#[derive(Debug, Default)]
pub(super) struct TopicScratch {
    live: Vec<NodeId>,
    next: Vec<NodeId>,
}

#[derive(Debug)]
pub(super) struct Trie(Slab<Node>);

/// The empty key has no words, while `.` has two empty ones.
#[inline]
fn words(key: &[u8]) -> impl Iterator<Item = &[u8]> {
    key.split(|&byte| byte == b'.').skip(key.is_empty().into())
}

impl Trie {
    pub fn new() -> Self {
        Self(Slab::from_iter([(ROOT, Node::default())]))
    }

    pub fn add(&mut self, pattern: &[u8], target: Target) {
        let mut at = ROOT;
        for word in words(pattern) {
            at = self.0[at].child(word).unwrap_or_else(|| {
                let child = self.0.insert(Node { repeats: word == b"#", ..Node::default() });
                self.0[at].set_child(word, Some(child));
                child
            });
        }
        self.0[at].targets.add(target);
    }

    pub fn remove(&mut self, pattern: &[u8], target: Target) {
        let (mut at, mut path) = (ROOT, Vec::new());
        for word in words(pattern) {
            path.push((at, word));
            at = self.0[at].child(word).expect("the pattern was added");
        }
        self.0[at].targets.remove(target);
        while self.0[at].is_unused()
            && let Some((parent, word)) = path.pop()
        {
            self.0.remove(at);
            self.0[parent].set_child(word, None);
            at = parent;
        }
    }

    #[inline]
    pub fn find(&self, key: &[u8], TopicScratch { live, next }: &mut TopicScratch, found: &mut Vec<Target>) {
        live.clear();
        self.enter(Some(ROOT), live);
        for word in words(key) {
            next.clear();
            for &id in live.iter() {
                let node = &self.0[id];
                if node.repeats {
                    next.push(id);
                }
                self.enter(node.words.get(word).copied(), next);
                self.enter(node.star, next);
            }
            if next.len() > 1 {
                next.sort_unstable();
                next.dedup();
            }
            std::mem::swap(live, next);
        }
        for &id in live.iter() {
            self.0[id].targets.append_to(found);
        }
    }

    /// Makes a node live, and with it each `#` that follows, since that may match no word at all.
    #[inline]
    fn enter(&self, node: Option<NodeId>, live: &mut Vec<NodeId>) {
        live.extend(std::iter::successors(node, |&id| self.0[id].hash));
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::sample::select;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn naive(pattern: &[&[u8]], key: &[&[u8]]) -> bool {
        match (pattern, key) {
            ([b"#", rest @ ..], _) => (0..=key.len()).any(|skipped| naive(rest, &key[skipped..])),
            ([first, rest @ ..], [word, more @ ..]) => (first == b"*" || first == word) && naive(rest, more),
            _ => pattern.is_empty() && key.is_empty(),
        }
    }

    fn find(trie: &Trie, key: &str) -> Vec<Target> {
        let mut found = Vec::new();
        trie.find(key.as_bytes(), &mut TopicScratch::default(), &mut found);
        found.sort();
        found
    }

    fn dotted() -> impl Strategy<Value = String> {
        vec(select(&["a", "b", "", "*", "#"][..]), 0..5).prop_map(|words| words.join("."))
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn matches_as_a_naive_matcher_while_patterns_go(mut patterns in vec(dotted(), 0..12), keys in vec(dotted(), 8)) {
            let mut trie = Trie::new();
            for (n, pattern) in (0..).zip(&patterns) {
                trie.add(pattern.as_bytes(), Target::Queue(n));
            }
            while let Some(last) = patterns.last() {
                for key in &keys {
                    let key_words = Vec::from_iter(words(key.as_bytes()));
                    let matches = |pattern: &str| naive(&Vec::from_iter(words(pattern.as_bytes())), &key_words);
                    let expected = (0..).zip(&patterns).filter(|(_, p)| matches(p)).map(|(n, _)| Target::Queue(n));
                    prop_assert_eq!(find(&trie, key), Vec::from_iter(expected));
                }
                trie.remove(last.as_bytes(), Target::Queue(patterns.len() as u32 - 1));
                patterns.pop();
            }
            prop_assert_eq!(trie.0.len(), 1);
        }
    }

    #[test]
    fn many_hashes_do_not_take_exponential_time() {
        let mut trie = Trie::new();
        trie.add(("#.a.".repeat(60) + "z").as_bytes(), Target::Queue(0));
        trie.add(("#.".repeat(120) + "y").as_bytes(), Target::Queue(1));
        assert_eq!(find(&trie, &("a.".repeat(120) + "z")), [Target::Queue(0)]);
    }
}
