.PHONY: test cluster-test lint demo generate page-test operations-test fuzz e2e-node install-check

TEST_THREADS ?= 4
# How e2e-node and install-check build static binaries: dist as they ship, or dev to reuse the build of the tests.
STATIC_PROFILE ?= dist
PAGE := crates/inventory/page

# Needs no root. CI runs this, page-test, operations-test, e2e-node and install-check.
# Cluster tests mostly wait, so more run at once than a small machine has cores.
test: lint
	cargo test --locked -- --test-threads=$(TEST_THREADS)
	cargo xtask demo --check

# The cluster tests alone. NODEKEEP_KUBERNETES=1.31.4 chooses the version of Kubernetes.
cluster-test:
	cargo xtask tools
	cargo test --locked --test e2e -- --test-threads=$(TEST_THREADS)

lint:
	cargo fmt --check
	cargo clippy --locked --all-targets -- -D warnings
	cargo clippy --locked --test page --test operations -- -D warnings
	cargo xtask tools
	cargo xtask schema --check
	cargo xtask crds --check
	cargo xtask charts --check
	cargo xtask reference --check
	cargo xtask workflows

# The inventory's page: its lint, its type check and its browser tests. Needs npm, chromium and chromedriver.
# Screenshots go to target/page.
page-test: $(PAGE)/node_modules/.package-lock.json
	npm --prefix $(PAGE) run check
	cargo xtask tools
	cargo test --locked --test page -- --test-threads=$(TEST_THREADS)

$(PAGE)/node_modules/.package-lock.json: $(PAGE)/package-lock.json
	npm --prefix $(PAGE) ci --ignore-scripts --no-audit --no-fund

# Prometheus, the alerts, the dashboard, Argo CD's health checks and a database failover. Needs promtool, lua and PostgreSQL.
operations-test:
	cargo xtask tools
	cargo test --locked --test operations

# The parsers' property tests, at length and from a new seed.
fuzz:
	seed=$$(date +%s); echo "seed $$seed"; PROPTEST_RNG_SEED=$$seed PROPTEST_CASES=200000 cargo test --locked --lib any_

# The images and charts on a real kubelet. Needs root and cgroup v1, or NODE_ARGS that name a kind cluster.
e2e-node:
	cargo xtask e2e-node --profile $(STATIC_PROFILE) $(NODE_ARGS)

# cargo install --git, a release archive and packaged charts, each away from the checkout.
install-check:
	cargo xtask install-check --profile $(STATIC_PROFILE)

# A first build is faster when it is not incremental.
demo:
	CARGO_INCREMENTAL=0 cargo xtask demo $(DEMO_ARGS)

# Rewrites the generated files.
generate:
	cargo xtask schema
	cargo xtask crds
	cargo xtask charts
	cargo xtask reference
