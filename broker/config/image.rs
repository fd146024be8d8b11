//! What changes in the container image, which keeps to the conventions of RabbitMQ's official one: where the
//! configuration is, who can reach the listeners, and which volume gets the data.

use std::fs;
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};

use super::Config;
use super::files::{Entry, Origin, Problem};

/// The image declares this volume, so it is a mount point whether or not the operator mounted anything there.
const OWN_VOLUME: &str = "var/lib/leveret";
/// The places at which operators mount RabbitMQ's volume, the innermost first.
const RABBITMQ_VOLUMES: [&str; 2] = ["var/lib/rabbitmq/mnesia", "var/lib/rabbitmq"];
/// In RabbitMQ's volume the data has a folder of its own, so that RabbitMQ's files stay as they are.
const SUBFOLDER: &str = "leveret";

pub struct Image {
    pub root: PathBuf,
    /// Where RabbitMQ was told to keep its data, if it was.
    pub mnesia_base: Option<PathBuf>,
}

impl Image {
    /// `None` if /etc/rabbitmq has nothing of that name.
    pub fn config_path(&self, name: &str) -> Option<PathBuf> {
        let path = self.root.join("etc/rabbitmq").join(name);
        // A path that cannot be looked at counts as there, so that reading it reports why.
        path.try_exists().unwrap_or(true).then_some(path)
    }

    /// A warning for each of RabbitMQ's files that is there and is not read.
    pub fn unread_files(&self) -> impl Iterator<Item = Problem> {
        let found = ["advanced.config", "rabbitmq.config", "rabbitmq-env.conf"].map(|name| self.config_path(name));
        let message = "this file is not read; move the settings that you need to rabbitmq.conf";
        found.into_iter().flatten().map(move |file| Origin::whole(file).problem(message))
    }

    /// A published port does not reach a container's loopback, so listeners default to every interface.
    pub fn set_defaults(&self, config: &mut Config, entries: &mut Vec<Entry>) {
        let (listeners, everywhere) = (&mut config.listeners, Ipv4Addr::UNSPECIFIED.into());
        listeners.default_ip = everywhere;
        listeners.amqp.values_mut().for_each(|address| address.set_ip(everywhere));
        // RabbitMQ opens no plain HTTP port when only HTTPS is configured.
        let is_given = |key: &str| entries.iter().any(|entry| entry.key == key);
        if is_given("management.tcp.port") || !is_given("management.ssl.port") {
            listeners.http.iter_mut().for_each(|address| address.set_ip(everywhere));
        }
        if !is_given("log.console") {
            entries.push(Origin::whole("the image").entry("log.console", "true"));
        }
    }

    /// The folder that already has data, or else one in the volume that the operator mounted.
    pub fn data_dir(&self, warnings: &mut Vec<Problem>) -> Result<PathBuf, Problem> {
        let own = self.root.join(OWN_VOLUME);
        let Some(volume) = self.rabbitmq_volume()? else { return Ok(own) };
        let (shared, origin) = (volume.join(SUBFOLDER), Origin::whole(&volume));
        let chosen = match (has_data(&own), has_data(&shared)) {
            (false, _) => shared,
            (true, false) => {
                let message = format!("this volume is not used, because {} already has data", own.display());
                warnings.push(origin.problem(message));
                own
            }
            (true, true) => {
                let message = format!("{} has data too; choose one with data_dir or --data-dir", own.display());
                return Err(Origin::whole(shared).problem(message));
            }
        };
        if [volume.join("mnesia"), volume].iter().any(|folder| has_rabbitmq_node(folder)) {
            warnings.push(origin.problem(
                "RabbitMQ's files here are left untouched, and its queues, messages and users are not loaded; \
                 docs/migrating.md says how to bring them over",
            ));
        }
        Ok(chosen)
    }

    fn rabbitmq_volume(&self) -> Result<Option<PathBuf>, Problem> {
        if self.mnesia_base.is_some() {
            return Ok(self.mnesia_base.clone());
        }
        let table = self.root.join("proc/self/mountinfo");
        let mounts = fs::read(&table).map_err(|error| {
            Origin::whole(table).problem(format_args!("cannot tell which volume is mounted: {error}; set data_dir"))
        })?;
        let mounts = String::from_utf8_lossy(&mounts);
        // The fifth field of a line is the mount point.
        let mount_points: Vec<_> = mounts.lines().filter_map(|line| line.split(' ').nth(4).map(Path::new)).collect();
        let volumes = RABBITMQ_VOLUMES.map(|volume| self.root.join(volume));
        let mounted: Vec<_> = volumes.into_iter().filter(|volume| mount_points.contains(&&**volume)).collect();
        Ok(mounted.iter().find(|volume| has_data(&volume.join(SUBFOLDER))).or(mounted.first()).cloned())
    }
}

fn names_in(folder: &Path) -> impl Iterator<Item = String> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.file_name().display().to_string())
}

/// A new file system has a `lost+found`.
fn has_data(folder: &Path) -> bool {
    names_in(folder).any(|name| name != "lost+found")
}

/// RabbitMQ names a node's folder after the node, as in `rabbit@host`.
fn has_rabbitmq_node(folder: &Path) -> bool {
    names_in(folder).any(|name| name.contains('@'))
}
