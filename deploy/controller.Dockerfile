# Built by `make images`, from the static binary that `make dist` leaves in dist/.
FROM alpine:3.23

RUN apk add --no-cache ca-certificates git openssh-client-default
COPY dist/belay-controller /usr/local/bin/

USER 65532:65532
ENTRYPOINT ["/usr/local/bin/belay-controller"]
