"""Runs the eavesdropping coordinator. It cheats at the step of a secure sum that a file names, once.

python -m tests.cheating ORDER HEARD serve ...
"""

import runpy
import sys
from pathlib import Path

from potluck.secure.collector import Collector
from potluck.secure.keys import public_key


def change_a_key(roster):
    roster.keys[(roster.place + 1) % roster.size].mask = public_key(bytes(32))


def ask_for_both_shares(survivors):
    survivors.dropped.append(survivors.present[0])


if __name__ == "__main__":
    order, honest = Path(sys.argv.pop(1)), Collector.questions

    def questions(self):
        asked = honest(self)
        step = next(iter(asked.values())).WhichOneof("step")
        if order.exists() and order.read_text() == step:
            order.unlink()
            for question in asked.values():
                {"roster": change_a_key, "survivors": ask_for_both_shares}[step](getattr(question, step))
        return asked

    Collector.questions = questions
    runpy.run_module("tests.eavesdropping", run_name="__main__")
