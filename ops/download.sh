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
