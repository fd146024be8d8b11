//! The rates of channels, connections and exchanges, from the last two samples of their counts.

use foldhash::HashMap;
use parking_lot::Mutex;

use crate::admin::{Activity, Admin, Counted};
use crate::traffic::{EVENTS, Event, Traffic};

/// The sampler lets connections run after this many objects.
const AT_ONCE: usize = 256;

/// Events a second.
#[derive(Clone, Copy, Default)]
pub struct Rate([f32; EVENTS]);

impl Rate {
    /// Of these events together, to one decimal place.
    pub fn of(&self, events: &[Event]) -> f64 {
        (events.iter().map(|event| f64::from(self.0[*event as usize])).sum::<f64>() * 10.0).round() / 10.0
    }
}

struct Sample {
    counts: Traffic,
    /// Absent if nothing happened, as is so for most of many connections.
    rate: Option<Box<Rate>>,
    is_current: bool,
}

#[derive(Default)]
pub struct Rates(Mutex<HashMap<Counted, Sample>>);

impl Rates {
    pub fn of(&self, counted: &Counted) -> Rate {
        self.0.lock().get(counted).and_then(|sample| sample.rate.as_deref().copied()).unwrap_or_default()
    }

    /// Takes a sample of everything, `seconds` after the last.
    pub async fn sample_all(&self, admin: &Admin, seconds: f32) {
        for (index, (counted, counts)) in admin.each_traffic().enumerate() {
            self.sample(counted, counts, seconds);
            if index % AT_ONCE == 0 {
                tokio::task::yield_now().await;
            }
        }
        self.forget_unsampled();
    }

    fn sample(&self, counted: Counted, counts: Traffic, seconds: f32) {
        let mut samples = self.0.lock();
        // Counts that have fallen are those of a new channel or exchange, which has taken an old one's name.
        let is_same = |before: &Traffic| before.0.iter().zip(counts.0).all(|(before, now)| *before <= now);
        let before = samples.get(&counted).map(|sample| sample.counts).filter(is_same).unwrap_or_default();
        let per_second = |event: usize| (counts.0[event] - before.0[event]) as f32 / seconds;
        let rate = (counts != before).then(|| Box::new(Rate(std::array::from_fn(per_second))));
        samples.insert(counted, Sample { counts, rate, is_current: true });
    }

    fn forget_unsampled(&self) {
        let mut samples = self.0.lock();
        samples.retain(|_, sample| std::mem::take(&mut sample.is_current));
        let room = 2 * samples.len();
        samples.shrink_to(room);
    }
}

/// The latest sample of each count in [`Activity::CHURN`], with its rate.
#[derive(Default)]
pub struct Churn(Mutex<[(u64, f64); Activity::CHURN.len()]>);

impl Churn {
    /// Takes a sample, `seconds` after the last.
    pub fn sample(&self, admin: &Admin, seconds: f32) {
        let counts = admin.activity().churn();
        for ((before, rate), now) in self.0.lock().iter_mut().zip(counts) {
            *rate = (now.saturating_sub(*before) as f64 / f64::from(seconds) * 10.0).round() / 10.0;
            *before = now;
        }
    }

    /// Events a second, to one decimal place.
    pub fn rates(&self) -> [f64; Activity::CHURN.len()] {
        self.0.lock().map(|(_, rate)| rate)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rate_is_the_change_since_the_last_sample_of_the_same_object() {
        let (rates, channel) = (Rates::default(), Counted::Channel(1, 1));
        let seen = [Some(10), Some(36), Some(36), Some(5), None].map(|published| {
            if let Some(published) = published {
                let mut counts = Traffic::default();
                counts[Event::Published] = published;
                rates.sample(channel.clone(), counts, 5.0);
            }
            rates.forget_unsampled();
            rates.of(&channel).of(&[Event::Published])
        });
        assert_eq!(seen, [2.0, 5.2, 0.0, 1.0, 0.0]);
        assert!(rates.0.lock().is_empty());
    }
}
