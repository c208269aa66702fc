#!/usr/bin/env bash
# Installs what is missing, says so first, and is silent when nothing is.
#
#   tools/setup.sh system      Debian or Ubuntu packages, through apt (and sudo, unless run as root)
#   tools/setup.sh clang       the compiler and the libraries for fuzzing, likewise
#   tools/setup.sh programs    FFmpeg and Chromium, for the tests of video and of pages, likewise
#   tools/setup.sh GROUP...    the Python packages of tools/requirements/GROUP.txt, into .venv
#   tools/setup.sh frameworks  that group, with PyTorch, into .venv/frameworks
#   tools/setup.sh headers     ONNX Runtime's, from conda-forge's package, into .venv/include
#   tools/setup.sh triton      Triton's server and client, for the tests, into .venv/triton
#   tools/setup.sh nvrtc       the oldest and the newest NVRTC that the tests try, into .venv/nvrtc
#   tools/setup.sh windows     MinGW-w64 and Wine, through apt
#   tools/setup.sh mingw       the first alone, whose headers the lint needs
#   tools/setup.sh arm         QEMU and dpkg's tools for sources, likewise
#   tools/setup.sh compiler    prints the C++ compiler to use
#   tools/setup.sh packages    prints the system's libraries that the build takes
set -euo pipefail
cd "$(dirname "$0")/.."

readonly MINIMUM_GCC=12
readonly PACKAGES=(
  libprotobuf-dev protobuf-compiler libcli11-dev libfmt-dev nlohmann-json3-dev libxxhash-dev libflatbuffers-dev
  flatbuffers-compiler libeigen3-dev libjpeg-dev libpng-dev libwebp-dev zlib1g-dev libgtest-dev libgmock-dev
  libstb-dev fonts-dejavu-core libminizip-dev libyaml-cpp-dev libutfcpp-dev libutf8proc-dev python3-dev
)

fail() {
  echo "setup: $*" >&2
  exit 1
}

has_program() { command -v "$1" >/dev/null; }

has_package() { [[ $(dpkg-query --show --showformat='${db:Status-Status}' "$1" 2>/dev/null) == installed* ]]; }

new_enough() { has_program "$1" && (($("$1" -dumpversion | cut -d. -f1) >= MINIMUM_GCC)); }

# Ubuntu 22.04's g++ is 11, with 12 as a package of its own.
compiler() {
  if [[ -n ${CXX:-} ]]; then
    echo "$CXX"
  elif new_enough g++; then
    echo g++
  else
    echo "g++-$MINIMUM_GCC"
  fi
}

apt_install() {
  local as_root=(env DEBIAN_FRONTEND=noninteractive)
  if ((EUID != 0)); then
    has_program sudo || fail "packages are missing and so is sudo. As root, run: apt-get install $*"
    as_root=(sudo "${as_root[@]}")
  fi
  echo "Installing with apt: $*"
  # One unreachable third-party source fails the update, yet leaves the lists that we need.
  "${as_root[@]}" apt-get update -qq || true
  "${as_root[@]}" apt-get install -y -qq --no-install-recommends -o DPkg::Lock::Timeout=300 "$@"
}

