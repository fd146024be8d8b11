//! The watch over memory and disk. It has queues page out as memory fills, and raises the alarms that block
//! publishers when that is not enough.

mod allocator;
mod gauges;

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use bytesize::ByteSize;
use parking_lot::Mutex;

pub use self::allocator::allocator_use;
use self::gauges::Gauges;
pub use self::gauges::TotalSource;
use crate::config::{Config, DiskLimit, Source, Sourced, Watermark};
use crate::ledger::{Pressure, Use};
use crate::queue::Services;

/// However low the watermark, messages may take this much: below it, paging would only make tiny blocks.
const LEAST_CEILING: u64 = 8 << 20;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Alarm {
    Memory,
    Disk,
}

impl Alarm {
    pub fn resource(self) -> &'static str {
        match self {
            Self::Memory => "memory",
            Self::Disk => "disk",
        }
    }
}

/// The limits, and the latest measurements against them.
#[derive(Clone, Copy, Debug)]
pub struct Readings {
    pub watermark: Sourced<Watermark>,
    pub disk_limit: Sourced<DiskLimit>,
    pub total_memory: u64,
    pub total_source: TotalSource,
    pub resident_memory: u64,
    pub free_disk: u64,
    paging_ratio: f64,
}

impl Readings {
    pub fn watermark_bytes(&self) -> u64 {
        match self.watermark.value {
            Watermark::Relative(fraction) => (self.total_memory as f64 * fraction) as u64,
            Watermark::Absolute(bytes) => bytes,
        }
    }

    /// The memory use past which every queue pages out.
    pub fn paging_point(&self) -> u64 {
        (self.watermark_bytes() as f64 * self.paging_ratio.min(1.0)) as u64
    }

    pub fn disk_limit_bytes(&self) -> u64 {
        match self.disk_limit.value {
            DiskLimit::Relative(factor) => (self.total_memory as f64 * factor) as u64,
            DiskLimit::Absolute(bytes) => bytes,
        }
    }

    /// How short memory is, and how much of it messages may take before their publishers wait.
    /// The alarm comes only once paging, which can free `messages`, is no help or is being outrun.
    fn assess(&self, messages: u64, can_page: bool) -> (Pressure, u64) {
        let (watermark, paging_point) = (self.watermark_bytes(), self.paging_point());
        let other = self.resident_memory.saturating_sub(messages);
        let paging_helps = can_page
            && messages > LEAST_CEILING
            && other < watermark
            && self.resident_memory < watermark + watermark / 8;
        let pressure = match self.resident_memory {
            used if used > watermark && !paging_helps => Pressure::Alarm,
            used if used > paging_point => Pressure::Paging,
            _ => Pressure::None,
        };
        (pressure, paging_point.midpoint(watermark).saturating_sub(other).max(LEAST_CEILING))
    }
}

struct Watch {
    gauges: Gauges,
    readings: Readings,
    /// The alarms that the log knows of.
    announced: Vec<Alarm>,
}

pub struct Resources {
    services: Arc<Services>,
    watch: Mutex<Watch>,
    /// Who waits for the alarms to clear, by connection.
    blocked: Mutex<HashMap<u64, Waker>>,
    cleared: tokio::sync::Notify,
}

impl Resources {
    pub fn new(config: &Config, services: Arc<Services>) -> io::Result<Self> {
        allocator::release_freed_memory_in_time();
        let mut gauges = Gauges::new(&config.data_dir)?;
        let (total_memory, total_source) =
            config.total_memory_override.map_or_else(|| gauges.total_memory(), |bytes| (bytes, TotalSource::Override));
        let readings = Readings {
            watermark: config.memory_watermark,
            disk_limit: config.disk_free_limit,
            total_memory,
            total_source,
            resident_memory: 0,
            free_disk: 0,
            paging_ratio: config.paging_ratio,
        };
        let watch = Watch { gauges, readings, announced: Vec::new() };
        let resources = Self { services, watch: watch.into(), blocked: Mutex::default(), cleared: Default::default() };
        resources.measure();
        Ok(resources)
    }

    pub fn readings(&self) -> Readings {
        self.watch.lock().readings
    }

    /// Acts at once, and lasts until a restart.
    pub fn set_watermark(&self, value: Watermark) {
        self.watch.lock().readings.watermark = Sourced { value, source: Source::Command };
        self.measure();
    }

    /// Acts at once, and lasts until a restart.
    pub fn set_disk_limit(&self, value: DiskLimit) {
        self.watch.lock().readings.disk_limit = Sourced { value, source: Source::Command };
        self.measure();
    }

    #[inline]
    pub fn alarms(&self) -> impl Iterator<Item = Alarm> + use<> {
        let memory = (self.services.memory.pressure() == Pressure::Alarm).then_some(Alarm::Memory);
        let store = &self.services.store;
        memory.into_iter().chain((store.space().is_low() || store.is_stuck()).then_some(Alarm::Disk))
    }

