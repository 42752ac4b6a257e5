/* Policies and options. Part of <maploc/maploc.hpp>. */
#ifndef MAPLOC_CPP_OPTIONS_HPP
#define MAPLOC_CPP_OPTIONS_HPP

#include <maploc/cpp/layout.hpp>
#include <maploc/cpp/map.hpp>

#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <filesystem>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

namespace maploc {

/* Calls chain, and a malformed rule throws at once. Copies share one set of rules. */
class Policy {
  public:
    Policy() : policy_(maploc_policy_new(), maploc_policy_free) {
        if (!policy_) throw Error(MAPLOC_ERROR_OUT_OF_MEMORY, "out of memory");
    }
    maploc_policy *raw() const noexcept {
        return policy_.get();
    }

    Policy &read_file(const std::filesystem::path &path) {
        return add(maploc_policy_read_file, path.c_str());
    }
    Policy &read_json(std::string_view json) {
        return add(maploc_policy_read_json, json.data(), json.size());
    }
    Policy &map_location(const std::string &text) {
        return add(maploc_policy_map_location, text.c_str());
    }
    Policy &place(const std::string &pattern, Device device, unsigned flags = 0) {
        return add(maploc_policy_place, pattern.c_str(), device, flags);
    }
    Policy &cast(const std::string &pattern, maploc_dtype dtype, unsigned flags = 0) {
        return add(maploc_policy_cast, pattern.c_str(), dtype, flags);
    }
    Policy &only(const std::string &pattern, unsigned flags = 0) {
        return add(maploc_policy_only, pattern.c_str(), flags);
    }
    Policy &exclude(const std::string &pattern, unsigned flags = 0) {
        return add(maploc_policy_exclude, pattern.c_str(), flags);
    }
    Policy &root(const std::string &path) {
        return add(maploc_policy_root, path.c_str());
    }
    Policy &layout(const layout::Step &step, unsigned flags = 0) {
        return add(step, flags);
    }
    Policy &rename(const std::string &from, const std::string &to, unsigned flags = 0) {
        return add(maploc_policy_rename, from.c_str(), to.c_str(), flags);
    }
    Policy &strip_prefix(const std::string &prefix, unsigned flags = 0) {
        return rename(prefix, "", flags);
    }
    Policy &contiguous(const std::string &pattern = "", unsigned flags = 0) {
        return add(maploc_policy_contiguous, pattern.c_str(), flags);
    }
    Policy &range(const std::string &pattern, int dim, std::int64_t start, std::int64_t length,
                  unsigned flags = 0) {
        return add(maploc_policy_range, pattern.c_str(), dim, start, length, flags);
    }
    Policy &slice(const std::string &pattern, int dim, unsigned flags = 0) {
        return add(maploc_policy_slice, pattern.c_str(), dim, flags);
    }
    Policy &rank(int number, int world) {
        return add(maploc_policy_rank, number, world);
    }
    Policy &max_memory(Device device, std::uint64_t nbytes) {
        return add(maploc_policy_max_memory, device, nbytes);
    }
    Policy &fallback(Device device) {
        return add(maploc_policy_fallback, device);
    }

    /* Sets the binding's `size`. */
    Policy &bind(const std::string &name, maploc_binding binding, unsigned flags = 0) {
        binding.size = sizeof binding;
        return add(maploc_policy_bind, name.c_str(), &binding, flags);
    }

    /* To memory for `count` elements. A floating tensor is cast to T. */
    template <class T>
    Policy &bind(const std::string &name, T *data, std::size_t count, Device device = cpu()) {
        return bind(name, binding_to(data, count, device));
    }

    /* The same for a tensor that must have this shape; -1 takes any length. */
    template <class T>
    Policy &bind_shaped(const std::string &name, T *data, std::size_t count,
                        std::vector<std::int64_t> shape, Device device = cpu()) {
        maploc_binding binding = binding_to(data, count, device);
        binding.ndim = shape.size();
        shape.push_back(0); /* so that a scalar's has an address */
        binding.shape = shape.data();
        return bind(name, binding);
    }

  private:
    template <class T> static maploc_binding binding_to(T *data, std::size_t count, Device device) {
        static_assert(dtype_of<T> != MAPLOC_DTYPE_UNSET, "specialise maploc::dtype_of");
        maploc_binding binding{};
        binding.data = data;
        binding.capacity = count * sizeof(T);
        binding.device = device;
        binding.dtype = dtype_of<T>;
        return binding;
    }

    template <class Function, class... Arguments>
    Policy &add(Function function, const Arguments &...arguments) {
        function(raw(), arguments...);
        detail::checked(maploc_policy_status, raw());
        return *this;
    }

    std::shared_ptr<maploc_policy> policy_;
};

/* Any callable of (done, total), in bytes. If it returns a bool, false cancels. An empty one is
 * none. */
class Progress : public std::function<bool(std::uint64_t, std::uint64_t)> {
  public:
    Progress() = default;
    template <class Function,
              class Result = std::invoke_result_t<Function &, std::uint64_t, std::uint64_t>>
    Progress(Function callback)
        : function([callback](std::uint64_t done, std::uint64_t total) mutable {
              static_assert(std::is_void_v<Result> || std::is_same_v<Result, bool>,
                            "a progress callback returns void or bool");
              if constexpr (std::is_void_v<Result>)
                  return callback(done, total), true;
              else
                  return callback(done, total);
          }) {
        if (!std::function<Result(std::uint64_t, std::uint64_t)>(callback)) *this = Progress();
    }
};

struct Machine {
    std::vector<std::uint64_t> gpu_bytes;
    int current_gpu = 0;
};

/* The fields of maploc_options, with these five in C++ form. The callables are copied, and kept
 * for as long as the library may call them. A Policy converts to Options. */
struct Options : maploc_options {
    Options() noexcept : maploc_options{} {
        size = sizeof(maploc_options);
    }
    Options(const Policy &rules) : Options() {
        policy = rules;
    }

