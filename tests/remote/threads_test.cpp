/* Options, cancels and fork, through the C++ form. server.py runs this, and names its address in
 * AWS_ENDPOINT_URL and HF_ENDPOINT. A cancel that is not noticed waits for a day. */
#include <maploc/cpp/remote.hpp>

#include <csetjmp>
#include <cstdarg>
#include <cstdlib>
#include <cstring>
#include <sys/wait.h>
#include <thread>
#include <unistd.h>

extern "C" {
#include <cmocka.h>
}

namespace {

std::string server;

maploc::RemoteOptions patient(maploc::RemoteTraffic *traffic = nullptr) {
    maploc::RemoteOptions remote;
    remote.stall = std::chrono::hours(24);
    remote.traffic = traffic;
    return remote;
}

template <class Work> std::string failure_of(maploc_status code, Work work) {
    try {
        work();
    } catch (const maploc::Error &error) {
        assert_int_equal(error.code(), code);
        return error.what();
    }
    fail();
    return "";
}

void a_load_and_its_traffic(void **) {
    maploc::RemoteTraffic traffic;
    maploc::Index index = maploc::open_remote("s3://small/model.pt", {}, patient(&traffic));
    assert_int_equal(index.load("cpu")["w"]->nbytes, 16);
    assert_int_equal(traffic.requests, 1);
    assert_in_range(traffic.nbytes, 16, 2000);
}

void credentials_from_the_options(void **) {
    maploc::RemoteOptions remote;
    remote.token = "hush-12345678";
    remote.headers = {"X-Own: hush-value"};
    std::string message =
        failure_of(MAPLOC_ERROR_IO, [&] { maploc::open_remote(server + "/echo", {}, remote); });
    assert_non_null(std::strstr(message.c_str(), "403: Bearer *** and ***;"));
}

void a_cancel_while_opening(void **) {
    for (const char *name : {"/silent", "/busy"}) {
        maploc::RemoteTraffic traffic;
        std::thread canceller([&] {
            std::this_thread::sleep_for(std::chrono::milliseconds(50));
            traffic.cancelled = true;
        });
        failure_of(MAPLOC_ERROR_CANCELLED,
                   [&] { maploc::open_remote(server + name, {}, patient(&traffic)); });
        canceller.join();
    }
}

/* Cancels once the work has stood still for two calls. */
maploc_status cancel_when_stuck(std::uint64_t done, std::uint64_t, void *user) {
    auto *seen = static_cast<std::uint64_t *>(user);
    seen[1] = seen[0] == done ? seen[1] + 1 : 0;
    seen[0] = done;
    return seen[1] >= 2 ? MAPLOC_ERROR_CANCELLED : MAPLOC_OK;
}

void a_cancel_by_the_progress_callback(void **) {
    maploc::Index index = maploc::open_remote(server + "/stall.pt", {}, patient());
    std::uint64_t seen[2] = {};
    maploc_options options{};
    options.size = sizeof options;
    options.progress = cancel_when_stuck;
    options.progress_user = seen;
    maploc_error error;
    assert_null(maploc_load_index(index.raw(), maploc_map_none(), &options, &error));
    assert_int_equal(error.code, MAPLOC_ERROR_CANCELLED);
    seen[1] = 0;
    assert_null(
        maploc_remap(index.raw(), "remote-remap.pt", maploc_map_string("cpu"), &options, &error));
    assert_int_equal(error.code, MAPLOC_ERROR_CANCELLED);
}

/* The server refuses to load this file on the connection that opened it. */
void a_child_of_fork_has_connections_of_its_own(void **) {
    maploc::Index index = maploc::open_remote(server + "/fork.pt");
    pid_t child = fork();
    if (child == 0) _exit(index.load("cpu").size() == 1 ? 0 : 1);
    int status = -1;
    waitpid(child, &status, 0);
    assert_int_equal(status, 0);
}

void shards_on_many_threads(void **) {
    maploc::Index index = maploc::open_remote("hf://o/n/pytorch_model.bin.index.json");
    std::size_t other = 0;
    std::thread beside([&] { other = index.load("cpu").size(); });
    std::size_t count = index.load("cpu").size();
    beside.join();
    assert_int_equal(count, 10);
    assert_int_equal(other, 10);
}

} // namespace

int main() {
    const char *endpoint = std::getenv("AWS_ENDPOINT_URL");
    if (endpoint == nullptr || std::strncmp(endpoint, "http://127.0.0.1:", 17) != 0) return 2;
    server = endpoint;
    alarm(120);
    const CMUnitTest tests[] = {cmocka_unit_test(a_load_and_its_traffic),
                                cmocka_unit_test(credentials_from_the_options),
                                cmocka_unit_test(a_child_of_fork_has_connections_of_its_own),
                                cmocka_unit_test(a_cancel_while_opening),
                                cmocka_unit_test(a_cancel_by_the_progress_callback),
                                cmocka_unit_test(shards_on_many_threads)};
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
