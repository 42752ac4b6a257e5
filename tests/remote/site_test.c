/* Addresses that no test may ask, as strings; and each allocation failing in turn. server.py runs
 * this, and names its address in AWS_ENDPOINT_URL and HF_ENDPOINT. */
#include "remote/site.h"
#include "remote/url.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

static char server[100];

/* ---- Addresses ---- */

static void assert_address(const char *location, const char *region, const char *expected) {
    ml_site site;
    maploc_remote_options options = {.size = sizeof options, .region = region};
    assert_null(ml_site_set_up(&site, location, &options));
    const char *target = site.service->target(&site, site.path + strlen(site.root), &site.texts);
    assert_string_equal(ml_texts_format(&site.texts, "%s%s", site.endpoint, target), expected);
    ml_site_free(&site);
}

/* Setting a site up sends nothing. */
static void default_addresses(void **state) {
    (void)state;
    unsetenv("AWS_ENDPOINT_URL");
    unsetenv("HF_ENDPOINT");
    assert_address("s3://b/a b+é", NULL, "https://b.s3.us-east-1.amazonaws.com/a%20b%2B%C3%A9");
    assert_address("S3://b.c/k", "eu-west-1", "https://s3.eu-west-1.amazonaws.com/b.c/k");
    assert_address("s3://b/k", "cn-north-1", "https://b.s3.cn-north-1.amazonaws.com.cn/k");
    assert_address("hf://o/n/a/b", NULL, "https://huggingface.co/o/n/resolve/main/a/b");
    assert_address("hf://datasets/o/n@refs/pr/1/a", NULL,
                   "https://huggingface.co/datasets/o/n/resolve/refs%2Fpr%2F1/a");
}

/* The order is that of "Service-specific endpoints" in AWS's reference for its SDKs and tools. */
static void a_profile_may_name_its_endpoint_among_its_services(void **state) {
    (void)state;
    FILE *config = tmpfile();
    assert_non_null(config);
    fputs("[default]\nendpoint_url = http://for-all\nservices = own\n"
          "[profile other]\nendpoint_url = http://for-all\nservices = without-s3\n"
          "[services own]\nsts =\n  endpoint_url = http://sts\n"
          "s3 =\r\n# ours\r\n\r\n  endpoint_url = http://for-s3\r\n"
          "[services without-s3]\ns3 =\nsts =\n  endpoint_url = http://sts\n",
          config);
    assert_int_equal(fflush(config), 0);
    char path[40];
    snprintf(path, sizeof path, "/proc/self/fd/%d", fileno(config));
    setenv("AWS_CONFIG_FILE", path, 1);
    setenv("AWS_ENDPOINT_URL", "http://of-variable", 1);
    assert_address("s3://b/k", NULL, "http://of-variable/b/k");
    unsetenv("AWS_ENDPOINT_URL");
    assert_address("s3://b/k", NULL, "http://for-s3/b/k");
    setenv("AWS_PROFILE", "other", 1);
    assert_address("s3://b/k", NULL, "http://for-all/b/k");
    fclose(config);
}

static int restore_endpoints(void **state) {
    (void)state;
    return unsetenv("AWS_CONFIG_FILE") | unsetenv("AWS_PROFILE") |
           setenv("AWS_ENDPOINT_URL", server, 1) | setenv("HF_ENDPOINT", server, 1);
}

static void redirects_to_metadata_services(void **state) {
    (void)state;
    const char *const places[] = {"http://169.254.169.254/", "//2852039166/", "//[fd00:ec2::254]/",
                                  "http://me@METADATA.google.internal/"};
    ml_texts texts = {0};
    for (size_t i = 0; i < ML_REMOTE_COUNT(places); i++) {
        const char *why = "";
        assert_null(ml_url_follow("http://a/", places[i], &texts, &why));
        assert_non_null(strstr(why, "metadata"));
    }
    ml_texts_free(&texts);
}

