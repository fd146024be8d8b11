//! The limits of vhosts and users, by the names that RabbitMQ gives them.

use std::collections::BTreeMap;

use super::Result;
use super::error::invalid;
use crate::access::UserLimits;
use crate::vhost::VHostSpec;

const OF_VHOSTS: [&str; 2] = ["max-connections", "max-queues"];
const OF_USERS: [&str; 2] = ["max-connections", "max-channels"];

/// A limit that is negative or left out is lifted.
pub type Limits = BTreeMap<String, i64>;

impl VHostSpec {
    pub fn limits(&self) -> Limits {
        named(OF_VHOSTS, [self.max_connections, self.max_queues])
    }

    pub(super) fn set_limits(&mut self, limits: &Limits) -> Result<()> {
        [self.max_connections, self.max_queues] = values(limits, OF_VHOSTS)?;
        Ok(())
    }
}

impl UserLimits {
    pub(super) fn from_names(limits: &Limits) -> Result<Self> {
        let [max_connections, max_channels] = values(limits, OF_USERS)?;
        Ok(Self { max_connections, max_channels })
    }

    pub fn by_name(&self) -> Limits {
        named(OF_USERS, [self.max_connections, self.max_channels])
    }
}

fn values<const N: usize>(limits: &Limits, names: [&str; N]) -> Result<[Option<u64>; N]> {
    match limits.keys().find(|name| !names.contains(&name.as_str())) {
        Some(unknown) => Err(invalid(format!("'{unknown}' is not a limit here; use {}", names.join(" or ")))),
        None => Ok(names.map(|name| limits.get(name).and_then(|&value| value.try_into().ok()))),
    }
}

fn named<const N: usize>(names: [&str; N], values: [Option<u64>; N]) -> Limits {
    names.into_iter().zip(values).filter_map(|(name, value)| Some((name.into(), value?.try_into().ok()?))).collect()
}
