/* bench_remote load s3://BUCKET/KEY: one timed load with the default options.
 * bench_remote download NBYTES URL: the floor, which fetches the same ranges and keeps nothing.
 * Both take the keys and the region from AWS's variables. */
#include "library.h"

#include <curl/curl.h>
#include <inttypes.h>
#include <maploc/remote.h>
#include <pthread.h>
#include <stdatomic.h>

enum {
    THREADS = 32,
    RANGE_BYTES = 8 << 20
};

static const char *url;
static uint64_t total;
static _Atomic uint64_t next, received;

/* NOLINTNEXTLINE(readability-non-const-parameter): libcurl's signature */
static size_t discard(char *bytes, size_t size, size_t count, void *user) {
    (void)bytes;
    (void)user;
    received += size * count;
    return size * count;
}

static void *download(void *unused) {
    char text[100];
    CURL *curl = curl_easy_init();
    struct curl_slist *headers = curl_slist_append(NULL, "x-amz-content-sha256: UNSIGNED-PAYLOAD");
    snprintf(text, sizeof text, "aws:amz:%s:s3", getenv("AWS_REGION"));
    curl_easy_setopt(curl, CURLOPT_AWS_SIGV4, text);
    curl_easy_setopt(curl, CURLOPT_USERNAME, getenv("AWS_ACCESS_KEY_ID"));
    curl_easy_setopt(curl, CURLOPT_PASSWORD, getenv("AWS_SECRET_ACCESS_KEY"));
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers);
    curl_easy_setopt(curl, CURLOPT_URL, url);
    curl_easy_setopt(curl, CURLOPT_FAILONERROR, 1L);
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, 256L << 10);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, discard);
    for (uint64_t start; (start = atomic_fetch_add(&next, RANGE_BYTES)) < total;) {
        snprintf(text, sizeof text, "%" PRIu64 "-%" PRIu64, start, start + RANGE_BYTES - 1);
        curl_easy_setopt(curl, CURLOPT_RANGE, text);
        if (curl_easy_perform(curl) != CURLE_OK) break;
    }
    curl_easy_cleanup(curl);
    curl_slist_free_all(headers);
    return unused;
}

static void download_all(void) {
    pthread_t threads[THREADS];
    require(curl_global_init(CURL_GLOBAL_DEFAULT) == CURLE_OK);
    for (size_t i = 0; i < THREADS; i++)
        require(pthread_create(&threads[i], NULL, download, NULL) == 0);
    for (size_t i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
}

int main(int argc, char **argv) {
    if (argc != 3 && argc != 4) return 2;
    url = argv[argc - 1];
    maploc_checkpoint *model = NULL;
    moment start = start_measuring();
    if (strcmp(argv[1], "download") == 0) {
        total = strtoull(argv[2], NULL, 10);
        download_all();
    } else {
        maploc_index *index = maploc_remote_open(url, NULL, NULL, &error);
        require(index);
        model = maploc_load_index(index, maploc_map_string("cpu"), NULL, &error);
        require(model);
        maploc_index_close(index);
    }
    moment end = stop_measuring();
    wait_for_the_others();
    print_result(start, end, model ? digest_of(model, 1) : (uint32_t)received);
    maploc_close(model);
    return 0;
}
