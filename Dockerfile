FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo install --locked --path . --root /out

FROM debian:bookworm-slim
# The certificate authorities are for reaching an identity provider.
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates && rm -rf /var/lib/apt/lists/*
# `rabbitmq` is a second name for the same user. The folders are open so that the container can run as any user.
RUN groupadd --system --gid 999 leveret \
    && useradd --system --uid 999 --gid 999 --home-dir /var/lib/leveret leveret \
    && groupadd --system --non-unique --gid 999 rabbitmq \
    && useradd --system --non-unique --uid 999 --gid 999 --home-dir /var/lib/rabbitmq rabbitmq \
    && install -d -o 999 -g 999 -m 1777 /var/lib/leveret /var/lib/rabbitmq /var/lib/rabbitmq/mnesia /run/leveret \
    && install -d /etc/rabbitmq/conf.d
COPY --from=build /out/bin/ /usr/local/bin/
COPY packaging/docker-entrypoint.sh /usr/local/bin/
RUN ln -s docker-entrypoint.sh /usr/local/bin/rabbitmq-server \
    && for tool in rabbitmqctl rabbitmq-diagnostics rabbitmq-plugins rabbitmq-queues rabbitmq-upgrade; do \
        ln -s ctl "/usr/local/bin/$tool"; \
    done
# The first turns on the conventions of RabbitMQ's image. The second puts the control socket in /run/leveret.
ENV LEVERET_IMAGE_ROOT=/ XDG_STATE_HOME=/run
# /var/lib/rabbitmq is not declared, so that the broker can tell when an operator has mounted it.
VOLUME /var/lib/leveret
EXPOSE 5671 5672 15671 15672 15692
HEALTHCHECK --interval=10s CMD ["ctl", "--timeout", "5", "await_startup"]
ENTRYPOINT ["docker-entrypoint.sh"]
CMD ["rabbitmq-server"]
