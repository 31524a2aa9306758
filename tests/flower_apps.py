"""Small Flower apps of our own."""

import textwrap

import tomli_w

HEAD = """import os, time
import numpy as np
from flwr.app import Array, ArrayRecord, ConfigRecord, Error, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import ServerApp
client, server = ClientApp(), ServerApp()
"""


def write(folder, body, dependencies=("flwr[simulation]>=1.20",), **config):
    (folder := folder / "app").mkdir(parents=True)
    (folder / "app.py").write_text(HEAD + textwrap.dedent(body))
    app = {"components": {"serverapp": "app:server", "clientapp": "app:client"}, "config": config}
    project = {"name": "small-app", "version": "1.0", "dependencies": list(dependencies)}
    (folder / "pyproject.toml").write_text(
        tomli_w.dumps({"project": project, "tool": {"flwr": {"app": app}}})
    )
    return folder
