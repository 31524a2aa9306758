#!/bin/sh
# Installs Potluck's agent for this user, joins a federation, and keeps the agent running:
#   sh THIS_FILE [options of `edge-agent join`, such as --name attic --hours 22:00-07:00]
# It needs no administrator, and can be run again. `edge-agent uninstall` removes all of it.
# The invite below is a secret: do not pass this file on.
set -eu

coordinator=@COORDINATOR@
invite=@INVITE@
coordinator_key=@PIN@
wheel=@WHEEL@
wheel_sha256=@WHEEL_SHA256@
wheel_request=@REQUEST@
python=@PYTHON@
uv_version=@UV_VERSION@

fail() {
    printf 'error: %s\n' "$1" >&2
    exit 1
}
has() { command -v "$1" >/dev/null 2>&1; }

look_at_machine() {
    if [ "$(id -u)" = 0 ] && [ "${SUDO_USER:-root}" != root ]; then
        fail "run this without sudo. It installs for you alone, and needs no administrator."
    fi
    data=${XDG_DATA_HOME:-$HOME/.local/share}
    case "$(uname -s) $(uname -m)" in
        "Linux x86_64") target=x86_64-unknown-linux-gnu uv_sha256=@UV_LINUX_X86@ ;;
        "Linux aarch64") target=aarch64-unknown-linux-gnu uv_sha256=@UV_LINUX_ARM@ ;;
        "Darwin arm64")
            target=aarch64-apple-darwin uv_sha256=@UV_MACOS@
            data="$HOME/Library/Application Support"
            ;;
        MINGW* | MSYS* | CYGWIN*) fail "this file is for Linux and macOS. Ask the owner for a .ps1 file." ;;
        *) fail "torch is not made for $(uname -s) on $(uname -m). It needs 64-bit Linux, or Apple silicon." ;;
    esac
    if ldd --version 2>&1 | grep -q musl; then fail "torch is not made for a Linux with musl, such as Alpine."; fi
    # Only NVIDIA's own torch runs on a Jetson, so the agent goes on top of the Python that has it.
    if [ -z "${POTLUCK_PYTHON:-}" ] && [ -e /etc/nv_tegra_release ]; then POTLUCK_PYTHON=python3; fi
    if [ -n "${POTLUCK_PYTHON:-}" ]; then
        python=$(command -v "$POTLUCK_PYTHON") ||
            fail "there is no $POTLUCK_PYTHON. Name the Python that has your torch in POTLUCK_PYTHON."
        "$python" -c 'import sys; sys.exit(sys.version_info < (3, 8))' ||
            fail "$python is older than Python 3.8. A Jetson needs JetPack 5.1 or later."
        export POTLUCK_PYTHON="$python" UV_PYTHON_PREFERENCE=system
    else
        export UV_PYTHON_PREFERENCE=only-managed
    fi
}

make_folder() {
    folder=${POTLUCK_INSTALL_DIR:-$data/potluck/program}
    if [ ! -e "$folder/.potluck" ] && [ -n "$(ls -A "$folder" 2>/dev/null)" ]; then
        fail "$folder holds other files. Name a new folder in POTLUCK_INSTALL_DIR."
    fi
    mkdir -p "$folder/setup" || fail "cannot write to $folder. Name another folder in POTLUCK_INSTALL_DIR."
    folder=$(CDPATH='' cd -- "$folder" && pwd -P)
    setup=$folder/setup
    : >"$folder/.potluck"
}

get_uv() {
    echo "Getting uv $uv_version and Python, into $folder"
    url=${UV_DOWNLOAD_URL:-https://github.com/astral-sh/uv/releases/download/$uv_version}/uv-$target.tar.gz
    if has curl; then
        curl --fail --silent --show-error --location --retry 3 --output "$setup/uv.tar.gz" "$url"
    elif has wget; then
        wget --no-verbose --tries 3 --output-document "$setup/uv.tar.gz" "$url"
    else
        fail "this needs curl or wget. Install one, as with: sudo apt install curl"
    fi || fail "cannot download $url. Check the network, and run this file again."
    found=$(if has sha256sum; then sha256sum; else shasum -a 256; fi <"$setup/uv.tar.gz")
    [ "${found%% *}" = "${POTLUCK_UV_SHA256:-$uv_sha256}" ] ||
        fail "what came from $url does not have the hash in this file, so it was not run. Try another network."
    tar -xzf "$setup/uv.tar.gz" -C "$setup" --strip-components 1
}

install_agent() {
    cat >"$setup/fetch.py" <<'END_OF_PYTHON'
@FETCH@
END_OF_PYTHON
    # Secrets go in variables, because other users can read a command line.
    POTLUCK_COORDINATOR=$coordinator POTLUCK_INVITE=$invite GRPC_VERBOSITY=NONE \
        _POTLUCK_WHEEL="$wheel $wheel_sha256 $coordinator_key $wheel_request" \
        UV_PYTHON_INSTALL_DIR=$folder/python UV_CREDENTIALS_DIR=${UV_CREDENTIALS_DIR:-$setup} \
        "$setup/uv" run --quiet --no-config --no-project --isolated --no-build --cache-dir "$setup/cache" \
        --python "$python" --with grpcio --with protobuf --with cryptography --with packaging --with filelock \
        python -I -W ignore "$setup/fetch.py" "$@" || {
        printf 'To try again, run this file again. What it has fetched is in %s\n' "$folder" >&2
        exit 1
    }
    rm -rf "$setup"
}

look_at_machine
make_folder
get_uv
install_agent "$@"
