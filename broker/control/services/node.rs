//! proto/node.proto: the broker as a whole, and its clients.

use tonic::{Request, Response};

use super::values::fields;
use super::{Replies, Reply, Service, done, invalid, listing, open};
use crate::admin::definitions::GlobalParameter;
use crate::admin::{self, Admin, ChannelRow, ClientFilter, ConnectionRow, ConsumerRow, Phase, Place};
use crate::config::values::{factor, fraction, size};
use crate::config::{DiskLimit, Source, Watermark};
use crate::control::proto::set_limit_request::Value::{Absolute, Relative};
use crate::control::proto::*;
use crate::features::FEATURE_FLAGS;
use crate::product::{PRODUCT_NAME, PRODUCT_VERSION, RABBITMQ_VERSION};
use crate::resources::{self, Readings, TotalSource};
use crate::tls::TlsSession;

#[tonic::async_trait]
impl node_server::Node for Service {
    type ListConnectionsStream = Replies<Connections>;
    type ListChannelsStream = Replies<Channels>;
    type ListParametersStream = Replies<Parameters>;
    type ListGlobalParametersStream = Replies<Parameters>;
    type ListConsumersStream = Replies<Consumers>;

    async fn ping(&self, request: Request<Empty>) -> Reply<Pong> {
        let (admin, _) = open(request);
        let ready = admin.phase() == Phase::Ready;
        Ok(Response::new(Pong { node: admin.setup().node_name.clone(), pid: std::process::id(), ready }))
    }

    async fn get_status(&self, request: Request<Empty>) -> Reply<NodeStatus> {
        Ok(Response::new(open(request).0.off_thread(|admin| Ok(status(admin))).await?))
    }

    async fn get_environment(&self, request: Request<Empty>) -> Reply<Environment> {
        let settings = open(request).0.environment().into_iter();
        let settings = settings.map(|(key, value)| environment::Setting { key: key.into(), value }).collect();
        Ok(Response::new(Environment { settings }))
    }

    async fn set_limit(&self, request: Request<SetLimitRequest>) -> Reply<Limit> {
        let (admin, request) = open(request);
        let limit = match (request.resource(), &request.value) {
            (Alarm::Memory, Some(value)) => {
                let parsed = match value {
                    Absolute(text) => size(text).map(Watermark::Absolute),
                    Relative(text) => fraction(text).map(Watermark::Relative),
                };
                watermark(&admin.set_watermark(parsed.map_err(invalid)?))
            }
            (Alarm::Disk, Some(value)) => {
                let parsed = match value {
                    Absolute(text) => size(text).map(DiskLimit::Absolute),
                    Relative(text) => factor(text).map(DiskLimit::Relative),
                };
                disk_limit(&admin.set_disk_limit(parsed.map_err(invalid)?))
            }
            _ => return Err(invalid("name a resource and a value")),
        };
        Ok(Response::new(limit))
    }

    async fn set_log_level(&self, request: Request<SetLogLevelRequest>) -> Reply<Empty> {
        let (admin, SetLogLevelRequest { level }) = open(request);
        admin.set_log_level(level.parse().map_err(invalid)?);
        Ok(Response::new(Empty {}))
    }

    async fn set_cluster_name(&self, request: Request<Name>) -> Reply<Empty> {
        let (admin, Name { name }) = open(request);
        done(admin.set_cluster_name(&name).await)
    }

    async fn stop(&self, request: Request<Empty>) -> Reply<Empty> {
        open(request).0.stop();
        Ok(Response::new(Empty {}))
    }

    async fn drain(&self, request: Request<Empty>) -> Reply<Count> {
        Ok(Response::new(Count { count: open(request).0.drain()? as u64 }))
    }

    async fn revive(&self, request: Request<Empty>) -> Reply<Empty> {
        open(request).0.revive();
        Ok(Response::new(Empty {}))
    }

    async fn get_features(&self, request: Request<Empty>) -> Reply<Features> {
        let flags = FEATURE_FLAGS
            .iter()
            .map(|flag| features::Flag { name: flag.name.into(), description: flag.description.into() });
        let enabled_plugins = open(request).0.enabled_plugins().into_iter().collect();
        Ok(Response::new(Features { flags: flags.collect(), enabled_plugins }))
    }

    async fn enable_plugins(&self, request: Request<EnablePluginsRequest>) -> Reply<Empty> {
        let (admin, EnablePluginsRequest { names, replace }) = open(request);
        done(admin.enable_plugins(names, replace).await)
    }

