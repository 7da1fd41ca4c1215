.PHONY: test lint demo generate

# Everything that CI checks.
test: lint
	cargo test --locked
	cargo xtask demo --check

lint:
	cargo fmt --check
	cargo clippy --locked --all-targets -- -D warnings
	cargo xtask tools
	cargo xtask crds --check
	cargo xtask charts --check

demo:
	cargo xtask demo $(DEMO_ARGS)

# Rewrites the generated files.
generate:
	cargo xtask crds
	cargo xtask charts
