"""The pieces that pages are made of. Every plain string is escaped here, and none is given to Markdown."""

import html
import itertools
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from urllib.parse import urlencode

from potluck.text import printable
from potluck.units import format_number, format_share

_TONES = {
    **dict.fromkeys(("finished", "online", "accepted"), "good"),
    **dict.fromkeys(("running", "working", "received"), "busy"),
    **dict.fromkeys(
        ("queued", "paused", "pending", "resting", "late", "lost", "expired", "declined"), "warn"
    ),
    **dict.fromkeys(("failed", "diverged", "rejected", "quarantined"), "bad"),
}
# What a device or a library wrote into a reason may hold these, and a page may be passed on as a picture.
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
_STYLE = Path(__file__).with_name("style.css").read_text("utf-8")
ABSENT = "\u2013"


class Markup(str):
    """HTML that is safe as it is."""


def escaped(value: object) -> Markup:
    return value if isinstance(value, Markup) else Markup(html.escape(printable(str(value), 1000)))


def pill(state: str) -> Markup:
    return Markup(f'<span class="pill {_TONES.get(state, "plain")}">{escaped(state)}</span>')


def link(text: str, page: str, **query: object) -> Markup:
    return Markup(f'<a href="./{page}?{html.escape(urlencode(query))}" target="_self">{escaped(text)}</a>')


def bar(share: float) -> Markup:
    return Markup(f'<div class="bar"><div style="width: {100 * min(1.0, share):.1f}%"></div></div>')


def sparkline(values: Sequence[float]) -> Markup:
    if len(values) < 2:
        return Markup("")
    low, span = min(values), max(values) - min(values) or 1
    points = " ".join(
        f"{120 * n / (len(values) - 1):.1f},{26 - 24 * (v - low) / span:.1f}" for n, v in enumerate(values)
    )
    return Markup(f'<svg class="spark" width="120" height="28"><polyline points="{points}"/></svg>')


def private(text: str) -> str:
    return _PRIVATE.sub("[hidden]", text)


def with_code(text: str) -> Markup:
    """As the commands print it, with what to type set as code."""
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", escaped(text)))


def sentence(reason: str) -> Markup:
    return with_code(private(reason))


def document(body: str, head: str = "") -> str:
    """A whole page, where there is no Streamlit."""
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8"><title>Potluck</title>'
        f'<meta name="viewport" content="width=device-width, initial-scale=1">{head}'
        f'<meta name="color-scheme" content="light dark"><style>{_STYLE}</style>'
        f'<body class="bare">{body}</body></html>'
    )


def headline(title: str, state: str = "", detail: str = "") -> str:
    badge = pill(state) if state else ""
    top = f'<div class="headline"><h1>{escaped(title)}</h1>{badge}</div>'
    return f'<div>{top}<div class="faint">{escaped(detail)}</div></div>'


def title(text: str, detail: str = "") -> str:
    return (
        f'<div><span class="title">{escaped(text)}</span> <span class="faint">{escaped(detail)}</span></div>'
    )


def notice(tone: str, *lines: str) -> str:
    body = "<br>".join(line if isinstance(line, Markup) else sentence(line) for line in lines)
    return f'<div class="notice {tone}">{body}</div>'


def tiles(*figures: tuple[str, str, str]) -> str:
    """Each is a label, a value and a remark."""
    form = '<div class="tile"><span class="faint">{}</span><b>{}</b><div class="faint">{}</div></div>'
    return f'<div class="tiles">{"".join(form.format(*map(escaped, figure)) for figure in figures)}</div>'


def table(header: Sequence[str], rows: Iterable[Sequence[object]], remarks: Sequence[str] = ()) -> str:
    """A row's remark goes below it, where a phone shows it too."""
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

    below = f'<tr class="remark"><td colspan="{len(header)}"><div>{{}}</div></td></tr>'
    body = "".join(
        f"<tr>{line('td', row)}</tr>{below.format(sentence(remark)) if remark else ''}"
        for row, remark in itertools.zip_longest(cells, remarks)
    )
    head = line("th", map(escaped, header))
    return f'<div class="sheet"><table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table></div>'


def number(value: float | None, digits: int = 4) -> str:
    return ABSENT if value is None else format_number(value, digits)


def share(value: float | None, decimals: int = 0) -> str:
    return ABSENT if value is None else format_share(value, decimals)
