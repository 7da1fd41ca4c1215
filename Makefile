.PHONY: test lint demo generate page-test e2e-node install-check

# Needs no root. CI runs this, page-test, e2e-node and install-check.
test: lint
	cargo test --locked
	cargo xtask demo --check

lint:
	cargo fmt --check
	cargo clippy --locked --all-targets -- -D warnings
	cargo clippy --locked --test page -- -D warnings
	cargo xtask tools
	cargo xtask crds --check
	cargo xtask charts --check
	cargo xtask workflows

# The inventory's page. Needs chromium and chromedriver. Screenshots go to target/page.
page-test:
	cargo xtask tools
	cargo test --locked --test page

# The images and charts on a real kubelet. Needs root and cgroup v1, or NODE_ARGS that name a kind cluster.
e2e-node:
	cargo xtask e2e-node $(NODE_ARGS)

# cargo install --git, a release archive and packaged charts, each away from the checkout.
install-check:
	cargo xtask install-check

demo:
	cargo xtask demo $(DEMO_ARGS)

# Rewrites the generated files.
generate:
	cargo xtask crds
	cargo xtask charts
