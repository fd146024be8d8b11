//! proto/topology.proto: queues, exchanges, bindings, policies and definitions.

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use tonic::{Request, Response, Status, Streaming};

use super::values::{fields, table};
use super::{Replies, Reply, Service, done, invalid, listing, open};
use crate::admin::definitions::{Definitions, MAX_DEFINITIONS_BYTES, PolicyRule};
use crate::admin::{self, Admin, ConsumerRow, ExchangeRow, InVhost, QueueRow};
use crate::control::proto::*;
use crate::policy::{self, PolicyKind};
use crate::queue::spec::QueueSpec;
use crate::routing::{self, Destination, ExchangeKind, ExchangeSpec};

const CHUNK_BYTES: usize = 1 << 20;

/// Streams the rows that `list` finds in the request's scope.
async fn scoped<T: 'static, R: Send + 'static, B: 'static>(
    request: Request<Scope>,
    list: fn(&Admin, &admin::Scope) -> Vec<T>,
    row: fn(T) -> R,
    batch: fn(Vec<R>) -> B,
) -> Reply<Replies<B>> {
    let (admin, Scope { vhost }) = open(request);
    listing(admin, batch, move |admin| Ok(list(admin, &admin.scope(vhost.as_deref())?).into_iter().map(row).collect()))
        .await
}

#[tonic::async_trait]
impl topology_server::Topology for Service {
    type ListQueuesStream = Replies<Queues>;
    type ListExchangesStream = Replies<Exchanges>;
    type ListBindingsStream = Replies<Bindings>;
    type ListPoliciesStream = Replies<Policies>;
    type CheckStream = Replies<Findings>;
    type ExportDefinitionsStream = Replies<DefinitionsChunk>;

    async fn declare_queue(&self, request: Request<DeclareQueueRequest>) -> Reply<Empty> {
        let (admin, DeclareQueueRequest { vhost, name, durable, auto_delete, arguments }) = open(request);
        let spec = QueueSpec { name, durable, exclusive: false, auto_delete, arguments: table(arguments)? };
        done(admin.declare_queue(&vhost, spec).await)
    }

    async fn delete_queue(&self, request: Request<DeleteRequest>) -> Reply<Count> {
        let (admin, DeleteRequest { vhost, name, if_unused, if_empty }) = open(request);
        Ok(Response::new(Count { count: admin.delete_queue(&vhost, &name, if_unused, if_empty).await? }))
    }

    async fn purge_queue(&self, request: Request<Resource>) -> Reply<Count> {
        let (admin, Resource { vhost, name }) = open(request);
        Ok(Response::new(Count { count: admin.purge_queue(&vhost, &name).await? }))
    }

    async fn drop_unreadable(&self, request: Request<Resource>) -> Reply<Count> {
        let (admin, Resource { vhost, name }) = open(request);
        Ok(Response::new(Count { count: admin.drop_unreadable(&vhost, &name).await? }))
    }

    async fn list_queues(&self, request: Request<ListQueuesRequest>) -> Reply<Self::ListQueuesStream> {
        let (admin, request) = open(request);
        listing(admin, |rows| Queues { rows }, move |admin| queue_rows(admin, &request)).await
    }

