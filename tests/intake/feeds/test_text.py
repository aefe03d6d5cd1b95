import random

from mobstream.intake.feeds import text


def test_a_byte_is_found_at_any_place_among_any_others():
    rng = random.Random(1)
    for _ in range(2000):
        line = bytes(rng.choices(b'\0\1!"#\x7f\x80\xa2\xff' + b"\xff" * 9, k=rng.randrange(20)))
        assert text.find(text.padded(line)[1], 0, ord('"')) == (line + b'"').index(b'"')
