/* Building a policy: by calls, from JSON and from files. */
#include "scene.h"

#include <unistd.h>

/* Single quotes stand for double ones. */
static maploc_status read_json(scene *s, const char *text) {
    char json[1024];
    size_t length = 0;
    for (; text[length]; length++) json[length] = (char)(text[length] == '\'' ? '"' : text[length]);
    maploc_status status = maploc_policy_read_json(new_policy(s), json, length);
    assert_int_equal(status, maploc_policy_status(s->policy, &s->error));
    return status;
}

static void a_file_holds_every_rule(void **state) {
    scene *s = *state;
    add_matrix(s, "module.q", 4, 3);
    add_view(s, "module.k", add_storage(s, "cuda:3", 4), 0, 2, DIMS(2, 2), DIMS(1, 2));
    add_matrix(s, "module.v", 1, 1);
    add_matrix(s, "optimizer", 1, 1);
    use_gpus(s, 1, ML_GIB);
    assert_ok(read_json(s, "\xef\xbb\xbf{'version': 1,\r\n"
                           "'rename': ['module.', {'from': 'k', 'to': 'key'},\r\n"
                           "           {'from': 'ema.', 'optional': true}],\r\n"
                           "'only': ['q', 'v', {'pattern': 'key', 'optional': false}],\r\n"
                           "'range': [{'pattern': 'q', 'dim': -1, 'start': 1, 'length': 2}],\r\n"
                           "'slice': [{'pattern': 'q', 'dim': 0}], 'rank': 1, 'world': 2,\r\n"
                           "'contiguous': ['key'],\r\n"
                           "'cast': [{'pattern': 'q', 'dtype': 'torch.float64'}],\r\n"
                           "'map_location': {'cuda:*': 'cpu', 'mps': 'meta'},\r\n"
                           "'place': [{'pattern': 'v', 'device': 0}],\r\n"
                           "'max_memory': {'0': 1e2, 'cpu': '1KiB'}, 'fallback': 'cpu'}\r\n"),
              s->error);
    load(s, NULL);
    assert_int_equal(maploc_tensor_count(s->model), 3);
    assert_values(s, "q", 7, 8, 10, 11);
    assert_int_equal(tensor(s, "q")->dtype, MAPLOC_FLOAT64);
    assert_memory_equal(tensor(s, "key")->data, ((float[]){12, 14, 13, 15}), 16);
    assert_null(tensor(s, "key")->fallback_reason);
    assert_non_null(strstr(tensor(s, "v")->fallback_reason, "100 bytes"));
}

static void an_accelerate_device_map_works_as_it_is(void **state) {
    scene *s = *state;
    add_bytes(s, "model.layers.1.w", 4);
    add_bytes(s, "model.layers.10.w", 4);
    add_bytes(s, "model.norm.w", 4);
    add_bytes(s, "lm_head.w", 4);
    use_gpus(s, 3, ML_GIB);
    read_json(s, "{'model.layers.1': 1, 'model.layers.10': 'cpu', 'model.rotary_emb': 0,"
                 " 'model.norm': 'cuda:0', '': 2}");
    plan(s, NULL);
    assert_devices(s, "1c02");
    read_json(s, "{'device_map': {'lm_head': '1'}, 'map_location': 'meta'}");
    plan(s, NULL);
    assert_devices(s, "mmm1");
    read_json(s, "{'transformer.h.0': 0, 'transformer.h.1': 1}");
    assert_refused(s, NULL, MAPLOC_ERROR_NOT_FOUND, "device_map", "transformer.h.0");
}

