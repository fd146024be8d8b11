FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo install --locked --path . --root /out

FROM debian:bookworm-slim
RUN useradd --system --uid 999 --user-group --home-dir /var/lib/leveret leveret \
    && install -d -o leveret -g leveret -m 0700 /var/lib/leveret /run/leveret
COPY --from=build /out/bin/ /usr/local/bin/
# These make /var/lib/leveret and /run/leveret/control.sock the defaults.
ENV XDG_DATA_HOME=/var/lib XDG_STATE_HOME=/run
USER 999
VOLUME /var/lib/leveret
EXPOSE 5672 15672
HEALTHCHECK --interval=10s CMD ["ctl", "--timeout", "5", "await_startup"]
ENTRYPOINT ["broker"]
CMD ["--amqp", "0.0.0.0:5672", "--http", "0.0.0.0:15672"]
