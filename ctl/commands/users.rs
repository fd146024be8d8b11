//! Users and their passwords.

use clap::{Args, Subcommand};
use leveret::access::{HashAlgorithm, PasswordHash};
use leveret::control::proto::{Credentials, Empty, Name, Reason, SetUserTagsRequest, User, credentials::Secret};
use serde_json::json;

use super::{examples, refusal::Refusal};
use crate::{
    client::collect,
    context::Context,
    error::{Error, Exit, Result},
    input,
    listing::{Column, Row, View},
    output::{Cell, Output},
};

#[derive(Subcommand)]
#[command(rename_all = "snake_case", defer = true)]
pub enum Command {
    /// List users and their tags
    #[command(after_help = examples!["ctl list_users"])]
    ListUsers,

    /// Create a user, with no permissions yet
    #[command(after_help = examples!["ctl add_user shop-app", "ctl add_user shop-app < password.txt"])]
    AddUser {
        #[command(flatten)]
        account: Account,
        /// The password is a hash, as in a definitions file
        #[arg(long = "pre-hashed-password")]
        hashed: bool,
    },

    /// Delete a user and close their connections
    #[command(after_help = examples!["ctl delete_user guest"])]
    DeleteUser {
        /// The user's name
        user: String,
    },

    /// Change a user's password; their connections stay open
    #[command(after_help = examples!["ctl change_password shop-app"])]
    ChangePassword(Account),

    /// Stop a user from logging in by password
    #[command(after_help = examples!["ctl clear_password shop-app"])]
    ClearPassword {
        /// The user's name
        user: String,
    },

    /// Check a user's password
    #[command(after_help = examples!["ctl authenticate_user shop-app < password.txt"])]
    AuthenticateUser(Account),

    /// Print a password's salted hash, for a definitions file or --pre-hashed-password; it needs no broker
    #[command(after_help = examples!["ctl -q hash_password < password.txt"])]
    HashPassword(Hashing),

    /// Replace a user's tags
    #[command(after_help = examples!["ctl set_user_tags ops administrator"])]
    SetUserTags {
        /// The user's name
        user: String,
        /// Such as administrator, monitoring, policymaker or management
        #[arg(value_name = "TAG")]
        tags: Vec<String>,
    },
}

#[derive(Args)]
pub struct Account {
    /// The user's name
    user: String,
    /// Leave it out to be asked, or to pass it on standard input
    password: Option<String>,
}

impl Account {
    fn credentials(self, secret: fn(String) -> Secret) -> Result<Credentials> {
        let password = self.password.map_or_else(|| input::password(&self.user), Ok)?;
        Ok(Credentials { user: self.user, secret: Some(secret(password)) })
    }
}

#[derive(Args)]
pub struct Hashing {
    /// Leave it out to be asked, or to pass it on standard input
    password: Option<String>,
    /// sha256, sha512 or md5
    #[arg(long, value_name = "NAME", default_value = "sha256")]
    hashing_algorithm: HashAlgorithm,
}

impl Hashing {
    pub fn run(self, out: Output) -> Result {
        let password = self.password.map_or_else(|| input::password("the hash"), Ok)?;
        if password.is_empty() {
            return Err(Error::new(Exit::Usage, "an empty password never logs in"));
        }
        out.banner("Hashing the password")?;
        let hash = PasswordHash::new(self.hashing_algorithm, password.as_bytes()).to_base64();
        out.document(std::slice::from_ref(&hash), &json!({"result": "ok", "value": hash}))
    }
}

impl Row for User {
    const COLUMNS: &[Column<Self>] = &[("user", |u| (&u.name).into()), ("tags", |u| Cell::Tags(u.tags.clone()))];
    const DEFAULT: &[&str] = &["user", "tags"];

    fn key(&self) -> impl Ord {
        &self.name
    }
}

pub async fn users(ctx: &Context) -> Result<Vec<User>> {
    collect(ctx.client.access().list_users(Empty {}).await, |batch| batch.rows).await
}

impl Command {
    pub async fn run(self, ctx: &Context) -> Result {
        let mut access = ctx.client.access();
        match self {
            Self::ListUsers => {
                ctx.out.banner("Listing users")?;
                View::default().print(ctx.out, users(ctx).await?)?;
            }
            Self::AddUser { account, hashed } => {
                let credentials = account.credentials(if hashed { Secret::PasswordHash } else { Secret::Password })?;
                ctx.out.banner(format!("Adding user \"{}\"", credentials.user))?;
                access.add_user(credentials).await?;
                ctx.out.note("Done. The user can connect once `set_permissions` gives them a vhost.")?;
            }
            Self::DeleteUser { user } => {
                ctx.out.banner(format!("Deleting user \"{user}\""))?;
                access.delete_user(Name { name: user }).await.tolerate(Reason::NoSuchUser)?;
            }
            Self::ChangePassword(account) => {
                let credentials = account.credentials(Secret::Password)?;
                ctx.out.banner(format!("Changing password for user \"{}\"", credentials.user))?;
                access.set_password(credentials).await?;
            }
            Self::ClearPassword { user } => {
                ctx.out.banner(format!("Clearing password for user \"{user}\""))?;
                access.set_password(Credentials { user, secret: None }).await?;
            }
            Self::AuthenticateUser(account) => {
                let credentials = account.credentials(Secret::Password)?;
                ctx.out.banner(format!("Authenticating user \"{}\"", credentials.user))?;
                access.authenticate(credentials).await?;
                ctx.out.outcome("Success", &json!({"result": "ok"}))?;
            }
            Self::HashPassword(hashing) => hashing.run(ctx.out)?,
            Self::SetUserTags { user, tags } => {
                ctx.out.banner(format!("Setting tags for user \"{user}\" to [{}]", tags.join(", ")))?;
                access.set_user_tags(SetUserTagsRequest { user, tags }).await?;
            }
        }
        Ok(())
    }
}
