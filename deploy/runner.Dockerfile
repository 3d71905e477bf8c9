# Built by `make images`, from the static binary that `make dist` leaves in dist/.
FROM alpine:3.23 AS base

# The version that the tests run. Alpine's own package moves with its release.
FROM base AS opentofu
ARG TOFU_VERSION=1.11.5
ARG TARGETARCH
WORKDIR /download
RUN release="https://github.com/opentofu/opentofu/releases/download/v${TOFU_VERSION}" \
    && archive="tofu_${TOFU_VERSION}_linux_${TARGETARCH:-amd64}.tar.gz" \
    && wget -q "${release}/${archive}" "${release}/tofu_${TOFU_VERSION}_SHA256SUMS" \
    && grep " ${archive}$" "tofu_${TOFU_VERSION}_SHA256SUMS" > checksum \
    && sha256sum -c checksum \
    && tar -xzf "${archive}"

FROM base
RUN apk add --no-cache ca-certificates git openssh-client-default \
    && addgroup -g 65532 runner \
    && adduser -D -u 65532 -G runner -h /home/runner runner
COPY --from=opentofu /download/tofu /usr/local/bin/
COPY dist/belay-runner /usr/local/bin/

ENV CHECKPOINT_DISABLE=1
USER 65532:65532
WORKDIR /home/runner
ENTRYPOINT ["/usr/local/bin/belay-runner"]
