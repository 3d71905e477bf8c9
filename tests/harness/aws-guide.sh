#!/usr/bin/env bash
# Usage: aws-guide.sh BIN_DIR, inside `cluster exec`. `make test-aws-guide` does that.
# Runs the commands of docs/aws.md as they are written, against moto, and checks the result of each section.
set -euo pipefail

checkout=$(cd "$(dirname "$0")/../.." && pwd)
bin_dir=$(cd "$1" && pwd)
guide=$checkout/docs/aws.md
tools=$(cd "$checkout/.tools" && pwd -P)
host=$BELAY_TEST_HOST
declare -A accounts=([staging]=111111111111 [production]=222222222222)

# Nodes see this directory, and it is on the file system of the provider, which is linked into it.
work=$(mktemp -d "$tools/aws/guide.XXXXXX")
chmod 755 "$work"
servers=()
trap 'kill "${servers[@]}" || true; rm -rf "$work"' EXIT

fail() {
  echo "FAILED: $*" >&2
  exit 1
}

expect() {
  local what=$1 expected=$2 actual=$3
  [[ $actual == "$expected" ]] || fail "$what: expected '$expected', found '$actual'"
  echo "ok: $what: $actual"
}

# Prints the code blocks of one language in one section of the guide.
blocks() {
  awk -v heading="## $1" -v fence='```'"$2" '
    /^## / { in_section = ($0 == heading) }
    /^```/ { in_block = (in_section && $0 == fence); next }
    in_block' "$guide"
}

follow() {
  local commands
  commands=$(blocks "$1" sh)
  [[ -n $commands ]] || fail "the guide has no commands under '$1'"
  printf '\n==> %s\n' "$1"
  eval "$commands"
  echo
}

# Prints the first match of a pattern in a server's log, once there is one.
await_log() {
  for _ in {1..600}; do
    if grep -som1 -E "$2" "$1"; then return; fi
    sleep 0.1
  done
  fail "the server did not start: $(cat "$1")"
}

# Gives the CLI a terminal at which someone answers yes.
belay() {
  script --quiet --return --command "$(printf '%q ' "$bin_dir/belay" "$@" --timeout 10m)" /dev/null <<<y
}

start_moto() {
  PATH=$tools/venv/bin:$PATH "$checkout/tests/harness/moto.sh" --host "$host" --port 0 >"$work/moto.log" 2>&1 &
  servers+=($!)
  AWS_ENDPOINT_URL=$(await_log "$work/moto.log" "http://$host:[0-9]+")
  export AWS_ENDPOINT_URL AWS_PAGER="" AWS_EC2_METADATA_DISABLED=true
  printf '[profile moto]\naws_access_key_id = testing\naws_secret_access_key = testing\n' >"$HOME/.aws/config"
  for name in "${!accounts[@]}"; do
    printf '[profile %s]\nsource_profile = moto\nrole_arn = arn:aws:iam::%s:role/admin\n' "$name" "${accounts[$name]}"
  done >>"$HOME/.aws/config"
}

start_git_server() {
  openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=git -addext "subjectAltName=IP:$host" \
    -keyout "$work/git.key" -out "$work/git.crt" 2>/dev/null
  git init --quiet --bare --initial-branch=main "$work/git/infra.git"
  GIT_SERVER_LOGIN=$GIT_USERNAME:$GIT_TOKEN python3 "$checkout/tests/harness/git_server.py" \
    "$host" "$work/git" "$work/git.crt" "$work/git.key" >"$work/git.log" 2>&1 &
  servers+=($!)
  local port
  port=$(await_log "$work/git.log" '^[0-9]+$')
  export GIT_URL=https://$host:$port/infra.git
  echo "https://$GIT_USERNAME:$GIT_TOKEN@$host:$port" >"$HOME/.git-credentials"
  git config --global credential.helper store
  git config --global http.sslCAInfo "$work/git.crt"
  git config --global user.name Test
  git config --global user.email test@belay.test
}

# Copies the guide's files, and points the runners at moto and at a mirror of the provider.
copy_examples() {
  local mirror=$work/mirror
  mkdir -p "$mirror" "$BELAY_CHECKOUT/deploy/examples"
  cp -al "$tools/aws/providers/belay.test" "$mirror/registry.opentofu.org"
  printf 'provider_installation {\n  filesystem_mirror {\n    path = "%s"\n  }\n}\n' "$mirror" >"$mirror/engine.tfrc"
  cp -R "$checkout/deploy/examples/aws" "$BELAY_CHECKOUT/deploy/examples"
  tee --append "$BELAY_CHECKOUT"/deploy/examples/aws/environments/*.yaml >/dev/null <<YAML
      env:
        - {name: AWS_ENDPOINT_URL, value: "$AWS_ENDPOINT_URL"}
        - {name: TF_CLI_CONFIG_FILE, value: "$mirror/engine.tfrc"}
      volumes: [{name: mirror, hostPath: {path: "$mirror"}}]
      volumeMounts: [{name: mirror, mountPath: "$mirror", readOnly: true}]
YAML
}

# Prints the Name tags of the VPCs that the module made in an account, and the number of their subnets.
network_in() {
  local query=(--profile "$1" --filters "Name=tag-key,Values=Environment" --output text) names subnets
  names=$(aws ec2 describe-vpcs "${query[@]}" --query "Vpcs[].Tags[?Key=='Name'].Value")
  subnets=$(aws ec2 describe-subnets "${query[@]}" --query 'length(Subnets)')
  echo "${names:-none} $subnets"
}

keys_in_bucket() {
  aws --profile "$1" s3api list-objects-v2 --bucket "belay-state-${accounts[$1]}-$AWS_REGION" \
    --query 'Contents[].Key' --output text
}

diff <(blocks "Create the repository" hcl) "$checkout/deploy/examples/aws/network/main.tf"
diff <(blocks "Deploy staging" yaml) "$checkout/deploy/examples/aws/environments/staging.yaml"

# None of the user's own AWS or Git settings may reach the commands.
unset "${!AWS_@}" "${!GIT_@}" XDG_CONFIG_HOME
export HOME=$work/home GIT_CONFIG_NOSYSTEM=1 GIT_PAGER=cat TERM=dumb
aws() { "$tools/aws-cli/bin/aws" "$@"; }
mkdir -p "$HOME/.aws"
cd "$HOME"

follow "Choose your settings"
start_moto
start_git_server
copy_examples

follow "Create the repository"
follow "Create the state buckets"
follow "Give Belay credentials"
for name in "${!accounts[@]}"; do
  kubectl --namespace "$name" patch secret infra-git --patch "{\"data\": {\"ca.crt\": \"$(base64 -w0 "$work/git.crt")\"}}"
done

follow "Deploy staging"
expect "staging's VPC and subnets" "staging 2" "$(network_in staging)"
expect "production's VPC and subnets" "none 0" "$(network_in production)"
expect "staging's bucket" network/terraform.tfstate "$(keys_in_bucket staging)"

follow "Deploy production"
expect "production's VPC and subnets" "production 2" "$(network_in production)"
expect "production's bucket" network/terraform.tfstate "$(keys_in_bucket production)"

follow "Roll out a change"
expect "staging's VPC and subnets" "staging 3" "$(network_in staging)"
expect "production's VPC and subnets" "production 3" "$(network_in production)"
expect "production's applies" "Approval Approval" \
  "$(kubectl -n production get tfrun -o 'jsonpath={.items[?(@.status.applyStarted==true)].spec.trigger}')"

follow "Correct drift"
expect "staging's VPC and subnets" "staging 3" "$(network_in staging)"
expect "staging's last plan" "+0 ~1 -0" \
  "$(kubectl -n staging get tfrun --sort-by=.metadata.creationTimestamp -o 'jsonpath={.items[-1].status.summary}')"

follow "Clean up"
for name in "${!accounts[@]}"; do
  expect "$name's VPC and subnets" "none 0" "$(network_in "$name")"
  expect "$name's IAM users" 0 "$(aws --profile "$name" iam list-users --query 'length(Users)')"
done
echo "The guide works as written."
