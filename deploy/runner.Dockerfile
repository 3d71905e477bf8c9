# Built by `make images`, from the static binary that `make dist` leaves in dist/.
FROM alpine:3.23 AS base

# Alpine's own package moves with its release.
FROM base AS opentofu
ARG TOFU_VERSION=1.12.6
# The last release's engine. Only it can apply the plans that wait for approval across the upgrade. May be empty.
ARG PREVIOUS_TOFU_VERSION=1.11.5
ARG TARGETARCH
WORKDIR /download
RUN set -e; \
    mkdir /engines; \
    for version in $(printf '%s\n' ${TOFU_VERSION} ${PREVIOUS_TOFU_VERSION} | uniq); do \
        release="https://github.com/opentofu/opentofu/releases/download/v${version}"; \
        archive="tofu_${version}_linux_${TARGETARCH:-amd64}.tar.gz"; \
        wget -q "${release}/${archive}" "${release}/tofu_${version}_SHA256SUMS"; \
        grep " ${archive}$" "tofu_${version}_SHA256SUMS" > checksum; \
        sha256sum -c checksum; \
        tar -xzf "${archive}"; \
        mv tofu "/engines/tofu-${version}"; \
    done; \
    mv "/engines/tofu-${TOFU_VERSION}" /engines/tofu

FROM base
RUN apk add --no-cache ca-certificates git openssh-client-default \
    && addgroup -g 65532 runner \
    && adduser -D -u 65532 -G runner -h /home/runner runner
COPY --from=opentofu /engines/ /usr/local/bin/
COPY dist/belay-runner /usr/local/bin/

ENV CHECKPOINT_DISABLE=1
USER 65532:65532
WORKDIR /home/runner
ENTRYPOINT ["/usr/local/bin/belay-runner"]
