"""The fuzz targets, and their seeds: our fixtures, sorted by content."""

import functools
import hashlib
import io
import json
import pickle
import re
import tarfile
import zipfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
LARGEST_SEED = 24 * 1024
UNREAD = (".debug_pkl", "serialization_id", "version")

# Each target's program. "records" is a zip archive that the target builds, so that edits reach pickles and code.
PROGRAMS = dict.fromkeys(["zip", "records", "legacy", "tar", "plain", "safetensors"], "container")
PROGRAMS |= {"pt2": "container", "remap_pt2": "remap"}
PROGRAMS |= {name: name for name in ["pickle", "shards", "distributed", "json", "policy", "remap", "replies"]}

GLOBAL = re.compile(rb"(torch|numpy|builtins|collections|copyreg|_codecs|__main__)\.[\w.]+")
OTHER_VALUES = [b"N", b"\x88", b")", b"]", b"}", b"\x8f", b"F1\n", b"C\1a", b"Vmeta\n", b"Vcuda:1\n", b"cm\nC\n)R"]
OTHER_VALUES += [b"I%d\n" % number for number in (-1, 0, 1, 2, 3, 2**31, 2**32, 2**62, 2**63 - 1, 2**64)]
OTHER_VALUES += [b"h%c" % slot for slot in range(40)]
WRAPPERS = [b"\x85", b"2\x86", b"2a", b"2b", b"22s", b"Na", b"Nb", b"}b", b"NNs", b")R"]


def entries_of(data):
    archive = zipfile.ZipFile(io.BytesIO(data))
    try:
        return {name: archive.read(name) for name in archive.namelist() if not name.endswith(UNREAD)}
    except (zipfile.BadZipFile, RuntimeError, NotImplementedError):  # a fixture that is damaged on purpose
        return {}


def as_records(entries):
    return b"".join(b"\n--record " + name.encode() + b"\n" + contents for name, contents in entries.items())


def kinds_of(path, data):
    """Yields (target, seed) for one fixture."""
    if data.startswith(b"PK") and zipfile.is_zipfile(path):
        entries = entries_of(data)
        records = as_records(entries)
        if path.suffix == ".pt2":
            records = re.sub(rb'"metadata": {"stack_trace": .*?"}', b'"metadata": {}', records, count=12)  # to fit
            yield from [("pt2", data), ("pt2", records), ("remap_pt2", records)]
        else:
            yield from [("zip", data), ("records", records), ("remap", records)]
        yield from (("pickle", contents) for name, contents in entries.items() if name.endswith(".pkl"))
    elif data.startswith(b"\x80\x02\x8a\nl\xfc\x9c"):
        yield from [("legacy", data), ("remap", data)]
    elif path.name.endswith(".index.json"):
        yield "shards", data
    elif path.suffix == ".safetensors":
        yield "safetensors", data
    elif data[257:262] == b"ustar" and tarfile.is_tarfile(path):
        yield "tar", data
    else:
        yield "plain", data


def call(name, *arguments):
    return b"c%s\n%s\n(%stR" % (*name.encode().rsplit(b".", 1), b"".join(arguments))


def rare_values():
    """Pickles for the rules that no fixture reaches, in protocol 0 where that will do."""
    storage = call("torch.FloatStorage", b"(F1\nI2\nl")
    view = b"I0\n(I2\nt(I1\nt"
    tensor = call("torch._utils._rebuild_tensor_v2", storage, view)
    device = call("torch.device", b"Vcuda\nI0\n")
    for code in (b"U1", b"S4", b"f4", b"u4"):
        dtype = call("numpy.dtype", b"V%s\n" % code) + b"(I3\nV>\ntb"
        array = call("numpy.core.multiarray._reconstruct") + b"(I1\n(I1\nI2\nt%sI01\nC\x08\0\0\0a\0\0\0btb" % dtype
        yield array + call("numpy.core.multiarray.scalar", dtype, b"C\4\0\0\0a")
    for code, size in ((b"f2", 2), (b"c8", 8), (b"u8", 8), (b"i1", 1)):
        yield call("numpy.core.multiarray.scalar", call("numpy.dtype", b"V%s\n" % code), b"C%c" % size + b"\xfc" * size)
    data = call("numpy.core.numeric._frombuffer", b"C\4\0\0\0\0", call("numpy.dtype", b"Vf4\n"), b"(I1\ntVK\n(I0\nt")
    for name in ("xla", "mlc"):
        yield call(f"torch._utils._rebuild_{name}_tensor", data, b"ctorch\nbfloat16\nVxla:0\n")
    integers = call("torch.QInt8Storage", b"(I1\nI2\nl")
    yield call("torch._utils._rebuild_qtensor", integers, view, b"(N(F1\nF2\nl(I0\nI1\nlI0\nt")
    yield call("torch._utils._rebuild_nested_tensor", tensor, b"222")
    yield call("torch._tensor._rebuild_from_type_v2", b"ctorch._utils\n_rebuild_parameter\nN(%st(Va\nNd" % tensor)
    yield call("copy_reg._reconstructor", b"cm\nC\nN(Va\nNd") + b"(N(Vb\nNdtb" + call("copyreg.__newobj__", b"cm\nC\n")
    yield b"(F.5\n%sp0\nC\1ag0\nI01\ng0\nNg0\ng0\nNd" % tensor
    yield b"S'\\x41\\101\\n\\q\xe9'\nV\\ud800\n" + call("builtins.tuple", b"]") + call("collections.deque", b"]")
    yield b"(%sN%sNdctorch.cuda\nFloatTensor\n" % (device, call("torch.device", b"Vcpu\n"))


