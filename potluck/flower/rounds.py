"""Tells an app's rounds from its messages, for people to follow. Nothing that the app gets depends on it."""

from __future__ import annotations

from flwr.app import Message


class Rounds:
    def __init__(self) -> None:
        self._number, self._label = 1, ""
        self._asked: set[int] = set()  # the nodes that have had work in this round

    def of(self, message: Message, after_all_replies: bool) -> int:
        """An evaluation belongs to the round before it. Secure aggregation sends four messages in one."""
        if message.metadata.message_type.partition(".")[0] in ("train", "query"):
            node, label = message.metadata.dst_node_id, _label(message)
            if self._asked and (label != self._label if label else after_all_replies or node in self._asked):
                self._number, self._asked = self._number + 1, set()
            self._label = label
            self._asked.add(node)
        return self._number


def _label(message: Message) -> str:
    stated = (r["server-round"] for r in message.content.config_records.values() if "server-round" in r)
    group = message.metadata.group_id
    return str(next(stated, group if group.isdigit() else ""))
