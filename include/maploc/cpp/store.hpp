/* A store of your own: see <maploc/store.h>. Part of <maploc/maploc.hpp>. */
#ifndef MAPLOC_CPP_STORE_HPP
#define MAPLOC_CPP_STORE_HPP

#include <maploc/cpp/checkpoint.hpp>

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <new>
#include <string>
#include <system_error>
#include <utility>

namespace maploc {

/* Valid during one call of a Store's function. */
class StoreCall {
  public:
    explicit StoreCall(maploc_store_call *call) noexcept : call_(call) {}
    maploc_store_call *raw() const noexcept {
        return call_;
    }

    void warn(const std::string &message) const noexcept {
        maploc_store_warn(call_, message.c_str());
    }

    /* Throws as soon as the work was cancelled or has failed elsewhere. */
    void wait(std::chrono::duration<std::uint32_t, std::milli> time) const {
        if (!maploc_store_wait(call_, time.count()))
            throw Error(MAPLOC_ERROR_CANCELLED, "cancelled");
    }

    void add_name(const std::string &name, bool is_folder = false) const {
        maploc_status status = maploc_store_add_name(call_, name.c_str(), is_folder);
        if (status != MAPLOC_OK) throw Error(status, "cannot add a name to the folder's list");
    }

  private:
    maploc_store_call *call_;
};

/* Its functions fail by throwing. The library may act on a failure, as on ENOENT and EISDIR, so the
 * caller gets a maploc::Error with the exception's text: with the code of a maploc::Error, and the
 * errno of a std::system_error. */
class Store {
  public:
    virtual ~Store() = default;

    virtual void open(const std::string &path, maploc_store_file &file, StoreCall call) = 0;
    virtual void read(const maploc_store_file &file, void *buffer, std::size_t nbytes,
                      std::uint64_t offset, StoreCall call) = 0;
    virtual void refresh(maploc_store_file &, StoreCall) {}
    virtual void close(const maploc_store_file &) noexcept {}
    virtual void list(const std::string & /* folder */, StoreCall) {
        throw Error(MAPLOC_ERROR_UNSUPPORTED, "this store cannot list a folder");
    }

    std::uint64_t read_bytes = 0;
    std::uint32_t concurrency = 0;
};

namespace detail {

using SharedStore = std::shared_ptr<Store>;

template <class Body>
maploc_status call_store(maploc_store_call *call, void *user, const Body &body) noexcept {
    try {
        body(**static_cast<SharedStore *>(user), StoreCall(call));
        return MAPLOC_OK;
    } catch (const Error &error) {
        return maploc_store_fail(call, error.code(), error.system_error(), error.what());
    } catch (const std::system_error &error) {
        std::error_condition condition = error.code().default_error_condition();
        int number = condition.category() == std::generic_category() ? condition.value() : 0;
        return maploc_store_fail(call, MAPLOC_ERROR_IO, number, error.what());
    } catch (const std::bad_alloc &) {
        return MAPLOC_ERROR_OUT_OF_MEMORY;
    } catch (const std::exception &error) {
        return maploc_store_fail(call, MAPLOC_ERROR_IO, 0, error.what());
    } catch (...) {
        return MAPLOC_ERROR_IO;
    }
}

/* The table's `user` is a new reference to the store, which its `release` drops. */
inline maploc_index *open_store(const SharedStore &shared, const char *name,
                                const maploc_options *options, maploc_error *error) {
    if (!shared) return maploc_open_store(nullptr, name, options, error);
    maploc_store table{};
    table.size = sizeof table;
    table.open = [](const char *path, maploc_store_file *file, maploc_store_call *raw, void *user) {
        return call_store(raw, user,
                          [&](Store &to, StoreCall call) { to.open(path, *file, call); });
    };
    table.read = [](const maploc_store_file *file, void *buffer, std::size_t nbytes,
                    std::uint64_t offset, maploc_store_call *raw, void *user) {
        return call_store(raw, user, [&](Store &to, StoreCall call) {
            to.read(*file, buffer, nbytes, offset, call);
        });
    };
    table.refresh = [](maploc_store_file *file, maploc_store_call *raw, void *user) {
        return call_store(raw, user, [&](Store &to, StoreCall call) { to.refresh(*file, call); });
    };
    table.close = [](const maploc_store_file *file, void *user) {
        (*static_cast<SharedStore *>(user))->close(*file);
    };
    table.list = [](const char *folder, maploc_store_call *raw, void *user) {
        return call_store(raw, user, [&](Store &to, StoreCall call) { to.list(folder, call); });
    };
    table.release = [](void *user) { delete static_cast<SharedStore *>(user); };
    table.read_bytes = shared->read_bytes;
    table.concurrency = shared->concurrency;
    table.user = new SharedStore(shared);
    return maploc_open_store(&table, name, options, error);
}

} // namespace detail

/* The index and its plans keep the store alive. */
inline Index open_store(const std::shared_ptr<Store> &store, const std::string &path,
                        const Options &options = {}) {
    detail::RawOptions raw_options(options);
    return Index(detail::make<maploc_index_close>(nullptr, detail::open_store, store, path.c_str(),
                                                  &raw_options));
}

inline Report store_warnings(const Index &index) {
    return Report(detail::make<maploc_report_free>(nullptr, maploc_store_warnings, index.raw()));
}

} // namespace maploc

#endif