static void faults_have_their_place(void **state) {
    scene *s = *state;
    const char *cases[][3] = {
        {"{'version': 1,\n'plcae': []}", "line 2, at plcae", "unknown key"},
        {"{'place': [{'pattern': 'a', 'device': 0},\n\n{'pattern': 'b', 'device': 'gpu'}]}",
         "line 3, at place[1].device", "\"gpu\""},
        {"{'place': [\n{'pattern': 'a'}]}", "line 2, at place[0].device", "expected a device"},
        {"{'cast': [{'pattern': '', 'dtype': 'int8'}]}", "cast[0].dtype", "float16"},
        {"{'cast': [{'dtype': 'half'}]}", "cast[0].pattern", "missing"},
        {"{'only': [{'pattern': 'a', 'optional': 1}]}", "only[0].optional", "true or false"},
        {"{'only': 'a'}", "at only", "list"},
        {"{'slice': ['a']}", "slice[0]", "pattern, dim"},
        {"{'slice': [{'pattern': 'a', 'dim': 1.5}]}", "slice[0].dim", "integer"},
        {"{'slice': [{'pattern': 'a', 'dim': 9999999999}]}", "slice[0].dim", "too large"},
        {"{'rank': 2, 'world': 2}", "at rank", "world - 1"},
        {"{'rank': 0}", "at world", "missing"},
        {"{'max_memory': {'cpu': 1,\n'cuda:0': '1 lot'}}", "line 2, at max_memory.cuda:0", "size"},
        {"{'max_memory': {'cpu': -1}}", "max_memory.cpu", "size"},
        {"{'max_memory': {'gpu': 1}}", "max_memory.gpu", "no device"},
        {"{'max_memory': 1}", "max_memory", "object"},
        {"{'map_location': {'cuda:0': 'tpu'}}", "map_location.cuda:0", "\"tpu\""},
        {"{'map_location': 3}", "map_location", "string"},
        {"{'version': 2}", "at version", "version 1"},
        {"{'größe': 0,\r\n'lm_head': 'disk'}", "line 2, at lm_head", "mmap"},
        {"{'rank': NaN, 'world': 2}", "at rank", "expected an integer"},
        {"{'rank': 0, 'world': 99999999999999999999}", "at world", "too large"},
        {"{'only': ['a\\u0000b']}", "line 1, column 20", "\\u0000"},
        {"{'only': ['a',\n]}", "line 2, column 1", "no comma may follow"},
        {"// note\n{}", "line 1, column 1", "no comments"},
        {"{'': -1}", "at \"\"", "expected a device"},
        {"{'a': 0,\n'a': 1}", "line 2", "duplicate"},
        {"{'a': 0,}", "line 1, column", "not valid JSON"},
        {"\xff\xfe{", "line 1", "UTF-16"},
        {"", "line 1", "not valid JSON"},
        {"[]", "line 1", "expected an object"}};
    for (size_t i = 0; i < ML_COUNT_OF(cases); i++) {
        read_json(s, cases[i][0]);
        assert_error(s->error, MAPLOC_ERROR_ARGUMENT, cases[i][1], cases[i][2]);
    }
    read_json(s, "\xef\xbb\xbf{'a': true}");
    assert_int_equal(s->error.position, 9);
}

static void files_are_named_in_errors(void **state) {
    scene *s = *state;
    FILE *file = tmpfile();
    assert_non_null(file);
    char path[64];
    snprintf(path, sizeof path, "/proc/self/fd/%d", fileno(file));
    fputs("{\"map_location\": \"meta\"}", file);
    fflush(file);
    assert_int_equal(maploc_policy_read_file(s->policy, path), MAPLOC_OK);
    add_bytes(s, "w", 4);
    plan(s, NULL);
    assert_devices(s, "m");
    assert_int_equal(ftruncate(fileno(file), 5), 0);
    maploc_policy_read_file(s->policy, path);
    assert_refused(s, NULL, MAPLOC_ERROR_ARGUMENT, path, "line 1");
    assert_int_equal(ftruncate(fileno(file), (off_t)ML_GIB), 0);
    maploc_policy_read_file(new_policy(s), path);
    assert_refused(s, NULL, MAPLOC_ERROR_ARGUMENT, path, "too large");
    fclose(file);
    maploc_policy_read_file(new_policy(s), FIXTURES "/no-such.json");
    assert_refused(s, NULL, MAPLOC_ERROR_IO, "no-such.json");
}

