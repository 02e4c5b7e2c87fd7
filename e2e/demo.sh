#!/bin/sh
# demo.sh FOLDER: runs the procx in FOLDER against an embedded queue in a temporary file.
set -eu
PATH=$(cd "$1" && pwd):$PATH
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

show() {
  printf '\n$ %s\n' "$*"
  "$@"
}

cat >resize <<'PROGRAM'
#!/bin/sh
sleep 0.5
case $PROCX_PAYLOAD:$PROCX_ATTEMPT in
  flaky.png:1) echo "flaky.png: the disk is busy" >&2; exit 1 ;;
  corrupt.png:*) echo "corrupt.png: not an image" >&2; exit 1 ;;
esac
echo "resized $PROCX_PAYLOAD on attempt $PROCX_ATTEMPT"
PROGRAM
chmod +x resize
show cat resize

show export PROCX_DRIVER=sqlite PROCX_SQLITE_PATH=jobs.db PROCX_SQLITE_QUEUE=images
show procx send ant.png bee.png flaky.png cat.png corrupt.png dog.png eel.png fox.png
show procx stat
# A drain that leaves a dead letter exits 1.
show procx -drain -keep-going -concurrency 4 ./resize || [ $? -eq 1 ]
show procx dead list
show procx stat
