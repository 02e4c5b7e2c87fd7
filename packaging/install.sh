#!/bin/sh
# Installs the procx worker from a release, once its checksum matches.
#   INSTALL_DIR  where it goes: by default /usr/local/bin if that is writable, or else ~/.local/bin
#   RELEASE_URL  the folder that holds the release's files: by default the one this script came from
set -eu

release_url=${RELEASE_URL:-}

fail() {
  echo "install.sh: $*" >&2
  exit 1
}

download() {
  curl --fail --silent --show-error --location --output "$work/$1" "$release_url/$1" ||
    fail "cannot download $release_url/$1"
}

sha256() {
  if command -v sha256sum >/dev/null; then sha256sum; else shasum -a 256; fi | cut -d ' ' -f 1
}

# Nothing runs before the last line, so a download cut short does nothing.
main() {
  [ -n "$release_url" ] || fail "set RELEASE_URL, or use the install.sh that is attached to a release"
  case $(uname -s) in
    Linux) os=linux ;;
    Darwin) os=darwin ;;
    *) fail "there is no release for $(uname -s)" ;;
  esac
  case $(uname -m) in
    x86_64) arch=amd64 ;;
    aarch64 | arm64) arch=arm64 ;;
    *) fail "there is no release for $(uname -m)" ;;
  esac
  if [ -n "${INSTALL_DIR:-}" ]; then
    folder=$INSTALL_DIR
  elif [ -w /usr/local/bin ]; then
    folder=/usr/local/bin
  else
    folder=$HOME/.local/bin
  fi

  work=$(mktemp -d)
  trap 'rm -rf "$work"' EXIT
  archive=procx-$os-$arch.tar.gz
  download SHA256SUMS
  download "$archive"
  grep -qFx "$(sha256 <"$work/$archive")  $archive" "$work/SHA256SUMS" ||
    fail "the checksum of $archive is not the one in SHA256SUMS; nothing was installed"
  tar -xzf "$work/$archive" -C "$work" procx

  mkdir -p "$folder" || fail "cannot create $folder: set INSTALL_DIR"
  # A rename replaces the file whole, even while workers run it.
  install -m 755 "$work/procx" "$folder/.procx.new" || fail "cannot write to $folder: set INSTALL_DIR"
  mv -f "$folder/.procx.new" "$folder/procx"
  echo "installed $folder/procx"
  case :$PATH: in
    *:"$folder":*) ;;
    *) echo "add $folder to your PATH" ;;
  esac
}

main
