#!/bin/sh
# Runs in an image's build: install.sh agent|coordinator [TORCH].
# It installs into /opt/potluck, on top of the base's own packages, which stay as they are.
# TORCH is what to ask pip for if the base has no torch. TORCH_INDEX may name the index for that.
set -eu
source=$(cd "$(dirname "$0")/../.." && pwd)
python=/opt/potluck/bin/python
# NVIDIA's bases pin packages that we need newer, and some name an index that has only their own.
unset PIP_CONSTRAINT PIP_INDEX_URL PIP_EXTRA_INDEX_URL
export PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
cd /

# With no GPU in a build, a Jetson's torch cannot be imported. This only looks at it.
describe() {
    "$python" - <<'END'
from importlib import metadata, util
for name in filter(util.find_spec, ("torch", "numpy")):
    print(f"{name}=={metadata.version(name)}  # {util.find_spec(name).origin}")
END
}

python3 -m venv --without-pip /opt/potluck
# --system-site-packages would miss the packages of a base that has a virtual environment of its own.
python3 -c 'import site; print(*(f"import site; site.addsitedir({path!r})" for path in site.getsitepackages()), sep="\n")' \
    >"$("$python" -c 'import sysconfig; print(sysconfig.get_path("purelib"))')/base.pth"
"$python" -m pip install --ignore-installed pip # Ubuntu 20.04's knows too few kinds of wheel

if ! describe | grep -q '^torch=='; then
    if [ -z "${2:-}" ]; then
        echo "error: the base image has no torch, and PyPI's does not run on a Jetson. Give another BASE." >&2
        exit 1
    fi
    "$python" -m pip install ${TORCH_INDEX:+--index-url "$TORCH_INDEX"} "$2"
fi

describe >/opt/potluck/base.txt
if [ "$1" = agent ]; then
    "$python" -m pip install --prefer-binary -c /opt/potluck/base.txt \
        -r "$source/deploy/images/agent-requirements.txt" -r "$source/deploy/images/agent-extras.txt" 'numpy>=1.21'
    "$python" -m pip install --no-deps "$source"
    rm /opt/potluck/bin/coordinator
else
    "$python" -m pip install --prefer-binary -c /opt/potluck/base.txt "${source}[hf,onnx,postgres,s3]"
fi
if changed=$(describe | grep -vxFf - /opt/potluck/base.txt); then
    echo "error: the build has replaced the base's own $changed" >&2
    exit 1
fi

# A name for the user, which torch asks for, and a home that a new volume takes its owner from.
useradd --uid 10001 --no-log-init --home-dir /var/lib/potluck --shell /usr/sbin/nologin potluck
install -d -o potluck -g potluck -m 0700 /var/lib/potluck
