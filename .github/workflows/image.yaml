name: image

on:
  push:
    branches: [main]
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read
  packages: write

concurrency:
  group: image-${{ github.ref }}
  cancel-in-progress: true

jobs:
  publish:
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    strategy:
      fail-fast: false
      matrix:
        stack: [current, previous, legacy]
    steps:
      - uses: actions/checkout@v4

      - name: Make room for the image
        run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet /opt/ghc /opt/hostedtoolcache /usr/local/.ghcup

      - name: Read the vLLM pin
        id: pin
        env:
          STACK: ${{ matrix.stack }}
        run: sed -n "s/^$STACK = \"\(.*\)\"/vllm=\1/p" docker/pins.toml >> "$GITHUB_OUTPUT"

      - uses: docker/login-action@v3
        with:
          registry: ghcr.io
          username: ${{ github.actor }}
          password: ${{ github.token }}

      - id: names
        uses: docker/metadata-action@v5
        with:
          images: ghcr.io/${{ github.repository }}
          flavor: |
            latest=${{ matrix.stack == 'current' && 'auto' || 'false' }}
            suffix=-vllm${{ steps.pin.outputs.vllm }}
          tags: |
            type=ref,event=branch
            type=semver,pattern={{version}}
            type=sha

      - uses: docker/build-push-action@v6
        with:
          context: .
          file: docker/Dockerfile
          target: cuda
          build-args: VLLM_VERSION=${{ steps.pin.outputs.vllm }}
          tags: ${{ steps.names.outputs.tags }}
          labels: ${{ steps.names.outputs.labels }}
          push: true