    std::optional<Policy> policy;
    std::optional<Machine> machine;
    Progress progress;
    std::function<void *(Device device, std::size_t nbytes, std::size_t alignment)> allocate;

    /* Like a destructor, it must not throw. */
    std::function<void(Device device, void *data, std::size_t nbytes)> release;
};

namespace detail {

/* The callables of one set of options. They keep themselves alive while memory is out, since a
 * tensor that was lent through DLPack outlives every object of this header. */
class Callbacks : public std::enable_shared_from_this<Callbacks> {
  public:
    explicit Callbacks(const Options &options)
        : progress_(options.progress), allocate_(options.allocate), release_(options.release) {}

    void install(maploc_options &options) noexcept {
        if (progress_) {
            options.progress = on_progress;
            options.progress_user = this;
        }
        if (allocate_) {
            options.allocate = on_allocate;
            options.release = on_release;
            options.allocator_user = this;
        }
    }

    /* What the progress callback threw on a thread of a started load. */
    std::exception_ptr take_thrown() {
        return thrown_.take();
    }

  private:
    static maploc_status on_progress(std::uint64_t done, std::uint64_t total, void *user) noexcept {
        auto *self = static_cast<Callbacks *>(user);
        bool go_on = false;
        Call::guard([&] { go_on = self->progress_(done, total); }, &self->thrown_);
        return go_on ? MAPLOC_OK : MAPLOC_ERROR_CANCELLED;
    }

    static void *on_allocate(maploc_device device, std::size_t nbytes, std::size_t alignment,
                             void *user) noexcept {
        auto *self = static_cast<Callbacks *>(user);
        void *data = nullptr;
        Call::guard([&] { data = self->allocate_(device, nbytes, alignment); });
        std::lock_guard<std::mutex> lock(self->mutex_);
        if (data && self->allocations_++ == 0) self->self_ = self->weak_from_this().lock();
        return data;
    }

    static void on_release(maploc_device device, void *data, std::size_t nbytes,
                           void *user) noexcept {
        auto *self = static_cast<Callbacks *>(user);
        if (self->release_) self->release_(device, data, nbytes);
        std::shared_ptr<Callbacks> last; /* outlives the lock */
        std::lock_guard<std::mutex> lock(self->mutex_);
        if (--self->allocations_ == 0) last.swap(self->self_);
    }

    Progress progress_;
    decltype(Options::allocate) allocate_;
    decltype(Options::release) release_;
    Thrown thrown_;
    std::mutex mutex_;
    std::size_t allocations_ = 0;
    std::shared_ptr<Callbacks> self_;
};

/* Options in C form. They borrow the policy and the machine. */
struct RawOptions : maploc_options {
    explicit RawOptions(const Options &from)
        : maploc_options(from), callbacks(std::make_shared<Callbacks>(from)) {
        callbacks->install(*this);
        if (from.policy) policy = from.policy->raw();
        if (!from.machine) return;
        raw_machine.size = sizeof raw_machine;
        raw_machine.gpu_count = static_cast<std::int32_t>(from.machine->gpu_bytes.size());
        raw_machine.current_gpu = from.machine->current_gpu;
        raw_machine.gpu_bytes = from.machine->gpu_bytes.data();
        machine = &raw_machine;
    }
    RawOptions(const RawOptions &) = delete;
    RawOptions &operator=(const RawOptions &) = delete;

    maploc_machine raw_machine{};
    std::shared_ptr<Callbacks> callbacks;
};

/* A read callback. It runs on the library's threads, so its exception waits here. */
class Reader {
  public:
    using Function = std::function<std::size_t(void *, std::size_t, std::uint64_t)>;
    explicit Reader(Function function) : read_(std::move(function)) {}

    static std::int64_t on_read(void *buffer, std::size_t nbytes, std::uint64_t offset,
                                void *user) noexcept {
        auto *self = static_cast<Reader *>(user);
        try {
            return static_cast<std::int64_t>(self->read_(buffer, nbytes, offset));
        } catch (...) {
            self->thrown_.keep_current();
            return -EIO;
        }
    }

    std::exception_ptr take_thrown() {
        return thrown_.take();
    }

  private:
    Function read_;
    Thrown thrown_;
};

/* Calls a C function that makes an object and takes an error last. `reader` may be null. */
template <auto Free, class Function, class... Arguments>
auto make(Reader *reader, Function function, const Arguments &...arguments) {
    Call call;
    auto *made = function(arguments..., &call.error);
    Owned<std::remove_pointer_t<decltype(made)>, Free> owned(made);
    if (!owned && reader && call.error.code == MAPLOC_ERROR_IO && !call.thrown)
        call.thrown = reader->take_thrown();
    call.finish(owned != nullptr);
    return owned;
}

} // namespace detail

} // namespace maploc

#endif
