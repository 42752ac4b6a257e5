/* Checkpoints at URLs: see <maploc/remote.h>. <maploc/maploc.hpp> does not include this, since it
 * needs maploc::remote.
 *
 *     maploc::Checkpoint model = maploc::open_remote("hf://org/name").load("cpu");
 */
#ifndef MAPLOC_CPP_REMOTE_HPP
#define MAPLOC_CPP_REMOTE_HPP

#include <maploc/maploc.hpp>
#include <maploc/remote.h>

#include <atomic>
#include <chrono>
#include <cstdint>
#include <string>
#include <vector>

namespace maploc {

/* Any thread may use it. It must outlive the index, its plans and their started loads. */
struct RemoteTraffic {
    std::atomic<std::uint64_t> requests{0}, nbytes{0}; /* so far */
    std::atomic<bool> cancelled{false};                /* ends all requests while it is true */
};

/* What is empty or 0 comes from the variables, the files or the defaults. */
struct RemoteOptions {
    std::string endpoint, ca_file;
    std::string token;
    std::vector<std::string> headers;
    std::string access_key, secret_key, session_token, region, profile;
    bool anonymous = false;

    RemoteTraffic *traffic = nullptr;

    std::uint64_t range_bytes = 0, max_download_bytes = 0;
    std::uint32_t concurrency = 0, attempts = 0;
    std::chrono::duration<std::uint32_t, std::milli> stall{};
};

namespace detail {

inline maploc_index *open_remote(const char *location, const maploc_options *options,
                                 const RemoteOptions *remote, maploc_error *error) {
    std::vector<const char *> headers;
    headers.reserve(remote->headers.size() + 1);
    for (const std::string &line : remote->headers) headers.push_back(line.c_str());
    headers.push_back(nullptr);
    maploc_remote_options raw{};
    raw.size = sizeof raw;
    raw.endpoint = remote->endpoint.c_str();
    raw.ca_file = remote->ca_file.c_str();
    raw.token = remote->token.c_str();
    raw.headers = headers.data();
    raw.access_key = remote->access_key.c_str();
    raw.secret_key = remote->secret_key.c_str();
    raw.session_token = remote->session_token.c_str();
    raw.region = remote->region.c_str();
    raw.profile = remote->profile.c_str();
    raw.user = remote->traffic;
    if (remote->traffic != nullptr) {
        raw.is_cancelled = [](void *user) {
            return static_cast<RemoteTraffic *>(user)->cancelled.load();
        };
        raw.on_request = [](std::uint64_t nbytes, void *user) {
            static_cast<RemoteTraffic *>(user)->requests++;
            static_cast<RemoteTraffic *>(user)->nbytes += nbytes;
        };
    }
    raw.range_bytes = remote->range_bytes;
    raw.max_download_bytes = remote->max_download_bytes;
    raw.concurrency = remote->concurrency;
    raw.attempts = remote->attempts;
    raw.stall_ms = remote->stall.count();
    raw.anonymous = remote->anonymous;
    return maploc_remote_open(location, options, &raw, error);
}

} // namespace detail

/* Takes a path or a URL. */
inline Index open_remote(const std::string &location, const Options &options = {},
                         const RemoteOptions &remote = {}) {
    detail::RawOptions raw_options(options);
    return Index(detail::make<maploc_index_close>(nullptr, detail::open_remote, location.c_str(),
                                                  &raw_options, &remote));
}

} // namespace maploc

#endif
