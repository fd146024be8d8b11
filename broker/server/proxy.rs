//! The proxy protocol, versions 1 and 2, by which a load balancer tells whose connection it is passing on.

use std::io;

use proxy_header::{Error, ParseConfig, ProxyHeader};
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;

use crate::node::clients::Ends;

const MOST_HEADER_BYTES: usize = 4096;

/// Reads the header that must come first, and returns the client's own ends in place of the `actual` ones.
pub async fn client_ends(stream: &mut TcpStream, actual: Ends) -> io::Result<Ends> {
    let mut bytes = Vec::new();
    let addresses = loop {
        // One byte at a time, because what follows the header belongs to TLS or AMQP.
        bytes.push(stream.read_u8().await?);
        match ProxyHeader::parse(&bytes, ParseConfig { include_tlvs: false, ..ParseConfig::default() }) {
            Ok((header, _)) => break header.proxied_address().map(|both| (both.source, both.destination)),
            Err(Error::BufferTooShort) if bytes.len() < MOST_HEADER_BYTES => {}
            Err(_) => return Err(io::Error::other("proxy_protocol is on, and it sent no valid header")),
        }
    };
    // A header without addresses is the balancer's own health check.
    Ok(addresses.map_or(actual, |(peer, local)| believe(Ends::new(peer, local, actual.tls), actual)))
}

/// Anyone who reaches the port can write a header, so only a proxy on this host can vouch for a client on it.
fn believe(claimed: Ends, actual: Ends) -> Ends {
    if claimed.peer.ip().is_loopback() && !actual.peer.ip().is_loopback() { actual } else { claimed }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_header_from_another_host_cannot_claim_loopback() {
        let from = |peer: &str| Ends::new(peer.parse().unwrap(), "192.0.2.1:5672".parse().unwrap(), false);
        for claimed in ["127.0.0.1:1", "[::1]:1", "[::ffff:127.0.0.1]:1"] {
            assert!(!believe(from(claimed), from("192.0.2.7:2")).peer.ip().is_loopback());
            assert!(believe(from(claimed), from("127.0.0.1:2")).peer.ip().is_loopback());
        }
    }
}
