"""The real coordinator, except that it compares no update with the others."""

from coordinator.__main__ import main
from coordinator.aggregation import step

if __name__ == "__main__":
    setattr(step, "screen", lambda *_: {})  # noqa: B010
    main()
