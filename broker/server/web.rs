//! Connections that speak HTTP, for the management listener and for gRPC alike.

use std::pin::pin;
use std::time::Duration;

use axum::Router;
use axum::http::Request;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto::Builder;
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::watch;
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
    /// Changes when connections should finish their requests and close. Its sender can tell when all have.
    closing: watch::Receiver<()>,
}

impl Web {
    /// `patience` is how long a client may take over a request's headers, or idle between requests.
    pub fn http(router: Router, patience: Duration, closing: watch::Receiver<()>) -> Self {
        let mut builder = Builder::new(TokioExecutor::new()).http1_only();
        builder.http1().timer(TokioTimer::new()).header_read_timeout(patience);
        Self { router, builder, closing }
    }

    pub fn grpc(router: Router, closing: watch::Receiver<()>) -> Self {
        Self { router, builder: Builder::new(TokioExecutor::new()).http2_only(), closing }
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
        let service = self.router.map_request(move |mut request: Request<_>| {
            ends.map(|ends| request.extensions_mut().insert(ends));
            request
        });
        let mut connection =
            pin!(self.builder.serve_connection(TokioIo::new(stream), TowerToHyperService::new(service)));
        let outcome = tokio::select! {
            outcome = &mut connection => outcome,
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
