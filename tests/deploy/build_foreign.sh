#!/usr/bin/env bash
# Installs the agent for Windows and for aarch64 into the folder $1, each with a script that starts its Python.
# One whose tools are missing is left out, and its test says so.
set -euo pipefail
source=$(cd "$(dirname "$0")/../.." && pwd)
mkdir -p "$1"
folder=$(cd "$1" && pwd)

has() { for tool in "$@"; do command -v "$tool" >/dev/null || return 1; done; }
conda_for() { micromamba create --yes --quiet --channel conda-forge --platform "$1" --prefix "${@:2}"; }
pip_into() {
    "$source/.venv/bin/pip" install --quiet --no-compile --no-warn-conflicts --only-binary=:all: --target "$@"
}
requirements=$source/deploy/images/agent-requirements.txt
# pip reads markers as this machine's. It would fetch CUDA for torch, and leave out what only the others need.
for_torch=(fsspec jinja2 networkx sympy)

if [ ! -x "$folder/windows/python" ] && has micromamba wine x86_64-w64-mingw32-gcc; then
    rm -rf "$folder/windows"
    conda_for win-64 "$folder/windows" python=3.11
    into=("$folder/windows/Lib/site-packages" --platform win_amd64 --python-version 3.11)
    pip_into "${into[@]}" -r "$requirements" numpy colorama "${for_torch[@]}"
    pip_into "${into[@]}" --no-deps "$(grep '^torch==' "$source/constraints.txt")"
    # Wheels that are built with Rust get their random bytes from a library that Wine 8 lacks.
    x86_64-w64-mingw32-gcc -shared -x c -o "$folder/windows/bcryptprimitives.dll" - -ladvapi32 <<END
unsigned char SystemFunction036(void *bytes, unsigned long count);
__declspec(dllexport) int ProcessPrng(void *bytes, unsigned long long count) { return SystemFunction036(bytes, count); }
END
    cat >"$folder/windows/python" <<END
#!/bin/sh
export WINEPREFIX="$folder/windows/wine" WINEDEBUG=-all WINEDLLOVERRIDES="mscoree,mshtml=;ucrtbase=n,b"
export KMP_AFFINITY=disabled PYTHONPATH="Z:$source"
exec wine "$folder/windows/python.exe" "\$@"
END
    chmod +x "$folder/windows/python"
fi

# As on JetPack 6: Python 3.10, and NumPy 1.
if [ ! -x "$folder/arm/bin/emulated" ] && has micromamba qemu-aarch64-static; then
    rm -rf "$folder/arm"
    CONDA_OVERRIDE_GLIBC=2.28 conda_for linux-aarch64 "$folder/arm" python=3.10 sysroot_linux-aarch64=2.28 libstdcxx
    into=("$folder/arm/agent" --python-version 3.10 --platform manylinux2014_aarch64)
    into+=(--platform manylinux_2_26_aarch64 --platform manylinux_2_27_aarch64 --platform manylinux_2_28_aarch64)
    pip_into "${into[@]}" -r "$requirements" 'numpy<2' exceptiongroup "${for_torch[@]}"
    pip_into "${into[@]}" --no-deps torch==2.5.1
    # Python takes the script for itself, so that its workers are emulated too.
    cat >"$folder/arm/bin/emulated" <<END
#!/bin/sh
export PYTHONPATH="$source:$folder/arm/agent" QEMU_SET_ENV="LD_LIBRARY_PATH=$folder/arm/lib"
exec qemu-aarch64-static -cpu cortex-a72 -L "$folder/arm/aarch64-conda-linux-gnu/sysroot" -0 "\$0" \\
    "$folder/arm/bin/python3.10" "\$@"
END
    chmod +x "$folder/arm/bin/emulated"
fi
