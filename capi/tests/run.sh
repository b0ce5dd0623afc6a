#!/usr/bin/env bash
# Installs the C library in a temporary folder, and builds and runs C and C++ programs against it:
# through pkg-config and through CMake, shared and static, and under valgrind.
#
# Usage: capi/tests/run.sh [GPU]    (default: -1, the CPU)
set -euo pipefail

gpu=${1:--1}
cd "$(dirname "${BASH_SOURCE[0]}")/../.."
source tests/common.sh
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
xtask install --debug "$work/prefix"
export PKG_CONFIG_PATH=$work/prefix/lib/pkgconfig LD_LIBRARY_PATH=$work/prefix/lib
# The longest runs of vector instructions are too much for valgrind to translate at once.
checker=(valgrind --quiet --error-exitcode=1 --leak-check=full --vex-guest-max-insns=20)
((gpu < 0)) || checker=()

read -ra flags <<<"-std=c99 -Wall -Wextra -Wpedantic -Werror $(pkg-config --cflags --libs deltastep)"
cc capi/examples/policy.c "${flags[@]}" -o "$work/policy"
"${checker[@]}" "$work/policy" examples/cartpole/cartpole.dstep
cc capi/tests/step.c "${flags[@]}" -o "$work/step"
"${checker[@]}" "$work/step" "$gpu" "$work/dump"
"$work/prefix/bin/deltastep" replay "$work/dump" --device cpu

cmake -S capi/tests -B "$work/build" -DCMAKE_PREFIX_PATH="$work/prefix" --log-level=ERROR >/dev/null
cmake --build "$work/build" >/dev/null
unset LD_LIBRARY_PATH
for kind in shared static; do
    "${checker[@]}" "$work/build/model_$kind" "$gpu" tests/fixtures/images/language-v1.dstep
done
