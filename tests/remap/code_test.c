/* The code scanner. Unless a test says otherwise, the code is as PyTorch prints it. */
#include "check/code.h"
#include "remap/support.h"

/* Each site as "LINE CLASS.METHOD/CONSTANT USE DEVICE [TEXT]". */
static void assert_sites(const char *code, const char *expected) {
    static const char *const uses[] = {"literal", "call", "service",
                                       "computed", [ML_CODE_OPERATOR] = "call"};
    char found[2000] = "";
    size_t used = 0;
    ml_code_scanner scanner = ml_code_scan(code, strlen(code));
    for (ml_code_site at; ml_code_next(&scanner, &at);)
        used += (size_t)snprintf(
            found + used, sizeof found - used, "%zu %.*s.%.*s/%.*s %s %s [%.*s]\n", at.line,
            (int)at.class_name.length, at.class_name.start, (int)at.method.length, at.method.start,
            (int)at.constant.length, at.constant.start, uses[at.use], at.device.text,
            (int)at.text.length, at.text.start);
    assert_string_equal(found, expected);
}

static void literals_have_their_class_method_and_line(void **state) {
    assert_sites("class Net(Module):\n"
                 "  pair : Final[Tuple[Device, int]] = (torch.device(\"cuda:3\"), 1)\n"
                 "  def forward(self: __torch__.Net,\n"
                 "    d: Optional[Device]=torch.device(\"cuda\")) -> Tensor:\n"
                 "    if _0:\n"
                 "      a : Tensor = torch.zeros([3], device=torch.device(\"mps:0\"))\n"
                 "  def other(self: __torch__.Net) -> Generator:\n"
                 "    return torch.Generator(device=\"cuda:1\", seed=7)\n"
                 "def helper(x: Tensor,\n"
                 "    d: Device=torch.device(\"cpu\")) -> Tensor:\n",
                 "2 Net./pair literal cuda:3 [\"cuda:3\"]\n"
                 "4 Net.forward/ literal cuda [\"cuda\"]\n"
                 "6 Net.forward/ literal mps:0 [\"mps:0\"]\n"
                 "8 Net.other/ literal cuda:1 [\"cuda:1\"]\n"
                 "10 .helper/ literal cpu [\"cpu\"]\n");
}

static void forms_from_edited_code_count_too(void **state) {
    assert_sites("torch.device('cuda', 1)\r\n"
                 "torch.device(type=\"cuda\", index=12,)\n"
                 "torch.device(\n  \"cpu\",\n)\n"
                 "home : Final[Device] = \\\n 'cuda:2'\n"
                 "def f(d: Device=\"cuda:0\", n: str=\"cuda:0\"):",
                 "1 ./ literal cuda:1 ['cuda', 1]\n"
                 "2 ./ literal cuda:12 [type=\"cuda\", index=12,]\n"
                 "3 ./ literal cpu [\n  \"cpu\",\n]\n"
                 "6 ./home literal cuda:2 ['cuda:2']\n"
                 "8 .f/ literal cuda:0 [\"cuda:0\"]\n");
}

static void text_that_looks_like_a_device_is_none(void **state) {
    assert_sites("s : Final[str] = \"torch.device(\\\"cuda:0\\\")\"\n"
                 "# torch.device(\"cuda:0\") isn't here\n"
                 "'''it's\n torch.device(\"cuda:0\")'''\n"
                 "print(\"cuda:0\", {\"cuda:0\": 1}, \"\\\\\")\n"
                 "device = \"cuda:0\"\n"
                 "self.device = \"cuda:0\"\n"
                 "def f(device: str=\"cuda:0\", other=torch.device):\n"
                 "  g(device=\"cuda\" + n, device=name)\n"
                 "  __torch__.mytorch.device(\"cuda:0\", ops.prim.device(x), ops.prim.is_cuda(x))\n"
                 "torch.device(\"cpu\")",
                 "11 ./ literal cpu [\"cpu\"]\n");
}

static void calls_pick_devices_unnamed(void **state) {
    assert_sites("torch.to(torch.cuda(x), torch.device(name))\n"
                 "torch.pin_memory(torch.cpu(x))\n"
                 "torch.device(\"cuda\", ops.cuda._current_device())\n"
                 "torch.device(torch.format(\"cuda:{}\", 1))\n"
                 "torch.cudnn_convolution_relu(x), torch.cudnn_is_acceptable(x)\n"
                 "torch.device(\"cuda\", n), torch.device(\"no such\")\n",
                 "1 ./ call cuda [torch.cuda]\n"
                 "1 ./ computed  [torch.device]\n"
                 "2 ./ service cuda [torch.pin_memory]\n"
                 "2 ./ call cpu [torch.cpu]\n"
                 "3 ./ computed  [torch.device]\n"
                 "3 ./ service cuda [ops.cuda._current_device]\n"
                 "4 ./ computed  [torch.device]\n"
                 "5 ./ call cuda [torch.cudnn_convolution_relu]\n"
                 "6 ./ computed  [torch.device]\n"
                 "6 ./ computed  [torch.device]\n");
}

static void code_may_end_anywhere(void **state) {
    static const char code[] =
        "class A:\n def f(d: Device='cpu'):'''\\'''' torch.device('cuda', 1)";
    for (size_t length = 1; length < sizeof code; length++) {
        char *cut = malloc(length);
        assert_non_null(cut);
        memcpy(cut, code, length);
        ml_code_scanner scanner = ml_code_scan(cut, length);
        bool has_gpu = false;
        for (ml_code_site site; ml_code_next(&scanner, &site);) {
            assert_true(site.text.start + site.text.length <= cut + length);
            has_gpu |= strcmp(site.device.text, "cuda:1") == 0;
        }
        assert_int_equal(has_gpu, length == sizeof code - 1);
        free(cut);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(literals_have_their_class_method_and_line),
        cmocka_unit_test(forms_from_edited_code_count_too),
        cmocka_unit_test(text_that_looks_like_a_device_is_none),
        cmocka_unit_test(calls_pick_devices_unnamed),
        cmocka_unit_test(code_may_end_anywhere),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
