//! Long replies that their clients have yet to read. Past a budget the most neglected are cut off, so that those who
//! do not read can neither fill the memory nor make others wait.

use std::io;
use std::sync::{Arc, Weak};
use std::time::Instant;

use axum::body::{Body, HttpBody, to_bytes};
use axum::http::header;
use axum::response::Response;
use bytes::Bytes;
use parking_lot::Mutex;

/// A reply no longer than this is handed to its connection whole.
const CHUNK_BYTES: usize = 128 << 10;

struct Reply {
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
        let reply = Arc::new(Mutex::new(Reply { body: Some(body), sent: 0, read_at: Instant::now() }));
        self.add(&reply, budget_bytes);
        let chunks = std::iter::from_fn(move || reply.lock().next_chunk());
        Response::from_parts(head, Body::from_stream(tokio_stream::iter(chunks)))
    }

    fn add(&self, reply: &Arc<Mutex<Reply>>, budget_bytes: usize) {
        let mut replies = self.0.lock();
        let mut others: Vec<_> = replies.drain(..).filter_map(|other| other.upgrade()).collect();
        others.sort_by_cached_key(|other| other.lock().read_at);
        let mut total = reply.lock().size();
        for other in others.iter().rev() {
            total += other.lock().size();
            if total > budget_bytes {
                tracing::warn!("an HTTP reply is cut off, because replies of over {budget_bytes} bytes are unread");
                other.lock().body = None;
            } else {
                replies.push(Arc::downgrade(other));
            }
        }
        replies.push(Arc::downgrade(reply));
    }
}

#[cfg(test)]
mod tests {
    use tokio_stream::StreamExt;

    use super::*;

    const SIZE: usize = 3 * CHUNK_BYTES;

    #[tokio::test]
    async fn past_the_budget_the_reply_that_was_read_longest_ago_is_cut_off() {
        let unsent = Unsent::default();
        let reply = async || unsent.hold(Response::new(vec![7; SIZE].into()), 2 * SIZE).await.into_body();
        drop(reply().await);
        let (mut read, neglected) = (reply().await.into_data_stream(), reply().await);
        read.next().await.unwrap().unwrap();
        let newest = reply().await;
        assert!(to_bytes(neglected, SIZE).await.is_err());
        assert_eq!(to_bytes(Body::from_stream(read), SIZE).await.unwrap().len(), SIZE - CHUNK_BYTES);
        assert_eq!(to_bytes(newest, SIZE).await.unwrap(), vec![7; SIZE]);
    }
}
