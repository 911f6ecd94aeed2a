# Each target installs what it lacks, and says so. scripts/cargo is cargo with a ready-built RocksDB.
CARGO := scripts/cargo
TARGET := $(or $(CARGO_TARGET_DIR),target)
RELEASE := $(TARGET)/release
SIMULATE := $(CARGO) run --locked --release -p muster-tests --bin simulate --
SEEDS ?= 1..100
SEED ?= 1
ROUNDS ?= 20
JOBS ?= 5000000
CHAOS_OUT ?= $(TARGET)/chaos

.PHONY: help build demo test chaos replay bench-failover bench-history bench-srun lint

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "make %-14s %s\n", $$1, $$2 }' Makefile

build: ## Build muster, muster-controller and muster-agent in target/release
	@scripts/prepare
	$(CARGO) build --locked --release -p muster -p muster-controller -p muster-agent

demo: build ## Run jobs on three replicas, and kill the leader meanwhile
	scripts/demo $(RELEASE)

test: ## Run every test, and name those that had to be skipped
	@scripts/prepare test
	$(CARGO) build --locked --workspace
	scripts/test

chaos: ## Simulate faults for SEEDS=FROM..TO, with JUnit and JSON results in CHAOS_OUT
	@scripts/prepare
	$(SIMULATE) sweep $(SEEDS) --out '$(CHAOS_OUT)'

replay: ## Simulate SEED=N again, and print its timeline
	@scripts/prepare
	$(SIMULATE) run $(SEED)

bench-failover: build ## Time failovers, a preemption and a fill, each ROUNDS=N times
	MUSTER_BIN_DIR='$(abspath $(RELEASE))' $(CARGO) run --locked --release -p muster-tests --bin bench-failover -- \
		--rounds $(ROUNDS)

bench-history: build ## Time sacct and a new replica, with JOBS=N finished jobs in history
	MUSTER_BIN_DIR='$(abspath $(RELEASE))' $(CARGO) run --locked --release -p muster-tests --bin bench-history -- \
		--jobs $(JOBS)

bench-srun: build ## Time srun's start and its pipes
	$(RELEASE)/muster dev run -- scripts/bench-srun

lint: ## Check formatting, clippy's lints and the shell scripts
	@scripts/prepare lint
	$(CARGO) fmt --all --check
	$(CARGO) clippy --locked --workspace --all-targets -- -D warnings
	shellcheck --external-sources .ci/run scripts/* deploy/examples/common.sh deploy/examples/*/run
