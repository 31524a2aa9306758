import pytest

from potluck.data.loading import load
from potluck.data.reading import Reading
from potluck.errors import PotluckError


def tokens_of(path, content, **more):
    path.write_bytes(content)
    reading = Reading("tokens", sequence_length=3, **more)
    reading.tokenize = lambda texts: [[0] if text is None else list(text.encode()) for text in texts]
    return load([path], reading)[0].x.tolist()


def test_text_is_packed_into_sequences_and_the_last_is_padded(tmp_path):
    packed = [[97, 98, 10, 99], [10, 0, -1, -1]]
    assert tokens_of(tmp_path / "a.txt", b"ab\nc") == packed
    assert tokens_of(tmp_path / "a.TXT", b"\xef\xbb\xbfab \r\n\r\nc\r\n") == packed


def test_each_json_line_is_a_document(tmp_path):
    path = tmp_path / "a.jsonl"
    assert tokens_of(path, b'{"text": "a"}\n\n{"id": 1, "Text": "b"}') == [[97, 0, 98, 0]]
    assert tokens_of(path, b'{"q": "a", "a": "b"}', columns=["q", "a"]) == [[97, 10, 98, 0]]
    with pytest.raises(PotluckError, match=r'line 2 has no text under "text"\. Its keys are body'):
        tokens_of(path, b'{"text": "a"}\n{"body": "b"}')
    with pytest.raises(PotluckError, match="line 2 is not one whole JSON object"):
        tokens_of(path, b'{"text": "a"}\n{"text": "b')
