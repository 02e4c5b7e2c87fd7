#!/bin/sh
# archive.sh PROGRAM OS ARCH FOLDER: packs one binary under the name that install.sh asks for.
set -eu
name=$(basename "$1")
root=$(cd "$(dirname "$0")/.." && pwd)
mkdir -p "$4"
tar -czf "$4/$name-$2-$3.tar.gz" -C "$(dirname "$1")" "$name" -C "$root" LICENSE
