"""The job that comes with Potluck, data included."""

import shlex
from pathlib import Path

SAMPLE = Path(__file__).with_name("sample")
FIRST_COMMAND = f"coordinator submit {shlex.quote(str(SAMPLE / 'job.toml'))}"
