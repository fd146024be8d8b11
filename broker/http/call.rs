//! A request from a known user: who they are, what they may see, and what they ask about.

use std::sync::Arc;

use axum::extract::{FromRequestParts, Path};
use axum::http::HeaderMap;
use axum::http::request::Parts;
use axum::routing::{MethodRouter, get};

use super::error::{Refusal, Reply, Result};
use super::path::{Names, given};
use super::query::Query;
use super::tag::Tag;
use super::{Site, guard};
use crate::access::User;
use crate::admin::{self, Admin, Caller, ClientFilter, Scope};
use crate::login::Identity;
use crate::node::clients::Ends;

#[derive(Clone)]
pub struct Call {
    pub site: Arc<Site>,
    pub user: Arc<User>,
    pub identity: Identity,
    /// Acts within the user's permissions, as their AMQP connection would.
    pub admin: Admin,
    pub names: Names,
    pub query: Query,
}

impl Site {
    /// Refuses a user who has proved who they are, but may not come in this way.
    pub fn admit(&self, user: &User, headers: &HeaderMap, ends: Ends) -> Result<()> {
        let is_proxied =
            ["forwarded", "x-forwarded-for", "x-real-ip"].into_iter().any(|name| headers.contains_key(name));
        let is_local = ends.peer.ip().is_loopback() && guard::names_local_host(headers) && !is_proxied;
        if !is_local && self.admin.config().loopback_users.contains(&user.name) {
            tracing::warn!(
                "HTTP request from {} is refused: user '{}' can only log in via localhost",
                ends.peer,
                user.name
            );
            return Err(Refusal::not_logged_in(format_args!("user '{}' can only log in via localhost", user.name)));
        }
        check_tag(Tag::Management, user, ends)
    }
}

fn check_tag(tag: Tag, user: &User, ends: Ends) -> Result<()> {
    tag.check(user)
        .inspect_err(|_| tracing::warn!("HTTP request from {} is refused: user '{}' lacks a tag", ends.peer, user.name))
}

impl FromRequestParts<Arc<Site>> for Call {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, site: &Arc<Site>) -> Result<Self> {
        let ends = *parts.extensions.get::<Ends>().expect("the listener adds it");
        let identity = site.identify(parts).await;
        let identity = identity.ok_or_else(|| Refusal::not_logged_in("log in with a valid user name and password"))?;
        let user = identity.user.clone();
        site.admit(&user, &parts.headers, ends)?;
        parts.extensions.get::<Tag>().map(|tag| check_tag(*tag, &user, ends)).transpose()?;

        let Path(names) = Path::from_request_parts(parts, site).await.map_err(Refusal::bad_request)?;
        let query = Query::parse(parts.uri.query().unwrap_or_default().as_bytes());
        let admin = site.admin.acting_as(Caller::User(identity.clone()));
        Ok(Self { site: site.clone(), user, identity, admin, names, query })
    }
}

impl Call {
    pub fn has(&self, tag: Tag) -> bool {
        tag.is_held_by(&self.user)
    }

    /// For what an administrator may do in a vhost without permissions there.
    pub fn governing(&self) -> Admin {
        match self.has(Tag::Administrator) {
            true => self.admin.acting_as(Caller::Administrator(self.user.name.as_str().into())),
            false => self.admin.clone(),
        }
    }

    /// Whether the user may see what is in a vhost: its queues, exchanges, bindings, consumers and policies.
    fn sees_into(&self, vhost: &str) -> bool {
        self.has(Tag::Administrator) || self.admin.may_enter(&self.identity, vhost)
    }

    /// Whether the user may see a vhost from outside: its totals and its connections.
    fn watches(&self, vhost: &str) -> bool {
        self.has(Tag::Monitoring) || self.sees_into(vhost)
    }

    fn named_vhost(&self, is_allowed: fn(&Self, &str) -> bool) -> Result<&str> {
        let (name, user) = (&*self.names.vhost, &self.user.name);
        self.admin.scope(Some(name))?;
        let refusal = || Refusal::not_allowed(format_args!("access to vhost '{name}' refused for user '{user}'"));
        is_allowed(self, name).then_some(name).ok_or_else(refusal)
    }

    fn named_or_all(&self, is_allowed: fn(&Self, &str) -> bool) -> Result<Scope> {
        match given(&self.names.vhost) {
            Some(_) => Ok(self.admin.scope(Some(self.named_vhost(is_allowed)?))?),
            None => Ok(self.admin.all_vhosts().filter(|name| is_allowed(self, name))),
        }
    }

    /// The vhost that is named, if it exists and the user may see into it.
    pub fn vhost(&self) -> Result<&str> {
        self.named_vhost(Self::sees_into)
    }

    /// The vhost that is named, or else all that the user may see into.
    pub fn scope(&self) -> Result<Scope> {
        self.named_or_all(Self::sees_into)
    }

    /// As [`Call::scope`], for totals.
    pub fn watched_scope(&self) -> Result<Scope> {
        self.named_or_all(Self::watches)
    }

    /// Every vhost whose name and totals the user may see.
    pub fn visible_vhosts(&self) -> Scope {
        self.admin.all_vhosts().filter(|name| self.watches(name))
    }

    /// Picks the connections to the vhost that is named, or else to any. Only a monitor sees those of other users.
    pub fn clients(&self) -> Result<ClientFilter<'_>> {
        let vhost = given(&self.names.vhost).map(|_| self.named_vhost(Self::watches)).transpose()?;
        Ok(ClientFilter { id: None, vhost, user: (!self.has(Tag::Monitoring)).then_some(&*self.user.name) })
    }

    /// Runs `work`, which may take as long as the broker is large, where it holds up no connection.
    pub async fn read<T: Send + 'static>(&self, work: impl FnOnce(&Self) -> Result<T> + Send + 'static) -> Result<T> {
        let call = self.clone();
        self.admin.in_turn(&self.site.listings, move |_| Ok(work(&call))).await?
    }

    /// Awaits `gather`, which copies messages into memory, and converts them off the runtime's threads.
    /// These have a line of their own, so that no listing waits for the disk.
    pub async fn with_messages<M: Send + 'static, T: Send + 'static>(
        &self,
        gather: impl Future<Output = admin::Result<M>>,
        convert: impl FnOnce(&Self, M) -> T + Send + 'static,
    ) -> Result<T> {
        let turn = self.site.gatherings.clone().acquire_owned().await;
        let (messages, call) = (gather.await?, self.clone());
        let in_turn = move |_: &Admin| {
            let _turn = turn;
            Ok(convert(&call, messages))
        };
        Ok(self.admin.off_thread(in_turn).await?)
    }
}

/// A `GET` route that is answered by [`Call::read`].
pub fn reading(answer: fn(&Call) -> Reply) -> MethodRouter<Arc<Site>> {
    get(move |call: Call| async move { call.read(answer).await })
}
