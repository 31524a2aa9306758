"""Widgets whose values live in the URL, so that a view can be reloaded and passed on.

The URL speaks only when a page is opened. A refresh may carry one from before a click. One that was
asked for before the widgets were drawn resets them, so each widget's default is the choice so far.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import streamlit as st


def _url() -> dict[str, list[str]]:
    return {name: st.query_params.get_all(name) for name in st.query_params}


def _choices() -> dict[str, list[str]]:
    choices: dict[str, list[str]] = st.session_state["choices"]
    return choices


def read_url() -> None:
    if st.session_state.get("choices") != _url():
        st.session_state.update(choices=_url(), openings=st.session_state.get("openings", 0) + 1)


def write_url() -> None:
    if _choices() != _url():
        st.query_params.from_dict(_choices())


def asked(name: str) -> str:
    return _choices().get(name, [""])[0]


def all_asked(name: str) -> list[str] | None:
    return [*filter(None, _choices()[name])] if name in _choices() else None


def forget(name: str) -> None:
    """Its widget starts afresh, since it has lost its meaning."""
    _choices().pop(name, None)
    st.session_state[f"{name} resets"] = st.session_state.get(f"{name} resets", 0) + 1


def _key(name: str) -> str:
    return f"{name}-{st.session_state['openings']}-{st.session_state.get(f'{name} resets', 0)}"


def _keep(name: str, values: list[Any], usual: bool) -> None:
    if usual:
        _choices().pop(name, None)
    else:
        _choices()[name] = [str(value) for value in values] or [""]


def menu(label: str, name: str, options: Mapping[str, str], start: str = "", resets: str = "") -> str:
    """With a `start`, it is in the URL whatever its value. `resets` is a later widget that depends on it."""
    first = next(iter(options))
    before = start or (asked(name) if asked(name) in options else first)
    value = st.selectbox(label, options, list(options).index(before), options.__getitem__, _key(name))
    if resets and value != before:
        forget(resets)
    _keep(name, [value], not value or (not start and value == first))
    return value


def switch(label: str, name: str, options: Mapping[str, str], default: str) -> str:
    """The options are shown as Markdown, so they must be our own words."""
    before = asked(name) if asked(name) in options else default
    value = st.segmented_control(
        label, options, default=before, format_func=options.__getitem__, required=True, key=_key(name)
    )
    _keep(name, [value], value == default)
    return str(value)


def several(label: str, name: str, options: Mapping[str, str], start: Sequence[str]) -> list[str]:
    """Even an empty choice stays in the URL, once there has been another."""
    before = [text for text in dict.fromkeys(start) if text in options]
    values = st.multiselect(label, options, before, options.__getitem__, _key(name))
    _keep(name, values, not (values or before or name in _choices()))
    return values


def search(label: str, name: str, resets: str = "") -> str:
    value = st.text_input(label, asked(name), key=_key(name))
    if resets and value != asked(name):
        forget(resets)
    _keep(name, [value], not value)
    return value.strip().casefold()


def number(
    label: str, name: str, highest: int, usual: int | None = None, placeholder: str = ""
) -> int | None:
    before = max(1, int(asked(name)[:12])) if asked(name).isdecimal() else usual
    # With no upper limit on the widget, which would count as a new one whenever that moved.
    value = st.number_input(label, 1, value=before, placeholder=placeholder, key=_key(name))
    _keep(name, [value], value in (None, usual))
    return value and min(value, highest)


def paged(rows: Sequence[Any], size: int) -> tuple[slice, str]:
    """The rows of the page that is chosen, and which they are in words."""
    pages = max(1, -(-len(rows) // size))
    start = size * ((number("Page", "page", pages, 1) or 1) - 1)
    told = f"{start + 1:,} to {min(len(rows), start + size):,} of " if pages > 1 else ""
    return slice(start, start + size), f"{told}{len(rows):,}"
