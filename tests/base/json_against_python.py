"""json_against_python.py JSON_DUMP: random documents, whole and damaged, parse as in Python's json."""

import json
import math
import random
import struct
import subprocess
import sys

CHARACTERS = 'ab"\\/\b\f\n\r\t\0\x1f\x7fé€😀\ud800\udc00\uffff'
NUMBERS = [0, -1, 2**63 - 1, 2**63, -(2**63), -(2**63) - 1, 10**40, -0.0, 5e-324, math.nan, math.inf, -math.inf]
TEXTS = [
    *b"-0 1e999 -1E-999 2.2250738585072011e-308 9007199254740993.0 1e+2 01 1. .5 +1 1e - -NaN nan Infinit".split(),
    *rb'"\/" "\uD83D\uDE00" "\ud800\ud800\udc00" "\udc00\ud800" "\ud800\n" "\x41" "\u12" [1,] {,} {"a":1,}'.split(),
    *[b"", b"0." + b"3" * 900, b"\xef\xbb\xbf1", b'"\xed\xa0\x80"', b'"\xc0\x80"', b"1\0", b"\f1"],
]
PIECES = [bytes([byte]) for byte in b'{}[],:"\\ \n-+.eE019uNI\0\xff\xc3'] + [b"", rb"\u", b"null"]


def random_text(dice):
    return "".join(dice.choices(CHARACTERS, k=dice.randrange(5)))


def random_value(dice, depth):
    kind = dice.randrange(6 if depth else 4)
    count = dice.choice([0, 1, 2, 3, 25])
    if kind == 4:
        return [random_value(dice, depth - 1) for _ in range(count % 20)]
    if kind == 5:
        return {random_text(dice): random_value(dice, depth - 1) for _ in range(count)}
    real = struct.unpack("d", dice.randbytes(8))[0]
    return [dice.choice([None, True, False]), dice.choice(NUMBERS), real, random_text(dice)][kind]


def documents():
    dice = random.Random(1)
    yield from TEXTS
    for count in range(1, 40):  # a duplicate of each key, among few keys and among many
        members = [b'"%d":0' % key for key in range(count)]
        yield from (b"{%s}" % b",".join([*members, again]) for again in members)
    for _ in range(1500):
        text = json.dumps(random_value(dice, 3), ensure_ascii=dice.random() < 0.5, indent=dice.choice([None, 1]))
        data = text.encode(errors="backslashreplace")
        yield data
        for _ in range(5):
            at = dice.randrange(len(data))
            yield data[:at] + dice.choice(PIECES) + data[at + dice.randrange(2) :]


def unique(pairs):
    if len(dict(pairs)) < len(pairs):
        raise ValueError("a duplicate key, which only Python takes")
    return dict(pairs)


def dump(value):
    """As json_dump.c prints it."""
    if isinstance(value, dict):
        return "{" + "".join(f"{dump(key)[:-1]}:{dump(item)}" for key, item in value.items()) + ") "
    if isinstance(value, list):
        return "[" + "".join(map(dump, value)) + ") "
    if isinstance(value, str):
        return f"s{value.encode(errors='surrogatepass').hex()} "
    if isinstance(value, float):
        return f"f{1 if math.isnan(value) else struct.unpack('Q', struct.pack('d', value))[0]:x} "
    return f"{value} " if value is None or -(2**63) <= value < 2**63 else f"big{value} "


def expected(data):
    try:
        return dump(json.loads(data.decode(), object_pairs_hook=unique))
    except ValueError:
        return "refused"


def main():
    texts = list(documents())
    lines = "".join(data.hex() + "\n" for data in texts)
    answers = subprocess.run(sys.argv[1:], input=lines, capture_output=True, text=True, check=True).stdout.splitlines()
    for data, answer in zip(texts, answers, strict=True):
        assert answer == expected(data), (data, answer, expected(data))
    print(f"{len(texts)} texts as in Python, of which {answers.count('refused')} are refused")


main()
