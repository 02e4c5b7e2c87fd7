# Needs Rust, a C compiler and Python 3.11 or later. Each target installs the rest: see docs/development.md.

CARGO_TARGET_DIR ?= target
export CARGO_TARGET_DIR
HOST = $(shell rustc --print host-tuple)
BUILT = $(abspath $(CARGO_TARGET_DIR))/$(HOST)
DEMO_TARGET_DIR = $(abspath $(CARGO_TARGET_DIR))/demo
TOOL = e2e/run python -m harness.tools --run
GENERATED = charts/procx deploy docs/reference.md docs/resources.md

# Tests mostly wait, so more of them run at once than there are cores.
TEST_PROCESSES ?= 6
SOAK_JOBS ?= 100000
SOAK_FAULTS ?= 200
DOCKER ?= docker
# PREBUILT=dist takes the binaries from that folder instead of compiling them in a container.
BUILD_IMAGE = $(DOCKER) build $(if $(PREBUILT),--build-context build=$(PREBUILT))
REGISTRY ?= localhost
TAG ?= $(shell sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)

.PHONY: help demo build test check lint drift generate dist bench soak cluster-demo cluster-down images push-images
.NOTPARALLEL:

help:
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "make %-14s %s\n", $$1, $$2 }' Makefile

demo: ## Run jobs from the embedded queue, with a retry and a dead letter
	cargo build --locked --package procx --no-default-features --features sqlite --target-dir "$(DEMO_TARGET_DIR)"
	@e2e/demo.sh "$(DEMO_TARGET_DIR)/$(HOST)/debug"

build: ## Build the debug binaries
	cargo build --locked --workspace

test: build ## Run every test, starting the servers and the cluster that they need
	cargo test --locked --workspace
	e2e/run pytest --numprocesses $(TEST_PROCESSES) --durations 10

check: lint drift test ## Everything that CI checks

lint: ## Check formatting, types and lints in Rust, Python, shell and the workflows
	cargo fmt --all --check
	e2e/run ruff format --check
	e2e/run ruff check
	e2e/run mypy
	$(TOOL) linters sh -c 'cd .. && git ls-files "*.sh" | xargs shellcheck .ci/run e2e/run && actionlint'
	cargo clippy --locked --workspace --all-targets -- --deny warnings

generate: build ## Write the CRDs, deploy/install.yaml and the flag reference
	$(TOOL) kubernetes-clients ../deploy/generate.sh "$(BUILT)/debug"
	"$(BUILT)/debug/procx" -reference > docs/reference.md

drift: ## Fail if `make generate` changes a file
	@before=$$(mktemp -d) && trap 'rm -r "$$before"' EXIT && \
	tar -cf - $(GENERATED) | tar -xf - -C "$$before" && \
	$(MAKE) --no-print-directory generate && \
	for path in $(GENERATED); do \
		diff -ru "$$before/$$path" "$$path" || { echo "$$path was stale: commit the regenerated files"; exit 1; }; \
	done

dist: ## Build the release binaries into dist/
	cargo build --locked --workspace --release
	mkdir -p dist
	install "$(BUILT)/release/procx" "$(BUILT)/release/procx-operator" dist/

bench: dist ## Measure procx beside its peers
	E2E_BIN_DIR="$(CURDIR)/dist" e2e/run python -m bench

soak: dist ## Run the fault tests at length
	E2E_BIN_DIR="$(CURDIR)/dist" E2E_JOBS=$(SOAK_JOBS) E2E_FAULTS=$(SOAK_FAULTS) \
		e2e/run pytest tests/faults/test_storms.py --numprocesses 2 -rA -k "$(ONLY)"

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
