# shellcheck shell=bash
# Set-up shared by ./eaves and the scripts beside this file. Source it. All messages go to standard error.

root=$(cd -- "$(dirname -- "${BASH_SOURCE[0]}")/.." >/dev/null && pwd -P)
cache=${XDG_CACHE_HOME:-${HOME:-$root}/.cache}/eaves

# A need is a Debian package, or PROGRAM:PACKAGE when any PROGRAM on the PATH will do.
build_tools=(c++:g++ cmake:cmake ninja:ninja-build pkg-config:pkg-config)
build_needs=("${build_tools[@]}" ca-certificates
  libfmt-dev libsimdjson-dev nlohmann-json3-dev libcli11-dev libisal-dev libhwy-dev libhwloc-dev libprotozero-dev
  libutf8proc-dev libsqlite3-dev)
# shellcheck disable=SC2034
sanitizer_needs=(clang++-19:clang-19 libclang-rt-19-dev llvm-symbolizer-19:llvm-19)

say() { printf 'eaves: %s\n' "$*" >&2; }

die() {
  say "$@"
  exit 1
}

# Prints the comment at the top of the running script, and exits: with 0 if $1 asks for help, else with 2.
usage() {
  sed -n '2,/^[^#]/s/^# \?//p' "$0" >&2
  [[ $1 == -h || $1 == --help ]] && exit 0
  exit 2
}

# Prints the packages for the needs that are not met. Without dpkg only programs are checked; CMake reports libraries.
missing_packages() {
  local need
  for need; do
    if [[ $need == *:* ]]; then
      command -v "${need%%:*}" >/dev/null || echo "${need#*:}"
    elif command -v dpkg-query >/dev/null; then
      [[ $(dpkg-query -W -f '<${db:Status-Status}>' "$need" 2>/dev/null) == *'<installed>'* ]] || echo "$need"
    fi
  done
}

