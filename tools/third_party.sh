#!/usr/bin/env bash
# Gathers the system's libraries for a compiler that builds for another system: see cmake/third_party.
#
#   tools/third_party.sh headers FOLDER   links their headers, and no others, into FOLDER/include
#   tools/third_party.sh sources FOLDER   unpacks the source of each as FOLDER/NAME
set -euo pipefail
here=$(realpath "$(dirname "$0")")
mkdir -p "$2"
cd "$2"

# Each library that is more than headers, with a header by which to find its package.
declare -rA HEADERS=(
  [jpeg]=jpeglib.h [minizip]=minizip/unzip.h [png]=png.h [protobuf]=google/protobuf/message_lite.h
  [utf8proc]=utf8proc.h [webp]=webp/decode.h [yaml-cpp]=yaml-cpp/yaml.h [z]=zlib.h
)

package_of() { dpkg-query --search "/usr/include/$1" | cut -d: -f1; }

link_headers() {
  mkdir -p include
  # GoogleTest is built from its source, and Python's headers are the other system's own.
  dpkg-query --listfiles $("$here/setup.sh" packages | grep -vE 'gtest|gmock|python') "$(package_of jpeglib.h)" |
    grep -E '^/usr/include/([a-z0-9_]+-linux-gnu/)?[^/]+$' | grep -vE -- '-linux-gnu$' | sort -u |
    xargs ln -sf --target-directory=include
}

unpack_sources() {
  # The lists of sources are kept here, so that the system's own stay as they are.
  local apt=(apt-get -qq -o Dir::Etc::sourcelist="$PWD/apt/sources.list" -o Dir::Etc::sourceparts=/dev/null
    -o Dir::State::lists="$PWD/apt/lists" -o Dir::Cache="$PWD/apt" -o APT::Sandbox::User="$(id -un)")
  local name release updated=
  for name in "${!HEADERS[@]}"; do
    release=$(dpkg-query --show --showformat='${source:Package}=${source:Version}' "$(package_of "${HEADERS[$name]}")")
    [[ -d $name && $(cat "$name.release" 2>/dev/null) == "$release" ]] && continue
    if [[ ! $updated ]]; then
      mkdir -p apt/lists/partial
      apt-get indextargets --format 'deb-src $(REPO_URI) $(RELEASE) $(COMPONENT)' 'Created-By: Packages' \
        "Origin: $(. /etc/os-release && echo "${NAME%% *}")" | sort -k3 -u >apt/sources.list
      "${apt[@]}" update
      updated=yes
    fi
    echo "Fetching with apt: the source of ${release%=*}"
    rm -rf "$name" download
    mkdir download
    # The newest has the latest fixes, but a mirror may lack it.
    (cd download && { "${apt[@]}" source --only-source "${release%=*}" || "${apt[@]}" source --only-source "$release"; } >/dev/null)
    mv download/*/ "$name"
    rm -rf download
    echo "$release" >"$name.release"
  done
}

case $1 in
  headers) link_headers ;;
  sources) unpack_sources ;;
  *) echo "third_party: the first word is headers or sources, not $1" >&2 && exit 2 ;;
esac
