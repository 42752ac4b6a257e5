#include "base/error.h"
#include "base/text.h"
#include "support/testing.h"

#include <errno.h>
#include <string.h>

static void controls_and_malformed_text_are_escaped(void **state) {
    char out[64];
    ml_printable(out, sizeof out, "a\x1b[2J\n\xc2\x9b\xff\xed\xa0\x80 größe");
    assert_string_equal(out, "a\\x1b[2J\\x0a\\xc2\\x9b\\xff\\xed\\xa0\\x80 größe");
}

static void marks_that_reorder_text_are_escaped(void **state) {
    maploc_error error;
    /* NOLINTNEXTLINE(misc-misleading-bidirectional) */
    ml_error_set(&error, MAPLOC_ERROR_IO, "%s",
                 "a\xe2\x80\xaeg\xd8\x9c\xe2\x81\xa6\xe2\x80\x8f שלום‰");
    ml_error_prepend(&error, "x: ");
    assert_string_equal(error.message, "x: a\\u202eg\\u061c\\u2066\\u200f שלום‰");
}

static void text_is_cut_at_a_whole_character(void **state) {
    char out[6];
    assert_int_equal(ml_printable(out, sizeof out, "重みを"), 3);
    assert_string_equal(out, "重");
}

static void sizes_read_well(void **state) {
    assert_string_equal(ml_size_name(1).text, "1 byte");
    assert_string_equal(ml_size_name(1023).text, "1023 bytes");
    assert_string_equal(ml_size_name(3ull << 29).text, "1.50 GiB");
    assert_string_equal(ml_size_name(UINT64_MAX).text, "16.00 EiB");
}

static void an_error_names_its_file_once(void **state) {
    maploc_error error;
    ml_error_set_system(&error, MAPLOC_ERROR_IO, ENOENT, "cannot open");
    ml_error_in_file(&error, "%s.pt");
    ml_error_in_file(&error, "%s.pt");
    assert_string_equal(error.message, "%s.pt: cannot open: No such file or directory");
    assert_int_equal(error.system_error, ENOENT);
    assert_string_equal(maploc_status_name(MAPLOC_ERROR_CANCELLED), "cancelled");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(controls_and_malformed_text_are_escaped),
        cmocka_unit_test(marks_that_reorder_text_are_escaped),
        cmocka_unit_test(text_is_cut_at_a_whole_character),
        cmocka_unit_test(sizes_read_well),
        cmocka_unit_test(an_error_names_its_file_once),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