install_system() {
  if ! has_program apt-get; then
    echo "This is not Debian or Ubuntu. Tenon needs g++ $MINIMUM_GCC, CMake, Ninja and the likes of: ${PACKAGES[*]}"
    return
  fi
  local missing=() package
  [[ -n ${CXX:-} ]] || has_program g++ || missing+=(g++)
  has_program cmake || missing+=(cmake)
  has_program ninja || missing+=(ninja-build)
  python3 -c 'import ensurepip, venv' 2>/dev/null || missing+=(python3-venv ca-certificates)
  for package in "${PACKAGES[@]}"; do
    has_package "$package" || missing+=("$package")
  done
  ((${#missing[@]} == 0)) || apt_install "${missing[@]}"
  [[ -n ${CXX:-} ]] || has_program "$(compiler)" || apt_install "g++-$MINIMUM_GCC"
}

install_clang() {
  has_program apt-get || return 0
  has_package clang-19 && has_package libclang-rt-19-dev || apt_install clang-19 libclang-rt-19-dev
}

install_programs() {
  local missing=() package
  has_program ffmpeg || missing+=(ffmpeg)
  # The stand-in for NVIDIA's video decoder is made of these.
  for package in libavcodec-dev libffmpeg-nvenc-dev; do
    has_package "$package" || missing+=("$package")
  done
  has_program chromium || has_program google-chrome || missing+=(chromium)
  ((${#missing[@]} == 0)) || apt_install "${missing[@]}"
}

install_packages() {
  local missing=() package
  for package in "$@"; do
    has_package "$package" || missing+=("$package")
  done
  ((${#missing[@]} == 0)) || apt_install "${missing[@]}"
}

# One environment cannot hold two releases of a wheel.
install_nvrtc() {
  local folder=.venv/nvrtc/$1
  [[ $(cat "$folder/installed.txt" 2>/dev/null) == "$2" ]] && return
  echo "Installing into $folder with pip: $2"
  rm -rf "$folder"
  .venv/bin/python -m pip install --quiet --disable-pip-version-check --no-deps --target "$folder" "$2"
  echo "$2" >"$folder/installed.txt"
}

# A file of requirements, then those that it includes.
requirements_of() {
  local included
  cat "tools/requirements/$1"
  for included in $(sed -n 's/^-r //p' "tools/requirements/$1"); do requirements_of "$included"; done
}

install_python() {
  local requirements=tools/requirements/$1.txt venv=$2 installed=$2/installed-$1.txt
  [[ -f $requirements ]] || fail "there is no $requirements"
  # pip comes last into a new environment, so one that was interrupted is made again.
  if [[ ! -x $venv/bin/pip ]]; then
    python3 -c 'import sys; sys.exit(sys.version_info < (3, 10))' ||
      fail "python3 is $(python3 --version 2>&1); put Python 3.10 or newer first on PATH"
    python3 -m venv "$venv"
  fi
  cmp -s <(requirements_of "$1.txt") "$installed" && return
  echo "Installing into $venv with pip: $(grep -oE '^[A-Za-z][A-Za-z0-9_-]*' "$requirements" | uniq | xargs)"
  # Little of the larger packages is ever imported, so compiling them all would be most of the time.
  "$venv/bin/python" -m pip install --no-compile --quiet --disable-pip-version-check --requirement "$requirements"
  requirements_of "$1.txt" >"$installed"
}

# Only the provider for ONNX Runtime needs them, so the build goes on if they cannot be had.
install_headers() {
  local folder=.venv/include/onnxruntime
  [[ ! -d $folder ]] || return 0
  install_python headers .venv
  echo "Installing into $folder from conda-forge: ONNX Runtime's headers"
  timeout 300 .venv/bin/python tools/onnxruntime_headers.py "$folder" ||
    echo "setup: ONNX Runtime's headers could not be fetched" >&2
}

# Apart and without their dependencies, since they ask for older versions of NumPy and ml_dtypes than they need.
install_triton() {
  local requirements=tools/requirements/triton.txt folder=.venv/triton
  cmp -s "$requirements" "$folder/installed.txt" && return
  echo "Installing into $folder with pip: nvidia-pytriton tritonclient"
  .venv/bin/python -m pip install --no-compile --quiet --disable-pip-version-check --no-deps --upgrade \
    --target "$folder" --requirement "$requirements"
  cp "$requirements" "$folder/installed.txt"
}

for step in "$@"; do
  case $step in
    compiler) compiler ;;
    packages) printf '%s\n' "${PACKAGES[@]}" ;;
    clang) install_clang ;;
    system) install_system ;;
    programs) install_programs ;;
    headers) install_headers ;;
    triton) install_triton ;;
    windows) install_packages g++-mingw-w64-x86-64-posix wine wine64 ;;
    mingw) install_packages g++-mingw-w64-x86-64-posix ;;
    arm) install_packages dpkg-dev qemu-user ;;
    nvrtc)
      # The oldest has no wheel for Arm.
      [[ $(uname -m) != x86_64 ]] || install_nvrtc oldest nvidia-cuda-nvrtc-cu12==12.1.105
      install_nvrtc newest nvidia-cuda-nvrtc==13.5.79
      ;;
    frameworks) install_python frameworks .venv/frameworks ;;
    *) install_python "$step" .venv ;;
  esac
done
