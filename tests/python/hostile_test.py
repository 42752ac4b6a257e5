"""Files made to get round the package's guards.

The library validates the tensors that it lists. It does not look at a tensor's hooks, so most of these hide there.
"""

import copyreg
import io
import pickle

import maploc
import torch
from serialization_test import Calls
from support import Case, writing

rebuild = torch._utils._rebuild_tensor_v2
from_type = torch._tensor._rebuild_from_type_v2


def hidden(value):
    return Calls(rebuild, (torch.ones(2).storage(), 0, (2,), (1,), False, value))


def call(function, *arguments):
    return Calls(function, arguments)


def with_key(opcodes):
    """A dict whose key is what the opcodes make."""
    return io.BytesIO(writing.legacy({"key": torch.ones(1)}).replace(b"X\x03\0\0\0key", opcodes))


class Hostile(Case):
    def refused(self, value, why, framework="torch"):
        self.assertRaisesRegex(maploc.Error, why, maploc.load, self.save(hidden(value)), framework=framework)

    def test_a_tuple_does_not_pass_for_a_storage(self):
        """The library follows either helper, but not one inside the other."""
        arguments = (rebuild, (0, -4096, 8, "float32"), 0, (2,), (1,), False, None)
        path = self.save([torch.ones(2), call(from_type, copyreg.__newobj__, torch.Tensor, arguments, None)])
        for framework in ["numpy", "dlpack", "torch"]:
            self.assertRaises(maploc.Error, maploc.load, path, framework=framework)

    def test_a_container_is_not_filled_from_a_tensor(self):
        repeated = torch.ones(1).expand(1000)
        self.refused(call(list, repeated), "container")
        self.refused(call(dict, [repeated]), "container")

    def test_a_tensor_does_not_grow_an_empty_storage(self):
        self.refused(call(rebuild, torch.ones(0).storage(), 0, (99,), (1,), False, None), "outside")

    def test_a_quantized_tensor_stays_in_its_storage(self):
        for dtype in [torch.qint8, torch.quint4x2]:
            storage = torch.TypedStorage(wrap_storage=torch.UntypedStorage(2), dtype=dtype)
            for geometry in [(0, (5,), (1,)), (4, (2,), (1,)), (0, (2,), (9,))]:
                arguments = (storage, *geometry, (torch.per_tensor_affine, 1.0, 0), False, None)
                self.refused(call(torch._utils._rebuild_qtensor, *arguments), "outside")

    def test_a_negative_stride(self):
        self.refused(call(rebuild, torch.ones(2).storage(), 0, (2,), (-1,), False, None), "outside")

    def test_attributes_do_not_answer_for_the_check_of_a_nested_tensor(self):
        shapes = torch.tensor([[2]])
        shapes.tolist = list
        strides, offsets = torch.tensor([[1]]), torch.tensor([1000])
        strides.tolist = offsets.tolist = list
        self.refused(call(torch._utils._rebuild_nested_tensor, torch.ones(2), shapes, strides, offsets), "bounds")

    def test_calls_do_not_nest_through_their_arguments(self):
        inner = (from_type, torch.Tensor, (torch.Size, torch.Tensor, ((),), None), None)
        self.refused(Calls(from_type, inner), "subclass", "numpy")
        self.refused(call(from_type, torch.Size, torch.Tensor, [()], None), "subclass", "numpy")

    def test_a_call_does_not_hide_how_deep_tuples_are(self):
        function = b"ctorch.nn.parameter\nParameter\n"
        deep = function * 3 + b")" + (b"\x85" * 1500 + b"R") * 3
        self.assertRaisesRegex(maploc.Error, "nested", maploc.load, with_key(deep), framework="numpy")

    def test_a_name_is_text(self):
        """Else it could hide tuples, or be printed at any length."""
        self.refused(call(torch.serialization._get_layout, ((),)), "tuple")
        self.refused(call(torch.device, [[]]), "list", "numpy")

    def test_a_tuple_that_would_take_for_ever_to_hash(self):
        doubled = b")" + (pickle.DUP + pickle.TUPLE2) * 80
        self.assertRaisesRegex(maploc.Error, "tuples", maploc.load, with_key(doubled))

    def test_a_chain_that_python_would_free_by_recursion(self):
        links = 300_000
        for name, link in [(b"deque", b"a"), (b"defaultdict", b"s")]:
            start = b"h\xf0)R" + (b"N" if link == b"s" else b"")
            chain = b"ccollections\n" + name + b"\nq\xf00" + start * links + b"N" + link * links
            data = writing.legacy(hidden("hooks")).replace(b"X\x05\0\0\0hooks", chain)
            self.assertRaisesRegex(maploc.Error, "nested", maploc.load, io.BytesIO(data))
