name: CI

on:
  pull_request:
  push:
    branches: [main]
    tags: ["v*"]

permissions:
  contents: read

env:
  CARGO_INCREMENTAL: "0"
  # Images are reproducible for one compiler.
  RUSTUP_TOOLCHAIN: 1.95.0

defaults:
  run:
    shell: bash

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --component clippy,rustfmt
      - name: Let tests have namespaces of their own
        run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - run: sudo apt-get update && sudo apt-get install --yes --no-install-recommends lua5.1 postgresql prometheus
      - uses: actions/setup-node@v4
        with:
          node-version: 22
      - run: make test page-test operations-test install-check

  # The cluster tests on every supported version but the default, which the job above covers.
  versions:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        kubernetes: [1.31.4, 1.32.3, 1.33.4, 1.35.0, 1.36.0, 1.37.0]
    env:
      NODEKEEP_KUBERNETES: ${{ matrix.kubernetes }}
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - name: Let tests have namespaces of their own
        run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - run: make cluster-test

  # GitHub's runners have only cgroup v2, so the kubelet is kind's.
  node:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - run: sudo apt-get update && sudo apt-get install --yes busybox-static
      - uses: helm/kind-action@v1
        with:
          cluster_name: nodekeep
          config: .github/kind.yaml
      - run: |
          gateway=$(docker inspect nodekeep-control-plane --format '{{.NetworkSettings.Networks.kind.Gateway}}')
          make e2e-node NODE_ARGS="--kind nodekeep --host-address $gateway"

  dependencies:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - uses: EmbarkStudios/cargo-deny-action@v2

  build:
    if: github.ref_type == 'tag'
    needs: [test, versions, node, dependencies]
    strategy:
      matrix:
        include:
          - {arch: amd64, runner: ubuntu-24.04}
          - {arch: arm64, runner: ubuntu-24.04-arm}
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - name: The tag is the version
        run: grep -Fx "version = \"${GITHUB_REF_NAME#v}\"" Cargo.toml
      - run: cargo xtask image --out out/images/${{ matrix.arch }}
      - run: cargo xtask dist --out out/dist
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.arch }}
          path: |
            out/images
            out/dist/*.tar.gz

  # This also runs without a tag, so that code which only Linux can build is noticed at once.
  plugin:
    strategy:
      matrix:
        include:
          - {platform: darwin-arm64, runner: macos-14, target: aarch64-apple-darwin}
          - {platform: darwin-amd64, runner: macos-14, target: x86_64-apple-darwin}
          - {platform: windows-amd64, runner: windows-2022, target: x86_64-pc-windows-msvc, suffix: .exe}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --target ${{ matrix.target }}
      - run: |
          cargo build --locked --profile dist --package nodekeep-cli --target ${{ matrix.target }}
          mkdir -p out/plugins/${{ matrix.platform }}
          cp target/${{ matrix.target }}/dist/kubectl-nodekeep${{ matrix.suffix }} out/plugins/${{ matrix.platform }}
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.platform }}
          path: out

  publish:
    needs: [build, plugin]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      packages: write
    env:
      GH_TOKEN: ${{ github.token }}
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - uses: azure/setup-helm@v4
      - uses: actions/download-artifact@v4
        with:
          path: out
          merge-multiple: true
      - name: Log in
        run: |
          echo "REGISTRY=ghcr.io/${GITHUB_REPOSITORY,,}" >>"$GITHUB_ENV"
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          helm registry login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
      - name: Images
        run: |
          for archive in out/images/amd64/*.tar; do
            name=$(basename "$archive" .tar)
            image=$REGISTRY/$name:${GITHUB_REF_NAME#v}
            for arch in amd64 arm64; do
              skopeo copy --preserve-digests "oci-archive:out/images/$arch/$name.tar" "docker://$image-$arch"
            done
            docker buildx imagetools create --tag "$image" "$image-amd64" "$image-arm64"
          done
      - name: Charts, pointed at those images
        run: |
          sed -i "s|^  imageRegistry: ''$|  imageRegistry: $REGISTRY|" charts/nodekeep/{.,charts/*}/values.yaml
          helm package charts/nodekeep charts/nodekeep/charts/* --destination out/charts
          for chart in out/charts/*.tgz; do helm push "$chart" "oci://$REGISTRY/charts"; done
      - name: Binaries, the plugin and its krew manifest
        run: |
          cargo xtask dist --describe-only --plugins out/plugins --out out/dist --repository "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY"
          gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes out/dist/* out/charts/*
