//! What the reader of a key is given, and the kinds of value that only a configuration file has.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};
use std::path::{Path, PathBuf};

use super::files::Entry;
use super::values::{address, boolean, integer, ip, one_of, optional, size};
use crate::access::Pattern;
use crate::logging::{LogFormat, LogLevel, Secret};
use crate::queue::spec::QueueType;
use crate::tls::{self, TlsSettings};

const LARGEST_FRAME: u64 = 128 << 20;

pub type Outcome = Result<(), String>;

pub struct Value<'a> {
    pub text: &'a str,
    /// What the first `*` in the key's name stood for.
    pub label: &'a str,
    /// What the second `*` stood for.
    pub field: &'a str,
    pub warning: Option<String>,
    /// Where a relative path starts.
    folder: &'a Path,
    /// The address of a listener for which only a port is given.
    default_ip: IpAddr,
}

pub fn set<T>(field: &mut T, value: Result<T, String>) -> Outcome {
    *field = value?;
    Ok(())
}

impl<'a> Value<'a> {
    pub fn new(entry: &'a Entry, labels: &[&'a str], default_ip: IpAddr) -> Self {
        let [label, field] = [0, 1].map(|index| labels.get(index).copied().unwrap_or_default());
        Self { text: &entry.value, label, field, warning: None, folder: entry.origin.folder(), default_ip }
    }

    pub fn name(&self) -> Result<String, String> {
        if self.text.is_empty() { Err("the value is empty".into()) } else { Ok(self.text.into()) }
    }

    /// The start of a URL's path. Its outer slashes may be left out or not.
    pub fn path_prefix(&self) -> Result<String, String> {
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-._~".contains(&byte);
        let segments = self.text.split('/').filter(|segment| !segment.is_empty());
        segments
            .map(|segment| match segment.bytes().all(is_plain) && !matches!(segment, "." | "..") {
                true => Ok(format!("/{segment}")),
                false => Err(format!("{segment:?} cannot be part of the path; use letters, digits and - . _ ~")),
            })
            .collect()
    }

    pub fn path(&self) -> Result<PathBuf, String> {
        if Path::new(self.text).starts_with("~") {
            return Err("only a shell expands ~; write the full path".into());
        }
        Ok(self.folder.join(self.name()?))
    }

    pub fn password(&self) -> Result<Secret, String> {
        self.name()?;
        self.secret()
    }

    pub fn secret(&self) -> Result<Secret, String> {
        if self.text.starts_with("encrypted:") {
            return Err("encrypted values are not supported; give the password, $(VARIABLE) or $(<FILE)".into());
        }
        Ok(Secret(self.text.into()))
    }

    pub fn pattern(&self) -> Result<Pattern, String> {
        Pattern::new(self.text).map_err(|error| error.to_string())
    }

    pub fn size(&self, least: u64, most: u64) -> Result<u64, String> {
        match size(self.text)? {
            bytes if bytes < least => Err(format!("{:?} is too small; the least is {least} bytes", self.text)),
            bytes if bytes > most => Err(format!("{:?} is too large; the most is {most} bytes", self.text)),
            bytes => Ok(bytes),
        }
    }

    pub fn limit(&self) -> Result<Option<usize>, String> {
        optional(self.text, |text| integer(text, 0..=usize::MAX))
    }

    /// In AMQP, 0 asks for no limit.
    pub fn frame_max(&mut self) -> Result<u32, String> {
        if !(1..=LARGEST_FRAME).contains(&size(self.text)?) {
            self.warning = Some(format!("frames are limited to {LARGEST_FRAME} bytes"));
            return Ok(LARGEST_FRAME as u32);
        }
        self.size(4096, LARGEST_FRAME).map(|bytes| bytes as u32)
    }

    /// In AMQP, 0 asks for as many as a channel number can count.
    pub fn channel_max(&self) -> Result<u16, String> {
        integer(self.text, 0..=u16::MAX).map(|most| if most == 0 { u16::MAX } else { most })
    }

    /// RabbitMQ also takes the name of a type's module, such as `rabbit_quorum_queue`.
    pub fn queue_type(&self) -> Result<QueueType, String> {
        let name = self.text.to_ascii_lowercase();
        let name = name.strip_prefix("rabbit_").and_then(|name| name.strip_suffix("_queue")).unwrap_or(&name);
        name.parse::<QueueType>().map_err(|error| error.to_string())
    }

    /// RabbitMQ still takes a few comparisons, such as `<=notice`.
    pub fn log_level(&self) -> Result<LogLevel, String> {
        self.text.trim_start_matches(['=', '!', '<']).parse()
    }

    pub fn log_format(&self) -> Result<LogFormat, String> {
        one_of(self.text, &[("text", LogFormat::Text), ("plaintext", LogFormat::Text), ("json", LogFormat::Json)])
    }

    pub fn listen(&mut self, listeners: &mut BTreeMap<String, SocketAddr>) -> Outcome {
        let Some(mut address) = optional(self.text, address)? else {
            listeners.retain(|label, _| !self.label.is_empty() && label != self.label);
            return Ok(());
        };
        if !self.text.contains(':') {
            address.set_ip(self.default_ip);
            let port = address.port();
            let warning = format!("a bare port listens on loopback only; 0.0.0.0:{port} serves other hosts");
            self.warning = self.default_ip.is_loopback().then_some(warning);
        }
        listeners.insert(self.label.into(), address);
        Ok(())
    }

    pub fn port(&self, listener: &mut Option<SocketAddr>) -> Outcome {
        let ip = listener.map_or(self.default_ip, |address| address.ip());
        set(listener, optional(self.text, |text| Ok(SocketAddr::new(ip, integer(text, 0..=u16::MAX)?))))
    }

    pub fn ip(&self, listener: &mut Option<SocketAddr>, default_port: u16) -> Outcome {
        let port = listener.map_or(default_port, |address| address.port());
        set(listener, ip(self.text).map(|ip| Some(SocketAddr::new(ip, port))))
    }

    /// `KEY.NAME = true` adds NAME, `false` removes it, and `KEY = none` removes all.
    pub fn member(&self, names: &mut BTreeSet<String>) -> Outcome {
        if self.label.is_empty() {
            one_of(self.text, &[("none", ())])?;
            names.clear();
        } else if boolean(self.text)? {
            names.insert(self.label.into());
        } else {
            names.remove(self.label);
        }
        Ok(())
    }

    pub fn verify(&self, tls: &mut TlsSettings) -> Outcome {
        set(&mut tls.verify_peer, one_of(self.text, &[("verify_peer", true), ("verify_none", false)]))
    }

    pub fn version(&mut self, settings: &mut TlsSettings) -> Outcome {
        let version = self.text.to_ascii_lowercase();
        if !tls::offers_version(&version) {
            one_of(&version, &[("tlsv1.3", ()), ("tlsv1.2", ()), ("tlsv1.1", ()), ("tlsv1", ()), ("sslv3", ())])?;
            self.warning = Some(format!("{version} is obsolete and is not offered"));
        }
        settings.versions.insert(version);
        Ok(())
    }

    pub fn cipher(&mut self, settings: &mut TlsSettings) -> Outcome {
        if !tls::offers_cipher(self.text) {
            self.warning = Some(format!("{:?} is not among the cipher suites offered", self.text));
        }
        settings.ciphers.insert(self.text.into());
        Ok(())
    }
}
