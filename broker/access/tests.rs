use super::Permission::{Configure, Read, Write};
use super::ResourceKind::{Exchange, Queue};
use super::*;

fn access(user: &str, configure: &str, write: &str, read: &str) -> Access {
    let access = Access::new(BTreeSet::from(["guest".into()]));
    let password = PasswordHash::new(HashAlgorithm::Sha256, b"secret");
    access.put_user(User { name: user.into(), password, ..User::default() });
    let [configure, write, read] = [configure, write, read].map(|source| Pattern::new(source).unwrap());
    access.put_permissions(Permissions { user: user.into(), vhost: "v".into(), configure, write, read });
    access
}

#[test]
fn a_login_needs_the_user_the_password_and_for_guest_loopback() {
    let access = access("guest", "", "", "");
    let refusal = |user, password: &[u8], from_loopback| {
        access.authenticate(user, password).and(access.check_origin(user, from_loopback)).err()
    };
    assert_eq!(refusal("guest", b"secret", true), None);
    assert_eq!(refusal("guest", b"secret", false), Some(LoginRefused::LoopbackOnly("guest".into())));
    assert_eq!(refusal("guest", b"other", true), Some(LoginRefused::WrongPassword("guest".into())));
    assert_eq!(refusal("nobody", b"secret", true), Some(LoginRefused::NoSuchUser("nobody".into())));
}

#[test]
fn each_permission_has_its_own_pattern_and_an_empty_one_allows_nothing() {
    let grant = access("u", "", r"^amq\.default$", "jobs").grant("u", "v").unwrap();
    assert!(grant.check(Write, Exchange, "").is_ok() && grant.check(Read, Queue, "a.jobs.z").is_ok());
    let refusal = grant.check(Configure, Queue, "jobs").unwrap_err().to_string();
    assert!(refusal.ends_with("configure access to queue 'jobs' in vhost 'v' refused for user 'u'"), "{refusal}");
}

#[test]
fn topic_permissions_expand_names_as_literal_text() {
    let access = access("a.b", ".*", ".*", ".*");
    access.put_topic_permissions(&TopicPermissions::new("a.b", "v", "x", "^{vhost}-{username}$", "").unwrap());
    let grant = access.grant("a.b", "v").unwrap();
    assert!(grant.check_topic(Write, "x", b"v-a.b").is_ok() && grant.check_topic(Read, "other", b"k").is_ok());
    assert!(grant.check_topic(Write, "x", b"v-aXb").is_err() && grant.check_topic(Read, "x", b"k").is_err());
}

#[test]
fn a_revocation_moves_the_version_and_a_user_made_again_starts_with_nothing() {
    let access = access("u", ".*", ".*", ".*");
    let before = access.version();
    access.remove_user("u");
    assert!(access.version() > before);
    access.put_user(User { name: "u".into(), ..User::default() });
    assert!(access.grant("u", "v").is_none());
}
