SHELL := bash
.SHELLFLAGS := -euo pipefail -c
.DEFAULT_GOAL := help
.NOTPARALLEL:

# For `images` and `deploy`.
CONTROLLER_IMAGE ?= belay-controller
RUNNER_IMAGE ?= belay-runner
TAG ?= $(shell sed -n 's/^appVersion: "\(.*\)"/\1/p' deploy/chart/Chart.yaml)
NAMESPACE ?= belay-system
HELM_FLAGS ?=

# For `test-cluster` and `test-upgrade`.
FILTER ?=
TEST_CLUSTER ?= test
TEST_THREADS ?= 4

# For `test-upgrade` and `fixtures`: the last release.
RELEASE_COMMIT ?= 775f34cb250196c780e1886fc4cf3f88baf4942e

# For `bench`. No scenes means all.
ENGINE ?= tofu
ROUNDS ?= 9
SCENES ?=

# For `chaos` and `soak-recovery`.
KILLS ?= $(if $(filter chaos,$(MAKECMDGOALS)),200,1000)
SEED ?= 1

# For `soak-recovery`: the paths of the engines. None means those in .tools.
ENGINES ?=

# For `soak-controller`, which starts at SEED too. A SEED that is given alone runs alone, with a full trace if it fails.
SEEDS ?= $(if $(filter file,$(origin SEED)),10000,1)

# For `fuzz`. No targets means all.
FUZZ_SECONDS ?= 300
FUZZ_TARGETS ?=

