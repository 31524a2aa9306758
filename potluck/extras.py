"""The extras of pyproject.toml that an agent can use."""

AGENT_EXTRAS = ("hf", "privacy", "s3", "vision")
USUAL_EXTRAS = ("hf", "privacy")  # without which a device would be left out of many jobs


def how_to_get(extra: str) -> str:
    """An agent that came from an installer file has no pip."""
    extras = ",".join(sorted({*USUAL_EXTRAS, extra}))
    return f"pip install 'potluck-train[{extra}]', or run the installer again with POTLUCK_EXTRAS={extras}"