    pub fn is_paging(&self) -> bool {
        self.services.memory.pressure() != Pressure::None
    }

    /// Whether publishers should pause briefly, for paging, the journal or a checkpoint to catch up.
    #[inline]
    pub fn is_congested(&self, writes_journal: bool) -> bool {
        self.services.memory.is_over_ceiling() || (writes_journal && self.services.store.is_congested())
    }

    /// Has `waker` woken at the next measurement that finds no alarm.
    pub fn wake_when_clear(&self, connection: u64, waker: &Waker) {
        self.blocked.lock().insert(connection, waker.clone());
    }

    /// For a connection that has ended, whose waker would keep its task's memory until the alarm cleared.
    pub fn forget_waker(&self, connection: u64) {
        self.blocked.lock().remove(&connection);
    }

    /// Waits until a publisher may go on: there is no alarm, and no congestion.
    pub async fn admit(&self) {
        loop {
            let cleared = self.cleared.notified();
            if self.alarms().next().is_some() {
                cleared.await;
            } else if self.is_congested(true) {
                tokio::time::sleep(Duration::from_millis(1)).await;
            } else {
                return;
            }
        }
    }

    /// Measures memory and disk, and acts on what it finds. Returns whether every queue should page out now.
    pub fn measure(&self) -> bool {
        let Services { memory, store, .. } = &*self.services;
        let watch = &mut *self.watch.lock();
        let messages = memory.resident();
        let mut resident = watch.gauges.resident_memory();
        if resident > watch.readings.paging_point() {
            allocator::release_freed_memory();
            resident = watch.gauges.resident_memory();
        }
        watch.readings.resident_memory = resident;
        watch.readings.free_disk = watch.gauges.free_disk();
        store.space().measured(watch.readings.free_disk, watch.readings.disk_limit_bytes());
        let (pressure, ceiling) = watch.readings.assess(messages, !store.space().is_low());
        memory.set_limits(watch.readings.watermark_bytes(), pressure, ceiling);
        store.limit_replay(memory.share(Use::Replay));

        let alarms: Vec<_> = self.alarms().collect();
        watch.announce(&alarms, store.space().is_low());
        if alarms.is_empty() {
            self.blocked.lock().drain().for_each(|(_, waker)| waker.wake());
            self.cleared.notify_waiters();
        }
        // Paging a trickle as it comes would make tiny blocks, so it gathers first, unless publishers are blocked.
        messages > ceiling
            || (pressure == Pressure::Paging && messages > LEAST_CEILING / 2)
            || (pressure == Pressure::Alarm && messages > 0)
    }
}

impl Watch {
    fn announce(&mut self, alarms: &[Alarm], is_disk_low: bool) {
        let readings = &self.readings;
        for alarm in alarms.iter().filter(|alarm| !self.announced.contains(alarm)) {
            let (amount, state, limit) = match alarm {
                Alarm::Memory => (readings.resident_memory, "in use", readings.watermark_bytes()),
                Alarm::Disk if !is_disk_low => {
                    tracing::warn!("disk alarm: checkpoints cannot be written; publishers are blocked");
                    continue;
                }
                Alarm::Disk => (readings.free_disk, "free", readings.disk_limit_bytes()),
            };
            let [amount, limit] = [amount, limit].map(|bytes| ByteSize(bytes).display().si());
            tracing::warn!(
                "{} alarm: {amount} {state} against a limit of {limit}; publishers are blocked",
                alarm.resource()
            );
        }
        for alarm in self.announced.iter().filter(|alarm| !alarms.contains(alarm)) {
            tracing::info!("{} alarm cleared", alarm.resource());
        }
        self.announced = alarms.to_vec();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MB: u64 = 1_000_000;

    #[test]
    fn queues_page_out_before_the_alarm_is_raised() {
        let assess = |resident: u64, messages: u64, can_page| {
            let config = Config::default();
            let readings = Readings {
                watermark: config.memory_watermark,
                disk_limit: config.disk_free_limit,
                total_memory: 500 * MB,
                total_source: TotalSource::Host,
                resident_memory: resident * MB,
                free_disk: 0,
                paging_ratio: config.paging_ratio,
            };
            readings.assess(messages * MB, can_page)
        };
        assert_eq!(assess(90, 70, true), (Pressure::None, 130 * MB));
        assert_eq!(assess(110, 90, true), (Pressure::Paging, 130 * MB));
        assert_eq!(assess(210, 190, true), (Pressure::Paging, 130 * MB));
        assert_eq!(assess(210, 190, false).0, Pressure::Alarm);
        assert_eq!(assess(230, 210, true).0, Pressure::Alarm);
        assert_eq!(assess(210, 1, true), (Pressure::Alarm, LEAST_CEILING));
    }
}
