/* convert WAY OUT FILE: one timed and synced run that writes OUT, which it then removes. WAY is
 * "convert", or "copy" for the kernel's own copy of the file. */
#include "library.h"

#include <fcntl.h>
#include <sys/sendfile.h>
#include <unistd.h>

static void convert(const char *path, const char *out_path) {
    maploc_index *index = maploc_open(path, NULL, &error);
    require(index != NULL);
    maploc_report *report = maploc_convert(index, out_path, maploc_map_none(), NULL, NULL, &error);
    require(report != NULL);
    maploc_report_free(report);
    maploc_index_close(index);
}

/* Not copy_file_range, with which some file systems share the blocks and write nothing. */
static void copy(const char *path, const char *out_path) {
    strcpy(error.message, "cannot copy the file");
    int from = open(path, O_RDONLY), to = open(out_path, O_WRONLY | O_CREAT | O_TRUNC, 0666);
    require(from >= 0 && to >= 0);
    ssize_t done = 1;
    while (done > 0) done = sendfile(to, from, NULL, (size_t)1 << 30);
    require(done == 0 && fsync(to) == 0 && close(to) == 0 && close(from) == 0);
}

int main(int argc, char **argv) {
    if (argc != 4) return 2;
    moment start = start_measuring();
    (strcmp(argv[1], "copy") == 0 ? copy : convert)(argv[3], argv[2]);
    moment end = stop_measuring();
    wait_for_the_others();
    maploc_checkpoint *model = maploc_load(argv[2], maploc_map_none(), NULL, &error);
    unlink(argv[2]);
    require(model != NULL);
    print_result(start, end, digest_of(model, 1));
    maploc_close(model);
    return 0;
}
