#!/usr/bin/env bash
# Installs deltastep outside the checkout in both ways that a user can, and runs its main job with
# each binary.
#
# The install from git takes the last commit; the packages take the working tree. Neither is optimised.
# Builds go to $CARGO_TARGET_DIR if that is set, and else to a folder that is removed at the end.
set -euo pipefail

source "$(dirname "${BASH_SOURCE[0]}")/common.sh"
published=(deltastep-gpu deltastep-ptx deltastep-image deltastep deltastep-reference deltastep-check deltastep-pack
    deltastep-text deltastep-latency deltastep-cli)

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
CARGO_TARGET_DIR=$(realpath -m "${CARGO_TARGET_DIR:-$work/target}")
export CARGO_TARGET_DIR
# The settings are those of the tests' dependencies, so that their builds serve here too.
install=(cargo install --quiet --debug --config profile.dev.opt-level=0)
for package in deltastep-gpu deltastep-pack deltastep-reference; do
    install+=(--config "profile.dev.package.$package.opt-level=0")
done

# The same compiler as in the checkout, and none of its other files.
cp "$checkout/rust-toolchain.toml" "$work"
cp -r "$checkout/tests/fixtures/cases" "$work"
cd "$work"

run_main_job() {
    local deltastep=$1/bin/deltastep
    "$deltastep" latency --heads 2 --steps 100
    "$deltastep" replay cases/kda.safetensors
    "$deltastep" replay cases/gdn.safetensors
}

echo "== cargo install --git"
# Cargo takes what it built from an earlier commit to be fresh. A wrapper's path is part of the names
# of our crates' builds, so one that does nothing has them built anew, and leaves the dependencies.
printf '#!/bin/sh\nexec "$@"\n' >wrapper
chmod +x wrapper
RUSTC_WORKSPACE_WRAPPER=$work/wrapper "${install[@]}" --git "file://$checkout" --root from-git
run_main_job from-git

echo "== cargo package"
# The install below is the verification.
cargo package --quiet --manifest-path "$checkout/Cargo.toml" --allow-dirty --no-verify \
    "${published[@]/#/--package=}"
patches=()
for package in "${published[@]}"; do
    id=$(cargo pkgid --manifest-path "$checkout/Cargo.toml" "$package")
    mkdir -p "packages/$package"
    # With -m, files get today's date. The archive's fixed one could hide a change from Cargo.
    tar -xmzf "$CARGO_TARGET_DIR/package/$package-${id##*[#@]}.crate" \
        -C "packages/$package" --strip-components=1
    if [[ $package != deltastep-cli ]]; then
        patches+=(--config "patch.crates-io.$package.path='$work/packages/$package'")
    fi
done
"${install[@]}" --path packages/deltastep-cli "${patches[@]}" --root from-packages
run_main_job from-packages
