//! The names that exist on the broker, for completion and for "did you mean".

use std::time::Duration;

use clap::ArgMatches;
use leveret::control::proto::{Empty, ListQueuesRequest, Reason, Scope};

use crate::{
    client::{Client, Dialer, collect},
    error::{Error, Result},
    options::Options,
};

/// A hint is not worth a wait.
const PATIENCE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Queue,
    Exchange,
    Vhost,
    User,
    Policy,
}

impl Kind {
    /// What an argument names, going by its id.
    pub fn of_argument(id: &str) -> Option<Self> {
        match id {
            "queue" | "from" | "to" | "destination" | "dead_letter_queue" => Some(Self::Queue),
            "exchange" | "dead_letter_exchange" | "alternate_exchange" => Some(Self::Exchange),
            "vhost" | "vhost_name" => Some(Self::Vhost),
            "user" => Some(Self::User),
            "policy" => Some(Self::Policy),
            _ => None,
        }
    }

    fn missing_in(error: &Error) -> Option<Self> {
        match error.reason()? {
            Reason::NoSuchQueue => Some(Self::Queue),
            Reason::NoSuchExchange => Some(Self::Exchange),
            Reason::NoSuchVhost => Some(Self::Vhost),
            Reason::NoSuchUser => Some(Self::User),
            Reason::NoSuchPolicy => Some(Self::Policy),
            _ => None,
        }
    }

    /// The names of this kind, sorted; none if the broker does not answer promptly.
    pub async fn live(self, options: &Options) -> Vec<String> {
        let ask = async { self.fetch(&Dialer::with_prompt(options, false)?.connect().await?, &options.vhost).await };
        let mut names = tokio::time::timeout(PATIENCE, ask).await.ok().and_then(Result::ok).unwrap_or_default();
        names.retain(|name| !name.is_empty() && !name.contains(char::is_control));
        names.sort();
        names
    }

    pub async fn fetch(self, client: &Client, vhost: &str) -> Result<Vec<String>> {
        macro_rules! names {
            ($call:expr) => {
                collect($call.await, |batch| batch.rows.into_iter().map(|row| row.name).collect()).await
            };
        }
        let scope = Scope { vhost: Some(vhost.to_owned()) };
        match self {
            Self::Queue => {
                names!(client.topology().list_queues(ListQueuesRequest { vhost: scope.vhost, ..Default::default() }))
            }
            Self::Exchange => names!(client.topology().list_exchanges(scope)),
            Self::Policy => names!(client.topology().list_policies(scope)),
            Self::Vhost => names!(client.access().list_vhosts(Empty {})),
            Self::User => names!(client.access().list_users(Empty {})),
        }
    }
}

/// Adds "did you mean" to an error about a name that is close to a real one.
pub async fn with_suggestion(mut error: Error, options: &Options, arguments: &ArgMatches) -> Error {
    let Some(kind) = Kind::missing_in(&error) else { return error };
    let live = kind.live(options).await;
    let ids = arguments.ids().map(clap::Id::as_str).filter(|id| Kind::of_argument(id) == Some(kind));
    let mut missing = ids.filter_map(|id| arguments.get_one::<String>(id)).filter(|name| !live.contains(name));
    if let (Some(typed), Error::Failed { message, .. }) = (missing.next(), &mut error) {
        *message += &suggestion(typed, &live);
    }
    error
}

/// The words to add to a complaint about `typed`; none if no name is close.
pub fn suggestion(typed: &str, names: &[String]) -> String {
    closest(typed, names).map(|name| format!("; did you mean '{name}'?")).unwrap_or_default()
}

fn closest<'a>(typed: &str, names: &'a [String]) -> Option<&'a String> {
    let slips_allowed = (typed.chars().count() / 3).min(3);
    let typed = typed.to_lowercase();
    let scored = names.iter().map(|name| (strsim::osa_distance(&typed, &name.to_lowercase()), name));
    scored.filter(|(slips, _)| *slips <= slips_allowed).min().map(|(_, name)| name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_near_miss_is_suggested() {
        let names = ["orders", "orders.dead", "q"].map(String::from);
        let suggested = ["ordres", "ORDERS", "orders-dead", "invoices", "r"]
            .map(|typed| closest(typed, &names).map(String::as_str));
        assert_eq!(suggested, [Some("orders"), Some("orders"), Some("orders.dead"), None, None]);
    }
}
