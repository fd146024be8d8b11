//! Reloading the listeners' certificates, on SIGHUP and when their files change.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::signal::unix::Signal;
use tracing::{error, info};

use crate::tls::Acceptor;

const CHECK_INTERVAL: Duration = Duration::from_secs(2);

pub async fn keep_current(listeners: Arc<[(SocketAddr, Arc<Acceptor>)]>, mut hangups: Signal) {
    loop {
        let was_asked = tokio::select! {
            _ = hangups.recv() => true,
            () = tokio::time::sleep(CHECK_INTERVAL), if !listeners.is_empty() => false,
        };
        if listeners.is_empty() {
            info!("SIGHUP reloads certificates, and no listener has any");
            continue;
        }
        let listeners = listeners.clone();
        _ = tokio::task::spawn_blocking(move || reload(&listeners, was_asked)).await;
    }
}

fn reload(listeners: &[(SocketAddr, Arc<Acceptor>)], even_if_unchanged: bool) {
    for (address, acceptor) in listeners {
        if even_if_unchanged || acceptor.have_files_changed() {
            match acceptor.reload() {
                Ok(()) => info!("reloaded the certificates of {address}"),
                Err(cause) => error!("{address} keeps its old certificates: {cause}"),
            }
        }
    }
}
