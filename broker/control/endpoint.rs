//! Where the control plane is: the meaning of `broker --control` and of `ctl --node`.

use std::{fmt, path::PathBuf, str::FromStr};

/// Where the packaged service listens.
pub const SYSTEM_SOCKET: &str = "/run/leveret/control.sock";

/// RabbitMQ's default node name, which scripts pass to mean the broker on this host.
const NODE: &str = "rabbit";

/// A place where the control plane listens.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Endpoint {
    Socket(PathBuf),
    /// `host` is a name or an IP address, without brackets.
    Tcp {
        host: String,
        port: u16,
    },
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum EndpointError {
    #[error("'{0}' is neither a socket path (such as ./control.sock) nor HOST:PORT")]
    Malformed(String),
    #[error("node '{0}' is on another host; give the HOST:PORT that its control plane listens on")]
    RemoteNode(String),
    #[error("this user has no home folder to keep the control socket in; give a socket path")]
    NoHome,
}

impl Endpoint {
    /// Where a broker listens unless told otherwise: `~/.local/state/leveret/control.sock` on Linux.
    ///
    /// No other user can create files there, and unlike the runtime folder it is the same for a login, cron and sudo.
    pub fn user_default() -> Result<Self, EndpointError> {
        let folder = dirs::state_dir().or_else(dirs::data_local_dir).ok_or(EndpointError::NoHome)?;
        Ok(Self::Socket(folder.join("leveret").join("control.sock")))
    }

    /// The places where a client looks for `node`, in order. The local broker is the user's own, or else the system's.
    pub fn candidates(node: Option<&str>) -> Result<Vec<Self>, EndpointError> {
        match node {
            Some(node) if !is_local_node(node, &host_name())? => Ok(vec![node.parse()?]),
            _ => Ok(Self::user_default().into_iter().chain([Self::Socket(SYSTEM_SOCKET.into())]).collect()),
        }
    }
}

impl FromStr for Endpoint {
    type Err = EndpointError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let malformed = || EndpointError::Malformed(text.to_owned());
        if text.contains("://") {
            return Err(malformed());
        }
        if text.contains('/') || text.ends_with(".sock") {
            return Ok(Self::Socket(text.into()));
        }
        let (host, port) = text.rsplit_once(':').ok_or_else(malformed)?;
        let host = url::Host::parse(host).map_err(|_| malformed())?.to_string();
        Ok(Self::Tcp { host: host.trim_matches(['[', ']']).to_owned(), port: port.parse().map_err(|_| malformed())? })
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Socket(path) => path.display().fmt(f),
            Self::Tcp { host, port } if host.contains(':') => write!(f, "[{host}]:{port}"),
            Self::Tcp { host, port } => write!(f, "{host}:{port}"),
        }
    }
}

/// This broker's name where RabbitMQ's tools expect an Erlang node's: `rabbit@HOST`, or what RABBITMQ_NODENAME says.
pub fn node_name() -> String {
    let name = given_node_name().unwrap_or_else(|| NODE.into());
    if name.contains('@') { name } else { format!("{name}@{}", short(&host_name())) }
}

fn given_node_name() -> Option<String> {
    std::env::var("RABBITMQ_NODENAME").ok().filter(|name| !name.is_empty())
}

fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

fn short(host: &str) -> &str {
    host.split_once('.').map_or(host, |(first, _)| first)
}

/// Whether `text` is the Erlang name of this host's node. Another host's is an error, so that a command meant for
/// that host never acts on this one.
fn is_local_node(text: &str, this_host: &str) -> Result<bool, EndpointError> {
    if given_node_name().is_some_and(|given| text == given || text == node_name()) {
        return Ok(true);
    }
    match text.split_once('@') {
        Some((NODE, host)) => {
            let names = [this_host, short(this_host), "localhost"];
            let here = names.iter().any(|name| name.eq_ignore_ascii_case(host));
            if here { Ok(true) } else { Err(EndpointError::RemoteNode(text.to_owned())) }
        }
        _ => Ok(text == NODE),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_and_addresses_read_back_as_written() {
        for text in ["/run/x/control.sock", "./c", "c.sock", "/a:1", "127.0.0.1:7", "[::1]:7", "mq.example.com:7"] {
            assert_eq!(text.parse::<Endpoint>().unwrap().to_string(), text);
        }
        assert_eq!("[::1]:7".parse(), Ok(Endpoint::Tcp { host: "::1".into(), port: 7 }));
        assert_eq!("/a:1".parse(), Ok(Endpoint::Socket("/a:1".into())));
    }

    #[test]
    fn anything_else_is_refused() {
        for text in ["", "mq", "mq:", ":7", "mq:70000", "::1:7", "http://mq:7", "hare@mq"] {
            assert_eq!(text.parse::<Endpoint>(), Err(EndpointError::Malformed(text.into())));
        }
    }

    #[test]
    fn only_this_hosts_node_name_means_the_local_broker() {
        for name in ["rabbit", "rabbit@mq1", "rabbit@MQ1.example.com", "rabbit@localhost"] {
            assert_eq!(is_local_node(name, "mq1.example.com"), Ok(true), "{name}");
        }
        for name in ["rabbit@mq2", "rabbit@mq1.elsewhere.com"] {
            assert_eq!(is_local_node(name, "mq1.example.com"), Err(EndpointError::RemoteNode(name.into())));
        }
    }

    #[test]
    fn a_client_looks_where_a_broker_listens_by_default_and_then_for_the_service() {
        let expected = vec![Endpoint::user_default().unwrap(), Endpoint::Socket(SYSTEM_SOCKET.into())];
        assert_eq!(Endpoint::candidates(None).unwrap(), expected);
        assert_eq!(Endpoint::candidates(Some(&node_name())).unwrap(), expected);
    }
}
