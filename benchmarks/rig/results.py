"""Where a benchmark works, and where its figures go."""

import contextlib
import json
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.rig.federation import Federation

_RESULTS = Path(__file__).parent.parent / "results"


@contextlib.contextmanager
def federation() -> Iterator[Federation]:
    with tempfile.TemporaryDirectory() as folder, Federation(Path(folder)) as running:
        yield running.serve()


def report(name: str, figures: dict[str, Any]) -> None:
    _RESULTS.mkdir(exist_ok=True)
    text = json.dumps(figures, indent=2)
    (_RESULTS / f"{name}.json").write_text(text)
    print(text)
