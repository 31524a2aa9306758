"""Widgets whose values live in the URL, so that a view can be reloaded and passed on."""

from collections.abc import Mapping, Sequence

import streamlit as st


def _bind(name: str, value: object) -> None:
    st.session_state[name] = value


def _publish(name: str, forget: Sequence[str] = ()) -> None:
    st.query_params[name] = st.session_state[name] or ""
    for other in forget:
        st.query_params.pop(other, None)


def _wanted(name: str, options: Mapping[str, str], default: str = "") -> str:
    """With no default, the first option is."""
    return value if (value := st.query_params.get(name, "")) in options else default or next(iter(options))


def menu(label: str, name: str, options: Mapping[str, str], forget: Sequence[str] = ()) -> str:
    """`forget` are the parameters that lose their meaning when this one changes."""
    _bind(name, _wanted(name, options))
    return str(
        st.selectbox(
            label, options, format_func=options.__getitem__, key=name, on_change=_publish, args=(name, forget)
        )
    )


def switch(label: str, name: str, options: Mapping[str, str], default: str = "") -> str:
    """The options are shown as Markdown, so they must be our own words."""
    _bind(name, _wanted(name, options, default))
    chosen = st.segmented_control(
        label,
        options,
        format_func=options.__getitem__,
        required=True,
        key=name,
        on_change=_publish,
        args=(name,),
    )
    return str(chosen)


def several(label: str, name: str, options: Mapping[str, str], default: Sequence[str]) -> list[str]:
    wanted = st.query_params.get_all(name) if name in st.query_params else default
    _bind(name, [value for value in wanted if value in options])
    return st.multiselect(
        label, options, format_func=options.__getitem__, key=name, on_change=_publish, args=(name,)
    )


def search(label: str, name: str) -> str:
    _bind(name, st.query_params.get(name, ""))
    return st.text_input(label, key=name, on_change=_publish, args=(name,)).strip().casefold()


def number(label: str, name: str, highest: int, placeholder: str) -> int | None:
    text = st.query_params.get(name, "")[:12]
    _bind(name, min(highest, max(1, int(text))) if text.isdecimal() else None)
    # With no upper limit on the widget, which would count as a new one whenever that moved.
    st.number_input(label, 1, value=None, placeholder=placeholder, key=name, on_change=_publish, args=(name,))
    value: int | None = st.session_state[name]
    return value
