# shellcheck shell=bash
# Sourced by the scripts that install programs.

# This machine's architecture, as releases name it.
release_arch() {
  case $(uname -m) in
    x86_64) echo amd64 ;;
    aarch64) echo arm64 ;;
    *) echo "There is no release for $(uname -m)." >&2; return 1 ;;
  esac
}

# download_checked URL_FOLDER FILE SUMS_FILE INTO: fails unless FILE has the checksum that SUMS_FILE gives for it.
download_checked() {
  local url=$1 file=$2 sums=$3 into=$4 name expected actual
  for name in "$file" "$sums"; do
    curl --fail --silent --show-error --location --connect-timeout 20 --output "$into/$name" "$url/$name" || return 1
  done
  expected=$(awk -v file="$file" '$2 == file || $2 == "*" file { print $1 }' "$into/$sums")
  actual=$(sha256sum "$into/$file" | cut -d ' ' -f 1)
  if [ "$expected" != "$actual" ]; then
    echo "$file does not have its published checksum: expected ${expected:-none}, got $actual." >&2
    return 1
  fi
}

# unpack_debian PACKAGE SUITE INTO: installs nothing. It uses a private sources list and state, so it needs no root and
# leaves the system's apt alone.
unpack_debian() {
  local package=$1 suite=$2 into=$3 keyring=/usr/share/keyrings/debian-archive-keyring.gpg mirror
  command -v apt-get >/dev/null && [ -f "$keyring" ] || return 1
  mirror=$(cat /etc/apt/sources.list.d/debian.sources /etc/apt/sources.list 2>/dev/null |
    grep -v '^ *#' | grep -Eo 'https?://[^ ]+/debian/?( |$)' | head -n 1)
  [ -n "$mirror" ] || return 1
  mkdir -p "$into"/{lists/partial,cache,none}
  echo "deb [signed-by=$keyring target=Packages] $mirror $suite main" >"$into/sources.list"
  local apt=(apt-get -qq -o "APT::Sandbox::User=$(id -un)" -o "Dir::Etc::SourceList=$into/sources.list"
    -o "Dir::Etc::SourceParts=$into/none" -o "Dir::State::Lists=$into/lists" -o "Dir::Cache=$into/cache")
  (cd "$into" && "${apt[@]}" update && "${apt[@]}" download "$package/$suite" && dpkg-deb --extract "$package"_*.deb .)
}
