/* Pickles, opcode by opcode. */
#include "remap/support.h"

#define META "X\004\0\0\0meta"
#define MEMOIZE "\224"

static void write_pickle(blob pickle) {
    write_zip("in.pt", (entry[]){{"a/data.pkl", pickle, false},
                                 {"a/data/0", BLOB("w"), false},
                                 {"a/version", BLOB("3\n"), false},
                                 {0}});
}

static void check_rewrite(blob before, const char *map, blob after, size_t warnings) {
    write_pickle(before);
    remap("in.pt", map, warnings);
    assert_same(read_entry("out.pt", "a/data.pkl"), after);
    assert_int_equal(remove("out.pt"), 0);
}

static void check_refusal(blob pickle, const char *map, const char *words) {
    write_pickle(pickle);
    maploc_error error;
    assert_null(try_remap("in.pt", map, NULL, &error));
    assert_error(error, MAPLOC_ERROR_UNSUPPORTED, "in.pt", words);
    assert_int_equal(count_files(), 1);
}

static void a_tag_in_the_memo_stays_for_its_other_uses(void **state) {
    /* As a tag first, then as a key, a value and a tag again. */
    check_rewrite(BLOB(PROTO "(" TENSOR(CUDA0 "q\001") "}h\001h\001s" TENSOR("h\001") "t."), "cpu",
                  BLOB(PROTO "(" TENSOR(CPU "q\001") "}" CUDA0 CUDA0 "s" TENSOR("h\001") "t."), 0);
    /* As the user's string first. */
    check_rewrite(BLOB(PROTO "(" CUDA0 "r\0\001\0\0" TENSOR("j\0\001\0\0") "j\0\001\0\0t."), "cpu",
                  BLOB(PROTO "(" CUDA0 "r\0\001\0\0" TENSOR(CPU) "j\0\001\0\0t."), 0);
    /* A slot that is filled again no longer holds the tag. */
    check_rewrite(BLOB(PROTO "(" TENSOR(CUDA0 "q\001") "U\001xq\001h\001t."), "cpu",
                  BLOB(PROTO "(" TENSOR(CPU "q\001") "U\001xq\001h\001t."), 0);
}

static void one_string_can_have_two_targets(void **state) {
    blob both = BLOB(PROTO "(" TENSOR(CPU "q\001") DEVICE "h\001" TUPLE1 "Rt.");
    check_rewrite(both, "cuda:1", BLOB(PROTO "(" TENSOR(CUDA1 "q\001") DEVICE CPU TUPLE1 "Rt."), 1);
    check_rewrite(both, "cpu=cuda:1",
                  BLOB(PROTO "(" TENSOR(CUDA1 "q\001") DEVICE "h\001" TUPLE1 "Rt."), 0);
}

static void a_device_of_type_and_index_becomes_one_name(void **state) {
    check_rewrite(BLOB(PROTO "(" DEVICE CUDA "q\001K\0" TUPLE2 "q\002R" DEVICE "h\001K\001" TUPLE2
                             "R" DEVICE "h\001" TUPLE1 "Rt."),
                  "cuda:0=cpu",
                  BLOB(PROTO "(" DEVICE CPU "q\001" TUPLE1 "q\002R" DEVICE CUDA "K\001" TUPLE2
                             "R" DEVICE CUDA TUPLE1 "Rt."),
                  0);
}

static void text_opcodes_and_old_strings_keep_their_form(void **state) {
    check_rewrite(BLOB("(" DEVICE "(S'cuda'\np10\nI1\ntp11\nRg10\nt."), "cpu",
                  BLOB("(" DEVICE "(" CPU "p10\ntp11\nRS'cuda'\nt."), 0);
}

static void frames_go_and_implicit_slots_stay(void **state) {
    check_rewrite(BLOB("\200\004\225\016\0\0\0\0\0\0\0(\214\001a" MEMOIZE
                       "\214\006cuda:0" MEMOIZE DEVICE "h\001" TUPLE1 "R" DEVICE
                       "\214\006cuda:1" MEMOIZE TUPLE1 "Rh\002t."),
                  "cuda:0=cuda:1,cuda:1=cuda:0",
                  BLOB("\200\004(\214\001a" MEMOIZE "\214\006cuda:0" MEMOIZE DEVICE CUDA1 TUPLE1
                       "R" DEVICE CUDA0 MEMOIZE TUPLE1 "R\214\006cuda:1t."),
                  0);
}

#define FROM_XLA(tag)                                                                              \
    PROTO "ctorch._utils\n_rebuild_device_tensor_from_cpu_tensor\n(" TENSOR(                       \
        CPU) "ctorch\nuint8\n" tag "\211tR."

#define WRAPPER(device)                                                                            \
    PROTO "ctorch._tensor\n_rebuild_from_type_v2\n(ctorch._utils\n_rebuild_wrapper_subclass\n"     \
          "cm\nW\n(cm\nW\nctorch\nuint8\n))K\0N" DEVICE device TUPLE1 "R\211t}tR."