    async fn set_parameter(&self, request: Request<Parameter>) -> Reply<Empty> {
        let (admin, Parameter { vhost, component, name, value }) = open(request);
        let value = serde_json::from_str(&value).map_err(|error| invalid(format!("the value is not JSON: {error}")))?;
        done(match vhost {
            Some(vhost) => admin.set_parameter(&vhost, &component, &name, &value).await,
            None => admin.set_global_parameter(GlobalParameter { name, value }).await,
        })
    }

    async fn clear_parameter(&self, request: Request<Parameter>) -> Reply<Empty> {
        let (admin, Parameter { vhost, component, name, .. }) = open(request);
        done(match vhost {
            Some(vhost) => admin.clear_parameter(&vhost, &component, &name).await,
            None => admin.clear_global_parameter(&name).await,
        })
    }

    async fn list_parameters(&self, request: Request<Scope>) -> Reply<Self::ListParametersStream> {
        let (admin, Scope { vhost }) = open(request);
        let row = |admin::definitions::Parameter { vhost, component, name, value }| Parameter {
            vhost,
            component,
            name,
            value: value.to_string(),
        };
        let list = move |admin: &Admin| {
            Ok(admin.list_parameters(&admin.scope(vhost.as_deref())?).into_iter().map(row).collect())
        };
        listing(admin, |rows| Parameters { rows }, list).await
    }

    async fn list_global_parameters(&self, request: Request<Empty>) -> Reply<Self::ListGlobalParametersStream> {
        let row =
            |GlobalParameter { name, value }| Parameter { name, value: value.to_string(), ..Parameter::default() };
        let list = move |admin: &Admin| Ok(admin.global_parameters().into_iter().map(row).collect());
        listing(open(request).0, |rows| Parameters { rows }, list).await
    }

    async fn list_connections(&self, request: Request<Empty>) -> Reply<Self::ListConnectionsStream> {
        listing(
            open(request).0,
            |rows| Connections { rows },
            |admin| Ok(admin.list_connections(ClientFilter::default()).iter().map(connection).collect()),
        )
        .await
    }

    async fn list_channels(&self, request: Request<Empty>) -> Reply<Self::ListChannelsStream> {
        listing(
            open(request).0,
            |rows| Channels { rows },
            |admin| Ok(admin.list_channels(ClientFilter::default()).iter().map(channel).collect()),
        )
        .await
    }

    async fn list_consumers(&self, request: Request<Scope>) -> Reply<Self::ListConsumersStream> {
        let (admin, Scope { vhost }) = open(request);
        listing(
            admin,
            |rows| Consumers { rows },
            move |admin| Ok(admin.list_consumers(&admin.scope(vhost.as_deref())?, None).iter().map(consumer).collect()),
        )
        .await
    }

    async fn close_connections(&self, request: Request<CloseConnectionsRequest>) -> Reply<Count> {
        let (admin, CloseConnectionsRequest { id, vhost, user, limit, explanation }) = open(request);
        let filter = ClientFilter { id, vhost: vhost.as_deref(), user: user.as_deref() };
        let closed = admin.close_clients(filter, limit.map_or(usize::MAX, |most| most as usize), &explanation)?;
        Ok(Response::new(Count { count: closed as u64 }))
    }
}

fn status(admin: &Admin) -> NodeStatus {
    let (setup, status) = (admin.setup(), admin.status());
    let admin::Status { readings, totals, .. } = &status;
    let total_source = match readings.total_source {
        TotalSource::Host => memory::TotalSource::Host,
        TotalSource::Cgroup => memory::TotalSource::Cgroup,
        TotalSource::Override => memory::TotalSource::Override,
    };
    let alarm = |alarm: &resources::Alarm| match alarm {
        resources::Alarm::Memory => Alarm::Memory as i32,
        resources::Alarm::Disk => Alarm::Disk as i32,
    };
    NodeStatus {
        node: setup.node_name.clone(),
        cluster_name: admin.cluster_name(),
        under_maintenance: admin.is_under_maintenance(),
        product_name: PRODUCT_NAME.into(),
        product_version: PRODUCT_VERSION.into(),
        rabbitmq_version: RABBITMQ_VERSION.into(),
        pid: std::process::id(),
        uptime_seconds: status.uptime.as_secs(),
        data_dir: admin.config().data_dir.display().to_string(),
        config_file: setup.config_file.as_ref().map(|file| file.display().to_string()),
        memory: Some(Memory {
            total_bytes: readings.total_memory,
            total_source: total_source.into(),
            watermark: Some(watermark(readings)),
            rss_bytes: readings.resident_memory,
            message_bytes: status.message_bytes,
            journal_buffer_bytes: status.journal_buffer_bytes,
            other_allocated_bytes: status.other_allocated_bytes,
            allocator_slack_bytes: status.allocator_slack_bytes,
        }),
        paging: Some(Paging {
            point_bytes: readings.paging_point(),
            active: status.paging,
            paged_out_bytes: status.paged_out_bytes,
        }),
        disk: Some(Disk {
            free_bytes: readings.free_disk,
            free_limit: Some(disk_limit(readings)),
            journal_bytes: status.journal_bytes,
            segment_bytes: status.segment_bytes,
        }),
        alarms: status.alarms.iter().map(alarm).collect(),
        listeners: setup.listeners.iter().map(listener).collect(),
        totals: Some(Totals {
            vhosts: totals.vhosts,
            queues: totals.queues,
            exchanges: totals.exchanges,
            connections: totals.connections,
            channels: totals.channels,
            consumers: totals.consumers,
            messages_ready: totals.ready,
            messages_unacknowledged: totals.unacknowledged,
            messages_delayed: totals.delayed,
            messages_unreadable: totals.unreadable,
        }),
    }
}

