# What the test scripts share.

checkout=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

fail() {
    echo "error: $1" >&2
    exit 1
}

# The command: $DELTASTEP_BIN, or else a build of the checkout.
deltastep() {
    if [[ -n ${DELTASTEP_BIN:-} ]]; then
        "$DELTASTEP_BIN" "$@"
    else
        cargo run --quiet --locked --manifest-path "$checkout/Cargo.toml" -- "$@"
    fi
}

# Likewise $XTASK_BIN, or else `cargo xtask`.
xtask() {
    if [[ -n ${XTASK_BIN:-} ]]; then "$XTASK_BIN" "$@"; else cargo xtask "$@"; fi
}
