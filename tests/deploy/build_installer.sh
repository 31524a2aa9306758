#!/usr/bin/env bash
# Makes in FOLDER what test_installer.py needs: a Debian with no Python, and stand-ins for all that an
# installer downloads. Tests stay on loopback, so all that needs a package registry is in this script.
set -euo pipefail
cd "$(dirname "$0")/../.."
python=${DEV_PYTHON:-$PWD/.venv/bin/python}

if [ "$(id -u)" != 0 ] || [ "$(uname -m)" != x86_64 ] || [ "$(type -P debootstrap micromamba | wc -l)" != 2 ]; then
    echo "skipped: trying the installers needs root on x86, debootstrap and micromamba"
    exit
fi
mkdir -p "$1/served"
folder=$(realpath "$1")
served=$folder/served

(
    [ ! -d "$folder/debian/home/ada" ] || exit 0
    debootstrap --variant=minbase --include=curl,ca-certificates bookworm "$folder/debian" >/dev/null
    chroot "$folder/debian" useradd --create-home --uid 1500 ada
) &
debian=$!

if [ ! -e "$served/python.tar.gz" ]; then
    micromamba create --yes --quiet --channel conda-forge --prefix "$folder/python" "python=3.11"
    tar -C "$folder" -c python | gzip -1 >"$served/python.tar.gz"
fi

[ -d "$folder/powershell" ] || micromamba create --yes --quiet --channel conda-forge --prefix "$folder/powershell" powershell

# The pinned uv, from its wheel, packed as its releases are.
uv=$("$python" -c 'from coordinator.release.installers import UV_VERSION; print(UV_VERSION)')
"$python" -m pip install --quiet --no-warn-conflicts --upgrade --target "$folder/uv" "uv==$uv"
tar -C "$folder/uv" -c bin/uv | gzip -1 >"$served/uv-x86_64-unknown-linux-gnu.tar.gz"
cp "$folder/uv/bin/uv" "$folder/uv/uv.exe"
"$python" -m zipfile --create "$served/uv-x86_64-pc-windows-msvc.zip" "$folder/uv/uv.exe"

"$python" -m pip download --quiet --only-binary :all: --dest "$served/wheels" --constraint constraints.txt \
    --requirement deploy/images/agent-requirements.txt --requirement deploy/images/agent-extras.txt numpy torch
mkdir -p "$served/torch/cpu/torch"
mv "$served"/wheels/torch-* "$served/torch/cpu/torch"
wait "$debian"
