//! Connections that speak HTTP, for the management listener and for gRPC alike.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::http::Request;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto::Builder;
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::{Notify, watch};
use tower::ServiceExt;

use super::listen::Protocol;
use crate::amqp::Transport;
use crate::node::clients::Ends;

/// A gRPC client that has vanished is noticed within twice this, and what it held is requeued.
const PING_INTERVAL: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub struct Web {
    router: Router,
    builder: Builder<TokioExecutor>,
    /// How long a client on TCP may take to make its first request.
    patience: Duration,
    /// Changes when connections should finish their requests and close. Its sender can tell when all have.
    closing: watch::Receiver<()>,
}

impl Web {
    /// `patience` also bounds each later request's headers, and the wait between requests.
    pub fn http(router: Router, patience: Duration, closing: watch::Receiver<()>) -> Self {
        let mut builder = Builder::new(TokioExecutor::new()).http1_only();
        builder.http1().timer(TokioTimer::new()).header_read_timeout(patience);
        Self { router, builder, patience, closing }
    }

    pub fn grpc(router: Router, patience: Duration, closing: watch::Receiver<()>) -> Self {
        Self { router, builder: Builder::new(TokioExecutor::new()).http2_only(), patience, closing }
    }

    /// `ends` is absent on the Unix socket.
    pub async fn converse(mut self, stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static, ends: Option<Ends>) {
        if ends.is_some() {
            self.builder
                .http2()
                .timer(TokioTimer::new())
                .keep_alive_interval(PING_INTERVAL)
                .keep_alive_timeout(PING_INTERVAL);
        }
        let requested = Arc::new(Notify::new());
        let first_request = tokio::time::timeout(self.patience, requested.clone().notified_owned());
        let service = self.router.map_request(move |mut request: Request<_>| {
            requested.notify_one();
            ends.map(|ends| request.extensions_mut().insert(ends));
            request
        });
        let mut connection =
            pin!(self.builder.serve_connection(TokioIo::new(stream), TowerToHyperService::new(service)));
        let outcome = tokio::select! {
            outcome = &mut connection => outcome,
            Err(late) = first_request, if ends.is_some() => Err(late.into()),
            _ = self.closing.changed() => {
                connection.as_mut().graceful_shutdown();
                connection.await
            }
        };
        if let Err(error) = outcome {
            tracing::debug!("an operator's connection ended: {error}");
        }
    }
}

impl Protocol for Web {
    fn serve(self, stream: impl Transport + 'static, ends: Ends) -> impl Future<Output = ()> + Send {
        self.converse(stream, Some(ends))
    }
}
