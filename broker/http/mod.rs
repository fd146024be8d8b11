//! What the HTTP listener serves: RabbitMQ's management API, Prometheus metrics and the console.
//!
//! All three are adapters over [`Admin`]. The console only draws pages: its forms call the API.

mod api;
mod call;
mod console;
mod error;
mod guard;
mod history;
mod identify;
mod listing;
mod metrics;
mod path;
mod payload;
mod prefix;
mod query;
mod rates;
mod sessions;
mod tag;
mod unsent;

use std::collections::BTreeSet;
use std::sync::{Arc, LazyLock};

use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::response::Response;
use axum::routing::get;
use axum::{Router, middleware};
use tokio::sync::Semaphore;
use tower::ServiceExt;

use self::call::reading;
use self::history::History;
use self::sessions::Sessions;
use self::unsent::Unsent;
use crate::admin::{Admin, Phase};
use crate::ledger::Use;

/// How many listings may be worked on at once. It bounds the processor time and memory that they take from messages.
const LISTINGS: usize = 4;
/// The same for requests that show or publish messages.
const GATHERINGS: usize = 4;
/// The same for the Prometheus port, which may need no login and so must not take the places of those who have one.
const SCRAPES: usize = 2;

/// What all requests share.
struct Site {
    admin: Admin,
    history: History,
    sessions: Sessions,
    listings: Arc<Semaphore>,
    gatherings: Arc<Semaphore>,
    scrapes: Arc<Semaphore>,
    unsent: Unsent,
}

impl Site {
    /// The address that a browser must ask for to reach `path`.
    fn address(&self, path: &str) -> String {
        format!("{}{path}", self.admin.config().http_path_prefix)
    }

    fn unsent_budget(&self) -> usize {
        self.admin.memory_share(Use::UnsentHttp) as usize
    }
}

type Routes = Router<Arc<Site>>;

pub struct Routers {
    pub management: Router,
    /// Absent unless there is a port for it.
    pub prometheus: Option<Router>,
}

/// Each request has its connection's [`Ends`](crate::node::clients::Ends) among its extensions.
/// Call it within the runtime, on which it starts to sample rates.
pub fn routers(admin: Admin) -> Routers {
    let (history, sessions, unsent) = Default::default();
    let [listings, gatherings, scrapes] = [LISTINGS, GATHERINGS, SCRAPES].map(|places| Semaphore::new(places).into());
    let site = Arc::new(Site { admin: admin.clone(), history, sessions, listings, gatherings, scrapes, unsent });
    let sampled = site.clone();
    tokio::spawn(async move { sampled.history.record(&sampled.admin).await });
    let listeners = &admin.config().listeners;
    let prometheus =
        listeners.prometheus.or(listeners.prometheus_tls).map(|_| guarded(metrics::own_port(&site), site.clone()));
    Routers { management: management(site), prometheus }
}

fn management(site: Arc<Site>) -> Router {
    let admin = site.admin.clone();
    // Built at the first request, so a broker that nobody looks at starts sooner and stays smaller.
    let routes = Arc::new(LazyLock::new(move || routes(site)));
    let prefix: Arc<str> = admin.config().http_path_prefix.as_str().into();
    let health_under_prefix = format!("{prefix}/health");
    let forward = move |mut request: Request| async move {
        if let Some(elsewhere) = prefix::strip(&prefix, &mut request) {
            return Ok(elsewhere);
        }
        Router::clone(&routes).oneshot(api::without_trailing_slash(request)).await
    };
    // A container's health check knows nothing of the prefix, so this one path is served outside it too.
    let paths = BTreeSet::from(["/health", &health_under_prefix]);
    paths
        .into_iter()
        .fold(Router::new(), |router, path| router.route(path, get(health)))
        .fallback(forward)
        .with_state(admin)
}

fn routes(site: Arc<Site>) -> Router {
    let routes = Routes::new()
        .merge(console::routes())
        .nest("/api", api::routes())
        .route("/metrics", reading(metrics::for_user));
    guarded(routes, site)
}

fn guarded(routes: Routes, site: Arc<Site>) -> Router {
    routes
        .layer(middleware::from_fn_with_state(site.clone(), identify::retry_with_answers))
        .layer(middleware::from_fn(guard::protect))
        .layer(middleware::map_response_with_state(site.clone(), hold))
        .with_state(site)
}

async fn hold(State(site): State<Arc<Site>>, response: Response) -> Response {
    site.unsent.hold(response, site.unsent_budget()).await
}

/// Needs no login. An alarm does not fail it, since restarting the broker would cure none.
async fn health(State(admin): State<Admin>) -> (StatusCode, &'static str) {
    match admin.phase() {
        Phase::Starting => (StatusCode::SERVICE_UNAVAILABLE, "starting\n"),
        Phase::Ready => (StatusCode::OK, "ok\n"),
        Phase::Stopping => (StatusCode::SERVICE_UNAVAILABLE, "stopping\n"),
    }
}
