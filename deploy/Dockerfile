# From the top of the checkout: docker build -f deploy/Dockerfile -t onecron .
ARG BUILD_IMAGE=rust:1.100-bookworm
ARG BASE_IMAGE=debian:bookworm-slim

FROM ${BUILD_IMAGE} AS build
WORKDIR /src
COPY Cargo.toml Cargo.lock ./
COPY crates crates
COPY tests tests
RUN cargo install --locked --path crates/cli --root /out

FROM ${BASE_IMAGE}
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates tzdata \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --uid 10001 onecron \
    && install -d -m 700 /var/lib/onecron /etc/onecron/private \
    && install -d /etc/onecron/jobs.d
COPY --from=build /out/bin/onecron /usr/local/bin/

# The node is root, and alone can enter the two directories with its secret and its data.
ENV ONECRON_USER=onecron \
    ONECRON_DATA=/var/lib/onecron \
    ONECRON_SECRET_FILE=/etc/onecron/private/secret \
    ONECRON_JOBS=/etc/onecron/jobs.d \
    ONECRON_ADDR=localhost:7700
VOLUME /var/lib/onecron
EXPOSE 7700
# `fence` needs a majority and next to no work. It exits with 1 for a token that holds nothing, and 69 without one.
HEALTHCHECK --interval=5s --timeout=15s --start-period=30s CMD onecron fence health 0 --json | grep -q holds
ENTRYPOINT ["onecron"]
CMD ["serve"]
