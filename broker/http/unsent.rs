//! Long replies that their clients have yet to read. Past a budget the most neglected are cut off, so that those who
//! do not read can neither fill the memory nor make others wait.

use std::io;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use axum::body::{Body, HttpBody, to_bytes};
use axum::http::header;
use axum::response::Response;
use bytes::Bytes;
use parking_lot::Mutex;

/// A reply no longer than this is handed to its connection whole.
const CHUNK_BYTES: usize = 128 << 10;
/// A reply that was read within this time is cut off only once those read more recently take twice the budget.
const GRACE: Duration = Duration::from_secs(5);

/// An extension of a reply that holds the only copy of some messages, and so is never cut off.
#[derive(Clone)]
pub struct Irreplaceable;

struct Reply {
    irreplaceable: bool,
    /// Absent once it is cut off.
    body: Option<Bytes>,
    sent: usize,
    read_at: Instant,
}

impl Reply {
    fn size(&self) -> usize {
        self.body.as_ref().map_or(0, Bytes::len)
    }

    /// A copy, since a slice would keep the whole alive.
    fn next_chunk(&mut self) -> Option<io::Result<Bytes>> {
        let Some(body) = &self.body else { return Some(Err(io::Error::other("the reply was left unread"))) };
        let chunk = body[self.sent..].chunks(CHUNK_BYTES).next()?;
        (self.sent, self.read_at) = (self.sent + chunk.len(), Instant::now());
        Some(Ok(Bytes::copy_from_slice(chunk)))
    }
}

#[derive(Default)]
pub struct Unsent(Mutex<Vec<Weak<Mutex<Reply>>>>);

impl Unsent {
    /// The newest reply is always kept, even if it alone is over `budget_bytes`.
    pub async fn hold(&self, response: Response, budget_bytes: usize) -> Response {
        if response.body().size_hint().lower() <= CHUNK_BYTES as u64 {
            return response;
        }
        let (mut head, body) = response.into_parts();
        let body = to_bytes(body, usize::MAX).await.expect("every reply is made in memory");
        head.headers.insert(header::CONTENT_LENGTH, body.len().into());
        let irreplaceable = head.extensions.get::<Irreplaceable>().is_some();
        let reply = Arc::new(Mutex::new(Reply { irreplaceable, body: Some(body), sent: 0, read_at: Instant::now() }));
        self.add(&reply, budget_bytes);
        let chunks = std::iter::from_fn(move || reply.lock().next_chunk());
        Response::from_parts(head, Body::from_stream(tokio_stream::iter(chunks)))
    }

    /// The bytes of the replies that cannot be cut off.
    pub fn irreplaceable_bytes(&self) -> usize {
        let size =
            |reply: Arc<Mutex<Reply>>| Some(reply.lock()).filter(|reply| reply.irreplaceable).map(|reply| reply.size());
        self.0.lock().iter().filter_map(Weak::upgrade).filter_map(size).sum()
    }

    fn add(&self, reply: &Arc<Mutex<Reply>>, budget_bytes: usize) {
        let mut replies = self.0.lock();
        let mut others: Vec<_> = replies.drain(..).filter_map(|other| other.upgrade()).collect();
        others.sort_by_cached_key(|other| other.lock().read_at);
        let mut total = reply.lock().size();
        for other in others.iter().rev() {
            let mut older = other.lock();
            let is_over = if older.read_at.elapsed() < GRACE {
                total > 2 * budget_bytes
            } else {
                total + older.size() > budget_bytes
            };
            if is_over && !older.irreplaceable {
                tracing::warn!("an HTTP reply is cut off, because replies of over {budget_bytes} bytes are unread");
                older.body = None;
            } else {
                total += older.size();
                replies.push(Arc::downgrade(other));
            }
        }
        replies.push(Arc::downgrade(reply));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SIZE: usize = 3 * CHUNK_BYTES;

    /// Holds a reply for each of `seconds_unread`, oldest first, and then one more. Returns which come whole.
    async fn survivors(seconds_unread: &[u64], irreplaceable: Option<usize>) -> Vec<bool> {
        let (unsent, mut bodies) = (Unsent::default(), Vec::new());
        for (at, seconds) in seconds_unread.iter().enumerate() {
            let mut response = Response::new(vec![7; SIZE].into());
            if irreplaceable == Some(at) {
                response.extensions_mut().insert(Irreplaceable);
            }
            bodies.push(unsent.hold(response, 100 * SIZE).await.into_body());
            unsent.0.lock().last().unwrap().upgrade().unwrap().lock().read_at -= Duration::from_secs(*seconds);
        }
        bodies.push(unsent.hold(Response::new(vec![7; SIZE].into()), 2 * SIZE).await.into_body());
        assert_eq!(unsent.irreplaceable_bytes(), irreplaceable.map_or(0, |_| SIZE));
        let mut whole = Vec::new();
        for body in bodies {
            whole.push(to_bytes(body, SIZE).await.is_ok_and(|body| body == vec![7; SIZE]));
        }
        whole
    }

    #[tokio::test]
    async fn past_the_budget_neglected_replies_are_cut_off_and_far_past_it_others_too() {
        assert_eq!(survivors(&[9, 8, 7], None).await, [false, false, true, true]);
        assert_eq!(survivors(&[9, 0, 0], None).await, [false, true, true, true]);
        assert_eq!(survivors(&[0; 5], None).await, [false, true, true, true, true, true]);
        assert_eq!(survivors(&[9, 8, 7], Some(0)).await, [true, false, true, true]);
    }
}
