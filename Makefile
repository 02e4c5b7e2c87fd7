# Needs Rust, a C compiler and Python 3.11 or later. Each target installs the rest: see docs/development.md.

CARGO_TARGET_DIR ?= target
override CARGO_TARGET_DIR := $(abspath $(CARGO_TARGET_DIR))
export CARGO_TARGET_DIR
HOST = $(shell rustc --print host-tuple)
BUILT = $(CARGO_TARGET_DIR)/$(HOST)
WITH_TOOLS = e2e/run python -m harness.tools
GENERATED = charts/procx deploy docs/reference.md docs/resources.md

# Tests mostly wait, so more of them run at once than there are cores.
TEST_PROCESSES ?= 6
ROWS ?= peers
DOCKER ?= docker
# PREBUILT=dist takes the binaries from that folder instead of compiling them in a container.
BUILD_IMAGE = $(DOCKER) build $(if $(PREBUILT),--build-context build=$(PREBUILT))
REGISTRY ?= localhost
TAG ?= $(shell sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)

.PHONY: help demo build tools test check lint lint-rust lint-scripts generate drift dist bench bench-operator layout soak \
	install-check cluster-demo cluster-down images push-images
.NOTPARALLEL:
MAKEFLAGS += --no-print-directory

help:
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "make %-14s %s\n", $$1, $$2 }' Makefile

# In a folder of its own, so that its small worker never takes the full one's place.
demo: ## Run jobs from the embedded queue, with a retry and a dead letter
	cargo build --locked --package procx --no-default-features --features sqlite --target-dir "$(CARGO_TARGET_DIR)/demo"
	@e2e/demo.sh "$(CARGO_TARGET_DIR)/demo/$(HOST)/debug"

# The unit tests turn on more features of our dependencies, which would otherwise be compiled twice.
build: ## Build the debug binaries and the unit tests
	cargo build --locked --workspace --all-targets

tools: ## Install the test servers and linters now, and not on first use
	e2e/run python -m harness.prepare

test: build ## Run every test, starting the servers and the cluster that they need
	cargo test --locked --workspace
	$(WITH_TOOLS) nodejs pytest --numprocesses $(TEST_PROCESSES) --durations 10

check: lint drift test ## Lint, check the generated files, and test

lint: lint-scripts lint-rust ## Check formatting, types and lints in every language

lint-rust:
	cargo fmt --all --check
	cargo clippy --locked --workspace --all-targets -- --deny warnings

lint-scripts:
	e2e/run ruff format --check . ../examples --config pyproject.toml
	e2e/run ruff check . ../examples --config pyproject.toml
	e2e/run mypy
	$(WITH_TOOLS) linters sh -ec 'cd ..; \
		shellcheck .ci/run e2e/run $$(git ls-files "*.sh"); \
		biome lint --diagnostic-level=warn --error-on-warnings $$(git ls-files "*.js"); \
		actionlint'

generate: build ## Write the CRDs, deploy/install.yaml and the references
	$(WITH_TOOLS) kubernetes-clients ../deploy/generate.sh "$(BUILT)/debug"
	"$(BUILT)/debug/procx" -reference > docs/reference.md

drift: ## Fail if `make generate` changes a file
	@before=$$(mktemp -d) && trap 'rm -r "$$before"' EXIT && \
	tar -cf - $(GENERATED) | tar -xf - -C "$$before" && \
	$(MAKE) generate && \
	for path in $(GENERATED); do \
		diff -ru "$$before/$$path" "$$path" || { echo "$$path was stale: commit the regenerated files"; exit 1; }; \
	done

dist: ## Build the release binaries into dist/
	cargo build --locked --workspace --release
	mkdir -p dist
	install "$(BUILT)/release/procx" "$(BUILT)/release/procx-operator" dist/

bench: dist ## Measure procx beside its peers; ROWS='*' also times every driver in every role
	E2E_BIN_DIR="$(CURDIR)/dist" $(WITH_TOOLS) nodejs python -m bench '$(ROWS)'

bench-operator: dist ## Measure the operator with 1,000 resources, and the idle watcher
	E2E_BIN_DIR="$(CURDIR)/dist" e2e/run python -m bench.operator

layout: ## Write worker/layout.ld, the order of the release binary's functions; needs valgrind
	cargo build --locked --workspace --release --bin procx --config profile.release.package.procx.strip=false
	E2E_BIN_DIR="$(BUILT)/release" $(WITH_TOOLS) nodejs python -m bench.layout

soak: dist ## Run the fault tests at length
	E2E_BIN_DIR="$(CURDIR)/dist" E2E_SOAK=1 \
		e2e/run pytest tests/faults --numprocesses $(TEST_PROCESSES) -k "$(ONLY)"

install-check: ## Install the worker with cargo, from git and from packaged crates, and run jobs
	e2e/run pytest install_check.py --capture no

cluster-demo: build ## Leave a cluster running with the operator and an example
	e2e/run python cluster_demo.py

cluster-down: ## Remove that cluster
	e2e/run python -m harness.cluster down

images: ## Build both images as REGISTRY/NAME:TAG
	$(BUILD_IMAGE) --file worker/Dockerfile --tag $(REGISTRY)/procx:$(TAG) .
	$(BUILD_IMAGE) --file operator/Dockerfile --tag $(REGISTRY)/procx-operator:$(TAG) .

push-images: images ## Build both images and push them to REGISTRY
	$(DOCKER) push $(REGISTRY)/procx:$(TAG)
	$(DOCKER) push $(REGISTRY)/procx-operator:$(TAG)
