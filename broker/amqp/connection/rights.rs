//! Keeping an open connection's rights current as permissions change, tokens expire and outside services answer.

use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use super::Boxed;
use super::channels::{Channels, Fault, NO_METHOD};
use super::handshake::no_access;
use crate::access::{Grant, MOST_TRIES, Scopes};
use crate::clock::{Micros, NEVER, micros};
use crate::login::{Identity, Refused};
use crate::wire::{AmqpError, Method};

/// How long a connection goes by an answer of the HTTP back end before it asks again.
const ANSWER_LIFETIME: Micros = 60_000_000;

pub struct Rights {
    identity: Identity,
    access_version: u64,
    /// When the token expires, or the answers have grown old.
    review_at: Micros,
    /// Questions on their way to the HTTP back end. The frame that raised them is offered again afterwards.
    asking: Option<Boxed<()>>,
    /// How often that frame has been tried.
    tries: usize,
    renewal: Option<Boxed<Result<Identity, Refused>>>,
}

impl Rights {
    pub fn new(identity: Identity) -> Self {
        // No version is this one, so the permissions are looked at once more after the connection is listed.
        Self { identity, access_version: u64::MAX, review_at: NEVER, asking: None, tries: 0, renewal: None }
    }

    pub fn deadline(&self) -> Micros {
        if self.tries > 0 { NEVER } else { self.review_at }
    }

    pub fn is_waiting(&self) -> bool {
        self.asking.is_some() || self.renewal.is_some()
    }

    /// Applies any change since the last call, at the cost of one load if there is none.
    #[inline]
    pub fn follow(&mut self, channels: &mut Channels) -> Result<(), Fault> {
        let version = channels.session.node.access.version();
        if std::mem::replace(&mut self.access_version, version) == version && channels.session.now < self.deadline() {
            return Ok(());
        }
        self.review(channels)
    }

    #[cold]
    fn review(&mut self, channels: &mut Channels) -> Result<(), Fault> {
        let session = &channels.session;
        let (access, user, vhost) = (&session.node.access, &self.identity.user.name, &session.vhost.name);
        let grant = if let Some(answers) = self.identity.answers() {
            if session.now >= self.deadline() {
                answers.forget();
                self.review_at = NEVER;
            }
            session.grant.clone()
        } else {
            // The time is read first, so that a token that expires meanwhile is looked at again.
            let time_left = self.identity.time_left().filter(|left| !left.is_zero());
            self.review_at = time_left.map_or(NEVER, |left| session.now.saturating_add(micros(left)));
            match self.identity.grant(access, vhost) {
                Some(grant) => grant,
                // As in RabbitMQ the connection stays, so that the client can still send a new token.
                None if self.identity.is_token() => Arc::new(Grant::by_scopes(user, vhost, Scopes::default())),
                None => return Err(Fault(AmqpError::connection_forced(no_access(user, vhost).text), NO_METHOD)),
            }
        };
        let may_impersonate = self.identity.may_impersonate(access);
        channels.set_rights(grant, may_impersonate)
    }

    /// Whether no question is out, so that frames can be handled.
    #[inline]
    pub fn poll_answers(&mut self, waker: &Waker) -> Poll<()> {
        if let Some(asking) = &mut self.asking {
            std::task::ready!(asking.as_mut().poll(&mut Context::from_waker(waker)));
            self.asking = None;
        }
        Poll::Ready(())
    }

    /// Call it after each round of frames, saying whether any was finished and whether one is left waiting.
    #[inline]
    pub fn after_frames(&mut self, made_progress: bool, is_stalled: bool, now: Micros, waker: &Waker) {
        let Some(answers) = self.identity.answers() else { return };
        if made_progress && std::mem::take(&mut self.tries) > 0 {
            answers.end_operation();
        }
        if !is_stalled || !answers.has_open_questions() {
            return;
        }
        self.tries += 1;
        if self.tries > MOST_TRIES {
            for question in answers.take_open_questions() {
                answers.record(question, false);
            }
        } else {
            self.asking = Some(Box::pin(self.identity.clone().ask()));
        }
        self.review_at = self.review_at.min(now + ANSWER_LIFETIME);
        // Polling takes the questions now, so that no other failure in this turn is put down to them.
        if self.poll_answers(waker).is_ready() {
            waker.wake_by_ref();
        }
    }

    /// Handles `connection.update-secret`. `Pending` means that the frame must be offered again.
    pub fn update_secret(
        &mut self,
        secret: &[u8],
        channels: &mut Channels,
        waker: &Waker,
    ) -> Result<Poll<()>, AmqpError> {
        let renewal = self.renewal.get_or_insert_with(|| Box::pin(self.identity.clone().renew(secret.into())));
        let Poll::Ready(outcome) = renewal.as_mut().poll(&mut Context::from_waker(waker)) else {
            return Ok(Poll::Pending);
        };
        self.renewal = None;
        self.identity = outcome.map_err(|cause| {
            tracing::warn!("connection {} cannot renew its token: {cause}", channels.session.client.profile.ends);
            AmqpError::not_allowed("New secret was refused by one of the backends")
        })?;
        self.review(channels).map_err(|Fault(error, _)| error)?;
        channels.session.output.method(0, Method::ConnectionUpdateSecretOk);
        Ok(Poll::Ready(()))
    }
}
