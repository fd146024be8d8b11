//! The permissions in an OAuth 2 token's scopes, such as `read:VHOST/NAME` or `write:VHOST/EXCHANGE/ROUTING_KEY`.

use percent_encoding::percent_decode_str;

use super::Permission;

/// A name in which `*` stands for any text. It is kept as the literal pieces around each `*`.
#[derive(Debug)]
pub struct Wildcard(Vec<Vec<u8>>);

impl Wildcard {
    /// `text` is URL-encoded. Each `{name}` in it is replaced by `variable(name)`, which is taken literally.
    pub fn new(text: &str, variable: &dyn Fn(&str) -> String) -> Self {
        let decoded = |text: &str| percent_decode_str(&text.replace('+', " ")).collect::<Vec<_>>();
        let piece = |mut rest: &str| {
            let mut piece = Vec::new();
            while let Some((before, inside)) = rest.split_once('{')
                && let Some((name, after)) = inside.split_once('}')
            {
                piece.extend(decoded(before));
                piece.extend(variable(name).bytes());
                rest = after;
            }
            piece.extend(decoded(rest));
            piece
        };
        Self(text.split('*').map(piece).collect())
    }

    pub fn is_match(&self, name: &[u8]) -> bool {
        let [first, middle @ .., last] = &self.0[..] else { return self.0[0] == name };
        let Some(mut rest) = name.strip_prefix(&**first).and_then(|rest| rest.strip_suffix(&**last)) else {
            return false;
        };
        for piece in middle.iter().filter(|piece| !piece.is_empty()) {
            match rest.windows(piece.len()).position(|window| window == piece) {
                Some(start) => rest = &rest[start + piece.len()..],
                None => return false,
            }
        }
        true
    }
}

#[derive(Debug)]
struct Scope {
    permission: Permission,
    name: Wildcard,
    routing_key: Option<Wildcard>,
}

/// What a token allows in one vhost. The default allows nothing.
#[derive(Debug, Default)]
pub struct Scopes(Vec<Scope>);

impl Scopes {
    /// `None` if no scope names the vhost. Scopes of any other form are passed over.
    pub fn in_vhost(scopes: &[String], vhost: &str, variable: &dyn Fn(&str) -> String) -> Option<Self> {
        let parse = |scope: &String| {
            let (permission, path) = scope.split_once(':')?;
            let permission = Permission::ALL.into_iter().find(|one| one.as_str() == permission)?;
            let mut parts = path.split('/').map(|part| Wildcard::new(part, variable));
            let (vhosts, name, routing_key) = (parts.next()?, parts.next()?, parts.next());
            let applies = parts.next().is_none() && vhosts.is_match(vhost.as_bytes());
            applies.then_some(Scope { permission, name, routing_key })
        };
        let found: Vec<_> = scopes.iter().filter_map(parse).collect();
        (!found.is_empty()).then_some(Self(found))
    }

    fn on(&self, permission: Permission, name: &str) -> impl Iterator<Item = &Scope> {
        self.0.iter().filter(move |scope| scope.permission == permission && scope.name.is_match(name.as_bytes()))
    }

    pub(super) fn allow(&self, permission: Permission, name: &str) -> bool {
        self.on(permission, name).next().is_some()
    }

    /// As in RabbitMQ, only a scope that has a routing key allows anything on a topic exchange.
    pub(super) fn allow_topic(&self, permission: Permission, exchange: &str, key: &[u8]) -> bool {
        self.on(permission, exchange).any(|scope| scope.routing_key.as_ref().is_some_and(|keys| keys.is_match(key)))
    }

    pub(super) fn allow_every_topic(&self, exchange: &str) -> bool {
        let is_anything = |keys: &Wildcard| keys.0.len() > 1 && keys.0.iter().all(Vec::is_empty);
        [Permission::Write, Permission::Read].into_iter().all(|permission| {
            self.on(permission, exchange).any(|scope| scope.routing_key.as_ref().is_some_and(is_anything))
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::access::Pattern;

    #[test]
    fn escapes_and_variables_are_literal_text() {
        let wildcard = Wildcard::new("%2A%2F{sub}-*", &|_| "a*".into());
        assert!(wildcard.is_match(b"*/a*-x"));
        assert!(!wildcard.is_match(b"x/a*-x") && !wildcard.is_match(b"*/ab-x"));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_wildcard_matches_what_its_regular_expression_does(text in "[ab*]{0,6}", name in "[ab]{0,6}") {
            let pattern = Pattern::new(&format!("^{}$", text.replace('*', ".*"))).unwrap();
            prop_assert_eq!(Wildcard::new(&text, &str::to_owned).is_match(name.as_bytes()), pattern.is_match(&name));
        }
    }
}