static void tensors_that_carry_their_device_follow_the_storages(void **state) {
    check_rewrite(BLOB(FROM_XLA("U\005xla:1")), "xla:*=cuda:0", BLOB(FROM_XLA(CUDA0)), 0);
    check_rewrite(BLOB(WRAPPER(CPU)), "cuda:0", BLOB(WRAPPER(CUDA0)), 0);
}

#define SUBCLASS_FROM_XLA(function, tag)                                                           \
    PROTO "c" function                                                                             \
          "\n(ctorch._utils\n_rebuild_device_tensor_from_cpu_tensor\ncm\nC\n(" TENSOR(             \
              CPU) "ctorch\nuint8\n" tag "\211t}tR."
#define FASTAI "fastai.torch_core\n_rebuild_from_type"
#define OLD_MODULE "torch.tensor\n_rebuild_from_type"

static void a_tag_is_found_inside_each_function_that_wraps_a_subclass(void **state) {
    check_rewrite(BLOB(SUBCLASS_FROM_XLA(FASTAI, "U\005xla:1")), "cpu",
                  BLOB(SUBCLASS_FROM_XLA(FASTAI, CPU)), 0);
    check_rewrite(BLOB(SUBCLASS_FROM_XLA(OLD_MODULE, "U\005xla:1")), "cpu",
                  BLOB(SUBCLASS_FROM_XLA(OLD_MODULE, CPU)), 0);
}

static void meta_has_no_data_to_move(void **state) {
    check_rewrite(BLOB(PROTO TENSOR(META) "."), "cpu", BLOB(PROTO TENSOR(META) "."), 1);
    check_refusal(BLOB(PROTO TENSOR(CPU) "."), "meta", "meta");
}

static void what_cannot_be_kept_apart_is_refused(void **state) {
    check_refusal(BLOB(PROTO "(" DEVICE CUDA0 TUPLE1 "q\001Rh\001t."), "cpu", "twice");
    check_refusal(BLOB(PROTO "(" CUDA0 "2" TENSOR(CUDA0) "t."), "cpu", "twice");
    check_refusal(BLOB(PROTO DEVICE CUDA0 "N0" TUPLE1 "R."), "cpu", "stand between");
    check_refusal(BLOB(PROTO "(NN0q\001" TENSOR(CUDA0) "t."), "cpu", "after a pop");
    check_refusal(BLOB(PROTO DEVICE CUDA "K\0q\001" TUPLE2 "R."), "cpu", "index of a device");
    check_refusal(BLOB(PROTO DEVICE "V\\U00000063\\U00000075\\U00000064\\U00000061\\U0000003a"
                                    "\\U00000031\\U00000030\n" TUPLE1 "R."),
                  "cpu", "needless escapes");
    check_refusal(BLOB(PROTO "ctorch\nByteStorage\n]" TUPLE1 "R."), "cuda:0", "as a list");
    check_refusal(BLOB(PROTO "ccopyreg\n__newobj__\n" DEVICE CUDA0 TUPLE2 "R."), "cpu",
                  "not a name");
    check_refusal(BLOB(PROTO DEVICE "K\001" TUPLE1 "R."), "cpu", "not a name");
    check_refusal(BLOB(PROTO "}(" DEVICE CUDA0 TUPLE1 "RK\001" DEVICE CUDA1 TUPLE1 "RK\002u."),
                  "cpu", "two keys of one dict");
}

static void values_that_hide_devices_get_a_warning(void **state) {
    write_pickle(BLOB(PROTO
                      "}(U\003netctorch.nn.parallel.data_parallel\nDataParallel\n)\201"
                      "U\004typectorch.cuda\nFloatTensor\nU\003rngctorch._C\nGenerator\n)Ru."));
    maploc_error error;
    maploc_report *report = try_remap("in.pt", "cpu", NULL, &error);
    assert_made(report, error);
    assert_finding(report, 0, ATTRIBUTE_DEVICE, WARNING, "\"net\"", "device_ids");
    assert_finding(report, 1, ATTRIBUTE_DEVICE, WARNING, "\"type\"", "torch.cuda.FloatTensor");
    assert_finding(report, 2, ATTRIBUTE_DEVICE, WARNING, "\"rng\"", "seed");
    maploc_report_free(report);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        IN_FOLDER(a_tag_in_the_memo_stays_for_its_other_uses),
        IN_FOLDER(one_string_can_have_two_targets),
        IN_FOLDER(a_device_of_type_and_index_becomes_one_name),
        IN_FOLDER(text_opcodes_and_old_strings_keep_their_form),
        IN_FOLDER(frames_go_and_implicit_slots_stay),
        IN_FOLDER(tensors_that_carry_their_device_follow_the_storages),
        IN_FOLDER(a_tag_is_found_inside_each_function_that_wraps_a_subclass),
        IN_FOLDER(meta_has_no_data_to_move),
        IN_FOLDER(what_cannot_be_kept_apart_is_refused),
        IN_FOLDER(values_that_hide_devices_get_a_warning),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
