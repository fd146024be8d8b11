//! Someone who has logged in, and where their rights come from.

use std::sync::Arc;
use std::time::Duration;

use super::Refused;
use super::oauth::Token;
use super::service::ServiceUser;
use crate::access::{Access, Answers, Grant, IMPERSONATOR, Question, User};

/// Cloning it is cheap.
#[derive(Clone)]
pub struct Identity {
    /// The name and tags as they were at the login. An outside user may have the name of an internal one.
    pub user: Arc<User>,
    pub(super) authority: Authority,
    /// A token showed who the user is, though another back end may decide the rights.
    pub came_by_token: bool,
}

#[derive(Clone)]
pub(super) enum Authority {
    Internal,
    Token(Arc<Token>),
    Service(Arc<ServiceUser>),
}

impl Identity {
    pub fn internal(user: Arc<User>) -> Self {
        Self { user, authority: Authority::Internal, came_by_token: false }
    }

    pub(super) fn of_token(token: Token) -> Self {
        let user = User { name: token.user.clone(), tags: token.tags(), ..User::default() };
        Self { user: user.into(), authority: Authority::Token(token.into()), came_by_token: true }
    }

    /// Whether the rights are those that [`Access`] has under this name.
    pub fn is_internal(&self) -> bool {
        matches!(self.authority, Authority::Internal)
    }

    /// Whether the credentials were an internal user's own, and so are the rights.
    pub fn is_stored_user(&self) -> bool {
        self.is_internal() && self.user.password.is_set()
    }

    /// Whether the rights are a token's scopes.
    pub fn is_token(&self) -> bool {
        matches!(self.authority, Authority::Token(_))
    }

    /// `None` if the user may not enter the vhost, or if that is an open question in [`Identity::answers`].
    pub fn grant(&self, access: &Access, vhost: &str) -> Option<Arc<Grant>> {
        let name = &self.user.name;
        match &self.authority {
            Authority::Internal => access.grant(name, vhost),
            Authority::Token(token) => Some(Grant::by_scopes(name, vhost, token.scopes_in(vhost)?).into()),
            Authority::Service(user) => {
                let may_enter = user.answers.allow(Question::Vhost(vhost.into()));
                may_enter.then(|| Grant::by_answers(name, vhost, user.answers.clone()).into())
            }
        }
    }

    pub fn may_impersonate(&self, access: &Access) -> bool {
        if self.is_internal() { access.has_tag(&self.user.name, IMPERSONATOR) } else { self.user.has_tag(IMPERSONATOR) }
    }

    /// How long a token is still good for, if it expires.
    pub fn time_left(&self) -> Option<Duration> {
        match &self.authority {
            Authority::Token(token) => token.time_left(),
            _ => None,
        }
    }

    /// What the HTTP back end has said so far, if it decides this user's rights.
    pub fn answers(&self) -> Option<&Answers> {
        match &self.authority {
            Authority::Service(user) => Some(&user.answers),
            _ => None,
        }
    }

    pub fn has_open_questions(&self) -> bool {
        self.answers().is_some_and(Answers::has_open_questions)
    }

    /// Puts the open questions to the HTTP back end. If it cannot be reached, the answer is no.
    pub async fn ask(self) {
        if let Authority::Service(user) = self.authority {
            user.ask().await;
        }
    }

    /// The same user's identity by a newer token. Only an identity that came from a token can change.
    pub async fn renew(self, token: Vec<u8>) -> Result<Self, Refused> {
        let Authority::Token(old) = &self.authority else { return Ok(self) };
        let new = Self::of_token(old.renew(&token).await?);
        Ok(Self { user: User { name: self.user.name.clone(), ..User::clone(&new.user) }.into(), ..new })
    }
}
