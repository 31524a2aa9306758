"""The pipe from a parent process."""

from __future__ import annotations

import os
from typing import BinaryIO


def take_input() -> BinaryIO:
    """Gives standard input to one reader, and leaves an empty one for all else.

    On Windows, a library that so much as looks at a pipe waits for any read of it to end. NumPy's do as
    they load, so a thread that waited on standard input would hang the import.
    """
    pipe = os.fdopen(os.dup(0), "rb")
    with open(os.devnull, "rb") as empty:
        os.dup2(empty.fileno(), 0)
    return pipe
