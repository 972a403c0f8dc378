# shellcheck shell=bash
# shellcheck disable=SC2154 # ./dev sets root and published_packages.
# `./dev package`: packs the published crates, and uses them from outside the checkout.
#
# A step that fails ends the command, since later steps need its products.

readonly package_folder=$root/target/packaging

# Cargo takes a packed crate's contents to be fixed by its version, both where it unpacks it and
# where it builds it. So these checks have their own Cargo home and target folder, which keep
# only other people's crates from one run to the next.
use_fresh_caches() {
  local usual_home=${CARGO_HOME:-$HOME/.cargo} name
  export CARGO_HOME=$package_folder/home CARGO_TARGET_DIR=$package_folder/target
  export CARGO_BUILD_BUILD_DIR=$CARGO_TARGET_DIR CARGO_INCREMENTAL=0 CARGO_PROFILE_DEV_DEBUG=false
  mkdir -p "$CARGO_HOME"
  for name in config config.toml; do
    rm -f "$CARGO_HOME/$name"
    if [[ -f $usual_home/$name ]]; then ln -s "$usual_home/$name" "$CARGO_HOME"; fi
  done
  rm -rf "$CARGO_HOME"/{git,registry/*/-*} "$CARGO_HOME"/registry/{cache,src}/*/gpu-sync-*
  rm -rf "$CARGO_TARGET_DIR"/{package,doc}
  rm -rf "$CARGO_TARGET_DIR"/debug/{.fingerprint,build,deps}/{,lib}{gpu?sync,readme?example}*
}

# Unpacks the .crate files as the members of a new workspace in FOLDER.
unpack_crates() {
  local folder=$1 crate name file
  mkdir "$folder"
  for crate in "$CARGO_TARGET_DIR"/package/*.crate; do
    name=${crate##*/}
    name=${name%%-[0-9]*}
    mkdir "$folder/$name"
    tar --extract --file="$crate" --directory="$folder/$name" --strip-components=1
  done
  for name in "${published_packages[@]}"; do
    [[ -s $folder/$name/README.md ]] || die "the package $name has no README.md"
    for file in LICENSE-APACHE LICENSE-MIT; do
      if [[ -L $folder/$name/$file ]] || ! cmp --quiet "$file" "$folder/$name/$file"; then
        die "the package $name has no copy of $file"
      fi
    done
  done
  diff --recursive gpu-sync/include "$folder/gpu-sync/include" ||
    die "the package gpu-sync lacks some of the device headers"
  printf '[workspace]\nresolver = "3"\nmembers = ["gpu-sync*"]\n' >"$folder/Cargo.toml"
  patch_table "$folder" "${published_packages[@]}" >>"$folder/Cargo.toml"
  cp Cargo.lock "$folder"
}

# Prints a table that points Cargo at unpacked crates: patch_table FOLDER NAMES...
patch_table() {
  local name
  printf '\n[patch.crates-io]\n'
  for name in "${@:2}"; do printf '%s.path = "%s"\n' "$name" "$1/$name"; done
}

# Commits the working tree, as it is, to a new repository in FOLDER.
snapshot() (
  mkdir "$1"
  sources | tar --create --null --files-from=- | tar --extract --directory="$1"
  cd "$1" || exit
  # A git hook sets these, and they would point git at the real repository.
  # shellcheck disable=SC2046 # It prints one name a line.
  unset $(git rev-parse --local-env-vars)
  export GIT_CONFIG_GLOBAL=/dev/null GIT_CONFIG_NOSYSTEM=1
  git init --quiet
  git add --all --force
  git -c user.name=dev -c user.email= commit --quiet --message=Snapshot
)

# Writes the README's example into FOLDER, and goes there.
enter_example() {
  python3 "$root/scripts/readme_example.py" "$root/README.md" "$1"
  # Other people's crates stay at the tested versions, so that their releases cannot fail this.
  cp "$root/Cargo.lock" "$1"
  cd "$1" || exit
}

# Builds the example in the current folder, whose gpu-sync crates must all come from SOURCE.
build_example() {
  local crates strays cubins architecture
  crates=$(cargo tree --quiet --prefix=none --color=never)
  strays=$(awk -v source="($1" '/^gpu-sync/ && !index($0, source)' <<<"$crates")
  [[ -z $strays ]] || die "these do not come from $1: $strays"
  example=$(built program build)
  # With the simulator in the build, the example would also run without a fatbin.
  cubins=$(cuobjdump --list-elf "$example")
  for architecture in sm_75 sm_80 sm_86 sm_90; do
    [[ $cubins == *".$architecture."* ]] || die "the example has no code for $architecture"
  done
}

run_example() { timeout --foreground --verbose --kill-after=10 60 "$example"; }

expect_answer() {
  local output
  output=$(run_example)
  [[ $output == '[0.6, 0.8]' ]] || die "the example printed \`$output\`, not \`[0.6, 0.8]\`"
  say "it printed $output"
}

expect_no_gpu() {
  local output status=0
  output=$(CUDA_VISIBLE_DEVICES='' run_example 2>&1) || status=$?
  [[ $status == 1 && $output == "Error: no usable GPU"* ]] ||
    die "with no GPU, the example ended with status $status and printed: $output"
  say "with no GPU it printed ${output%%$'\n'*}"
}

# A wrong NVCC hides any toolkit that is installed.
document_without_toolkit() {
  DOCS_RS=1 NVCC=/nonexistent RUSTDOCFLAGS="${RUSTDOCFLAGS:-} -D warnings" \
    cargo doc --no-deps "$@"
}

dev_package() {
  local example features
  use_toolkit
  use_cuobjdump
  use_fresh_caches
  # The example is to get what a new user gets.
  unset GPU_SYNC_ARCHITECTURES DOCS_RS
  outside=$(realpath "$(mktemp --directory)")
  trap 'rm -rf "$outside"' EXIT

  say "packing and verifying ${published_packages[*]}"
  cargo package --locked --allow-dirty "${published_packages[@]/#/--package=}"
  unpack_crates "$outside/crates"
  snapshot "$outside/repository"

  say "the packages' documentation, with no toolkit"
  cd "$outside/crates" || exit
  features=$(cargo metadata --no-deps --format-version=1 | python3 "$root/scripts/docs_features.py")
  document_without_toolkit --workspace --features="$features"

  say "the README's example, from the packages"
  enter_example "$outside/from-packages"
  patch_table "$outside/crates" "${published_packages[@]}" >>Cargo.toml
  build_example "$outside/crates/"
  expect_answer

  say "the README's example, from git"
  enter_example "$outside/from-git"
  sed -Ei "s|^(gpu-sync[a-z-]*) = \"[^\"]*\"|\1.git = \"file://$outside/repository\"|" Cargo.toml
  build_example "file://$outside/repository#"
  expect_answer

  say "the README's example, without the simulator"
  enter_example "$outside/gpu-only"
  patch_table "$outside/crates" gpu-sync-sys gpu-sync-ptx gpu-sync-build gpu-sync >>Cargo.toml
  sed -i '/^gpu-sync-sim /d' Cargo.toml
  sed -i 's/gpu_sync_sim::open()/gpu_sync::Gpu::open(0)/' src/main.rs
  build_example "$outside/crates/"
  expect_no_gpu
  if has_gpu; then expect_answer; fi

  say "its documentation, with no toolkit"
  document_without_toolkit
  say "the packages are in $CARGO_TARGET_DIR/package"
}
