//! Rates, and the last minutes of them for charts.
//!
//! A queue that has never held a message is given no memory. Only a bounded number of busy queues, and those that
//! someone is watching, keep more than their latest rates.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::time::{Instant, MissedTickBehavior};

use super::rates::{Churn, Rates};
use crate::admin::{Admin, Scope};
use crate::queue::{Counters, Stats};
use crate::store::QueueId;

pub const INTERVAL: Duration = Duration::from_secs(5);
/// Ten minutes.
const CHART_POINTS: usize = 121;
/// Enough to tell how fast a depth is changing.
const LEAST_POINTS: usize = 2;
const MOST_UNWATCHED_CHARTS: usize = 256;
/// The sampler lets connections run after this many queues.
const QUEUES_AT_ONCE: usize = 256;

#[derive(Clone, Copy)]
pub enum Flow {
    Published,
    Delivered,
    Acknowledged,
    Redelivered,
    Died,
}

impl Flow {
    const ALL: [Self; 5] = [Self::Published, Self::Delivered, Self::Acknowledged, Self::Redelivered, Self::Died];

    pub fn total(self, counters: &Counters) -> u64 {
        match self {
            Self::Published => counters.published,
            Self::Delivered => counters.delivered,
            Self::Acknowledged => counters.acknowledged,
            Self::Redelivered => counters.redelivered,
            Self::Died => counters.died.iter().sum(),
        }
    }
}

/// Depths at one moment, and the rates over the interval before it.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Point {
    rates: [f32; Flow::ALL.len()],
    pub messages: u64,
    pub ready: u64,
    pub unacknowledged: u64,
}

impl Point {
    /// Messages a second, to one decimal place.
    pub fn rate(&self, flow: Flow) -> f64 {
        (f64::from(self.rates[flow as usize]) * 10.0).round() / 10.0
    }

    fn add(&mut self, other: &Self) {
        self.rates = std::array::from_fn(|flow| self.rates[flow] + other.rates[flow]);
        self.messages += other.messages;
        self.ready += other.ready;
        self.unacknowledged += other.unacknowledged;
    }
}

/// The latest two points.
#[derive(Clone, Copy, Default)]
pub struct Trend {
    pub now: Point,
    before: Point,
}

impl Trend {
    pub fn of<'a>(newest_first: impl IntoIterator<Item = &'a Point>) -> Self {
        let mut points = newest_first.into_iter().copied();
        Self { now: points.next().unwrap_or_default(), before: points.next().unwrap_or_default() }
    }

    /// How much a depth grows in a second.
    pub fn growth(&self, depth: fn(&Point) -> u64) -> f64 {
        (depth(&self.now) as f64 - depth(&self.before) as f64) / INTERVAL.as_secs_f64()
    }
}

#[derive(Default)]
struct Trail {
    totals: [u64; Flow::ALL.len()],
    /// Newest first, as are all series here.
    points: VecDeque<Point>,
    sampled_in: usize,
    /// The last round in which it keeps a whole chart.
    charted_until: usize,
}

#[derive(Default)]
struct Trails {
    round: usize,
    charts: usize,
    queues: HashMap<QueueId, Trail>,
    vhosts: HashMap<Arc<str>, VecDeque<Point>>,
}

#[derive(Default)]
pub struct History {
    trails: Mutex<Trails>,
    /// Of what is not a queue, which has no chart.
    pub rates: Rates,
    pub churn: Churn,
}

impl History {
    /// Samples for as long as the broker runs.
    pub async fn record(&self, admin: &Admin) {
        let mut last = Instant::now();
        let mut ticks = tokio::time::interval_at(last + INTERVAL, INTERVAL);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            ticks.tick().await;
            let seconds = std::mem::replace(&mut last, Instant::now()).elapsed().as_secs_f32();
            self.trails.lock().round += 1;
            let mut sums = Vec::new();
            for (name, vhost) in admin.all_vhosts().split() {
                let mut sum = Point::default();
                for (count, queue) in admin.each_queue(&vhost).enumerate() {
                    sum.add(&self.trails.lock().sample(queue.id(), &queue.stats, seconds));
                    if count % QUEUES_AT_ONCE == 0 {
                        tokio::task::yield_now().await;
                    }
                }
                sums.push((name, sum));
            }
            self.trails.lock().end_round(sums);
            self.churn.sample(admin, seconds);
            self.rates.sample_all(admin, seconds).await;
        }
    }

    pub fn trend(&self, queue: QueueId) -> Trend {
        self.trails.lock().queues.get(&queue).map(|trail| Trend::of(&trail.points)).unwrap_or_default()
    }

    /// A queue's series, which is then kept whole for as long as a chart lasts.
    pub fn watch(&self, queue: QueueId) -> Vec<Point> {
        let trails = &mut *self.trails.lock();
        let trail = trails.queues.entry(queue).or_default();
        (trail.sampled_in, trail.charted_until) = (trails.round, trails.round + CHART_POINTS);
        trail.points.iter().copied().collect()
    }

    /// The series of these vhosts, added up.
    pub fn of_vhosts(&self, vhosts: &Scope) -> Vec<Point> {
        let (trails, mut sums) = (self.trails.lock(), Vec::new());
        for points in vhosts.names().filter_map(|name| trails.vhosts.get(name)) {
            sums.resize(sums.len().max(points.len()), Point::default());
            sums.iter_mut().zip(points).for_each(|(sum, point)| sum.add(point));
        }
        sums
    }
}

