//! Connections that speak HTTP, for the management listener and for gRPC alike, and how long each may keep its slot.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use axum::Router;
use axum::body::{Body, HttpBody};
use axum::extract::{Request, State};
use axum::http::{self, StatusCode};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto::Builder;
use hyper_util::service::TowerToHyperService;
use rustix::net::sockopt::set_tcp_user_timeout;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::{oneshot, watch};
use tokio_stream::StreamExt;
use tonic::{Code, Status};
use tower::ServiceExt;

use super::listen::Protocol;
use crate::amqp::Transport;
use crate::node::clients::Ends;

/// A gRPC client that has vanished is noticed within twice this, and what it held is requeued.
const PING_INTERVAL: Duration = Duration::from_secs(60);
/// To send a body, or to go on reading an answer, an HTTP client has this many times as long as for its headers.
const TRANSFER_FACTOR: u32 = 6;
const MOST_HEADER_BYTES: usize = 64 << 10;

#[derive(Clone)]
pub struct Web {
    router: Router,
    builder: Builder<TokioExecutor>,
    /// How long a client on TCP may take to make a request that is not refused for its login.
    patience: Duration,
    /// How long an answer may wait for a client that takes none of it. gRPC has its pings instead.
    write_timeout: Option<Duration>,
    /// Changes when connections should finish their requests and close. Its sender can tell when all have.
    closing: watch::Receiver<()>,
}

impl Web {
    /// `patience` also bounds each later request's headers, and the wait between requests.
    pub fn http(router: Router, patience: Duration, closing: watch::Receiver<()>) -> Self {
        let mut builder = Builder::new(TokioExecutor::new()).http1_only();
        builder.http1().timer(TokioTimer::new()).header_read_timeout(patience).max_buf_size(MOST_HEADER_BYTES);
        let transfer = patience * TRANSFER_FACTOR;
        let router = router.layer(from_fn_with_state(transfer, refuse_late_body));
        Self { router, builder, patience, write_timeout: Some(transfer), closing }
    }

    pub fn grpc(router: Router, patience: Duration, closing: watch::Receiver<()>) -> Self {
        let builder = Builder::new(TokioExecutor::new()).http2_only();
        Self { router, builder, patience, write_timeout: None, closing }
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
        let admitted = Arc::new(AtomicU64::new(0));
        let stranger = stays_a_stranger(admitted.clone(), self.patience);
        let service = tower::service_fn(move |request: http::Request<_>| {
            answer(self.router.clone(), request.map(Body::new), ends, admitted.clone())
        });
        let mut connection =
            pin!(self.builder.serve_connection(TokioIo::new(stream), TowerToHyperService::new(service)));
        let outcome = tokio::select! {
            outcome = &mut connection => outcome,
            () = stranger, if ends.is_some() => Err("it did not log in in time".into()),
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
        let millis = self.write_timeout.map(|timeout| timeout.as_millis().min(i32::MAX as u128) as u32);
        if let Some(Err(error)) = millis.map(|millis| set_tcp_user_timeout(stream.tcp(), millis)) {
            tracing::warn!("cannot set a time-out on connection {ends}: {error}");
        }
        self.converse(stream, Some(ends))
    }
}

/// A request counts as `admitted` until gRPC refuses its login, since one that is let in may take long to answer.
async fn answer(
    router: Router,
    mut request: Request,
    ends: Option<Ends>,
    admitted: Arc<AtomicU64>,
) -> Result<Response, std::convert::Infallible> {
    ends.map(|ends| request.extensions_mut().insert(ends));
    admitted.fetch_add(1, Relaxed);
    let response = router.oneshot(request).await?;
    if Status::from_header_map(response.headers()).is_some_and(|status| status.code() == Code::Unauthenticated) {
        admitted.fetch_sub(1, Relaxed);
    }
    Ok(response)
}

/// Ends once `patience` has passed with no request admitted. It looks again, in case one was about to be refused.
async fn stays_a_stranger(admitted: Arc<AtomicU64>, patience: Duration) {
    loop {
        tokio::time::sleep(patience).await;
        if admitted.load(Relaxed) == 0 {
            return;
        }
    }
}

/// The time is the client's to send the body in. What a handler does once it has the body is not timed.
async fn refuse_late_body(State(allowed): State<Duration>, request: Request, next: Next) -> Response {
    if request.body().is_end_stream() {
        return next.run(request).await;
    }
    let (reading, finished) = oneshot::channel::<()>();
    let hold = move |chunk| {
        let _dropped_with_the_body = &reading;
        chunk
    };
    tokio::select! {
        response = next.run(request.map(|body| Body::from_stream(body.into_data_stream().map(hold)))) => response,
        Err(_) = tokio::time::timeout(allowed, finished) => {
            let reason = format!("the body took over {allowed:?} to arrive");
            let refusal = serde_json::json!({"error": "bad_request", "reason": reason});
            (StatusCode::REQUEST_TIMEOUT, axum::Json(refusal)).into_response()
        }
    }
}
