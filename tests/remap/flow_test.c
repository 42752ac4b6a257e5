/* What shows only by following values through TorchScript code, or by looking inside values. The
 * code is as PyTorch prints it; tests/torch has PyTorch write and run such models. */
#include "remap/support.h"

#include <stdlib.h>

#define NOTHING BLOB("")
#define FORWARD                                                                                    \
    "class Net(Module):\n  where : str\n  label : str\n  w : Tensor\n"                             \
    "  def forward(self: __torch__.Net,\n    x: Tensor) -> Tensor:\n    "
#define CODE_NAME "net/code/__torch__.py"

static maploc_report *report;

static int end_test(void **state) {
    maploc_report_free(report);
    report = NULL;
    return remove_folder(state);
}

static void check_file(const char *path, maploc_device input, size_t findings) {
    maploc_machine machine = {sizeof machine, 2, 0, (uint64_t[]){1 << 30, 1 << 30}};
    maploc_index *index = open_index(path);
    maploc_error error;
    maploc_report_free(report);
    report = maploc_check(index, maploc_map_device(input), input,
                          &(maploc_options){sizeof(maploc_options), .machine = &machine}, &error);
    maploc_index_close(index);
    assert_made(report, error);
    assert_int_equal(maploc_report_count(report), findings);
}

static void check_code(const char *code, maploc_device input, size_t findings) {
    write_script(code, NOTHING, NOTHING);
    check_file("script.pt", input, findings);
}

static void remap_file(const char *path, const char *map, size_t findings) {
    maploc_error error;
    maploc_report_free(report);
    report = try_remap(path, map, NULL, &error);
    assert_made(report, error);
    assert_int_equal(maploc_report_count(report), findings);
}

static void a_tensor_with_no_device_fails_where_it_meets_the_model(void **state) {
    check_code(FORWARD "return torch.add(x, torch.ones([3]))\n", maploc_cuda(0), 1);
    assert_int_equal(
        assert_finding(report, 0, DEFAULT_DEVICE, PROBLEM, "torch.ones()", "device=x.device")->line,
        7);
    check_file("script.pt", maploc_cpu(), 0);
    remap_file("script.pt", "cuda:0", 1);
    remap_file("script.pt", "cpu", 0);

    check_code(FORWARD "_0 = __torch__.mask\n    return torch.mul(self.w, _0(3, ))\n"
                       "def mask(n: int) -> Tensor:\n  return torch.to(torch.arange(n), 6)\n",
               maploc_cuda(0), 1);
    assert_finding(report, 0, DEFAULT_DEVICE, WARNING, "mask (", "torch.arange()");
    check_code(FORWARD "return torch.stack([x, torch.tensor(1.)])\n", maploc_cuda(0), 1);
}

static void a_call_without_a_name_is_reported(void **state) {
    write_zip("in.pt", (entry[]){{"net/data.pkl", BLOB("c__torch__\nNet\n)R."), false},
                                 {"net/constants.pkl", BLOB(")."), false},
                                 {CODE_NAME,
                                  BLOB(FORWARD "return torch.add(x, "
                                               "[__torch__.torch.nn.functional.ones][0]([3]))\n"),
                                  false},
                                 {"net/code/__torch__/torch/nn/functional.py",
                                  BLOB("def ones(size: List[int]) -> Tensor:\n  pass\n"), false},
                                 {0}});
    check_file("in.pt", maploc_cuda(0), 1);
    assert_finding(report, 0, DEFAULT_DEVICE, PROBLEM, "calls a function with no device");
}

static void a_tensor_that_is_moved_or_is_a_scalar_does_no_harm(void **state) {
    static const char *const bodies[] = {
        FORWARD "return torch.add(x, torch.to(torch.ones([3]), ops.prim.device(x)))",
        FORWARD "return torch.add(x, torch.type_as(torch.eye(3), x))",
        FORWARD "return torch.add(x, torch.ones([3], dtype=None, device=ops.prim.device(x)))",
        FORWARD "return torch.add(x, torch.zeros(annotate(List[int], [])))",
        FORWARD "return torch.add(x, torch.tensor(torch.size(x, 0)))",
        FORWARD "return torch.index(x, annotate(List[Optional[Tensor]], [torch.randperm(2)]))",
        FORWARD "return torch.type_as(torch.ones([3], device=torch.device(\"cpu\")), x)"};
    for (size_t i = 0; i < sizeof bodies / sizeof *bodies; i++)
        check_code(bodies[i], maploc_cuda(0), 0);
}

