#!/usr/bin/env bash
# Has the command download a trained model, pack it and answer, and holds its greedy tokens with
# 32 bits to transformers' own. It downloads 270 MB, so it is no part of `cargo test`.
set -euo pipefail

here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
# shellcheck source=greedy.sh
source "$here/greedy.sh"
source "$here/../common.sh"

# Empty caches, so that the model is downloaded and each image is packed anew.
DELTASTEP_CACHE=$(mktemp -d)
export DELTASTEP_CACHE HF_HUB_CACHE=$DELTASTEP_CACHE/hub
trap 'rm -rf "$DELTASTEP_CACHE"' EXIT

run() {
    deltastep run "$model" --temperature 0 --max-tokens "$reply_tokens" "$@"
}

expect() {
    local what=$1 actual=$2 expected=$3
    if [[ $actual != "$expected" ]]; then
        printf 'error: %s\n  deltastep:    %s\n  transformers: %s\n' "$what" "$actual" "$expected" >&2
        exit 1
    fi
    echo "$actual"
}

echo "== as stored, a reply"
answer=$(run --prompt "$prompt")
expect "the replies differ" "$answer" "$reply"

echo "== with 32 bits, the ids"
answer=$(run --bits 32 --tokens "$prompt_ids")
expect "the greedy tokens differ" "$(sed -n 's/^next//p' <<<"$answer" | tr -d ' ')" "$reply_ids"
