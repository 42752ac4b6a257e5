"""The zstd chunks of a distributed checkpoint are fetched once where they can be, and still verified."""

import io
import pickle
import random
import types
import unittest
import zipfile
import zlib

from support import KIB, RemoteTest

from program import Call, Pickler, Storage, by_name, stand_in, tensor  # isort: skip

DCP = "torch.distributed.checkpoint."


def saved(data):
    """As torch.save writes a tensor. Where it cannot seek, zipfile too puts each CRC behind its entry."""
    pickled, out = io.BytesIO(), io.BytesIO()
    Pickler(pickled).dump(tensor(Storage(data), (len(data),), (1,)))
    with zipfile.ZipFile(types.SimpleNamespace(write=out.write, flush=out.flush), "w") as archive:
        for name, contents in {"data.pkl": pickled.getvalue(), "data/0": data, "version": "3\n"}.items():
            archive.writestr(f"archive/{name}", contents)
    return out.getvalue()


def zstd(data):
    """RFC 8878: a frame with a window of 128 KiB, in parts of that size that are stored as they are."""
    frame = [b"\x28\xb5\x2f\xfd\x00\x38"]
    for start in range(0, len(data), 128 * KIB):
        part = data[start : start + 128 * KIB]
        frame += [(len(part) << 3 | (start + len(part) == len(data))).to_bytes(3, "little"), part]
    return b"".join(frame)


def checkpoint(tensors):
    def made(name, **state):
        return Call(DCP + name, state=state)

    items, places, file = {}, {}, bytearray()
    for name, data in tensors.items():
        size, start, chunk = Call("torch.Size", (len(data),)), Call("torch.Size", (0,)), zstd(saved(data))
        properties = made("metadata.TensorProperties", dtype=stand_in("torch.uint8"))
        chunks = [made("metadata.ChunkStorageMetadata", offsets=start, sizes=size)]
        items[name] = made("metadata.TensorStorageMetadata", properties=properties, size=size, chunks=chunks)
        place = {"relative_path": "__0_0.distcp", "offset": len(file), "length": len(chunk)}
        places[made("metadata.MetadataIndex", fqn=name, offset=start)] = made(
            "filesystem._StorageInfo", **place, transform_descriptors=["stream.zstd/1"]
        )
        file += chunk
    metadata = made("metadata.Metadata", state_dict_metadata=items, storage_data=places)
    return {"b/m/.metadata": pickle.dumps(metadata, 4), "b/m/__0_0.distcp": bytes(file)}


class Compressed(RemoteTest):
    def setUp(self):
        super().setUp()
        sizes = {"small": 300 * KIB, "middle": 3000 * KIB, "large": 9000 * KIB}
        self.tensors = {name: random.Random(name).randbytes(nbytes) for name, nbytes in sizes.items()}
        self.server.files = checkpoint(self.tensors)

    def damage(self, before, distance):
        file = bytearray(self.server.files["b/m/__0_0.distcp"])
        file[file.index(before) + len(before) + distance] ^= 1
        self.server.files["b/m/__0_0.distcp"] = bytes(file)

    def test_each_chunk_costs_at_most_a_tenth_more_than_its_bytes(self):
        for name, data in self.tensors.items():
            self.server.sent = 0
            answer = self.json("load", "s3://b/m", "--map-location", "cpu", "--digest", "--only", name)
            self.assertEqual(by_name(answer, "crc32"), {name: f"{zlib.crc32(data):08x}"})
            self.assertEqual(by_name(answer, "verified"), {name: True})
            self.assertLess(self.server.sent, 1.1 * len(data), name)

    def test_of_chunks_that_cannot_be_held_only_the_starts_are_fetched_again(self):
        tensors = {f"w{i}": random.Random(i).randbytes(400 * KIB) for i in range(96)}
        self.server.files = checkpoint(tensors)
        self.text("inspect", "s3://b/m")
        index, self.server.sent = self.server.sent, 0
        self.assertEqual(self.digests("s3://b/m"), {name: f"{zlib.crc32(data):08x}" for name, data in tensors.items()})
        stored = len(self.server.files["b/m/__0_0.distcp"])
        held = 32 * KIB * KIB * len(tensors) // stored
        self.assertLessEqual(self.server.sent, index + stored + (len(tensors) - held) * 129 * KIB)

    def test_a_crc_that_is_truly_zero_is_verified(self):
        data = self.tensors["small"]
        # A CRC depends on four more bytes only through their XOR with the CRC so far.
        data += (zlib.crc32(data) ^ 0x6DD90A9D).to_bytes(4, "little")
        self.assertEqual(zlib.crc32(data), 0)
        self.server.files = checkpoint({"zero": data})
        answer = self.json("load", "s3://b/m", "--map-location", "cpu")
        self.assertEqual(by_name(answer, "verified"), {"zero": True})
        self.text("verify", "s3://b/m")
        self.damage(data[100:120], 0)
        self.refusal("s3://b/m", '"zero" is damaged', "says 00000000")

    def test_a_changed_element_is_noticed(self):
        self.text("verify", "s3://b/m")
        self.damage(self.tensors["large"][-50:-30], 0)
        self.refusal("s3://b/m", '"large" is damaged', f"says {zlib.crc32(self.tensors['large']):08x}")
        self.maploc("verify", "s3://b/m", status=1)
        self.maploc("stats", "s3://b/m", status=1)
        self.text("load", "s3://b/m", "--map-location", "cpu", "--verify", "off")

    def test_a_wrong_length_behind_the_elements_is_noticed(self):
        self.damage(self.tensors["large"][-20:], 8)
        self.refusal("s3://b/m", '"large"', "another length")


if __name__ == "__main__":
    unittest.main()