impl Trails {
    fn sample(&mut self, queue: QueueId, stats: &Stats, seconds: f32) -> Point {
        let totals = Flow::ALL.map(|flow| flow.total(&stats.counters));
        let (messages, ready, unacknowledged) = (stats.messages(), stats.ready, stats.unacknowledged);
        let mut point = Point { messages, ready, unacknowledged, ..Point::default() };
        if point == Point::default() && totals == [0; _] && !self.queues.contains_key(&queue) {
            return point;
        }
        let trail = self.queues.entry(queue).or_default();
        point.rates = std::array::from_fn(|flow| totals[flow].saturating_sub(trail.totals[flow]) as f32 / seconds);
        let is_charted = trail.charted_until >= self.round;
        if totals != trail.totals && (is_charted || self.charts < MOST_UNWATCHED_CHARTS) {
            self.charts += usize::from(!is_charted);
            trail.charted_until = self.round + CHART_POINTS;
        }
        (trail.totals, trail.sampled_in) = (totals, self.round);
        push(&mut trail.points, point, if trail.charted_until >= self.round { CHART_POINTS } else { LEAST_POINTS });
        point
    }

    /// Forgets the queues and vhosts that are gone.
    fn end_round(&mut self, sums: Vec<(Arc<str>, Point)>) {
        self.queues.retain(|_, trail| trail.sampled_in == self.round);
        self.charts = self.queues.values().filter(|trail| trail.charted_until > self.round).count();
        let mut before = std::mem::take(&mut self.vhosts);
        for (name, sum) in sums {
            let mut points = before.remove(&name).unwrap_or_default();
            push(&mut points, sum, CHART_POINTS);
            self.vhosts.insert(name, points);
        }
    }
}

fn push(points: &mut VecDeque<Point>, point: Point, most: usize) {
    points.truncate(most - 1);
    points.push_front(point);
    points.shrink_to(most);
}

#[cfg(test)]
mod tests {
    use super::*;

    fn round(history: &History, published: impl IntoIterator<Item = u64>) {
        let mut trails = history.trails.lock();
        trails.round += 1;
        for (queue, published) in (0..).zip(published) {
            let counters = Counters { published, ..Counters::default() };
            trails.sample(queue, &Stats { ready: published, counters, ..Stats::default() }, 5.0);
        }
        trails.end_round(Vec::new());
    }

    #[test]
    fn a_rate_is_the_change_over_the_last_interval() {
        let history = History::default();
        let rates = [10, 36, 36].map(|published| {
            round(&history, [published]);
            let trend = history.trend(0);
            [trend.now.rate(Flow::Published), trend.growth(|point| point.ready)]
        });
        assert_eq!(rates, [[2.0; 2], [5.2; 2], [0.0; 2]]);
    }

    #[test]
    fn memory_is_bounded_and_follows_activity() {
        let history = History::default();
        let kept = || history.trails.lock().queues.values().map(|trail| trail.points.len()).sum::<usize>();
        round(&history, [0; 300]);
        assert_eq!(kept(), 0);
        history.watch(299);
        (1..=CHART_POINTS as u64).for_each(|published| round(&history, [published; 300]));
        let charts = MOST_UNWATCHED_CHARTS + 1;
        assert_eq!(kept(), charts * CHART_POINTS + (300 - charts) * LEAST_POINTS);
        (0..=CHART_POINTS).for_each(|_| round(&history, [CHART_POINTS as u64; 300]));
        assert_eq!(kept(), 300 * LEAST_POINTS);
        round(&history, []);
        assert_eq!(kept(), 0);
    }
}
