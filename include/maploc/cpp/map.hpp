/* map_location. Part of <maploc/maploc.hpp>. */
#ifndef MAPLOC_CPP_MAP_HPP
#define MAPLOC_CPP_MAP_HPP

#include <maploc/cpp/tensor.hpp>

#include <cstddef>
#include <cstdint>
#include <exception>
#include <functional>
#include <initializer_list>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

namespace maploc {

namespace detail {

struct Writing;

/* An exception from one of the library's threads, which waits here for the caller's. */
class Thrown {
  public:
    void keep_current() noexcept {
        std::lock_guard<std::mutex> lock(mutex_);
        exception_ = std::current_exception();
    }
    std::exception_ptr take() {
        std::lock_guard<std::mutex> lock(mutex_);
        return std::exchange(exception_, nullptr);
    }

  private:
    std::mutex mutex_;
    std::exception_ptr exception_;
};

/* A C call that may call back on this thread. It keeps the first exception of a callback. */
class Call {
  public:
    Call() noexcept : outer_(std::exchange(current(), this)) {}
    ~Call() {
        current() = outer_;
    }
    Call(const Call &) = delete;
    Call &operator=(const Call &) = delete;

    /* Runs a callback's body. False if that, or an earlier one, threw. On a thread that is in no
     * call, the exception goes to `elsewhere`. */
    template <class Body>
    static bool guard(const Body &body, Thrown *elsewhere = nullptr) noexcept {
        Call *call = current();
        if (call && call->thrown) return false;
        try {
            body();
            return true;
        } catch (...) {
            if (call)
                call->thrown = std::current_exception();
            else if (elsewhere)
                elsewhere->keep_current();
            return false;
        }
    }

    void finish(bool succeeded) const {
        if (thrown) std::rethrow_exception(thrown);
        if (!succeeded) throw Error(error);
    }

    maploc_error error{};
    std::exception_ptr thrown;

  private:
    static Call *&current() noexcept {
        static thread_local Call *call = nullptr;
        return call;
    }

    Call *outer_;
};

inline const maploc_tensor *storage_tensor(const maploc_storage *storage, std::size_t position) {
    return storage->tensors[position];
}

} // namespace detail

/* What a callback decides on, valid during that call. Iteration gives the tensors on it. */
class Storage {
  public:
    using iterator = detail::Iterator<Tensor, maploc_storage, detail::storage_tensor>;

    explicit Storage(const maploc_storage *storage) noexcept : storage_(storage) {}
    const maploc_storage *raw() const noexcept {
        return storage_;
    }
    const maploc_storage *operator->() const noexcept {
        return storage_;
    }

    std::string_view saved() const noexcept {
        return storage_->saved;
    }
    std::size_t nbytes() const noexcept {
        return storage_->nbytes;
    }
    maploc_dtype dtype() const noexcept {
        return storage_->dtype;
    }
    std::uint64_t planned_bytes(Device on) const {
        return maploc_planned_bytes(storage_, on);
    }
    iterator begin() const noexcept {
        return {storage_, 0};
    }
    iterator end() const noexcept {
        return {storage_, storage_->tensor_count};
    }

  private:
    const maploc_storage *storage_;
};

/* A callback's answer: a device, std::nullopt for the saved tag, or Placement::skip(). */
class Placement {
  public:
    Placement(std::nullopt_t = std::nullopt) noexcept {}
    Placement(const std::optional<Device> &device) noexcept : device_(device.value_or(Device())) {}
    template <class T, std::enable_if_t<std::is_convertible_v<const T &, Device>, int> = 0>
    Placement(const T &device) : device_(device) {}

    static Placement skip() noexcept {
        Placement skipped;
        skipped.skip_ = true;
        return skipped;
    }

  private:
    friend class Map;
    Device device_;
    bool skip_ = false;
};

/* Any form of map_location:
 *
 *     {}     "cuda:1"     maploc::cuda(1)     {{"cuda:0", "cuda:1"}, {"cuda:1", "cuda:0"}}
 *     a std::map or another range of pairs
 *     [](maploc::Storage storage) { return storage.nbytes() > 4096 ? "cuda:0" : "cpu"; }
 */
class Map {
  public:
    struct Entry {
        Entry(std::string saved, const char *target) : from(std::move(saved)), to(target) {}
        Entry(std::string saved, std::string target)
            : from(std::move(saved)), to(std::move(target)) {}
        Entry(std::string saved, Device target) : from(std::move(saved)), to(target.name()) {}
        std::string from, to;
    };

    Map() = default;
    Map(std::nullopt_t) {}
    Map(const char *text) : Map(detail::text_or_empty(text)) {}
    Map(const std::string &text) : Map(std::string_view(text)) {}
    Map(std::string_view text) : kind_(MAPLOC_MAP_STRING), text_(text) {}
    Map(maploc_device device) : kind_(MAPLOC_MAP_DEVICE), device_(device) {}

    /* Braces choose this before all else, so {{"a", "b"}} is never a string made of two pointers.
     */
    Map(std::initializer_list<Entry> entries) : kind_(MAPLOC_MAP_DICT), entries_(entries) {}

    template <class Pairs, class = decltype(std::declval<const Pairs &>().begin()->second)>
    Map(const Pairs &pairs) : kind_(MAPLOC_MAP_DICT) {
        for (const auto &pair : pairs) entries_.emplace_back(std::string(pair.first), pair.second);
    }

    template <class Function,
              std::enable_if_t<std::is_invocable_r_v<Placement, Function &, Storage>, int> = 0>
    Map(Function callback) : kind_(MAPLOC_MAP_CALLBACK), callback_(std::move(callback)) {}

  private:
    friend class Index;
    friend struct detail::Writing;

    /* The result borrows from this map and from `entries`. */
    maploc_map raw(std::vector<maploc_map_entry> &entries) const {
        for (const Entry &entry : entries_)
            entries.push_back({entry.from.c_str(), entry.to.c_str()});
        switch (kind_) {
        case MAPLOC_MAP_STRING: return maploc_map_string(text_.c_str());
        case MAPLOC_MAP_DEVICE: return maploc_map_device(device_);
        case MAPLOC_MAP_DICT: return maploc_map_dict(entries.data(), entries.size());
        case MAPLOC_MAP_CALLBACK: return maploc_map_callback(place, const_cast<Map *>(this));
        default: return maploc_map_none();
        }
    }

    static maploc_status place(const maploc_storage *storage, maploc_placement *to,
                               void *user) noexcept {
        bool answered = detail::Call::guard([&] {
            Placement answer = static_cast<const Map *>(user)->callback_(Storage(storage));
            to->device = answer.device_;
            to->skip = answer.skip_;
        });
        return answered ? MAPLOC_OK : MAPLOC_ERROR_CANCELLED;
    }

    maploc_map_kind kind_ = MAPLOC_MAP_NONE;
    std::string text_;
    Device device_;
    std::vector<Entry> entries_;
    std::function<Placement(Storage)> callback_;
};

} // namespace maploc

#endif
