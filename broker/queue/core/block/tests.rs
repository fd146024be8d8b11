use fastrand::Rng;

use super::*;
use crate::store::{Arrival, Body, Envelope, Exit, Outcome, Records};

fn append(block: &mut Block, lengths: &[usize], ttl: Micros, durability: Durability) -> (Arrival, Records) {
    let mut messages = Records::default();
    lengths.iter().for_each(|len| messages.push(&Envelope::default(), Body::Borrowed(&vec![0; *len]), ttl));
    let (index, count) = (block.len() as u16, lengths.len() as u16);
    let arrival = Arrival { block: 0, index, first: 0, count, at: 0, queue_ttl: NEVER };
    assert!(block.append(&arrival, durability, &messages));
    (arrival, messages)
}

fn run(mask: u64) -> Run {
    Run { block: 0, word: 0, mask }
}

fn sweep(block: &mut Block, horizon: Micros) -> Vec<u16> {
    let mut expired = Vec::new();
    for state in block.begin_sweep(&Directories::default(), horizon).unwrap() {
        assert!(block.wake(run(state.mask), Durability::Durable));
    }
    block.finish_sweep(0, horizon, &mut expired);
    expired.into_iter().map(|(.., index)| index).collect()
}

#[test]
fn a_follower_that_applies_the_durable_changes_has_the_leaders_durable_messages() {
    for seed in 0..200 {
        let (mut random, mut leader, mut follower) = (Rng::with_seed(seed), Block::default(), Block::default());
        for _ in 0..100 {
            let some = Run { block: 0, word: random.u8(0..3), mask: random.u64(..) };
            match random.u8(0..5) {
                0 if leader.len() < 180 => {
                    let durability = Durability::when(random.u8(0..4) > 0);
                    let lengths = Vec::from_iter((0..random.usize(1..12)).map(|_| random.usize(0..50)));
                    let (arrival, messages) = append(&mut leader, &lengths, NEVER, durability);
                    assert!(durability == Durability::Transient || follower.append(&arrival, durability, &messages));
                }
                1 if some.mask & leader.word(some.word).ready != 0 => {
                    leader.take(some.with_mask(some.mask & leader.word(some.word).ready))
                }
                2 => leader.release(some),
                step => {
                    let Some(Alike { run, durability, body_bytes, delivery_count }) = leader.first_alike(some) else {
                        continue;
                    };
                    let outcome = random
                        .choice([Outcome::Requeued, Outcome::RetryAt(9), Outcome::Leaving(Exit::Rejected)])
                        .unwrap();
                    let state = DeliveryState {
                        word: run.word,
                        mask: run.mask,
                        body_bytes,
                        delivery_count: delivery_count + 1,
                        outcome,
                    };
                    for block in [&mut leader, &mut follower]
                        .into_iter()
                        .take(1 + usize::from(durability == Durability::Durable))
                    {
                        assert!(if step == 3 {
                            block.settle(run, durability, body_bytes)
                        } else {
                            block.set_state(state, durability)
                        });
                    }
                }
            }
            assert_eq!((leader.check(), follower.check()), (Ok(()), Ok(())), "seed {seed}");
            let durable = leader.mask(|word| word.durable);
            assert_eq!(
                (follower.mask(|word| word.live), follower.counts().live_bytes()),
                (durable, leader.counts().durable_bytes)
            );
            assert!(
                durable.indexes().all(|index| leader.delivery_count(index) == follower.delivery_count(index)),
                "seed {seed}"
            );
        }
    }
}

#[test]
fn a_change_that_does_not_fit_changes_nothing() {
    let mut block = Block::default();
    let (arrival, messages) = append(&mut block, &[5, 6], NEVER, Durability::Durable);
    let before = *block.counts();
    assert!(!block.settle(run(0b110), Durability::Durable, 20));
    assert!(!block.settle(run(0b1), Durability::Transient, 5));
    assert!(!block.append(&arrival, Durability::Durable, &messages));
    assert_eq!((*block.counts(), block.check()), (before, Ok(())));
}

#[test]
fn a_deadline_that_passes_while_its_message_is_taken_counts_when_it_comes_back() {
    let mut block = Block::default();
    append(&mut block, &[1, 1], 10, Durability::Durable);
    append(&mut block, &[1], 50, Durability::Durable);
    block.take(run(0b1));
    assert_eq!((sweep(&mut block, 20), block.due()), (vec![1], 50));
    assert_eq!(block.image(0, 0).earliest_deadline, Some(10));
    block.release(run(0b1));
    assert_eq!((block.due(), sweep(&mut block, 20)), (10, vec![0]));
}

#[test]
fn a_message_expires_during_its_wait_for_a_retry() {
    let mut block = Block::default();
    append(&mut block, &[7], 10, Durability::Durable);
    let state = DeliveryState { word: 0, mask: 1, body_bytes: 7, delivery_count: 1, outcome: Outcome::RetryAt(99) };
    assert!(block.set_state(state, Durability::Durable));
    assert_eq!((sweep(&mut block, 5), block.due(), block.counts().waiting), (vec![], 10, 1));
    assert_eq!(sweep(&mut block, 10), [0]);
}

#[test]
fn the_check_notices_bytes_that_have_drifted() {
    let mut block = Block::default();
    append(&mut block, &[5, 6], NEVER, Durability::Durable);
    assert!(block.settle(run(0b1), Durability::Durable, 4));
    assert!(block.check().is_err());
}
