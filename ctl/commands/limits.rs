//! Caps on what a vhost or a user may open.

use std::collections::BTreeMap;

use clap::Subcommand;
use leveret::control::proto::{Reason, SetLimitsRequest, set_limits_request::Subject};
use serde_json::json;

use super::{examples, users::users, vhosts::vhosts};
use crate::{
    context::Context,
    error::{Error, Exit, Result},
    output::Cell,
};

type Limits = BTreeMap<String, i64>;

#[derive(Subcommand)]
#[command(rename_all = "snake_case", defer = true)]
#[expect(clippy::enum_variant_names, reason = "they are the commands' names")]
pub enum Command {
    /// Cap a vhost's connections and queues
    #[command(after_help = examples![r#"ctl set_vhost_limits -p shop '{"max-connections": 256, "max-queues": 1024}'"#])]
    SetVhostLimits {
        /// A JSON object with max-connections and max-queues; one that is negative or left out is lifted
        definition: String,
    },

    /// Lift a vhost's limits
    #[command(after_help = examples!["ctl clear_vhost_limits -p shop"])]
    ClearVhostLimits,

    /// Show a vhost's limits
    #[command(after_help = examples!["ctl list_vhost_limits --global"])]
    ListVhostLimits {
        /// Those of every vhost
        #[arg(long, visible_alias = "all-vhosts")]
        global: bool,
    },

    /// Cap a user's connections and channels
    #[command(after_help = examples![r#"ctl set_user_limits shop-app '{"max-connections": 20}'"#])]
    SetUserLimits {
        /// The user's name
        user: String,
        /// A JSON object with max-connections and max-channels; one that is negative is lifted
        definition: String,
    },

    /// Lift a user's limits
    #[command(after_help = examples!["ctl clear_user_limits shop-app all"])]
    ClearUserLimits {
        /// The user's name
        user: String,
        /// Which to lift
        #[arg(value_parser = ["max-connections", "max-channels", "all"])]
        limit: String,
    },

    /// Show users' limits
    #[command(after_help = examples!["ctl list_user_limits --user shop-app"])]
    ListUserLimits {
        /// Those of this user
        #[arg(long, conflicts_with = "global")]
        user: Option<String>,
        /// Those of every user, which is the default
        #[arg(long)]
        global: bool,
    },
}

impl Command {
    pub async fn run(self, ctx: &Context) -> Result {
        let vhost = ctx.vhost.clone();
        match self {
            Self::SetVhostLimits { definition } => {
                ctx.out.banner(format!("Setting vhost limits to {definition} for vhost \"{vhost}\""))?;
                set(ctx, Subject::Vhost(vhost), parse(&definition)?).await
            }
            Self::ClearVhostLimits => {
                ctx.out.banner(format!("Clearing limits for vhost \"{vhost}\""))?;
                set(ctx, Subject::Vhost(vhost), Limits::new()).await
            }
            Self::ListVhostLimits { global: true } => {
                ctx.out.banner("Listing limits for all vhosts")?;
                print_all(ctx, "vhost", vhosts(ctx).await?.into_iter().map(|row| (row.name, row.limits)).collect())
            }
            Self::ListVhostLimits { global: false } => {
                ctx.out.banner(format!("Listing limits for vhost \"{vhost}\""))?;
                let found = vhosts(ctx).await?.into_iter().find(|row| row.name == vhost);
                let limits = found.ok_or_else(|| Reason::NoSuchVhost.status(format!("no vhost '{vhost}'")))?.limits;
                // rabbitmqctl prints a blank line for a vhost that has no limits, but `{}` for such a user.
                if limits.is_empty() { ctx.out.nothing_listed() } else { print_one(ctx, &limits) }
            }
            Self::SetUserLimits { user, definition } => {
                ctx.out.banner(format!("Setting user limits to {definition} for user \"{user}\""))?;
                // Unlike a vhost's, a user's other limits stay as they are.
                let mut limits = limits_of(ctx, &user).await?;
                limits.extend(parse(&definition)?);
                set(ctx, Subject::User(user), limits).await
            }
            Self::ClearUserLimits { user, limit } => {
                ctx.out.banner(format!("Clearing {limit} limits for user \"{user}\""))?;
                let mut limits = limits_of(ctx, &user).await?;
                limits.retain(|name, _| limit != "all" && *name != limit);
                set(ctx, Subject::User(user), limits).await
            }
            Self::ListUserLimits { user: Some(user), global: _ } => {
                ctx.out.banner(format!("Listing limits for user \"{user}\""))?;
                print_one(ctx, &limits_of(ctx, &user).await?)
            }
            Self::ListUserLimits { user: None, global: _ } => {
                ctx.out.banner("Listing limits for all users")?;
                print_all(ctx, "user", users(ctx).await?.into_iter().map(|row| (row.name, row.limits)).collect())
            }
        }
    }
}

fn parse(definition: &str) -> Result<Limits> {
    serde_json::from_str(definition)
        .map_err(|error| Error::new(Exit::Unavailable, format!("limits are a JSON object of whole numbers: {error}")))
}

async fn set(ctx: &Context, subject: Subject, limits: Limits) -> Result {
    ctx.client.access().set_limits(SetLimitsRequest { subject: Some(subject), limits }).await?;
    Ok(())
}

async fn limits_of(ctx: &Context, user: &str) -> Result<Limits> {
    let found = users(ctx).await?.into_iter().find(|row| row.name == user);
    Ok(found.ok_or_else(|| Reason::NoSuchUser.status(format!("no user '{user}'")))?.limits)
}

fn print_one(ctx: &Context, limits: &Limits) -> Result {
    let text = json!(limits).to_string();
    ctx.out.document(std::slice::from_ref(&text), &json!({"result": "ok", "value": text}))
}

fn print_all(ctx: &Context, subject: &str, mut rows: BTreeMap<String, Limits>) -> Result {
    rows.retain(|_, limits| !limits.is_empty());
    if rows.is_empty() {
        return ctx.out.nothing_listed();
    }
    let mut table = ctx.out.table(vec![subject.into(), "limits".into()]);
    for (name, limits) in rows {
        table.push(vec![Cell::Text(name), Cell::Text(json!(limits).to_string())])?;
    }
    table.finish()
}