# Always the whole workspace: a single package would get other features, and so a second build of everything.
WORKSPACE := --workspace --locked
TARGET = $(or $(CARGO_TARGET_DIR),target)/$(shell rustc --print host-tuple)
RELEASE_DIR = $(or $(CARGO_TARGET_DIR),target)/released/$(RELEASE_COMMIT)
FIXTURES = tests/fixtures/$(shell printf %.7s $(RELEASE_COMMIT))
CLUSTER := tests/harness/cluster
TOOLS := $(CURDIR)/.tools
SCRIPTS := .ci/run $(wildcard deploy/*.sh tests/harness/*.sh)

WITH_TOOLS := PATH="$(TOOLS)/bin:$(TOOLS)/venv/bin:$$PATH"
OFFLINE_ENGINES := TF_CLI_CONFIG_FILE="$(TOOLS)/engine.tfrc" CHECKPOINT_DISABLE=1 AWS_EC2_METADATA_DISABLED=true
# Keeps Helm away from the user's cluster and settings.
OFFLINE_HELM := KUBECONFIG="$(TOOLS)/helm/no-kubeconfig" \
	$(foreach kind,CACHE CONFIG DATA,HELM_$(kind)_HOME="$(TOOLS)/helm")

UNIT_TESTS := $(WITH_TOOLS) $(OFFLINE_ENGINES) cargo test $(WORKSPACE)
SUITE = tests/harness/suite.sh $(TEST_CLUSTER) "$(TARGET)/debug" $(TEST_THREADS) "$(FILTER)"
WITH_RELEASE = tests/harness/with-cluster.sh --chart "$(RELEASE_DIR)/source/deploy/chart" $(TEST_CLUSTER)-upgrade "$(RELEASE_DIR)/bin"

.PHONY: help demo demo-down test lint test-fast test-unit test-cluster test-aws test-install test-upgrade test-scale bench chaos soak fuzz fixtures tools generate dist images deploy
.PHONY: soak-controller soak-recovery test-aws-guide aws-cli aws-provider debug-binaries last-release cluster-test-binary

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "%-16s%s\n", $$1, $$2 }' Makefile

demo: tools dist ## Apply an example on a throwaway cluster
	@tests/harness/demo.sh demo dist

demo-down: ## Take the demo's cluster down
	$(CLUSTER) --name demo down

# All is built first, as a build would replace binaries while a cluster loads them.
test: lint cluster-test-binary ## Run the lints and all the tests
	cargo test $(WORKSPACE) --no-run
	$(SUITE) env $(UNIT_TESTS)

lint: tools debug-binaries ## Run the lints, and check that generated files are current
	cargo fmt --all --check
	cargo clippy $(WORKSPACE) --all-targets -- -D warnings
	@# --all-targets leaves out targets marked `test = false`.
	cargo clippy $(WORKSPACE) --test cluster --test bench --test chaos --test upgrade --test capture --test aws -- -D warnings
	@tree=$$(cargo tree $(WORKSPACE) --prefix none); \
		if grep '^ring ' <<<"$$tree"; then echo "ring is a second TLS provider, and rustls panics with two"; exit 1; fi
	@tree=$$(cargo tree --locked --package belay-runner --edges normal,build --prefix none); \
		if grep -E '^(kube(-[a-z]+)?|k8s-openapi) ' <<<"$$tree"; then echo "the runner must not know Kubernetes"; exit 1; fi
	@export $(WITH_TOOLS) $(OFFLINE_HELM); set -x; \
		(cd tests/harness; ruff check; ruff format --check; mypy); \
		shellcheck $(SCRIPTS); \
		actionlint .github/workflows/*.yml; \
		helm lint --strict --quiet deploy/chart; \
		deploy/generate.sh --check "$(TARGET)/debug/crdgen"
	cd tests/harness && python3 -B -m unittest --quiet belay_lint.tests && python3 -B -m belay_lint

test-fast: tools ## Run the unit tests and the simulation, which need no cluster and few engine runs
	$(UNIT_TESTS) --lib --bins --test simulation --test released

test-unit: tools ## Run the tests that need no cluster
	$(UNIT_TESTS)

test-cluster: tools cluster-test-binary ## Run the cluster tests, or those that match FILTER
	$(SUITE)

test-aws: aws-provider ## Kill and stop runs of the real AWS provider, which takes 1.3 GB, against moto
	$(WITH_TOOLS) $(OFFLINE_ENGINES) TF_CLI_CONFIG_FILE="$(TOOLS)/aws/engine.tfrc" \
		cargo test $(WORKSPACE) --test aws -- --test-threads 1

test-aws-guide: aws-provider aws-cli dist ## Run the commands of docs/aws.md on a cluster, against moto
	tests/harness/with-cluster.sh guide dist tests/harness/aws-guide.sh dist

test-install: ## Install the CLI as a user would, from the last commit, outside the checkout
	dir=$$(mktemp -d); trap 'rm -r "$$dir"' EXIT; cd "$$dir"; \
		env -u CARGO_TARGET_DIR cargo install --locked --git "file://$(CURDIR)" --rev "$$(git -C "$(CURDIR)" rev-parse HEAD)" --root . belay-cli; \
		bin/belay version --client

test-upgrade: tools debug-binaries last-release ## Upgrade from the last release with objects in every condition
	cargo test $(WORKSPACE) --test upgrade --no-run
	$(WITH_RELEASE) cargo test $(WORKSPACE) --offline --test upgrade -- "$(FILTER)"

test-scale: tools dist ## Run the tests of scale at their full size, with the release binaries
	cargo test $(WORKSPACE) --test cluster --no-run
	tests/harness/with-cluster.sh scale dist env BELAY_TEST_FULL_SIZE=1 cargo test $(WORKSPACE) --offline --test cluster -- scale::

bench: tools dist $(if $(filter aws%,$(or $(SCENES),aws)),aws-provider) ## Measure the release binaries beside a bare engine
	cargo test $(WORKSPACE) --test bench --no-run
	tests/harness/with-cluster.sh bench dist cargo test $(WORKSPACE) --offline --test bench -- $(ENGINE) $(ROUNDS) $(SCENES)

chaos: tools dist ## Kill KILLS runs at moments drawn from SEED, and count the cost beside a bare engine
	cargo test $(WORKSPACE) --test chaos --no-run
	tests/harness/with-cluster.sh chaos dist cargo test $(WORKSPACE) --offline --test chaos -- $(KILLS) $(SEED)

soak: soak-controller soak-recovery ## Run both soaks

soak-recovery: tools ## Kill KILLS generated applies, from SEED on, and compare each recovery with the engine's own state
	ENGINES="$(abspath $(ENGINES))" KILLS=$(KILLS) SEED=$(SEED) $(UNIT_TESTS) --test recovery generated_kills -- --ignored --nocapture

soak-controller: ## Simulate the controller under faults, for SEEDS seeds from SEED on
	SEED=$(SEED) SEEDS=$(SEEDS) cargo test $(WORKSPACE) --release --test simulation every_seed

fuzz: ## Fuzz each of FUZZ_TARGETS for FUZZ_SECONDS
	tests/harness/fuzz.sh "$(or $(CARGO_TARGET_DIR),target)/fuzz" $(FUZZ_SECONDS) $(FUZZ_TARGETS)

fixtures: tools debug-binaries last-release ## Capture what the last release stores, as fixtures
	@if [[ -e $(FIXTURES) ]]; then echo "$(FIXTURES) exists, and a release's fixtures are made once"; exit 1; fi
	cargo test $(WORKSPACE) --test capture --no-run
	$(WITH_RELEASE) cargo test $(WORKSPACE) --offline --test capture -- "$(CURDIR)/$(FIXTURES)"

tools: ## Install the pinned tools in .tools
	@$(CLUSTER) tools

generate: tools debug-binaries ## Write the CRDs, the plain manifests and the field reference
	$(WITH_TOOLS) $(OFFLINE_HELM) deploy/generate.sh "$(TARGET)/debug/crdgen"

dist: ## Build the release binaries into dist/
	cargo build $(WORKSPACE) --release --bins
	install -D --target-directory dist $(addprefix "$(TARGET)"/release/,belay belay-controller belay-runner)
	ln -sf belay dist/kubectl-belay

images: dist ## Build CONTROLLER_IMAGE:TAG and RUNNER_IMAGE:TAG with Docker
	docker build --file deploy/controller.Dockerfile --tag $(CONTROLLER_IMAGE):$(TAG) .
	docker build --file deploy/runner.Dockerfile --tag $(RUNNER_IMAGE):$(TAG) .

# The user's own kubectl and helm come first. The chart is rendered first, so that a refused one changes nothing.
deploy: export PATH := $(PATH):$(TOOLS)/bin
deploy: RELEASE = belay deploy/chart --namespace $(NAMESPACE) \
	--set-string image.repository=$(CONTROLLER_IMAGE),image.tag=$(TAG) \
	--set-string runner.image.repository=$(RUNNER_IMAGE),runner.image.tag=$(TAG) $(HELM_FLAGS)
deploy: ## Install or upgrade Belay, with those images, on your current cluster
	helm template $(RELEASE) >/dev/null
	kubectl apply --server-side --force-conflicts --filename deploy/chart/crds
	helm upgrade --install --create-namespace --skip-crds --wait $(RELEASE)

aws-provider: tools
	cd tests/harness && python3 -B -m belay_cluster.aws

aws-cli: tools
	[[ -x $(TOOLS)/aws-cli/bin/aws ]] || \
		$(TOOLS)/venv/bin/python -I tests/harness/belay_cluster/conda_install.py "$$(realpath $(TOOLS))/aws-cli" awscli==2.36.47

last-release:
	tests/harness/build-release.sh $(RELEASE_COMMIT) "$(RELEASE_DIR)"

debug-binaries:
	cargo build $(WORKSPACE) --bins

cluster-test-binary: debug-binaries
	cargo test $(WORKSPACE) --test cluster --no-run
