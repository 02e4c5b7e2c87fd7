#!/bin/sh
# assemble.sh FOLDER REGISTRY URL: completes a release around the archives in FOLDER. The chart and
# install.yaml name the images in REGISTRY, and install.sh downloads from URL. Needs helm.
set -eu
release=$(cd "$1" && pwd) registry=$2 url=$3
cd "$(dirname "$0")/.."

chart=$(mktemp -d)
trap 'rm -r "$chart"' EXIT
cp -R charts/procx/. "$chart"
sed -E "s#^(  repository: )(.*/)?(procx(-operator)?)\$#\1$registry/\3#" charts/procx/values.yaml >"$chart/values.yaml"
helm package "$chart" --destination "$release"

sed -E "s#[a-z0-9.:/-]*\b(procx(-operator)?:[0-9]+\.[0-9]+\.[0-9]+)#$registry/\1#" deploy/install.yaml >"$release/install.yaml"
sed "s#{RELEASE_URL:-}#{RELEASE_URL:-$url}#" packaging/install.sh >"$release/install.sh"

cd "$release"
rm -f SHA256SUMS
sums=$(sha256sum -- *)
echo "$sums" >SHA256SUMS