CODE = b"""class M(Module):
  home : Final[Device] = torch.device("cuda", index=0)
  def forward(self, to: Optional[Device]="cuda:0"):
    return torch.cpu(torch.pin_memory(torch.cuda(x), device=torch.device(name)))  # a note
"""


def rare_seeds():
    for values in rare_values():
        yield "plain", b"(%s%sl." % (call("torch.ByteStorage", b"]"), values)
        entries = {"a/data.pkl": b"(i__torch__\nM\n(%slb." % values, "a/constants.pkl": b").", "a/code/m.py": CODE}
        yield from ((target, as_records(entries)) for target in ("records", "remap"))


def find_seeds():
    yield from rare_seeds()
    for folder in sorted((HERE.parent / "fixtures/distributed").glob("*/")):
        files = sorted(folder.iterdir())
        yield "distributed", b"".join(b"\n--file %s\n%s" % (file.name.encode(), file.read_bytes()) for file in files)
    for path in sorted((HERE.parent / "fixtures").glob("*/**/*")):
        if path.is_file() and not path.name.endswith((".expected.json", ".pyc", ".distcp")):
            yield from kinds_of(path, path.read_bytes())
    value = [None, True, 2**70, -1.5, "größe", b"\0\xff", bytearray(3), {1}, frozenset([2]), {"k": (1, [2])}, 3j]
    yield from (("pickle", pickle.dumps([value, value], protocol)) for protocol in range(6))
    numbers = [0, -1, 2**70, 1.5e-300, float("nan"), float("-inf"), True, None]
    document = {"n": numbers, "s": "é\0\n😀\ud800", "o": {str(key): [{}] for key in range(20)}}
    yield from (("json", json.dumps(document, indent=indent).encode()) for indent in (None, 1))
    yield "replies", json.dumps({"error": "é😀\n", "sha": "a", "siblings": [{"rfilename": "a/b"}]}).encode()
    yield "replies", b"<Code>A&amp;B</Code><Message>&#233;&#x1F600; http://a:b@c/?d=e</Message><Key>a/b</Key>"
    yield "replies", b"https://user:pass@host:1/path?query#part"
    yield from (("policy", json.dumps(policy).encode()) for policy in json.loads((HERE / "policies.json").read_text()))


@functools.cache
def all_seeds():
    return list(find_seeds())


def write_seeds(target, folder):
    folder.mkdir(parents=True, exist_ok=True)
    for kind, data in all_seeds():
        if kind == target and len(data) <= LARGEST_SEED:
            (folder / hashlib.sha1(data).hexdigest()).write_bytes(data)


def write_dictionary(path):
    """The words that the readers look for, taken from their string literals."""
    sources = [
        file
        for folder in ("format", "plan", "check", "remap")
        for file in (HERE.parents[1] / "src" / folder).rglob("*.c")
    ]
    words = {word for file in sources for word in re.findall(r'"([\w./:*-]{2,60})"', file.read_text())}
    words = [word.encode() for word in sorted(words) if not word.endswith(".h")]
    names = [b"c%s\n%s\n" % tuple(word.rsplit(b".", 1)) for word in words if GLOBAL.fullmatch(word)]
    # After a POP, these put a value of another kind in an argument's place, and the pickle stays whole.
    others = [b"0" + value for value in OTHER_VALUES + names]
    spelt = ("".join(f"\\x{byte:02x}" for byte in word) for word in words + names + others + WRAPPERS)
    path.write_text("".join(f'"{word}"\n' for word in spelt))