static void bad_calls_fail_and_the_first_is_remembered(void **state) {
    scene *s = *state;
    maploc_policy *policies[] = {s->policy, NULL};
    for (size_t i = 0; i < 2; i++) {
        maploc_policy *policy = policies[i];
        const maploc_status first = maploc_policy_cast(policy, "", MAPLOC_INT8, 0);
        const maploc_status statuses[] = {
            first,
            maploc_policy_only(policy, NULL, 0),
            maploc_policy_only(policy, "", 2),
            maploc_policy_rename(policy, "a", NULL, 0),
            maploc_policy_range(policy, "", 0, 0, -1, 0),
            maploc_policy_rank(policy, -1, 2),
            maploc_policy_place(policy, "", (maploc_device){0}, 0),
            maploc_policy_max_memory(policy, maploc_meta(), 1),
            maploc_policy_fallback(policy, maploc_cuda(-2)),
            maploc_policy_map_location(policy, "gpu"),
            maploc_policy_bind(policy, "w", NULL, 0),
            maploc_policy_bind(policy, "w", &(maploc_binding){.size = 3}, 0),
            maploc_policy_bind(policy, "w", &(maploc_binding){.device = maploc_meta()}, 0),
            maploc_policy_bind(policy, "w", &(maploc_binding){.dtype = (maploc_dtype)99}, 0),
            maploc_policy_read_json(policy, NULL, 0),
            maploc_policy_read_json(policy, "{\"rank\": 1, \"world\": 1}", 23),
            maploc_policy_read_file(policy, NULL)};
        for (size_t at = 0; at < ML_COUNT_OF(statuses); at++)
            assert_int_equal(statuses[at], MAPLOC_ERROR_ARGUMENT);
        assert_int_equal(maploc_policy_status(policy, NULL), MAPLOC_ERROR_ARGUMENT);
    }
    assert_refused(s, "cpu", MAPLOC_ERROR_ARGUMENT, "a cast goes to");
}

static void sizes_are_decimal_or_binary(void **state) {
    const struct {
        const char *text;
        uint64_t nbytes;
    } sizes[] = {{"0", 0},
                 {"4096", 4096},
                 {"12B", 12},
                 {"512MB", 512000000},
                 {"1.5GiB", 1610612736},
                 {"2 kib", 2048},
                 {"0.0015KB", 1},
                 {"3TiB", 3298534883328},
                 {"18446744073709551615", UINT64_MAX}};
    uint64_t nbytes;
    for (size_t i = 0; i < ML_COUNT_OF(sizes); i++) {
        assert_int_equal(maploc_size_parse(sizes[i].text, &nbytes, NULL), MAPLOC_OK);
        assert_int_equal(nbytes, sizes[i].nbytes);
    }
    const char *bad[] = {NULL,         "",    "GiB", "-1", "1.5", "1.GiB", "1,5GiB",
                         "1e9",        "10G", "1Gi", "1 ", "1BB", "1GiBs", "18446744073709551616",
                         "99999999TiB"};
    for (size_t i = 0; i < ML_COUNT_OF(bad); i++)
        assert_int_equal(maploc_size_parse(bad[i], &nbytes, NULL), MAPLOC_ERROR_ARGUMENT);
}

int main(void) {
    const struct CMUnitTest tests[] = {scene_test(a_file_holds_every_rule),
                                       scene_test(an_accelerate_device_map_works_as_it_is),
                                       scene_test(faults_have_their_place),
                                       scene_test(files_are_named_in_errors),
                                       scene_test(bad_calls_fail_and_the_first_is_remembered),
                                       cmocka_unit_test(sizes_are_decimal_or_binary)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
