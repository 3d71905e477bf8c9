#!/usr/bin/env bash
# Usage: demo.sh NAME BIN_DIR, from the top of the checkout.
# Applies the example on a throwaway cluster, and leaves the cluster up.
set -euo pipefail

name=$1 bin_dir=$2
harness=tests/harness/cluster
cluster() { "$harness" --name "$name" "$@"; }
hello() { kubectl --namespace hello "$@"; }
step() { printf '\n==> %s\n' "$*"; }

started_pod() {
  local runners=(pods --selector "belay.dev/terraform=$1") pod
  hello wait "${runners[@]}" --for=create --timeout=2m >/dev/null
  pod=$(hello get "${runners[@]}" --sort-by=.metadata.creationTimestamp --output=name | tail -n 1)
  hello wait "$pod" --for='jsonpath={.status.containerStatuses[?(@.name=="tf-runner")].containerID}' --timeout=2m >/dev/null
  echo "$pod"
}

explain_failure() {
  step "The demo failed"
  hello describe terraform/hello || true
  cluster logs || true
  echo "The cluster is still up. Take it down with: make demo-down"
}

step "Starting a cluster"
cluster up --reuse
exports=$(cluster env)
eval "$exports"
trap '(($? == 0)) || explain_failure' EXIT

step "Installing Belay"
cluster install --bin-dir "$bin_dir" --set allowBreakTheGlass=false --set eventsAddress=auto

step "Applying deploy/examples/hello.yaml"
kubectl apply --filename deploy/examples/hello.yaml

step "The runner's log"
pod=$(started_pod hello)
# A warm runner stays, so its log has no end.
sed '/==> Finished\|==> Failed/q' < <(hello logs "$pod" --container tf-runner --follow --request-timeout=5m)

step "The result"
hello wait terraform/hello --for=condition=Ready --timeout=2m >/dev/null
hello get terraforms

step "The outputs, from the Secret hello-outputs"
# shellcheck disable=SC2016 # The dollar signs are the template's.
hello get secret/hello-outputs --output='go-template={{range $name, $value := .data}}{{$name}} = {{base64decode $value}}{{"\n"}}{{end}}'

step "Applying deploy/examples/kill-me.yaml, to kill its runner halfway"
# An earlier demo's state would leave nothing to apply.
hello delete terraform/kill-me secret/tfstate-default-kill-me --ignore-not-found --cascade=foreground >/dev/null
kubectl apply --filename deploy/examples/kill-me.yaml
pod=$(started_pod kill-me)
sed -n '/==> Applying/,$ { /Creation complete\|slow: Creating/p; /time_sleep.slow: Creating/q }' < <(hello logs "$pod" --follow --request-timeout=5m)
read -r node container < <(hello get "$pod" --output='jsonpath={.spec.nodeName} {.status.containerStatuses[0].containerID}{"\n"}')
cluster fault kill-container "$node" "${container#containerd://}"
echo "SIGKILL to $pod: ten resources are made, and none of them is in the stored state."

step "What Belay did about it"
hello wait terraform/kill-me --for=condition=Ready --timeout=3m >/dev/null
"$bin_dir/belay" status kill-me --namespace hello

step "Look around"
cat <<TEXT
eval "\$($harness --name $name env)"   # points kubectl at the demo, in this shell only
export PATH="\$PWD/$bin_dir:\$PATH"
belay get -A                              # docs/getting-started.md goes on from here

Take the cluster down with: make demo-down
TEXT
