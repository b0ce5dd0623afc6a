#!/usr/bin/env bash
# Cross-compiles the packages, unpacks each, and runs what they hold under qemu-user. The digests must be
# those of this machine. Needs qemu-user, dpkg-deb, and what `cargo xtask` needs.
set -euo pipefail

cd "$(dirname "${BASH_SOURCE[0]}")/.."
source tests/common.sh
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

for out in first second; do
    xtask dist --quick --sm 87 --out "$work/$out" --model examples/cartpole/cartpole.dstep
done
deltastep selftest --device cpu >"$work/ops"
deltastep selftest examples/cartpole/cartpole.dstep --device cpu >"$work/policy"
cd "$work"

echo "== checksums"
(cd first && sha256sum --check ../second/SHA256SUMS)

echo "== the three forms hold the same files"
mkdir oci root tarball
tar -xf first/*.oci.tar -C oci
(cd oci/blobs/sha256 && for blob in *; do echo "$blob  $blob"; done | sha256sum --check --quiet)
for layer in $(python3 -c 'import json; print(*json.load(open("oci/manifest.json"))[0]["Layers"])'); do
    tar -xzf "oci/$layer" -C root
done
for file in first/*.deb; do dpkg-deb --extract "$file" deb; done
for file in first/*.tar.gz; do tar -xzf "$file" -C tarball --strip-components=1; done
diff --recursive tarball deb/usr
diff --recursive --exclude=NOTICE tarball root/usr
! grep -rlF -e "$checkout" -e "$HOME/." tarball/{bin,lib} || fail "these name a folder of this machine"

echo "== selftest on aarch64, in the container's own tree"
on_board() { qemu-aarch64 -L root "$@"; }
# With NEON's dot products, as on an Orin, and without them, as on a Xavier.
selftest_on() { QEMU_CPU=$1 on_board root/usr/bin/deltastep selftest --device cpu | diff ops -; }
selftest_on cortex-a76 &
selftest_on cortex-a72
wait $!
on_board root/usr/bin/deltastep selftest root/usr/share/deltastep/models/cartpole.dstep --device cpu | diff policy -
tail -n 1 ops

echo "== the C library on aarch64, with glibc 2.28"
gcc=$(echo "${DELTASTEP_TOOLS:-$HOME/.cache/deltastep}"/gcc-aarch64-*/bin/aarch64-conda-linux-gnu-gcc)
libraries=$PWD/tarball/lib:$(dirname "$("$gcc" -print-file-name=libgcc_s.so.1)")
for library in libdeltastep_c.so libdeltastep_c.a; do
    "$gcc" "$checkout/capi/tests/step.c" -Itarball/include "tarball/lib/$library" -ldl -lpthread -lm -o step
    qemu-aarch64 -L "$("$gcc" -print-sysroot)" -E "LD_LIBRARY_PATH=$libraries" ./step -1 dump
done
(cd "$checkout" && deltastep replay "$work/dump" --device cpu)
