#!/usr/bin/env bash
# Builds the three images into FOLDER for test_images.py, on bases that are made here, with no Docker.
# Tests stay on loopback, so all that needs a package registry is in this script.
set -euo pipefail
cd "$(dirname "$0")/../.."

for python in 3.8 3.10 3.12; do
    .venv/bin/uv pip compile --quiet --no-cache --python .venv/bin/python --python-version "$python" \
        --python-platform aarch64-manylinux_2_31 --only-binary :all: deploy/images/agent-{requirements,extras}.txt >/dev/null
    echo "the agent's dependencies have aarch64 wheels for Python $python"
done

if [ "$(id -u)" != 0 ] || [ "$(type -P buildah debootstrap micromamba | wc -l)" != 3 ]; then
    echo "skipped: building the images needs root, buildah, debootstrap and micromamba"
    exit
fi
mkdir -p "$1"
folder=$(realpath "$1")
buildah() { command buildah --root "$folder/root" --runroot "$folder/run" --storage-driver "$driver" "$@"; }
driver=overlay
buildah info >/dev/null 2>&1 || { rm -rf "$folder/root" && driver=vfs; }
echo "$driver" >"$folder/driver"

if ! buildah inspect --type image stand-in >/dev/null 2>&1; then
    base=$(buildah from scratch)
    root=$(buildah mount "$base")
    debootstrap --variant=minbase --include=python3-pip,libseccomp2 bookworm "$root" >/dev/null
    # pip reaches its packages there as it does here.
    for file in /etc/ssl/certs/ca-certificates.crt /etc/pip.conf; do
        if [ -e "$file" ]; then cp "$file" "$root$file"; fi
    done
    for name in "${!PIP_@}"; do buildah config --env "$name=${!name}" "$base"; done
    buildah config --env PATH=/usr/sbin:/usr/bin "$base"
    buildah commit --quiet --disable-compression --rm "$base" base

    # As JetPack 5 has them.
    base=$(buildah from --pull-never base)
    micromamba create --yes --quiet --channel conda-forge --prefix "$(buildah mount "$base")/opt/conda" \
        --relocate-prefix /opt/conda python=3.8 pytorch-cpu=2.1 numpy=1.24 pip
    buildah config --env PATH=/opt/conda/bin:/usr/sbin:/usr/bin "$base"
    buildah commit --quiet --disable-compression --rm "$base" stand-in
fi

options=(--isolation chroot --format docker --pull-never --quiet)
if [ -d "${PIP_FIND_LINKS:-}" ]; then options+=(--volume "$PIP_FIND_LINKS:$PIP_FIND_LINKS:ro"); fi
torch=TORCH=$(grep '^torch==' constraints.txt)
build() { buildah build "${options[@]}" --file "deploy/images/$1.Dockerfile" --tag "$1" "${@:2}" .; }
build coordinator --build-arg BASE=base --build-arg "$torch" &
coordinator=$!
build agent --build-arg BASE=base --build-arg "$torch" --build-arg ACCELERATOR=cpu
build jetson --build-arg BASE=stand-in
wait "$coordinator"
buildah rmi --prune >/dev/null