#define PAIR "y, n, = (x, 3)\n    "
#define FORKS(value)                                                                               \
    "def __forked_function():\n      return " value "\n"                                           \
    "    y = torch.wait(fork(__forked_function))\n    "
#define MAKES                                                                                      \
    "\ndef make(device: Optional[Device]=None) -> Tensor:\n"                                       \
    "  return torch.ones([3], device=device)\n"

static void a_tensor_with_no_device_is_followed_the_long_way(void **state) {
    static const char *const bodies[] = {
        FORWARD PAIR "return torch.add(y, torch.ones([n]))",
        FORWARD PAIR "return torch.add(y, torch.tensor([n, n]))",
        FORWARD "return torch.add(x, torch.tensor(annotate(List[float], x.tolist())))",
        FORWARD "return torch.add(x, torch.as_tensor(annotate(List[float], (x).tolist())))",
        FORWARD "rows = [[1., 2.]]\n    return torch.add(x, torch.tensor(rows[0]))",
        FORWARD
        "return torch.add(x, torch.tensor(self.rows[\"a\"]))\n  rows : Dict[str, List[int]]",
        FORWARD "return torch.add(x, torch.tensor(sorted([2, 1])))",
        FORWARD "return torch.add(x, torch.as_tensor(torch.ones([3])))",
        FORWARD "return torch.normal(x, torch.ones([3]))",
        FORWARD "return torch.row_stack([x, torch.ones([3])])",
        FORWARD "return torch.add(x, torch.one_hot(torch.tensor(1), 3))",
        FORWARD
        "n = torch.arange(3)\n    return torch.add(x, torch.select(torch.outer(n, n), 0, 0))",
        FORWARD "return torch.index_select(x, 0, torch.tensor(0))",
        FORWARD "return torch.embedding(self.w, torch.tensor(0))",
        FORWARD "return torch.add(x, torch.eye(3, device=ops.prim.device(torch.ones([3]))))",
        FORWARD FORKS("torch.ones([3])") "return torch.add(x, y)",
        FORWARD FORKS("1") "return torch.add(x, torch.ones([3]))",
        FORWARD "return torch.add(__torch__.make(ops.prim.device(x)), __torch__.make(None))" MAKES,
        FORWARD "return torch.add(x, (self.any[0]).make())\n"
                "class Maker(Module):\n  def make(self) -> Tensor:\n    return torch.ones([3])\n"};
    for (size_t i = 0; i < sizeof bodies / sizeof *bodies; i++) {
        check_code(bodies[i], maploc_cuda(0), 1);
        assert_int_equal(maploc_report_at(report, 0)->kind, MAPLOC_FINDING_DEFAULT_DEVICE);
    }
}

static void the_long_way_raises_no_false_alarm(void **state) {
    static const char *const bodies[] = {
        FORWARD "rows = [[1., 2.]]\n    return torch.add(x, torch.tensor(torch.len(rows[0])))",
        FORWARD "row = [1., 2.]\n    return torch.add(x, torch.tensor(row[0]))",
        FORWARD "return torch.add(x, torch.as_tensor(torch.ones([3]), device=ops.prim.device(x)))",
        FORWARD "return torch.masked_fill(x, x, torch.tensor(0.))",
        FORWARD "return torch.ne(ops.prim.device(torch.ones([3])), ops.prim.device(x))",
        FORWARD FORKS("torch.ones([3])") "return torch.add(x, torch.type_as(y, x))",
        FORWARD "return torch.add(x, __torch__.make(ops.prim.device(x)))" MAKES,
        FORWARD "d : Optional[Device] = None\n    d = ops.prim.device(x)\n"
                "    return torch.add(x, torch.ones([3], device=unchecked_cast(Device, d)))"};
    for (size_t i = 0; i < sizeof bodies / sizeof *bodies; i++)
        check_code(bodies[i], maploc_cuda(0), 0);
}

#define SENDS "where = self.where\n    y = torch.to(x, torch.device(where))\n    "

