#!/usr/bin/env bash
# Stands in for Cargo when maturin builds the wheel for `./dev test`. maturin would select one package,
# which changes its dependencies' features, and so compiles the library and the simulator again.
set -euo pipefail

[[ $1 == rustc ]] || exec cargo "$@"
read -ra selection <<<"${GPU_SYNC_TESTED_PACKAGES:?}"
exec cargo build --message-format=json-render-diagnostics "${selection[@]}" --lib --tests
