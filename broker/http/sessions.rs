//! The console's logins. They are kept in memory, so a restart ends them.

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::http::{HeaderMap, header};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use parking_lot::Mutex;
use subtle::ConstantTimeEq;

use crate::access::User;
use crate::admin::Admin;
use crate::login::{Credentials, Identity};
use crate::node::clients::Ends;

const LIFETIME: Duration = Duration::from_secs(8 * 60 * 60);
/// A user's next login ends the oldest.
const MOST_PER_USER: usize = 32;
/// An outside back end can know any number of users.
const MOST_IN_ALL: usize = 4096;

struct Session {
    token: String,
    /// As they were at the login.
    user: Arc<User>,
    /// For anyone but an internal user, so that their back end can be asked again.
    credentials: Option<Credentials>,
    began: Instant,
}

impl Session {
    fn is(&self, token: &str) -> bool {
        self.token.as_bytes().ct_eq(token.as_bytes()).into()
    }
}

/// Oldest first.
#[derive(Default)]
pub struct Sessions(Mutex<Vec<Session>>);

impl Sessions {
    /// Returns the `Set-Cookie` value, for the pages under `path`.
    pub fn begin(&self, identity: Identity, credentials: Credentials, ends: Ends, path: &str) -> String {
        let (credentials, user) = ((!identity.is_stored_user()).then_some(credentials), identity.user);
        let mut random = [0; 32];
        getrandom::fill(&mut random).expect("the kernel has random bytes");
        let token = BASE64_URL_SAFE_NO_PAD.encode(random);
        let mut sessions = self.0.lock();
        sessions.retain(|session| session.began.elapsed() < LIFETIME);
        let own: Vec<_> = (0..sessions.len()).filter(|&index| sessions[index].user.name == user.name).collect();
        if own.len() >= MOST_PER_USER {
            sessions.remove(own[0]);
        } else if sessions.len() >= MOST_IN_ALL {
            sessions.remove(0);
        }
        let cookie = set_cookie(ends, path, &token, LIFETIME);
        sessions.push(Session { token, user, credentials, began: Instant::now() });
        cookie
    }

    /// Returns the `Set-Cookie` value, for the pages under `path`.
    pub fn end(&self, headers: &HeaderMap, ends: Ends, path: &str) -> String {
        if let Some(token) = token(headers, ends) {
            self.0.lock().retain(|session| !session.is(token));
        }
        set_cookie(ends, path, "", Duration::ZERO)
    }

    /// The user as they are now. A new password ends their sessions, and so does a token's expiry.
    pub async fn identity(&self, admin: &Admin, headers: &HeaderMap, ends: Ends) -> Option<Identity> {
        let (then, credentials) = {
            let (token, sessions) = (token(headers, ends)?, self.0.lock());
            let session = sessions.iter().find(|session| session.is(token) && session.began.elapsed() < LIFETIME)?;
            (session.user.clone(), session.credentials.clone())
        };
        if let Some(credentials) = credentials {
            return admin.log_in(&Credentials { peer: ends.peer.ip(), ..credentials }).await;
        }
        let user = admin.user(&then.name).ok()?;
        (user.password.to_base64() == then.password.to_base64()).then(|| Identity::internal(user))
    }
}

/// Cookies ignore ports, so two brokers on one host would otherwise log each other's users out.
fn cookie_prefix(ends: Ends) -> String {
    format!("leveret-{}=", ends.local.port())
}

fn set_cookie(ends: Ends, path: &str, token: &str, lifetime: Duration) -> String {
    let (prefix, seconds, secure) = (cookie_prefix(ends), lifetime.as_secs(), if ends.tls { "; Secure" } else { "" });
    format!("{prefix}{token}; Path={path}; Max-Age={seconds}; HttpOnly; SameSite=Lax{secure}")
}

fn token(headers: &HeaderMap, ends: Ends) -> Option<&str> {
    let prefix = cookie_prefix(ends);
    let mut cookies = headers.get(header::COOKIE)?.as_bytes().split(|&byte| byte == b';');
    cookies.find_map(|cookie| str::from_utf8(cookie).ok()?.trim().strip_prefix(&prefix))
}