static void a_string_is_rewritten_where_it_is_only_a_device(void **state) {
    blob attributes = BLOB("U\005where" CUDA0 "q\001U\005labelh\001");
    write_script(FORWARD SENDS "return (y, self.label)\n", attributes, NOTHING);
    check_file("script.pt", maploc_cuda(0), 0);
    check_file("script.pt", maploc_cpu(), 1);
    assert_finding(report, 0, ATTRIBUTE_DEVICE, PROBLEM, "\"where\"", "as a string", "remap FILE");
    remap_file("script.pt", "cpu", 0);
    assert_same(read_entry("out.pt", "net/data.pkl"),
                BLOB(PROTO "c__torch__\nNet\n)\201}(U\005where" CPU "q\001U\005label" CUDA0 "ub."));

    write_script(FORWARD SENDS "print(where)\n", attributes, NOTHING);
    remap_file("script.pt", "cpu", 1);
    assert_finding(report, 0, ATTRIBUTE_DEVICE, WARNING, "\"where\"", "other uses");
    assert_same(read_entry("out.pt", "net/data.pkl"), read_entry("script.pt", "net/data.pkl"));
}

static void operators_belong_to_their_back_end(void **state) {
    check_code(FORWARD "ops.quantized.add(ops.quantized.add(x, x), x)\n", maploc_cuda(0), 1);
    assert_finding(report, 0, DEVICE_CALL, PROBLEM, "ops.quantized.add()", "only for cpu");
    check_file("script.pt", maploc_cpu(), 0);
    check_code(FORWARD "torch.cudnn_convolution_relu(x)\n", maploc_cuda(1), 0);
    check_file("script.pt", maploc_cpu(), 1);
    remap_file("script.pt", "cpu", 1);
    check_code(FORWARD "torch.ones([1], pin_memory=True)\n    torch.ones([1], pin_memory=False)\n",
               maploc_cpu(), 1);
    assert_finding(report, 0, DEVICE_CALL, WARNING, "pin_memory", "needs a GPU");
    check_code(FORWARD "w = ops.prim.ConstantMKLDNNTensor()\n", maploc_cpu(), 1);
    assert_finding(report, 0, LOST_CONSTANT, PROBLEM, "optimize_for_inference");
}

#define PACKS(lengths, start)                                                                      \
    FORWARD "n = torch.to(torch.sum(x, 1), dtype=4, device=torch.device(\"" lengths "\"))\n"       \
            "    data, sizes = torch._pack_padded_sequence(x, torch.to(n, 4), False)\n"            \
            "    return torch.add(data, torch.ones([1], device=torch.device(\"" start "\")))\n"

static void lengths_stay_on_the_host(void **state) {
    check_code(PACKS("cpu", "cpu"), maploc_cuda(0), 1);
    remap_file("script.pt", "cpu=cuda:0", 1);
    assert_finding(report, 0, HOST_ONLY, WARNING, "line 7", "stays");
    assert_same(read_entry("out.pt", CODE_NAME), BLOB(PACKS("cpu", "cuda:0")));
    check_file("out.pt", maploc_cuda(0), 0);
    check_code(PACKS("cuda:0", "cuda:0"), maploc_cuda(0), 2);
    assert_finding(report, 0, HOST_ONLY, PROBLEM, "line 7", ".cpu()");
}

/* As tracing writes pad_packed_sequence for sequences that were not sorted. */
#define UNSORTS                                                                                    \
    FORWARD "y, n = torch._pad_packed_sequence(x, self.w, False, 0., 4)\n"                         \
            "    order = torch.to(x, dtype=4, device=torch.device(\"cpu\"))\n"                     \
            "    return torch.index(n, annotate(List[Optional[Tensor]], [order]))\n"

static void indices_into_lengths_stay_on_the_host(void **state) {
    check_code(UNSORTS, maploc_cuda(0), 0);
    remap_file("script.pt", "cpu=cuda:0", 1);
    assert_same(read_entry("out.pt", CODE_NAME), BLOB(UNSORTS));
}