fn listener(listener: &admin::Listener) -> Listener {
    let (interface, port) = match &listener.place {
        Place::Tcp(address) => (address.ip().to_string(), address.port().into()),
        Place::Socket(path) => (path.display().to_string(), 0),
    };
    let certificate_expires_at = listener.certificate_expires_at().map(|moment| moment.as_millis() as u64);
    Listener { protocol: listener.protocol.into(), interface, port, certificate_expires_at }
}

fn watermark(readings: &Readings) -> Limit {
    let relative = if let Watermark::Relative(fraction) = readings.watermark.value { Some(fraction) } else { None };
    Limit { bytes: readings.watermark_bytes(), relative, source: source(readings.watermark.source).into() }
}

fn disk_limit(readings: &Readings) -> Limit {
    let relative = if let DiskLimit::Relative(factor) = readings.disk_limit.value { Some(factor) } else { None };
    Limit { bytes: readings.disk_limit_bytes(), relative, source: source(readings.disk_limit.source).into() }
}

fn source(source: Source) -> limit::Source {
    match source {
        Source::Default => limit::Source::Default,
        Source::File => limit::Source::File,
        Source::Command => limit::Source::Command,
    }
}

fn connection(row: &ConnectionRow) -> Connection {
    let (profile, ends) = (row.profile(), row.profile().ends);
    let no_tls = TlsSession::default();
    let tls = row.tls().unwrap_or(&no_tls);
    Connection {
        id: row.id,
        name: row.name.to_string(),
        vhost: profile.vhost.to_string(),
        user: profile.user.clone(),
        state: row.state.name().into(),
        peer_host: ends.peer.ip().to_string(),
        peer_port: ends.peer.port().into(),
        host: ends.local.ip().to_string(),
        port: ends.local.port().into(),
        tls: ends.tls,
        ssl_protocol: tls.protocol.into(),
        ssl_key_exchange: tls.key_exchange.into(),
        ssl_cipher: tls.cipher.into(),
        peer_cert_subject: tls.peer_subject.clone(),
        peer_cert_issuer: tls.peer_issuer.clone(),
        peer_cert_validity: tls.peer_validity.clone(),
        auth_mechanism: profile.mechanism.into(),
        channels: row.channel_count as u32,
        heartbeat_seconds: profile.heartbeat_seconds.into(),
        frame_max: profile.frame_max,
        channel_max: profile.channel_max.into(),
        connected_at: profile.connected_at_unix_ms,
        client_properties: fields(&profile.properties),
        received_bytes: row.received_bytes,
        sent_bytes: row.sent_bytes,
    }
}

fn channel(row: &ChannelRow) -> Channel {
    let profile = row.connection.profile();
    Channel {
        connection_id: row.connection.id,
        number: row.number.into(),
        name: row.name.to_string(),
        vhost: profile.vhost.to_string(),
        user: profile.user.clone(),
        confirm: row.confirm,
        transactional: row.transactional,
        prefetch_count: row.prefetch.into(),
        consumer_count: row.consumer_count,
        messages_unacknowledged: row.unacknowledged,
        messages_unconfirmed: row.unconfirmed,
        messages_uncommitted: row.uncommitted_messages,
        acks_uncommitted: row.uncommitted_acks,
    }
}

fn consumer(row: &ConsumerRow) -> Consumer {
    let ChannelRow { connection, number, .. } = &row.channel;
    Consumer {
        vhost: connection.profile().vhost.to_string(),
        queue: row.queue().into(),
        connection_id: connection.id,
        channel_number: (*number).into(),
        tag: row.tag.to_string(),
        ack_required: row.ack_required,
        prefetch_count: row.prefetch.into(),
        active: row.active,
        activity_status: row.activity().into(),
        exclusive: row.exclusive,
        arguments: fields(row.arguments()),
    }
}
