//! The gRPC services. Each call is translated to one action of [`Admin`], and nothing is decided here but who may call.

mod access;
mod messages;
mod node;
mod topology;
mod values;

use std::pin::Pin;

use axum::Router;
use axum::body::Body;
use axum::extract::State;
use axum::http::header::AUTHORIZATION;
use axum::middleware::{Next, from_fn_with_state};
use tokio::sync::mpsc;
use tokio_stream::Stream;
use tokio_stream::wrappers::ReceiverStream;
use tonic::service::Routes;
use tonic::{Request, Response, Status};

use super::proto::access_server::AccessServer;
use super::proto::messages_server::MessagesServer;
use super::proto::node_server::NodeServer;
use super::proto::topology_server::TopologyServer;
use super::proto::{DESCRIPTORS, Empty, Reason};
use crate::access::ADMINISTRATOR;
use crate::admin::{Admin, AdminError, Caller, ErrorKind};
use crate::login::Credentials;
use crate::node::clients::Ends;

/// What a published batch may hold besides its largest body.
const BATCH_ALLOWANCE: usize = 1 << 20;
/// Keeps a batch of ordinary rows well under the 4 MiB that gRPC's clients take by default.
const ROWS_PER_BATCH: usize = 1000;

type Reply<T> = Result<Response<T>, Status>;
type Replies<T> = Pin<Box<dyn Stream<Item = Result<T, Status>> + Send>>;

/// Holds nothing: each request carries the [`Admin`] that acts for its caller.
#[derive(Clone, Copy)]
struct Service;

/// Every service. A request that came over TCP must have its [`Ends`] among its extensions.
pub fn router(admin: Admin) -> Router {
    let largest = admin.config().max_message_size as usize + BATCH_ALLOWANCE;
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    Routes::new(NodeServer::new(Service))
        .add_service(AccessServer::new(Service))
        .add_service(TopologyServer::new(Service))
        .add_service(MessagesServer::new(Service).max_decoding_message_size(largest))
        .add_service(tonic_health::server::health_reporter().1)
        .add_service(reflection().build_v1().expect("the descriptors were compiled with the code"))
        .add_service(reflection().build_v1alpha().expect("the descriptors were compiled with the code"))
        .into_axum_router()
        .layer(from_fn_with_state(admin, identify))
}

async fn identify(
    State(admin): State<Admin>,
    mut request: axum::extract::Request,
    next: Next,
) -> axum::response::Response {
    let caller = match request.extensions().get::<Ends>().copied() {
        None => Caller::Owner,
        Some(Ends { peer, .. }) => {
            let header = request.headers().get(AUTHORIZATION);
            let user = match header.and_then(|header| Credentials::from_header(header.as_bytes(), peer.ip())) {
                Some(credentials) => admin.log_in(&credentials).await.map(|identity| identity.user),
                None => None,
            };
            match user {
                Some(user) if user.has_tag(ADMINISTRATOR) => Caller::Administrator(user.name.as_str().into()),
                other => {
                    other.inspect(|user| {
                        tracing::warn!("refused a call from {peer}: user '{}' is no administrator", user.name)
                    });
                    let refusal = "the login was refused: over TCP, a call needs an administrator's name and password";
                    return Reason::Unauthenticated.status(refusal).into_http::<Body>();
                }
            }
        }
    };
    request.extensions_mut().insert(admin.acting_as(caller));
    next.run(request).await
}

impl From<AdminError> for Status {
    fn from(AdminError { kind, message }: AdminError) -> Self {
        let reason = match kind {
            ErrorKind::Invalid => Reason::Invalid,
            ErrorKind::NoSuchVhost => Reason::NoSuchVhost,
            ErrorKind::NoSuchUser => Reason::NoSuchUser,
            ErrorKind::NoSuchQueue => Reason::NoSuchQueue,
            ErrorKind::NoSuchExchange => Reason::NoSuchExchange,
            ErrorKind::NoSuchPolicy => Reason::NoSuchPolicy,
            ErrorKind::NoSuchConnection => Reason::NoSuchConnection,
            ErrorKind::NoSuchParameter => Reason::NoSuchParameter,
            ErrorKind::Protected => Reason::Protected,
            ErrorKind::UserExists => Reason::UserExists,
            ErrorKind::WrongPassword => Reason::WrongPassword,
            ErrorKind::Conflict => Reason::Conflict,
            ErrorKind::Forbidden => Reason::Forbidden,
            ErrorKind::Unavailable => Reason::Unavailable,
        };
        // The message travels in a header, and a client drops a reply whose headers are too large.
        reason.status(&message[..message.floor_char_boundary(2000)])
    }
}

fn invalid(message: impl Into<String>) -> Status {
    Reason::Invalid.status(message)
}

fn open<T>(mut request: Request<T>) -> (Admin, T) {
    (request.extensions_mut().remove().expect("`identify` saw the request first"), request.into_inner())
}

fn done<T>(outcome: Result<T, AdminError>) -> Reply<Empty> {
    outcome?;
    Ok(Response::new(Empty {}))
}

/// Takes a listing off the runtime's threads, and streams it in batches.
async fn listing<R: Send + 'static, B: 'static>(
    admin: Admin,
    batch: fn(Vec<R>) -> B,
    list: impl FnOnce(&Admin) -> Result<Vec<R>, AdminError> + Send + 'static,
) -> Reply<Replies<B>> {
    let mut rows = admin.off_thread(list).await?.into_iter();
    let next = move || (rows.len() > 0).then(|| Ok(batch(rows.by_ref().take(ROWS_PER_BATCH).collect())));
    Ok(Response::new(Box::pin(tokio_stream::iter(std::iter::from_fn(next)))))
}

/// The sending end of a streamed reply.
struct Outbox<T>(mpsc::Sender<Result<T, Status>>);

impl<T> Outbox<T> {
    async fn send(&self, item: T) -> Result<(), Status> {
        self.0.send(Ok(item)).await.map_err(|_| Status::cancelled("the client has gone"))
    }
}

/// Streams what `produce` sends, then its error if it has one. It is dropped when the broker stops.
fn produced<T: Send + 'static, F>(admin: &Admin, produce: impl FnOnce(Outbox<T>) -> F) -> Reply<Replies<T>>
where
    F: Future<Output = Result<(), Status>> + Send + 'static,
{
    let (sender, receiver) = mpsc::channel(1);
    let (admin, work) = (admin.clone(), produce(Outbox(sender.clone())));
    tokio::spawn(async move {
        let outcome = tokio::select! {
            outcome = work => outcome,
            () = admin.stopping() => Err(Reason::Unavailable.status("the broker is stopping")),
        };
        if let Err(status) = outcome {
            _ = sender.send(Err(status)).await;
        }
    });
    Ok(Response::new(Box::pin(ReceiverStream::new(receiver))))
}
