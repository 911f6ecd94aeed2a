# Each target installs what it lacks, and says so. scripts/cargo is cargo with a ready-built RocksDB.
CARGO := scripts/cargo
TARGET := $(or $(CARGO_TARGET_DIR),target)
RELEASE := $(TARGET)/release
STATIC := $(TARGET)/static
PRODUCT := -p muster -p muster-controller -p muster-agent
BENCH := MUSTER_BIN_DIR='$(abspath $(RELEASE))' $(RELEASE)
SIMULATE := $(CARGO) run --locked --profile simulation -p muster-tests --bin simulate --
# scripts/prepare makes these virtual environments.
LINT_PYTHON := $(TARGET)/python/lint/bin/python
COMPARE := PYTHONPATH=tests $(or $(PYTHON),python3) -B -m
COMPARED = --programs '$(or $(MUSTER_BIN_DIR),$(TARGET)/debug)' $(OPTIONS)
TRANSCRIPTS ?= ../shared/slurm-transcripts
SLURM_LOCAL ?= ../shared/peer/slurm-local
SEEDS ?= 1..100
SEED ?= 1
ROUNDS ?= 20
FUZZ_SECONDS ?= 60
JOBS ?= 5000000
NODES ?= 10000
CHAOS_OUT ?= $(TARGET)/chaos

.PHONY: help build packages demo test test-clients test-api test-console test-packages compare-transcripts compare-slurm fuzz chaos replay benchmarks bench bench-scale bench-failover bench-history bench-srun docs lint

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "make %-19s %s\n", $$1, $$2 }' Makefile

build: ## Build muster, muster-controller and muster-agent in target/release
	@scripts/prepare
	$(CARGO) build --locked --release $(PRODUCT)

packages: ## Build Debian packages and a tarball in target/packages, or FORMATS='deb tar rpm'
	@scripts/prepare static
	STATIC_ROCKSDB=1 $(CARGO) build --locked --release $(PRODUCT) --target-dir '$(STATIC)'
	rm -rf '$(TARGET)/packages'
	scripts/package '$(STATIC)/release' '$(TARGET)/packages' $(FORMATS)

demo: build ## Run jobs on three replicas, and kill the leader meanwhile
	scripts/demo $(RELEASE)

test: ## Run every test, and name those that had to be skipped
	@scripts/prepare test
	$(CARGO) build --locked --workspace
	scripts/test

test-clients: ## Run submitit, Dask and Snakemake on a cluster, and replay other tools' commands
test-api: ## Test the REST API, events, logs and metrics, with schemathesis and Prometheus
test-console: ## Drive the web console in headless Chromium
test-packages: ## Install packages on hosts in namespaces: those in MUSTER_PACKAGES, or else of the debug build
test-clients test-api test-console test-packages: test-%:
	@scripts/prepare $*
	$(CARGO) build --locked --workspace
	MUSTER_BIN_DIR='$(abspath $(or $(MUSTER_BIN_DIR),$(TARGET)/debug))' $(TARGET)/python/$*/bin/python -m pytest -p no:cacheprovider tests/$*

compare-transcripts: ## Replay the TRANSCRIPTS of Slurm, and count the cases that match
	@scripts/prepare
	$(CARGO) build --locked --workspace
	$(COMPARE) unittest --quiet comparison.test_verdict
	$(COMPARE) comparison transcripts '$(TRANSCRIPTS)' $(COMPARED)

compare-slurm: ## Run the same commands on Muster and on a Slurm that SLURM_LOCAL starts
	@scripts/prepare
	$(CARGO) build --locked --workspace
	$(COMPARE) comparison differential '$(SLURM_LOCAL)' $(COMPARED)

fuzz: ## Fuzz each parser, or those in TARGETS, for FUZZ_SECONDS=N
	@scripts/prepare
	scripts/fuzz $(FUZZ_SECONDS) $(TARGETS)

chaos: ## Simulate faults for SEEDS=FROM..TO, with JUnit and JSON results in CHAOS_OUT
	@scripts/prepare
	$(SIMULATE) sweep $(SEEDS) --out '$(CHAOS_OUT)'

replay: ## Simulate SEED=N again, and print its timeline
	@scripts/prepare
	$(SIMULATE) run $(SEED)

benchmarks:
	@scripts/prepare
	$(CARGO) build --locked --release $(PRODUCT) -p muster-bench

bench: benchmarks ## Time the same commands on Muster and on a Slurm that SLURM_LOCAL starts
	$(BENCH)/bench-slurm '$(SLURM_LOCAL)'

bench-scale: benchmarks ## Load real replicas with NODES=N simulated nodes, and 100 jobs for each
	$(BENCH)/bench-scale --nodes $(NODES)

bench-failover: benchmarks ## Time failovers, a preemption and a fill, each ROUNDS=N times
	$(BENCH)/bench-failover --rounds $(ROUNDS)

bench-history: benchmarks ## Time sacct and a new replica, with JOBS=N finished jobs in history
	$(BENCH)/bench-history --jobs $(JOBS)

bench-srun: build ## Time srun's start and its pipes
	$(RELEASE)/muster dev run -- scripts/bench-srun

docs: ## Rewrite docs/slurm-compatibility.md from the tables of options and keys
	@scripts/prepare
	MUSTER_WRITE_DOCS=1 $(CARGO) test --locked --workspace --lib the_compatibility_page

lint: ## Check the Rust, the shell scripts, the Python and the JavaScript
	@scripts/prepare lint
	$(CARGO) fmt --all --check
	$(CARGO) clippy --locked --workspace --all-targets -- -D warnings
	shellcheck --external-sources .ci/run scripts/* deploy/examples/common.sh deploy/examples/*/run cli/src/admin/manual/*.bash \
		deploy/packages/install deploy/packages/debian/*.postinst deploy/packages/debian/*.prerm tests/packages/boot tests/packages/enter
	$(LINT_PYTHON) -m ruff format --no-cache --check
	$(LINT_PYTHON) -m ruff check --no-cache
	$(LINT_PYTHON) -m mypy --cache-dir '$(TARGET)/python/mypy-cache'
	cd web && npm ci --silent && npm run --silent lint
