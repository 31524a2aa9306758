from potluck.models.writing import Transcript


class Bytes:
    """A tokeniser with a token for each byte."""

    def decode(self, tokens, skip_special_tokens):
        return bytes(tokens).decode(errors="replace")


def pieces(text, *stops):
    transcript, tokens, found = Transcript(Bytes(), stops), list(text.encode()), []
    for end in range(1, len(tokens) + 1):
        found.append(transcript.news(tokens[:end]))
        if transcript.stopped:
            break
    return [piece for piece in (*found, transcript.news(tokens[:end], last=True)) if piece]


def test_half_a_character_is_never_given_out():
    assert pieces("a€😀b") == ["a", "€", "😀", "b"]


def test_the_start_of_a_stop_is_held_back_until_it_is_known():
    assert "".join(pieces("one ENd two END three", "END")) == "one ENd two "
    assert "".join(pieces("one EN", "END")) == "one EN"
