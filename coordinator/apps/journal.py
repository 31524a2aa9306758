"""What a ServerApp has sent and been told, so that a second run of it can be told the same. No I/O."""

from collections import defaultdict, deque
from collections.abc import Iterable, Sequence
from typing import Any

from coordinator.rounds.state import Message
from potluck.errors import PotluckError
from potluck.text import printable

# For each question, its answers in order, each with the number of times that it was given in a row.
Answers = dict[str, list[list[Any]]]


class Journal:
    """Only a message changes anything outside the app, so answers are stored only with the next one."""

    def __init__(self, entries: Iterable[tuple[int, Message, Answers | None]]) -> None:
        self._unmatched: dict[int, deque[tuple[int, Message]]] = {}  # by node
        self._told, self._fresh = defaultdict[str, deque[list[Any]]](deque), Answers()
        for number, message, answers in entries:
            self._unmatched.setdefault(message.node, deque()).append((number, message))
            for question, given in (answers or {}).items():
                self._told[question].extend(map(list, given))

    @property
    def replaying(self) -> bool:
        return bool(self._unmatched)

    def recall(self, question: str) -> list[Any] | None:
        if not (told := self._told.get(question)):
            return None
        told[0][1] -= 1
        return list((told[0] if told[0][1] else told.popleft())[0])

    def note(self, question: str, answer: list[Any]) -> None:
        given = self._fresh.setdefault(question, [])
        if not (given and given[-1][0] == answer):
            given.append([answer, 0])
        given[-1][1] += 1

    def take_fresh(self) -> Answers:
        fresh, self._fresh = self._fresh, {}
        return fresh

    def match(self, messages: Sequence[Message], in_order: bool) -> list[int] | None:
        """The numbers that they had in the earlier run, or None if they are new.

        Threads send in any order, so for them it is only each node's messages that must come as they did.
        """
        if not (self.replaying and (in_order or any(m.node in self._unmatched for m in messages))):
            return None
        numbers = []
        for message in messages:
            if message.node not in self._unmatched:
                raise _unrepeatable(f"in round {message.round} it wrote to other nodes")
            number, before = (queue := self._unmatched[message.node]).popleft()
            if (before.type, before.fingerprint) != (message.type, message.fingerprint):
                raise _unrepeatable(
                    f'its "{printable(before.type, 60)}" message of round {before.round} differs'
                )
            if not queue:
                del self._unmatched[message.node]
            numbers.append(number)
        return numbers

    def check_whole(self) -> None:
        if self.replaying:
            raise _unrepeatable("it ended sooner")


def _unrepeatable(how: str) -> PotluckError:
    return PotluckError(
        f"the ServerApp does not repeat itself, so it cannot go on from where it was: run again, {how}. "
        "Keep clocks and unseeded generators out of what it sends, and submit it again."
    )
