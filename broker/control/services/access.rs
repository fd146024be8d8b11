//! proto/access.proto: vhosts, users and permissions.

use tonic::Request;

use super::{Replies, Reply, Service, done, invalid, listing, open};
use crate::admin::definitions::{PermissionsDefinition, TopicPermissionsDefinition, VhostMetadata};
use crate::admin::{Password, VhostRow};
use crate::control::proto::credentials::Secret;
use crate::control::proto::set_limits_request::Subject;
use crate::control::proto::*;

fn password(secret: &Option<Secret>) -> Password<'_> {
    match secret {
        None => Password::None,
        Some(Secret::Password(text)) => Password::Clear(text),
        Some(Secret::PasswordHash(base64)) => Password::Hashed { base64, algorithm: None },
    }
}

#[tonic::async_trait]
impl access_server::Access for Service {
    type ListVhostsStream = Replies<Vhosts>;
    type ListUsersStream = Replies<Users>;
    type ListPermissionsStream = Replies<Permissions>;

    async fn put_vhost(&self, request: Request<PutVhostRequest>) -> Reply<Empty> {
        let (
            admin,
            PutVhostRequest { name, description, tags, default_queue_type, must_exist, protected_from_deletion },
        ) = open(request);
        let metadata = VhostMetadata {
            description,
            tags: tags.map(|list| list.tags),
            default_queue_type,
            protected_from_deletion,
            ..VhostMetadata::default()
        };
        if must_exist {
            done(admin.update_vhost(&name, metadata).await)
        } else {
            done(admin.put_vhost(&name, metadata).await)
        }
    }

    async fn delete_vhost(&self, request: Request<Name>) -> Reply<Empty> {
        let (admin, Name { name }) = open(request);
        done(admin.delete_vhost(&name).await)
    }

    async fn list_vhosts(&self, request: Request<Empty>) -> Reply<Self::ListVhostsStream> {
        listing(
            open(request).0,
            |rows| Vhosts { rows },
            |admin| {
                let rows = admin.list_vhosts(&admin.all_vhosts()).into_iter().map(
                    |VhostRow { spec, default_queue_type, .. }| Vhost {
                        default_queue_type: default_queue_type.to_string(),
                        limits: spec.limits(),
                        protected_from_deletion: spec.protected_from_deletion,
                        node: admin.setup().node_name.clone(),
                        name: spec.name,
                        description: spec.description,
                        tags: spec.tags,
                    },
                );
                Ok(rows.collect())
            },
        )
        .await
    }

    async fn add_user(&self, request: Request<Credentials>) -> Reply<Empty> {
        let (admin, Credentials { user, secret }) = open(request);
        done(admin.add_user(&user, password(&secret)).await)
    }

    async fn delete_user(&self, request: Request<Name>) -> Reply<Empty> {
        let (admin, Name { name }) = open(request);
        done(admin.delete_user(&name).await)
    }

    async fn set_password(&self, request: Request<Credentials>) -> Reply<Empty> {
        let (admin, Credentials { user, secret }) = open(request);
        done(admin.set_password(&user, password(&secret)).await)
    }

    async fn set_user_tags(&self, request: Request<SetUserTagsRequest>) -> Reply<Empty> {
        let (admin, SetUserTagsRequest { user, tags }) = open(request);
        done(admin.set_user_tags(&user, tags).await)
    }

    async fn authenticate(&self, request: Request<Credentials>) -> Reply<Empty> {
        let (admin, Credentials { user, secret }) = open(request);
        let Some(Secret::Password(password)) = secret else { return Err(invalid("there is no password to check")) };
        done(admin.authenticate(&user, &password))
    }

    async fn list_users(&self, request: Request<Empty>) -> Reply<Self::ListUsersStream> {
        listing(
            open(request).0,
            |rows| Users { rows },
            |admin| {
                let users = admin.users().into_iter();
                Ok(users
                    .map(|user| User {
                        name: user.name.clone(),
                        tags: user.tags.clone(),
                        limits: user.limits.by_name(),
                    })
                    .collect())
            },
        )
        .await
    }

    async fn set_permission(&self, request: Request<Permission>) -> Reply<Empty> {
        let (admin, Permission { vhost, user, exchange, configure, write, read }) = open(request);
        done(match exchange {
            None => admin.set_permissions(&PermissionsDefinition { user, vhost, configure, write, read }).await,
            Some(_) if !configure.is_empty() => return Err(invalid("a topic permission has no `configure`")),
            Some(exchange) => {
                admin.set_topic_permissions(&TopicPermissionsDefinition { user, vhost, exchange, write, read }).await
            }
        })
    }

    async fn clear_permission(&self, request: Request<ClearPermissionRequest>) -> Reply<Empty> {
        let (admin, ClearPermissionRequest { vhost, user, topic, exchange }) = open(request);
        done(match topic {
            true => admin.clear_topic_permissions(&user, &vhost, exchange.as_deref()).await,
            false if exchange.is_some() => return Err(invalid("an exchange is for topic permissions only")),
            false => admin.clear_permissions(&user, &vhost).await,
        })
    }

    async fn list_permissions(&self, request: Request<ListPermissionsRequest>) -> Reply<Self::ListPermissionsStream> {
        let (admin, ListPermissionsRequest { vhost, user }) = open(request);
        listing(
            admin,
            |rows| Permissions { rows },
            move |admin| {
                let (user, vhost) = (user.as_deref(), vhost.as_deref());
                let ordinary = admin.permissions(user, vhost)?.into_iter().map(|one| {
                    let PermissionsDefinition { user, vhost, configure, write, read } = one.into();
                    Permission { vhost, user, exchange: None, configure, write, read }
                });
                let topics = admin.topic_permissions(user, vhost)?.into_iter().map(|one| {
                    let TopicPermissionsDefinition { user, vhost, exchange, write, read } = one.into();
                    Permission { vhost, user, exchange: Some(exchange), configure: String::new(), write, read }
                });
                Ok(ordinary.chain(topics).collect())
            },
        )
        .await
    }

    async fn set_limits(&self, request: Request<SetLimitsRequest>) -> Reply<Empty> {
        let (admin, SetLimitsRequest { subject, limits }) = open(request);
        done(match subject.ok_or_else(|| invalid("name a vhost or a user"))? {
            Subject::Vhost(name) => admin.set_vhost_limits(&name, &limits).await,
            Subject::User(name) => admin.set_user_limits(&name, &limits).await,
        })
    }
}
