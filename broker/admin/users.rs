//! Users: their passwords, tags and limits.

use std::sync::Arc;

use super::access_changes::AccessChange;
use super::clients::{ClientFilter, close};
use super::error::{check_name, invalid};
use super::{Admin, ErrorKind, Limits, Result};
use crate::access::{PasswordHash, User, UserLimits};
use crate::login::{Credentials, Identity, Logins};

#[derive(Clone, Copy)]
pub enum Password<'a> {
    /// The user cannot log in.
    None,
    Clear(&'a str),
    /// As in definitions. With no algorithm named, it is the configured one.
    Hashed {
        base64: &'a str,
        algorithm: Option<&'a str>,
    },
}

impl<'a> Password<'a> {
    /// From the fields of RabbitMQ's JSON, where tools leave the one that they do not use empty.
    /// `None` if neither is there.
    pub fn given(clear: Option<&'a str>, hash: Option<&'a str>, algorithm: Option<&'a str>) -> Result<Option<Self>> {
        let algorithm = algorithm.filter(|name| !name.is_empty());
        match (clear, hash) {
            (None, None) => Ok(None),
            (None | Some(""), Some(base64)) => Ok(Some(Self::Hashed { base64, algorithm })),
            (Some(text), None | Some("")) => Ok(Some(Self::Clear(text))),
            _ => Err(invalid("give a password or a password_hash, not both")),
        }
    }
}

impl Admin {
    pub fn users(&self) -> Vec<Arc<User>> {
        self.node.access.users()
    }

    pub fn user(&self, name: &str) -> Result<Arc<User>> {
        self.node.access.user(name).ok_or_else(|| ErrorKind::NoSuchUser.error(format!("no user '{name}'")))
    }

    /// Checks a password, wherever the user may log in from.
    pub fn authenticate(&self, name: &str, password: &str) -> Result<Arc<User>> {
        let refusal = |_| ErrorKind::WrongPassword.error(format!("failed to authenticate user '{name}'"));
        self.node.access.authenticate(name, password.as_bytes()).map_err(refusal)
    }

    /// Only the log says why a login is refused.
    pub async fn log_in(&self, credentials: &Credentials) -> Option<Identity> {
        let outcome = self.node.logins.log_in(&self.node.access, credentials).await;
        let peer = credentials.peer;
        outcome.inspect_err(|refusal| tracing::warn!("refused an operator's login from {peer}: {refusal}")).ok()
    }

    pub fn logins(&self) -> &Logins {
        &self.node.logins
    }

    pub fn hash(&self, password: Password) -> Result<PasswordHash> {
        let configured = self.node.config.password_hashing;
        if let Password::Clear(text) = password {
            self.node.config.password_rule.allows(text).map_err(invalid)?;
        }
        match password {
            Password::None | Password::Clear("") => Ok(PasswordHash::default()),
            Password::Clear(text) => Ok(PasswordHash::new(configured, text.as_bytes())),
            Password::Hashed { base64, algorithm } => {
                let algorithm = algorithm.map_or(Ok(configured), str::parse).map_err(invalid)?;
                PasswordHash::from_base64(algorithm, base64).map_err(invalid)
            }
        }
    }

    pub async fn add_user(&self, name: &str, password: Password<'_>) -> Result<()> {
        let user = User { name: name.into(), password: self.hash(password)?, ..User::default() };
        let add = |existing: Option<User>| match existing {
            Some(_) => Err(ErrorKind::UserExists.error(format!("user '{name}' already exists"))),
            None => Ok(user),
        };
        self.store_user(name, "was added", add).await.map(drop)
    }

    /// Adds the user, or changes one. A password or limits that are not given stay. Returns whether the user is new.
    pub async fn put_user(
        &self,
        name: &str,
        password: Option<Password<'_>>,
        tags: Vec<String>,
        limits: Option<&Limits>,
    ) -> Result<bool> {
        let limits = limits.map(UserLimits::from_names).transpose()?;
        let password = password.map(|password| self.hash(password)).transpose()?;
        let and_password = match &password {
            None => "",
            Some(hash) if hash.to_base64().is_empty() => " and no password",
            Some(_) => " and a new password",
        };
        let change = format!("has the tags [{}]{and_password}", tags.join(", "));
        let make = |existing: Option<User>| {
            let password = password.or_else(|| Some(existing.as_ref()?.password.clone()));
            let password = password.ok_or_else(|| invalid("a new user needs a password or its hash"))?;
            let existing = existing.unwrap_or_default();
            Ok(User { password, tags, limits: limits.unwrap_or(existing.limits), ..existing })
        };
        self.store_user(name, &change, make).await
    }

    pub async fn set_password(&self, name: &str, password: Password<'_>) -> Result<()> {
        let change = if matches!(password, Password::None) { "has no password now" } else { "has a new password" };
        let password = self.hash(password)?;
        self.change_user(name, change, |user| user.password = password).await
    }

    pub async fn set_user_tags(&self, name: &str, tags: Vec<String>) -> Result<()> {
        self.change_user(name, &format!("has the tags [{}]", tags.join(", ")), |user| user.tags = tags).await
    }

    pub async fn set_user_limits(&self, name: &str, limits: &Limits) -> Result<()> {
        let limits = UserLimits::from_names(limits)?;
        self.change_user(name, &format!("has the limits {:?}", limits.by_name()), |user| user.limits = limits).await
    }

    /// Leaves the other limits as they are.
    pub async fn set_user_limit(&self, name: &str, limit: &str, value: i64) -> Result<()> {
        let edited = |_| {
            let mut user = User::clone(&*self.user(name)?);
            let mut limits = user.limits.by_name();
            limits.insert(limit.into(), value);
            user.limits = UserLimits::from_names(&limits)?;
            Ok(user)
        };
        self.store_user(name, &format!("has the limit {limit:?}: {value}"), edited).await.map(drop)
    }

    async fn change_user(&self, name: &str, change: &str, edit: impl FnOnce(&mut User)) -> Result<()> {
        let edited = |_| {
            let mut user = User::clone(&*self.user(name)?);
            edit(&mut user);
            Ok(user)
        };
        self.store_user(name, change, edited).await.map(drop)
    }

    /// Stores what `make` makes of the user who has this name, if one does. Returns whether the user is new.
    /// `change` completes the log's line, "user 'NAME' ...".
    async fn store_user(
        &self,
        name: &str,
        change: &str,
        make: impl FnOnce(Option<User>) -> Result<User>,
    ) -> Result<bool> {
        check_name("user", name)?;
        let existing = {
            let _changing = self.shared.changing.lock().await;
            let existing = self.node.access.user(name);
            let user = User { name: name.into(), ..make(existing.as_deref().cloned())? };
            self.store_access([AccessChange::PutUser(user)]);
            existing
        };
        self.log(format_args!("user '{name}' {change}"));
        self.all_committed().await.map(|()| existing.is_none())
    }

    /// Also deletes the user's permissions, and closes the user's connections.
    pub async fn delete_user(&self, name: &str) -> Result<()> {
        {
            let _changing = self.shared.changing.lock().await;
            self.user(name)?;
            let revocations = self.revocations(|user, _| user == name);
            self.store_access(revocations.into_iter().chain([AccessChange::DeleteUser(name.into())]));
        }
        self.log(format_args!("user '{name}' was deleted"));
        let theirs = ClientFilter { user: Some(name), ..ClientFilter::default() };
        close(&self.clients(theirs), &format!("user '{name}' is deleted"));
        self.all_committed().await
    }
}
