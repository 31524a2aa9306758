import pytest

from potluck.errors import PotluckError
from potluck.transport.address import Address
from potluck.transport.protocol import mismatch
from potluck.transport.tokens import Token


@pytest.mark.parametrize(
    ("text", "parsed"),
    [
        ("lab.example.org", "lab.example.org:7450"),
        (" h:1 ", "h:1"),
        ("::1", "[::1]:7450"),
        ("[::1]:80", "[::1]:80"),
    ],
)
def test_addresses(text, parsed):
    assert str(Address.parse(text)) == parsed


@pytest.mark.parametrize("text", ["", "h:", "h:70000", "https://h", "h:1;ls", "a b"])
def test_what_is_not_an_address_is_refused(text):
    with pytest.raises(PotluckError, match="not an address"):
        Address.parse(text)


def test_an_invite_survives_a_chat_program():
    token = Token.new("invite", bytes(range(32)))
    text = token.reveal()
    assert Token.parse("invite", f" {text[:40].upper()}\n{text[40:]} ") == token
    assert token.secret.hex() not in repr(token) and "secret" not in repr(token)


def test_a_damaged_invite_is_refused_without_being_quoted():
    text = Token("invite", bytes(32), bytes(range(16))).reveal()
    wrong = {
        text[:-8]: "cut short",
        text[:20] + "b" + text[21:]: "mistyped",
        text.replace("1", "2", 1): "newer",
        "x": "not an",
    }
    for damaged, cause in wrong.items():
        with pytest.raises(PotluckError, match=cause) as caught:
            Token.parse("invite", damaged)
        assert text[-20:-10] not in str(caught.value)


def test_a_protocol_mismatch_names_the_side_to_upgrade():
    assert mismatch(2, 2) is None
    assert "Upgrade the agent" in mismatch(1, 2)
    assert "upgrade the coordinator" in mismatch(3, 2)
