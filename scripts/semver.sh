# shellcheck shell=bash
# shellcheck disable=SC2154 # ./dev sets root.
# `./dev semver`: fails if a published crate's API would break a program written for the
# last release.

readonly last_release=e8dff45
readonly released_packages=(gpu-sync-sys gpu-sync gpu-sync-build gpu-sync-sim)
readonly allowed_breaks=scripts/allowed-breaks.txt
readonly semver_folder=$root/target/semver

# Describes the API of the workspace in the current folder, as rustdoc's JSON in a new FOLDER.
# cargo-semver-checks could do this, but it cannot choose cudarc's CUDA version, and it ignores
# Cargo.lock.
describe_api() (
  local packages=("${released_packages[@]/#/--package=}") features
  export CARGO_TARGET_DIR=$semver_folder/target CARGO_BUILD_BUILD_DIR=$semver_folder/target
  export CARGO_INCREMENTAL=0 CARGO_PROFILE_DEV_DEBUG=false RUSTC_BOOTSTRAP=1
  local flags='-Zunstable-options --output-format=json --cap-lints=allow'
  flags+=' --document-private-items --document-hidden-items'
  features=$(cargo metadata --no-deps --format-version=1 | python3 "$root/scripts/docs_features.py") &&
    # Both checkouts share a target folder, and Cargo would reuse one's crates for the other.
    cargo clean --quiet --locked "${packages[@]}" &&
    RUSTDOCFLAGS=$flags cargo doc --quiet --locked --lib --no-deps "${packages[@]}" \
      --features="$features" &&
    rm -rf "$1" &&
    mv "$CARGO_TARGET_DIR/doc" "$1"
)

# Prints a folder with the API of the last release. The format depends on the compiler.
released_api() {
  local checkout=$semver_folder/checkout folder
  folder=$semver_folder/$last_release-$(rustc --version | tr --complement --delete '[:alnum:].')
  if [[ ! -d $folder ]]; then
    git cat-file -e "$last_release^{commit}" ||
      die "this clone lacks the last release, $last_release; run \`git fetch --unshallow\`"
    rm -rf "$checkout"
    mkdir -p "$checkout"
    git archive "$last_release" | tar --extract --directory="$checkout" || return
    (cd "$checkout" && describe_api "$folder") || return
  fi
  echo "$folder"
}

# Turns the checker's report on PACKAGE into a line for each break, without its place in the source.
list_breaks() {
  awk -v package="$1" '
    /^--- / { lint = $2 == "failure" ? $3 : "" }
    !/^  / { is_listing = lint != "" && $0 == "Failed in:"; next }
    is_listing {
      gsub(/,? (previously )?(in|at)( file)? [^ ]+\.rs:[0-9]+/, "")
      print package, lint, substr($0, 3)
    }'
}

check_semver() {
  local checker released current=$semver_folder/current name report breaks status=0
  checker=$(fetch_semver_checks) && released=$(released_api) && describe_api "$current" || return
  for name in "${released_packages[@]}"; do
    # Left to read the versions, the checker would allow every break from 0.1 to 0.2.
    report=$("$checker" semver-checks --color=never --release-type=minor \
      --baseline-rustdoc="$released/${name//-/_}.json" \
      --current-rustdoc="$current/${name//-/_}.json" 2>&1) && continue
    breaks=$(list_breaks "$name" <<<"$report")
    # With no break listed, the checker itself has failed.
    if [[ -n $breaks ]]; then
      breaks=$(grep --invert-match --line-regexp --fixed-strings --file="$allowed_breaks" <<<"$breaks")
      (($? == 1)) && continue
      report+=$'\n\n'"If these breaks are meant, add their lines to $allowed_breaks:"$'\n'$breaks
    fi
    echo "$report" >&2
    status=1
  done
  return "$status"
}
