"""Widgets whose values live in the URL, so that a view can be reloaded and passed on."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import streamlit as st


def _settle(name: str, default: Any, parse: Callable[[list[str]], Any], pinned: bool = False) -> Any:
    """Gives a widget its value, and the URL too. A `pinned` one is in the URL even at its default.

    The URL only speaks first. A refresh that was already on its way carries the URL from before a click.
    """
    state, in_url = st.session_state, st.query_params.get_all(name)
    if state.pop(f"{name} is void", False):
        value = default
    elif name in state:
        value = parse(_as_texts(state[name]))
    else:
        value = parse(in_url) if in_url else default
    if name not in state or state[name] != value:
        state[name] = value
    wanted = _as_texts(value) if pinned or value != default else []
    if wanted and wanted != in_url:
        st.query_params[name] = wanted
    elif in_url and not wanted:
        del st.query_params[name]
    return value


def _as_texts(value: Any) -> list[str]:
    return [str(item) for item in (value if isinstance(value, list) else [value]) if item is not None] or [""]


def _one_of(options: Mapping[str, str], default: str) -> Callable[[list[str]], str]:
    """A job's whole id stands for the start of it."""
    return lambda texts: next((text for text in (texts[0], texts[0][:8]) if text in options), default)


def menu(label: str, name: str, options: Mapping[str, str], forget: str = "", pinned: bool = False) -> str:
    """`forget` is a later widget, which loses its meaning when this one changes."""
    first = next(iter(options))
    before = st.session_state.get(f"{name} before") if name in st.session_state else None
    value = st.session_state[f"{name} before"] = _settle(name, first, _one_of(options, first), pinned)
    if forget and before not in (None, value):
        st.session_state[f"{forget} is void"] = True
    st.selectbox(label, options, format_func=options.__getitem__, key=name)
    return str(value)


def switch(label: str, name: str, options: Mapping[str, str], default: str) -> str:
    """The options are shown as Markdown, so they must be our own words."""
    value = _settle(name, default, _one_of(options, default))
    st.segmented_control(label, options, format_func=options.__getitem__, required=True, key=name)
    return str(value)


def several(label: str, name: str, options: Mapping[str, str], default: Sequence[str]) -> list[str]:
    _settle(name, list(default), lambda texts: [text for text in texts if text in options], bool(default))
    return st.multiselect(label, options, format_func=options.__getitem__, key=name)


def search(label: str, name: str) -> str:
    _settle(name, "", lambda texts: texts[0])
    return st.text_input(label, key=name).strip().casefold()


def number(label: str, name: str, highest: int, placeholder: str) -> int | None:
    _settle(
        name, None, lambda texts: min(highest, max(1, int(texts[0][:12]))) if texts[0].isdecimal() else None
    )
    # With no upper limit on the widget, which would count as a new one whenever that moved.
    return st.number_input(label, 1, value=None, placeholder=placeholder, key=name)
