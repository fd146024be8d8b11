//! Which of a container's volumes gets the data. It must be one that outlives the container.

use std::fs;
use std::path::{Path, PathBuf};

use super::files::{Origin, Problem};
use super::image::Image;

/// The image declares this volume, so it is a mount point whether or not the operator mounted anything there.
const OWN_VOLUME: &str = "var/lib/leveret";
const RABBITMQ_HOME: &str = "var/lib/rabbitmq";
/// In RabbitMQ's volume the data has a folder of its own, so that RabbitMQ's files stay as they are.
const SUBFOLDER: &str = "leveret";

struct Mount {
    point: PathBuf,
    /// It is neither in memory nor one of Kubernetes's `emptyDir` volumes, which end with their pod.
    lasts: bool,
}

impl Mount {
    /// From a line of `mountinfo`, as proc(5) describes it.
    fn parse(line: &str) -> Option<Self> {
        let (place, file_system) = line.split_once(" - ")?;
        let mut fields = place.split(' ').skip(3);
        let (source, point) = (fields.next()?, fields.next()?);
        let lasts = !file_system.starts_with("tmpfs ") && !source.contains("kubernetes.io~empty-dir");
        Some(Self { point: point.replace(r"\040", " ").into(), lasts })
    }
}

impl Image {
    /// The folder that already has data, or else one in the volume that the operator mounted.
    pub fn data_dir(&self, warnings: &mut Vec<Problem>) -> Result<PathBuf, Problem> {
        let own = self.root.join(OWN_VOLUME);
        let Some(volume) = self.rabbitmq_volume(warnings)? else { return Ok(own) };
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

    /// The volumes that are mounted, without the container's own layer.
    fn mounts(&self) -> Result<Vec<Mount>, Problem> {
        let table = self.root.join("proc/self/mountinfo");
        let text = fs::read(&table).map_err(|error| {
            Origin::whole(table).problem(format_args!("cannot tell which volume is mounted: {error}; set data_dir"))
        })?;
        let text = String::from_utf8_lossy(&text);
        Ok(text.lines().filter_map(Mount::parse).filter(|mount| mount.point != self.root).collect())
    }

    /// Of the folders that RabbitMQ would keep its data in, the innermost that is in a lasting volume.
    fn rabbitmq_volume(&self, warnings: &mut Vec<Problem>) -> Result<Option<PathBuf>, Problem> {
        let (mounts, home) = (self.mounts()?, self.root.join(RABBITMQ_HOME));
        let mnesia = home.join("mnesia");
        let points = || mounts.iter().map(|mount| &mount.point);
        let of_nodes = points().filter(|point| point.parent() == Some(&*mnesia));
        let usual = [&mnesia, &home].into_iter().filter(|folder| points().any(|point| point == *folder));
        let candidates: Vec<_> = self.mnesia_folders.iter().chain(of_nodes).chain(usual).collect();
        if let Some(in_use) = candidates.iter().find(|folder| has_data(&folder.join(SUBFOLDER))) {
            return Ok(Some(in_use.into()));
        }
        for folder in candidates {
            let around = mounts.iter().filter(|mount| folder.starts_with(&mount.point));
            if around.max_by_key(|mount| mount.point.components().count()).is_some_and(|mount| mount.lasts) {
                return Ok(Some(folder.clone()));
            }
            warnings.push(Origin::whole(folder).problem("this folder is not used, because it is in no lasting volume"));
        }
        Ok(None)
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
