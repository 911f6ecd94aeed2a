# Each target installs what it lacks, and says so. scripts/cargo is cargo with a ready-built RocksDB.
CARGO := scripts/cargo
RELEASE := $(or $(CARGO_TARGET_DIR),target)/release

.PHONY: help build demo test lint

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z]+:.*## / { printf "make %-6s %s\n", $$1, $$2 }' Makefile

build: ## Build muster, muster-controller and muster-agent in target/release
	@scripts/prepare
	$(CARGO) build --locked --release -p muster -p muster-controller -p muster-agent

demo: build ## Run jobs on three replicas, and kill the leader meanwhile
	scripts/demo $(RELEASE)

test: ## Run every test, and name those that had to be skipped
	@scripts/prepare
	$(CARGO) build --locked --workspace
	scripts/test

lint: ## Check formatting, clippy's lints and the shell scripts
	@scripts/prepare lint
	$(CARGO) fmt --all --check
	$(CARGO) clippy --locked --workspace --all-targets -- -D warnings
	shellcheck --external-sources .ci/run scripts/*
