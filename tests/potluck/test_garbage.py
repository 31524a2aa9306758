import sys

from benchmarks.rig.federation import run

PROGRAM = """
import contextlib, gc, weakref
from potluck.garbage import lasting_imports

with contextlib.suppress(ImportError), lasting_imports():
    import no_such_module

class Knot: ...
knot = Knot()
knot.itself, seen = knot, weakref.ref(knot)
del knot
filler = [[] for _ in range(100_000)]  # enough to start a collection
print(gc.get_freeze_count() > 0, seen() is None)
"""


def test_later_garbage_is_collected_even_after_an_import_fails():
    assert run(sys.executable, "-c", PROGRAM).stdout == "True True\n"
