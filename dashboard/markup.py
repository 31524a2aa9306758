"""The pieces that pages are made of. Every plain string is escaped here, and none is given to Markdown."""

import html
import re
from collections.abc import Iterable, Sequence
from urllib.parse import urlencode

import streamlit as st

from potluck.text import printable

_TONES = {
    **dict.fromkeys(("finished", "online", "accepted"), "good"),
    **dict.fromkeys(("running", "working", "received"), "busy"),
    **dict.fromkeys(
        ("queued", "paused", "pending", "resting", "late", "lost", "expired", "declined"), "warn"
    ),
    **dict.fromkeys(("failed", "diverged", "rejected", "quarantined"), "bad"),
}
# What a device or a library wrote into a reason may hold these, and the pages are shown to others.
_PRIVATE = re.compile(
    "|".join(
        (
            r"\b(?:invite|owner)\d+-[a-z0-9]{20,}",
            r"\b[a-z][a-z0-9+]*://\S+",
            r"\b\d{1,3}(?:\.\d{1,3}){3}(?::\d+)?",
            r"\[?(?:[0-9a-f]{1,4}:){2,7}[0-9a-f:.]*\d[0-9a-f:.]*\]?(?::\d+)?",
            r"\b[\w-]+(?:\.[\w-]+)+:\d+",
            # A path may hold spaces, so it goes on to the end of its clause.
            r"(?<![\w/])(?:/|[A-Z]:\\|\\\\)[^\s/\\]+[/\\].*?(?=[:.,] |[)'\"]|$)",
        )
    ),
    re.IGNORECASE,
)
_NUMERIC = re.compile(r"[-+]?[\d,.]+(e[-+]\d+)?(%|x| ?[^\W\d]{1,3}| °C)?|")
ABSENT = "\u2013"


class Markup(str):
    """HTML that is safe as it is."""


def escaped(value: object) -> str:
    return value if isinstance(value, Markup) else html.escape(printable(str(value), 1000))


def pill(state: str) -> Markup:
    return Markup(f'<span class="pill {_TONES.get(state, "plain")}">{escaped(state)}</span>')


def link(text: str, page: str, **query: object) -> Markup:
    return Markup(f'<a href="./{page}?{html.escape(urlencode(query))}" target="_self">{escaped(text)}</a>')


def bar(share: float) -> Markup:
    return Markup(f'<div class="bar"><div style="width: {100 * min(1.0, share):.1f}%"></div></div>')


def private(text: str) -> str:
    return _PRIVATE.sub("[hidden]", text)


def sentence(reason: str) -> Markup:
    """A reason as the commands print it, with what to type set as code."""
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", escaped(private(reason))))


def headline(title: str, state: str = "", detail: str = "") -> None:
    badge = pill(state) if state else ""
    st.html(
        f'<div class="headline"><h1>{escaped(title)}</h1>{badge}</div>'
        f'<div class="faint">{escaped(detail)}</div>'
    )


def title(text: str, detail: str = "") -> None:
    st.html(f'<span class="title">{escaped(text)}</span> <span class="faint">{escaped(detail)}</span>')


def notice(tone: str, *lines: str) -> None:
    body = "<br>".join(line if isinstance(line, Markup) else sentence(line) for line in lines)
    st.html(f'<div class="notice {tone}">{body}</div>')


def tiles(*figures: tuple[str, str, str]) -> None:
    """Each is a label, a value and a remark."""
    form = '<div class="tile"><span class="faint">{}</span><b>{}</b><div class="faint">{}</div></div>'
    st.html(f'<div class="tiles">{"".join(form.format(*map(escaped, figure)) for figure in figures)}</div>')


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    cells = [[escaped(cell) for cell in row] for row in rows]
    kinds = []
    for column in zip(*cells, strict=True):
        values = [cell for cell in column if cell != ABSENT]
        long = any(len(re.sub("<.*?>", "", cell)) > 45 for cell in values)
        kinds.append("long" if long else "number" if all(map(_NUMERIC.fullmatch, values)) else "")

    def line(tag: str, row: Iterable[str]) -> str:
        return "".join(
            f'<{tag} class="{kind}">{cell}</{tag}>' for kind, cell in zip(kinds, row, strict=False)
        )

    body = "".join(f"<tr>{line('td', row)}</tr>" for row in cells)
    head = line("th", map(escaped, header))
    st.html(f'<div class="sheet"><table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table></div>')


def shown(value: float | None, form: str) -> str:
    return ABSENT if value is None else format(value, form)
