//! The `RABBITMQ_*` environment variables that RabbitMQ and its container image read.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use super::files::{Entry, Origin, Problem, value_in_file};
use super::image::Image;

/// Set by the container image, to the folder under which its paths such as `etc/rabbitmq` lie.
const IMAGE_ROOT: &str = "LEVERET_IMAGE_ROOT";
const CONFIG_FILE: &str = "RABBITMQ_CONFIG_FILE";
const CONFIG_FILES: &str = "RABBITMQ_CONFIG_FILES";
const MNESIA_FOLDERS: [&str; 2] = ["RABBITMQ_MNESIA_DIR", "RABBITMQ_MNESIA_BASE"];
const NODE_IP: &str = "RABBITMQ_NODE_IP_ADDRESS";
const NODE_PORT: &str = "RABBITMQ_NODE_PORT";
/// `control::endpoint` reads this one, for `ctl` as well as for the broker.
const NODE_NAME: &str = "RABBITMQ_NODENAME";

/// Each of these variables gives a key its value. With `_FILE` after its name, it names a file that holds the value.
const SETTINGS: [(&str, &str); 3] = [
    ("RABBITMQ_DEFAULT_USER", "default_user"),
    ("RABBITMQ_DEFAULT_PASS", "default_pass"),
    ("RABBITMQ_DEFAULT_VHOST", "default_vhost"),
];

/// As in RabbitMQ, a variable that is empty counts as not set.
pub struct Environment(BTreeMap<String, String>);

impl Environment {
    pub fn of_process() -> Self {
        let all = std::env::vars_os().map(|(name, value)| (name.display().to_string(), value.display().to_string()));
        Self(all.filter(|(_, value)| !value.is_empty()).collect())
    }

    fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    pub(super) fn image(&self) -> Option<Image> {
        let mnesia_folders = MNESIA_FOLDERS.iter().filter_map(|name| self.get(name)).map(Into::into).collect();
        Some(Image { root: self.get(IMAGE_ROOT)?.into(), mnesia_folders })
    }

    /// The main file, and then the additional ones. In the image each has a default place, which need not exist.
    pub(super) fn config_paths(&self, warnings: &mut Vec<Problem>) -> Vec<PathBuf> {
        let image = self.image();
        let in_image = |name| Vec::from_iter(image.as_ref().and_then(|image| image.config_path(name)));
        warnings.extend(image.iter().flat_map(Image::unread_files));
        warnings.extend(image.iter().flat_map(Image::missing_plugins));
        let main = match self.get(CONFIG_FILE) {
            None => in_image("rabbitmq.conf"),
            // RabbitMQ lets the file's extension be left out.
            Some(file) if Path::new(file).is_file() || file.ends_with(".conf") => vec![file.into()],
            Some(stem) => vec![format!("{stem}.conf").into()],
        };
        let additional = match self.get(CONFIG_FILES) {
            None => in_image("conf.d"),
            Some(names) => {
                let found: Vec<_> = glob::glob(names).into_iter().flatten().flatten().collect();
                if found.is_empty() {
                    warnings.push(Origin::whole(CONFIG_FILES).problem(format_args!("no file matches {names}")));
                }
                found
            }
        };
        [main, additional].concat()
    }

    /// Puts the variables' settings in place of the files', and warns of each variable that nothing reads.
    pub(super) fn add_to(
        &self,
        entries: &mut Vec<Entry>,
        warnings: &mut Vec<Problem>,
        used_by_files: &BTreeSet<String>,
    ) -> Result<(), Problem> {
        let mut replace = |variable: &str, key: &str, value: &str| {
            entries.retain(|entry| entry.key != key);
            entries.push(Origin::whole(variable).entry(key, value));
        };
        for (variable, key) in SETTINGS {
            if let Some(value) = self.get(variable) {
                replace(variable, key, value);
            } else if let Some(file) = self.get(&format!("{variable}_FILE")) {
                replace(variable, key, &value_in_file(file.as_ref())?);
            }
        }
        match (self.get(NODE_IP), self.get(NODE_PORT)) {
            (None, None) => {}
            (None, Some(port)) => replace(NODE_PORT, "listeners.tcp.default", port),
            (Some(ip), port) => replace(NODE_IP, "listeners.tcp.default", &format!("{ip}:{}", port.unwrap_or("5672"))),
        }
        for name in self.0.keys().filter(|name| name.starts_with("RABBITMQ_")) {
            if !self.is_honoured(name) && !used_by_files.contains(name) {
                warnings.push(Origin::whole(name).problem("this environment variable has no effect here"));
            }
        }
        Ok(())
    }

    fn is_honoured(&self, name: &str) -> bool {
        [CONFIG_FILE, CONFIG_FILES, NODE_IP, NODE_PORT, NODE_NAME].contains(&name)
            || SETTINGS.iter().any(|&(variable, _)| variable == name.trim_end_matches("_FILE"))
            || (MNESIA_FOLDERS.contains(&name) && self.get(IMAGE_ROOT).is_some())
    }
}