# Installs the missing packages that this release has. Prints apt's output only when it fails.
apt_install() (
  local apt=(env DEBIAN_FRONTEND=noninteractive apt-get -q -o DPkg::Lock::Timeout=300) wanted offered=() package log
  command -v apt-get >/dev/null || return 1
  if ((EUID != 0)); then
    command -v sudo >/dev/null || return 1
    apt=(sudo "${apt[@]}")
  fi
  mkdir -p "$root/build" && exec 8>"$root/build/.apt-lock" && flock 8
  mapfile -t wanted < <(missing_packages "$@")
  ((${#wanted[@]})) || return 0
  say "installing ${wanted[*]}"
  # One broken third-party source fails the update, and the packages may be there all the same.
  log=$("${apt[@]}" update 2>&1 </dev/null) || printf '%s\n' "$log" >&2
  for package in "${wanted[@]}"; do
    if [[ $(LC_ALL=C apt-cache policy "$package") == *'Candidate: '[0-9]* ]]; then offered+=("$package"); fi
  done
  ((${#offered[@]})) || return 1
  log=$("${apt[@]}" install -y --no-install-recommends "${offered[@]}" 2>&1 </dev/null) && return
  printf '%s\n' "$log" >&2
  return 1
)

# Meets the needs, or fails after naming the packages that are still missing.
install_missing() {
  local missing
  [[ $(missing_packages "$@") ]] || return 0
  apt_install "$@" || true
  mapfile -t missing < <(missing_packages "$@")
  ((${#missing[@]})) || return 0
  say "could not install what is missing. On Debian or Ubuntu, run as root: apt-get install ${missing[*]}"
  return 1
}

require() { install_missing "$@" || exit 1; }

# A missing library is not the end, because CMake may find it elsewhere or download it.
require_build_tools() {
  install_missing "${build_needs[@]}" && return
  [[ -z $(missing_packages "${build_tools[@]}") ]] || exit 1
  say "trying without them"
}

require_test_tools() {
  require_build_tools
  install_missing libgtest-dev libgmock-dev ccache:ccache || say "trying without them"
}

# Waits for other builds in this checkout. The lock lasts until the calling subshell ends.
lock_build() {
  mkdir -p "$root/build" && exec 9>"$root/build/.lock" || exit 1
  flock --timeout 2 9 || { say "waiting for another build" && flock 9; }
}

build_folder() {
  case $1 in
    release | dev) echo "$root/build" ;;
    *) echo "$root/build/$1" ;;
  esac
}

# False too if the checkout has been moved or copied since, because the build would still read the old sources.
is_configured() {
  local folder
  folder=$(build_folder "$1")
  [[ -f $folder/build.ninja ]] && grep -sqxF "CMAKE_HOME_DIRECTORY:INTERNAL=$root" "$folder/CMakeCache.txt"
}

# Configures a preset, printing CMake's output only when it fails.
configure() (
  lock_build
  is_configured "$1" || rm -f "$(build_folder "$1")/CMakeCache.txt"
  cd "$root" || exit
  log=$(cmake --preset "$1" 2>&1 </dev/null 9>&-) && return
  printf '%s\n' "$log" >&2
  die "CMake could not configure the build"
)

# Condenses Ninja's output: nothing if there is no work, else a notice, a counter on a terminal, and any diagnostics.
show_progress() {
  local line erase='' announced=false
  if [[ -t 2 ]]; then erase=$'\r\e[K'; fi
  while IFS= read -r line; do
    case $line in
      *'Re-checking globbed directories...' | 'ninja: no work to do.' | '-- '*) ;;
      '['[0-9]*/*'] '*)
        $announced || say "building $1"
        announced=true
        if [[ $erase ]]; then printf '%s%s' "$erase" "${line%% *}"; fi
        ;;
      *) printf '%s%s\n' "$erase" "$line" ;;
    esac
  done >&2
  if $announced; then printf '%s' "$erase" >&2; fi
}

# Builds the configured preset $1; $2 says what that is.
build() (
  lock_build
  cd "$root" || exit
  set -o pipefail
  NINJA_STATUS='[%f/%t] ' cmake --build --preset "$1" 2>&1 </dev/null 9>&- | show_progress "$2"
)

# Whether the environment $1 holds everything in the requirements file $2.
satisfies() { "$1/bin/python" -m pip install -q --dry-run --no-index --disable-pip-version-check -r "$2" &>/dev/null; }

# Makes the virtual environment $1 satisfy the requirements file $2. An environment that does so is left untouched.
require_environment() (
  local environment=$1 requirements=$2
  mkdir -p "$cache"
  exec 9>"$cache/environments.lock"
  flock 9
  satisfies "$environment" "$requirements" && return
  if [[ ! -x $environment/bin/python || ! -x $environment/bin/pip ]]; then
    python3 -c 'import ensurepip' 2>/dev/null || require python3-venv python3-dev
    python3 -m venv "$environment" >&2 || die "could not make $environment"
    # Checking an environment takes `pip install --dry-run`.
    "$environment/bin/python" -m pip install -q --disable-pip-version-check 'pip>=22.2' >&2
  fi
  say "installing $(sed -E '/^(#|$)/d; s/[<>=~].*//' "$requirements" | xargs) into $environment"
  "$environment/bin/python" -m pip install -q --disable-pip-version-check -r "$requirements" >&2 </dev/null ||
    die "could not install $requirements"
)

# PyTorch takes several GB, so unless .venv is already there it becomes a link to one that all checkouts share.
require_venv() {
  local environment=$root/.venv
  if [[ ! -e $environment ]]; then
    environment=$cache/venv
    ln -sfn "$environment" "$root/.venv"
  fi
  require_environment "$environment" "$root/scripts/requirements.txt" || exit 1
}

# Only the parsers of torchtitan and Megatron-LM are tested, so they come without their dependencies and GPU code.
require_trainers() {
  local folder=$cache/trainers requirements=$root/scripts/trainer_requirements.txt
  cmp -s "$requirements" "$folder/requirements.txt" && return
  rm -rf "$folder"
  "$root/.venv/bin/python" -m pip install -q --disable-pip-version-check --no-deps --ignore-requires-python \
    --only-binary :all: --python-version 3.12 --target "$folder" -r "$requirements" >&2 </dev/null ||
    die "could not install $requirements"
  cp "$requirements" "$folder/requirements.txt"
}

# Runs the command after the name $1. A failure is reported by finish_checks, so that one run shows them all.
failed_checks=
check() {
  local start=$SECONDS
  echo "== $1"
  "${@:2}" || failed_checks+="${failed_checks:+, }$1"
  if ((SECONDS - start >= 10)); then echo "== $1 took $((SECONDS - start)) s"; fi
}

finish_checks() {
  [[ -z $failed_checks ]] || die "failed: $failed_checks"
  echo "$1"
}