    async fn declare_exchange(&self, request: Request<DeclareExchangeRequest>) -> Reply<Empty> {
        let (admin, DeclareExchangeRequest { vhost, name, r#type, durable, auto_delete, internal, arguments }) =
            open(request);
        let kind = r#type.parse::<ExchangeKind>().map_err(crate::admin::AdminError::from)?;
        let spec = ExchangeSpec { name, kind, durable, auto_delete, internal, arguments: table(arguments)? };
        done(admin.declare_exchange(&vhost, spec).await)
    }

    async fn delete_exchange(&self, request: Request<DeleteRequest>) -> Reply<Empty> {
        let (admin, DeleteRequest { vhost, name, if_unused, if_empty }) = open(request);
        if if_empty {
            return Err(invalid("if_empty is for queues only"));
        }
        done(admin.delete_exchange(&vhost, &name, if_unused).await)
    }

    async fn list_exchanges(&self, request: Request<Scope>) -> Reply<Self::ListExchangesStream> {
        scoped(request, Admin::list_exchanges, exchange_row, |rows| Exchanges { rows }).await
    }

    async fn bind(&self, request: Request<Binding>) -> Reply<Empty> {
        let (admin, row) = open(request);
        let (vhost, binding) = binding(row)?;
        done(admin.bind(&vhost, binding).await)
    }

    async fn unbind(&self, request: Request<Binding>) -> Reply<Empty> {
        let (admin, row) = open(request);
        let (vhost, binding) = binding(row)?;
        done(admin.unbind(&vhost, binding).await)
    }

    async fn list_bindings(&self, request: Request<Scope>) -> Reply<Self::ListBindingsStream> {
        scoped(request, Admin::list_bindings, binding_row, |rows| Bindings { rows }).await
    }

    async fn set_policy(&self, request: Request<Policy>) -> Reply<Warnings> {
        let (admin, Policy { vhost, name, operator, pattern, apply_to, definition, priority }) = open(request);
        let definition = serde_json::from_str(&definition)
            .map_err(|error| invalid(format!("the definition is not JSON: {error}")))?;
        let rule =
            PolicyRule { pattern, apply_to: Some(apply_to).filter(|name| !name.is_empty()), definition, priority };
        let set = admin.set_policy(&vhost, policy_kind(operator), &name, &rule).await?;
        Ok(Response::new(Warnings { warnings: set.warnings }))
    }

    async fn clear_policy(&self, request: Request<ClearPolicyRequest>) -> Reply<Empty> {
        let (admin, ClearPolicyRequest { vhost, name, operator }) = open(request);
        done(admin.clear_policy(&vhost, policy_kind(operator), &name).await)
    }

    async fn list_policies(&self, request: Request<Scope>) -> Reply<Self::ListPoliciesStream> {
        let both = |admin: &Admin, scope: &admin::Scope| {
            [PolicyKind::User, PolicyKind::Operator]
                .into_iter()
                .flat_map(|kind| admin.list_policies(scope, kind))
                .collect()
        };
        scoped(request, both, policy_row, |rows| Policies { rows }).await
    }

    async fn route(&self, request: Request<RouteRequest>) -> Reply<Routes> {
        let (admin, RouteRequest { vhost, exchange, routing_key, headers }) = open(request);
        Ok(Response::new(Routes { queues: admin.route(&vhost, &exchange, &routing_key, table(headers)?)? }))
    }

    async fn check(&self, request: Request<Scope>) -> Reply<Self::CheckStream> {
        let row = |InVhost { vhost, item: admin::Finding { subject, problem } }| Finding {
            vhost: vhost.to_string(),
            kind: subject.kind().into(),
            name: subject.name().into(),
            problem,
        };
        scoped(request, Admin::list_findings, row, |rows| Findings { rows }).await
    }

    async fn export_definitions(&self, request: Request<Empty>) -> Reply<Self::ExportDefinitionsStream> {
        let write = |admin: &Admin| {
            Ok(serde_json::to_string_pretty(&admin.export(None)?).expect("its keys are strings") + "\n")
        };
        let json = Bytes::from(open(request).0.off_thread(write).await?);
        let chunk = |chunk| Ok(DefinitionsChunk { json: json.slice_ref(chunk), dry_run: false, vhost: None });
        Ok(Response::new(Box::pin(tokio_stream::iter(json.chunks(CHUNK_BYTES).map(chunk).collect::<Vec<_>>()))))
    }

    async fn import_definitions(&self, request: Request<Streaming<DefinitionsChunk>>) -> Reply<ImportReport> {
        let (admin, mut chunks) = open(request);
        let (mut json, mut dry_run, mut vhost) = (Vec::new(), false, None);
        while let Some(chunk) = chunks.message().await? {
            if json.len() + chunk.json.len() > MAX_DEFINITIONS_BYTES {
                return Err(invalid(format!("the definitions are larger than {} MiB", MAX_DEFINITIONS_BYTES >> 20)));
            }
            dry_run |= chunk.dry_run;
            vhost = vhost.or(chunk.vhost);
            json.extend_from_slice(&chunk.json);
        }
        let definitions = admin.off_thread(move |_| Definitions::parse(&json)).await?;
        let into = vhost.as_deref().filter(|_| !definitions.names_vhosts());
        let mut report = admin.import(definitions, into, dry_run).await?;
        if let (Some(vhost), None) = (&vhost, into) {
            report.warnings.push(format!("the definitions name their own vhosts, so '{vhost}' was not used"));
        }
        let imported =
            report.imported.into_iter().map(|(kind, count)| import_report::Tally { kind: kind.into(), count });
        Ok(Response::new(ImportReport { imported: imported.collect(), warnings: report.warnings }))
    }
}

fn policy_kind(operator: bool) -> PolicyKind {
    if operator { PolicyKind::Operator } else { PolicyKind::User }
}

fn queue_rows(admin: &Admin, request: &ListQueuesRequest) -> admin::Result<Vec<Queue>> {
    let scope = admin.scope(request.vhost.as_deref())?;
    let consumers = if request.detailed { admin.list_consumers(&scope, None) } else { Vec::new() };
    let exclusive: HashMap<_, _> = (consumers.iter().filter(|consumer| consumer.exclusive))
        .map(|consumer| ((&*consumer.channel.connection.profile().vhost, consumer.queue()), consumer))
        .collect();
    let rows = admin.list_queues(&scope);
    let mut queues: Vec<_> = rows.iter().map(queue_row).collect();
    for (queue, row) in queues.iter_mut().zip(&rows) {
        if request.detailed {
            add_details(queue, admin, row, exclusive.get(&(row.vhost(), row.name())).copied());
        }
        if request.heads {
            queue.head_message_timestamp = admin.head_timestamp(row)?;
        }
    }
    Ok(queues)
}

fn add_details(queue: &mut Queue, admin: &Admin, row: &QueueRow, exclusive_consumer: Option<&ConsumerRow>) {
    queue.effective_policy_definition = fields(&row.policies().definition());
    queue.message_bytes_ready = row.stats.ready_bytes;
    queue.messages_in_memory = row.messages_in_memory();
    queue.consumer_capacity = row.consumer_capacity();
    queue.owner_connection_id = row.owner();
    queue.id = row.id();
    queue.node = admin.setup().node_name.clone();
    queue.exclusive_consumer = exclusive_consumer.map(|consumer| queue::ExclusiveConsumer {
        connection_id: consumer.channel.connection.id,
        channel_number: consumer.channel.number.into(),
        tag: consumer.tag.to_string(),
    });
}

fn queue_row(row: &QueueRow) -> Queue {
    let (spec, stats) = (row.spec(), &row.stats);
    Queue {
        vhost: row.vhost().into(),
        name: spec.name.clone(),
        r#type: spec.queue_type().name().into(),
        durable: spec.durable,
        auto_delete: spec.auto_delete,
        exclusive: spec.exclusive,
        arguments: fields(&spec.arguments),
        policy: row.policy_name().unwrap_or_default().into(),
        operator_policy: row.operator_policy_name().unwrap_or_default().into(),
        consumers: stats.consumers,
        messages: stats.messages(),
        messages_ready: stats.ready,
        messages_unacknowledged: stats.unacknowledged,
        messages_delayed: stats.delayed,
        messages_unreadable: stats.unreadable,
        messages_persistent: stats.persistent,
        message_bytes: stats.bytes,
        memory_bytes: stats.memory_bytes,
        ..Queue::default()
    }
}

fn exchange_row(ExchangeRow { vhost, spec, policy, delayed, .. }: ExchangeRow) -> Exchange {
    Exchange {
        vhost: vhost.to_string(),
        name: spec.name,
        r#type: spec.kind.name().into(),
        durable: spec.durable,
        auto_delete: spec.auto_delete,
        internal: spec.internal,
        arguments: fields(&spec.arguments),
        policy: policy.unwrap_or_default(),
        messages_delayed: delayed.unwrap_or(0),
    }
}

fn binding(row: Binding) -> Result<(String, routing::Binding), Status> {
    let destination = if row.to_exchange { Destination::Exchange } else { Destination::Queue }(row.destination);
    Ok((
        row.vhost,
        routing::Binding { source: row.source, destination, key: row.routing_key, arguments: table(row.arguments)? },
    ))
}

fn binding_row(InVhost { vhost, item }: InVhost<routing::Binding>) -> Binding {
    let (vhost, routing::Binding { source, destination, key, arguments }) = (vhost.to_string(), item);
    let to_exchange = matches!(destination, Destination::Exchange(_));
    let (Destination::Queue(destination) | Destination::Exchange(destination)) = destination;
    Binding { vhost, source, destination, to_exchange, routing_key: key, arguments: fields(&arguments) }
}

fn policy_row(InVhost { vhost, item: policy }: InVhost<Arc<policy::Policy>>) -> Policy {
    Policy {
        vhost: vhost.to_string(),
        name: policy.name.clone(),
        operator: policy.kind == PolicyKind::Operator,
        pattern: policy.pattern.to_string(),
        apply_to: policy.apply_to.as_str().into(),
        definition: policy.definition.to_json().to_string(),
        priority: policy.priority,
    }
}
