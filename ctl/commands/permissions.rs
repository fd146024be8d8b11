//! What each user may do in each vhost.

use clap::{Args, Subcommand};
use leveret::control::proto::{ClearPermissionRequest, ListPermissionsRequest, Permission, Reason};

use super::{examples, refusal::Refusal, vhosts::vhosts};
use crate::{
    client::collect,
    context::Context,
    error::{Exit, Result},
    listing::{Column, Reach, Row, View},
};

#[derive(Subcommand)]
#[command(rename_all = "snake_case", defer = true)]
pub enum Command {
    /// Let a user into a vhost; each pattern is a regular expression, and '' allows nothing
    #[command(after_help = examples![r"ctl set_permissions -p shop shop-app '^shop\.' '.*' '.*'"])]
    SetPermissions(Grant),

    /// Give a user the same permissions in every vhost that exists now
    #[command(after_help = examples!["ctl set_permissions_globally ops '.*' '.*' '.*'"])]
    SetPermissionsGlobally(Grant),

    /// Shut a user out of a vhost
    #[command(after_help = examples!["ctl clear_permissions -p shop shop-app"])]
    ClearPermissions {
        /// The user's name
        user: String,
    },

    /// List who may do what in a vhost
    #[command(after_help = examples!["ctl list_permissions -p shop"])]
    ListPermissions(Reach),

    /// List what a user may do in each vhost
    #[command(after_help = examples!["ctl list_user_permissions shop-app"])]
    ListUserPermissions {
        /// The user's name
        user: String,
    },

    /// Limit the routing keys that a user may use on a topic exchange
    #[command(after_help = examples![r"ctl set_topic_permissions shop-app amq.topic '^order\.' '.*'"])]
    SetTopicPermissions {
        /// The user's name
        user: String,
        /// The topic exchange
        exchange: String,
        /// A regular expression for the keys that they may publish with
        write: String,
        /// One for the keys that they may bind with
        read: String,
    },

    /// Lift a user's limits on routing keys
    #[command(after_help = examples!["ctl clear_topic_permissions shop-app amq.topic"])]
    ClearTopicPermissions {
        /// The user's name
        user: String,
        /// On this exchange only
        exchange: Option<String>,
    },

    /// List a vhost's limits on routing keys
    #[command(after_help = examples!["ctl list_topic_permissions -p shop"])]
    ListTopicPermissions(Reach),

    /// List a user's limits on routing keys
    #[command(after_help = examples!["ctl list_user_topic_permissions shop-app"])]
    ListUserTopicPermissions {
        /// The user's name
        user: String,
    },
}

#[derive(Args, Clone)]
pub struct Grant {
    /// The user's name
    user: String,
    /// The queues and exchanges that they may declare and delete
    configure: String,
    /// Those that they may publish or bind to
    write: String,
    /// Those that they may consume or bind from
    read: String,
}

impl Grant {
    async fn give(self, ctx: &Context, vhost: String) -> Result {
        let Self { user, configure, write, read } = self;
        Sort::Resource.set(ctx, Permission { vhost, user, exchange: None, configure, write, read }).await
    }
}

impl Row for Permission {
    const COLUMNS: &[Column<Self>] = &[
        ("vhost", |p| (&p.vhost).into()),
        ("user", |p| (&p.user).into()),
        ("exchange", |p| p.exchange().into()),
        ("configure", |p| (&p.configure).into()),
        ("write", |p| (&p.write).into()),
        ("read", |p| (&p.read).into()),
    ];
    const DEFAULT: &[&str] = &["user", "configure", "write", "read"];

    fn key(&self) -> impl Ord {
        (&self.vhost, &self.user, &self.exchange)
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Sort {
    Resource,
    Topic,
}

impl Sort {
    fn noun(self) -> &'static str {
        if self == Self::Topic { "topic permissions" } else { "permissions" }
    }

    fn view(self, first: &str) -> View<Permission> {
        View::of(&[first, if self == Self::Topic { "exchange" } else { "configure" }, "write", "read"])
    }

    async fn fetch(self, ctx: &Context, request: ListPermissionsRequest) -> Result<Vec<Permission>> {
        let mut rows = collect(ctx.client.access().list_permissions(request).await, |batch| batch.rows).await?;
        rows.retain(|row| row.exchange.is_some() == (self == Self::Topic));
        Ok(rows)
    }

    async fn list_vhost(self, ctx: &Context, reach: &Reach) -> Result {
        reach.announce(ctx, self.noun())?;
        let rows = self.fetch(ctx, ListPermissionsRequest { vhost: reach.scope(ctx).vhost, user: None }).await?;
        reach.widen(self.view("user")).print(ctx.out, rows)
    }

    async fn list_user(self, ctx: &Context, user: String) -> Result {
        ctx.out.banner(format!("Listing {} for user \"{user}\"", self.noun()))?;
        let rows = self.fetch(ctx, ListPermissionsRequest { vhost: None, user: Some(user) }).await;
        let out = if self == Self::Topic { ctx.out.without_header_in_pipe() } else { ctx.out };
        self.view("vhost").print(out, rows.exit_on(Reason::NoSuchUser, Exit::Unavailable)?)
    }

    async fn set(self, ctx: &Context, permission: Permission) -> Result {
        ctx.out.banner(format!(
            "Setting {} for user \"{}\" in vhost \"{}\"",
            self.noun(),
            permission.user,
            permission.vhost
        ))?;
        ctx.client.access().set_permission(permission).await.exit_on(Reason::NoSuchVhost, Exit::Unavailable)?;
        Ok(())
    }

    async fn clear(self, ctx: &Context, user: String, exchange: Option<String>) -> Result {
        ctx.out.banner(format!("Clearing {} for user \"{user}\" in vhost \"{}\"", self.noun(), ctx.vhost))?;
        let request = ClearPermissionRequest { vhost: ctx.vhost.clone(), user, topic: self == Self::Topic, exchange };
        ctx.client.access().clear_permission(request).await.tolerate(Reason::NoSuchUser)?;
        Ok(())
    }
}

impl Command {
    pub async fn run(self, ctx: &Context) -> Result {
        let vhost = ctx.vhost.clone();
        match self {
            Self::SetPermissions(grant) => grant.give(ctx, vhost).await,
            Self::SetPermissionsGlobally(grant) => {
                for vhost in vhosts(ctx).await? {
                    grant.clone().give(ctx, vhost.name).await?;
                }
                Ok(())
            }
            Self::SetTopicPermissions { user, exchange, write, read } => {
                let (exchange, configure) = (Some(exchange), String::new());
                Sort::Topic.set(ctx, Permission { vhost, user, exchange, configure, write, read }).await
            }
            Self::ClearPermissions { user } => Sort::Resource.clear(ctx, user, None).await,
            Self::ClearTopicPermissions { user, exchange } => Sort::Topic.clear(ctx, user, exchange).await,
            Self::ListPermissions(reach) => Sort::Resource.list_vhost(ctx, &reach).await,
            Self::ListTopicPermissions(reach) => Sort::Topic.list_vhost(ctx, &reach).await,
            Self::ListUserPermissions { user } => Sort::Resource.list_user(ctx, user).await,
            Self::ListUserTopicPermissions { user } => Sort::Topic.list_user(ctx, user).await,
        }
    }
}