static void redacting(void **state) {
    (void)state;
    const char *const pairs[][2] = {{"https://me:p@w@h:1/a@b?s#f", "https://h:1/a@b"},
                                    {"http://me:p/w@h/a", "http://h/a"},
                                    {"http://[::1]/a@b", "http://[::1]/a@b"},
                                    {"s3://key:se/cret@b/k?", "s3://b/k?"},
                                    {"hf://o/n@r", "hf://o/n@r"},
                                    {"a:b@c?d", "a:b@c?d"}};
    for (size_t i = 0; i < ML_REMOTE_COUNT(pairs); i++) {
        char text[100];
        maploc_remote_redact(pairs[i][0], text, sizeof text);
        assert_string_equal(text, pairs[i][1]);
    }
}

static void wrong_options(void **state) {
    (void)state;
    const maploc_remote_options wrong[] = {
        {.size = 8},
        {.size = sizeof *wrong, .endpoint = "127.0.0.1:1"},
        {.size = sizeof *wrong, .region = "x/y"},
        {.size = sizeof *wrong, .access_key = "alone"},
        {.size = sizeof *wrong, .headers = (const char *[]){"A: b\r\nC: d", NULL}}};
    for (size_t i = 0; i < ML_REMOTE_COUNT(wrong); i++) {
        maploc_error error;
        assert_null(maploc_remote_open("s3://made/linear.pt", NULL, &wrong[i], &error));
        assert_int_equal(error.code, MAPLOC_ERROR_ARGUMENT);
    }
}

/* ---- Allocations ---- */

static atomic_long until_fault = -1, live_blocks;

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names */
#define WRAP(name, parameters, arguments, is_new)                                                  \
    void *__real_##name parameters;                                                                \
    void *__wrap_##name parameters;                                                                \
    void *__wrap_##name parameters {                                                               \
        if (until_fault-- == 0) return NULL;                                                       \
        live_blocks += (is_new);                                                                   \
        return __real_##name arguments;                                                            \
    }
WRAP(malloc, (size_t size), (size), 1)
WRAP(calloc, (size_t count, size_t size), (count, size), 1)
WRAP(realloc, (void *old, size_t size), (old, size), !old)
WRAP(strdup, (const char *text), (text), 1)

void __real_free(void *block);
void __wrap_free(void *block);
void __wrap_free(void *block) {
    live_blocks -= block != NULL;
    __real_free(block);
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

/* Gives whether the fault struck. */
static bool open_with_fault(const char *location, long skip, size_t tensors) {
    maploc_remote_options remote = {
        .size = sizeof remote, .access_key = "a", .secret_key = "b", .token = "c"};
    maploc_error error;
    until_fault = skip;
    maploc_index *index = maploc_remote_open(location, NULL, &remote, &error);
    bool struck = atomic_exchange(&until_fault, -1) < 0;
    if (index)
        assert_int_equal(maploc_index_tensor_count(index), tensors);
    else if (!struck || error.code != MAPLOC_ERROR_OUT_OF_MEMORY)
        fail_msg("allocation %ld: %s", skip, error.message);
    maploc_index_close(index);
    assert_int_equal(live_blocks, 0);
    return struck;
}

static void each_allocation_fails_in_turn(void **state) {
    (void)state;
    char web[200];
    snprintf(web, sizeof web, "%s/small/model.pt?a=b", server);
    const char *const locations[] = {web, "s3://small/", "hf://o/n@small"};
    for (size_t i = 0; i < ML_REMOTE_COUNT(locations); i++) {
        long skip = 0;
        while (open_with_fault(locations[i], skip, 1)) skip++;
        assert_true(skip > 20);
    }
}

int main(void) {
    const char *endpoint = getenv("AWS_ENDPOINT_URL");
    if (!endpoint || !ml_texts_after(endpoint, "http://127.0.0.1:") || !ml_curl_start()) return 2;
    snprintf(server, sizeof server, "%s", endpoint);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(default_addresses, restore_endpoints),
        cmocka_unit_test_teardown(a_profile_may_name_its_endpoint_among_its_services,
                                  restore_endpoints),
        cmocka_unit_test(redirects_to_metadata_services),
        cmocka_unit_test(redacting),
        cmocka_unit_test(wrong_options),
        cmocka_unit_test(each_allocation_fails_in_turn)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