static void a_pickled_module_may_use_the_device_that_it_keeps(void **state) {
    write_zip(
        "in.pt",
        (entry[]){{"a/data.pkl",
                   BLOB(PROTO "cnets\nNet\n)\201}(U\013_parameters}U\010_buffers}U\010_modules}"
                              "U\005where" DEVICE CUDA0 TUPLE1 "RU\006device" CUDA0
                              "U\005label" CUDA0 "ub."),
                   false},
                  {0}});
    check_file("in.pt", maploc_cuda(0), 0);
    check_file("in.pt", maploc_cpu(), 2);
    assert_finding(report, 0, ATTRIBUTE_DEVICE, WARNING, "\"where\"", "remap FILE");
    assert_finding(report, 1, ATTRIBUTE_DEVICE, WARNING, "\"device\"", "after loading");
    remap_file("in.pt", "cpu", 0);
    check_file("out.pt", maploc_cpu(), 1);
}

/* A checkpoint whose saved object is the file at `path`, as bytes. */
static void write_around(const char *path) {
    blob inner = read_file(path);
    char *pickle = malloc(inner.size + 8);
    assert_non_null(pickle);
    memcpy(pickle, "\200\003B", 4);
    for (size_t i = 0; i < 4; i++) pickle[3 + i] = (char)(inner.size >> 8 * i);
    memcpy(pickle + 7, inner.data, inner.size);
    pickle[7 + inner.size] = '.';
    write_zip("in.pt", (entry[]){{"a/data.pkl", {pickle, inner.size + 8}, false}, {0}});
    free(pickle);
}

static void held_checkpoints_are_rewritten_to_a_depth_and_named_below_it(void **state) {
    write_around(MADE "traced-hardcoded-cuda.pt");
    for (int depth = 1; depth <= 3; depth++, write_around("in.pt")) {
        check_file("in.pt", maploc_cpu(), 3);
        assert_finding(report, 0, NESTED_DEVICE, PROBLEM, "holds a checkpoint", "cuda:0");
        remap_file("in.pt", "cpu", 0);
        check_file("out.pt", maploc_cpu(), 0);
    }
    remap_file("in.pt", "cpu", 1);
    assert_finding(report, 0, NESTED_DEVICE, WARNING, "too deep");
}

static void held_source_is_named(void **state) {
    write_zip(
        "in.pt",
        (entry[]){{"a/data.pkl",
                   BLOB(PROTO "Vdef f(x):\\u000a  x.to(device(type='cuda', index=1))\n."), false},
                  {0}});
    check_file("in.pt", maploc_cuda(1), 0);
    remap_file("in.pt", "cpu", 1);
    assert_finding(report, 0, NESTED_DEVICE, WARNING, "line 2", "cuda:1");
}

static void code_may_end_or_break_anywhere(void **state) {
    static const char whole[] = PACKS("cpu", "cuda") "    for a, b in (self.w)[0].c({\"cpu\": d}):";
    for (size_t cut = 0; cut < sizeof whole - 1; cut += 3) {
        char code[sizeof whole];
        memcpy(code, whole, sizeof whole);
        code[cut] = "\0()[,=\"\n"[cut % 8];
        write_script(code, NOTHING, NOTHING);
        maploc_index *index = open_index("script.pt");
        maploc_error error;
        maploc_report_free(report);
        report = maploc_find_devices(index, NULL, &error);
        maploc_index_close(index);
        assert_made(report, error);
    }
}

#define TEST(test) cmocka_unit_test_setup_teardown(test, enter_scratch, end_test)

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(a_tensor_with_no_device_fails_where_it_meets_the_model),
        TEST(a_call_without_a_name_is_reported),
        TEST(a_tensor_that_is_moved_or_is_a_scalar_does_no_harm),
        TEST(a_tensor_with_no_device_is_followed_the_long_way),
        TEST(the_long_way_raises_no_false_alarm),
        TEST(a_string_is_rewritten_where_it_is_only_a_device),
        TEST(operators_belong_to_their_back_end),
        TEST(lengths_stay_on_the_host),
        TEST(indices_into_lengths_stay_on_the_host),
        TEST(a_pickled_module_may_use_the_device_that_it_keeps),
        TEST(held_checkpoints_are_rewritten_to_a_depth_and_named_below_it),
        TEST(held_source_is_named),
        TEST(code_may_end_or_break_anywhere),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
