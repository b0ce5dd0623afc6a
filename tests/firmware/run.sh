#!/usr/bin/env bash
# Builds the programs that have neither std nor an allocator, and holds them to what the manual says.
# Needs qemu-system-arm, and what `cargo xtask` needs.
set -euo pipefail

cd "$(dirname "${BASH_SOURCE[0]}")/../.."
source tests/common.sh
export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$PWD/target}
examples=$CARGO_TARGET_DIR/firmware/release/examples
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

build() {
    cargo build --quiet --release --target-dir "$CARGO_TARGET_DIR/firmware" --manifest-path "$1/Cargo.toml" "${@:2}"
}

# Start from the versions that the workspace is tested with.
cp Cargo.lock tests/firmware
cp Cargo.lock examples/cartpole/firmware

echo "== the step alone"
build tests/firmware --examples
"$examples/deltastep-firmware"
bytes=$(stat --format=%s "$examples/deltastep-firmware")
echo "$bytes bytes"
((bytes < 1000000)) || fail "firmware that only steps must be under 1 MB"

echo "== no panic and no allocator"
imports=$(nm --dynamic --undefined-only "$examples/link-check")
grep -q clock_gettime <<<"$imports" || fail "the check has lost the code that waits"
! grep -E 'alloc|mmap|brk' <<<"$imports" || fail "stepping takes memory"
! build tests/firmware --example link-check --features with-set-up 2>"$work/log" || fail "the check cannot fail"
grep -q stepping_on_a_gpu_can_panic "$work/log" || fail "$(cat "$work/log")"

echo "== the cart-pole, on Linux and on a Cortex-M"
build examples/cartpole/firmware --example linux
linux=$(CUDA_VISIBLE_DEVICES=-1 "$examples/linux" "$work/dump" 200)
echo "$linux"
deltastep replay "$work/dump" --image examples/cartpole/cartpole.dstep --device cpu
cortex_m=$(timeout 300 qemu-system-arm -machine mps2-an386 -display none -monitor none -serial none \
    -semihosting-config enable=on,target=native -kernel "$(xtask cortex-m)")
echo "$cortex_m"
# A busy machine may miss a deadline, which on the CPU changes no force.
[[ ${cortex_m/with * misses/} == "${linux/with * misses/}" ]] || fail "the two differ"
