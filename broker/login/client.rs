//! Requests to an outside service, bounded in number, time and size.

use std::error::Error;
use std::time::Duration;

use axum::http::{Method, Request, StatusCode, header};
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use http_body_util::{BodyExt, Full, Limited};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use percent_encoding::percent_decode_str;
use tokio::sync::Semaphore;
use url::{Position, Url};

use crate::tls::{ClientTlsSettings, TlsError};

/// Further requests wait their turn, within their own time-out.
const MOST_AT_ONCE: usize = 32;
const MOST_BODY_BYTES: usize = 1 << 20;

type Failure = Box<dyn Error + Send + Sync>;

pub struct Client {
    pool: hyper_util::client::legacy::Client<HttpsConnector<HttpConnector>, Full<Bytes>>,
    turns: Semaphore,
    timeout: Duration,
}

/// The URL without the parts that may be secret: its user and its query.
pub fn public_part(url: &Url) -> String {
    format!("{}://{}", url.scheme(), &url[Position::BeforeHost..Position::AfterPath])
}

impl Client {
    pub fn new(
        tls: &ClientTlsSettings,
        timeout: Duration,
        connect_timeout: Option<Duration>,
    ) -> Result<Self, TlsError> {
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        tcp.set_connect_timeout(connect_timeout);
        let connector = HttpsConnectorBuilder::new().with_tls_config(tls.client_config()?).https_or_http();
        let pool = hyper_util::client::legacy::Client::builder(TokioExecutor::new())
            .pool_timer(TokioTimer::new())
            .pool_max_idle_per_host(MOST_AT_ONCE)
            .build(connector.enable_http1().wrap_connector(tcp));
        Ok(Self { pool, turns: Semaphore::new(MOST_AT_ONCE), timeout })
    }

    /// POSTs `form` if there is one, and otherwise GETs. No redirect is followed. An error is fit for the log.
    pub async fn fetch(&self, url: &Url, form: Option<String>) -> Result<Bytes, String> {
        let cause = match tokio::time::timeout(self.timeout, self.exchange(url, form)).await {
            Ok(Ok(body)) => return Ok(body),
            Ok(Err(error)) => {
                let first: &dyn Error = &*error;
                let chain = std::iter::successors(Some(first), |&error| error.source());
                chain.last().unwrap_or(first).to_string()
            }
            Err(_) => format!("no answer came within {:?}", self.timeout),
        };
        Err(format!("cannot ask {}: {cause}", public_part(url)))
    }

    async fn exchange(&self, url: &Url, form: Option<String>) -> Result<Bytes, Failure> {
        let _turn = self.turns.acquire().await?;
        let target = format!("{}://{}", url.scheme(), &url[Position::BeforeHost..Position::AfterQuery]);
        let mut request = Request::builder().uri(target);
        if let Some(password) = url.password() {
            let pair: Vec<_> = percent_decode_str(&format!("{}:{password}", url.username())).collect();
            request = request.header(header::AUTHORIZATION, format!("Basic {}", BASE64_STANDARD.encode(pair)));
        }
        if form.is_some() {
            request = request.method(Method::POST).header(header::CONTENT_TYPE, "application/x-www-form-urlencoded");
        }
        let request = request.body(Full::from(form.unwrap_or_default()))?;
        let response = match self.pool.request(request.clone()).await {
            // The service may have closed an idle connection just as it was used. Every request here only reads.
            Err(error) if !error.is_connect() => self.pool.request(request).await?,
            outcome => outcome?,
        };
        if !matches!(response.status(), StatusCode::OK | StatusCode::CREATED) {
            return Err(format!("it answered {}", response.status()).into());
        }
        Ok(Limited::new(response.into_body(), MOST_BODY_BYTES).collect().await?.to_bytes())
    }
}
