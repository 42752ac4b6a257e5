/* Checkpoint, plan and index. Part of <maploc/maploc.hpp>. */
#ifndef MAPLOC_CPP_CHECKPOINT_HPP
#define MAPLOC_CPP_CHECKPOINT_HPP

#include <maploc/cpp/background.hpp>
#include <maploc/cpp/options.hpp>
#include <maploc/cpp/report.hpp>
#include <maploc/cpp/value.hpp>

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace maploc {

namespace detail {

inline std::optional<Tensor> if_found(const maploc_tensor *tensor) noexcept {
    return tensor ? std::optional(Tensor(tensor)) : std::nullopt;
}

template <class Function, class Owner>
maploc_storage_info storage_info(Function describe, const Owner *owner, Tensor tensor) {
    maploc_storage_info info{};
    info.size = sizeof info;
    checked(describe, owner, tensor.raw(), &info);
    return info;
}

/* What the three share. Iteration gives the tensors in the order of the file. */
template <class Raw, auto Free, auto Count, auto At, auto Find> class Tensors {
  public:
    using iterator = Iterator<Tensor, Raw, At>;

    explicit Tensors(Owned<Raw, Free> owned) noexcept : owned_(std::move(owned)) {}
    Raw *raw() noexcept {
        return owned_.get();
    }
    const Raw *raw() const noexcept {
        return owned_.get();
    }

    std::size_t size() const noexcept {
        return Count(raw());
    }
    iterator begin() const noexcept {
        return {raw(), 0};
    }
    iterator end() const noexcept {
        return {raw(), size()};
    }

    std::optional<Tensor> find(const std::string &name) const noexcept {
        if (name.find('\0') == std::string::npos) return if_found(Find(raw(), name.c_str()));
        for (Tensor tensor : *this)
            if (tensor.name() == name) return tensor;
        return std::nullopt;
    }

    /* These throw MAPLOC_ERROR_NOT_FOUND. */
    Tensor operator[](const std::string &name) const {
        if (auto found = find(name)) return *found;
        throw Error(MAPLOC_ERROR_NOT_FOUND, "no tensor is named '" + name + "'");
    }
    Tensor operator[](std::size_t position) const {
        if (position < size()) return Tensor(At(raw(), position));
        throw Error(MAPLOC_ERROR_NOT_FOUND, "no tensor at position " + std::to_string(position));
    }

  private:
    Owned<Raw, Free> owned_;
};

} // namespace detail

/* Memory on a device: ->data, ->nbytes, ->device. */
using Buffer = detail::Owned<maploc_buffer, maploc_buffer_free>;

/* A `component` is a pattern; "" is the whole model. */
class Checkpoint : public detail::Tensors<maploc_checkpoint, maploc_close, maploc_tensor_count,
                                          maploc_tensor_at, maploc_find> {
  public:
    using Tensors::Tensors;
    Checkpoint(Checkpoint &&) noexcept = default;
    Checkpoint &operator=(Checkpoint &&other) noexcept {
        if (this == &other) return *this;
        end_started_load();
        started_ = std::move(other.started_);
        Tensors::operator=(std::move(other));
        return *this;
    }
    ~Checkpoint() {
        end_started_load();
    }

    Value get(const std::string &path = "") const {
        return Value(maploc_get(raw(), path.c_str()));
    }
    Value metadata() const noexcept {
        return Value(maploc_metadata(raw()));
    }

    std::optional<Tensor> tensor_of(Value value) const noexcept {
        return detail::if_found(maploc_value_tensor(raw(), value.raw()));
    }
    maploc_storage_info storage_of(Tensor tensor) const {
        return detail::storage_info(maploc_storage_of, raw(), tensor);
    }
    Buffer keep_storage(Tensor tensor) const {
        return detail::make<maploc_buffer_free>(nullptr, maploc_keep_storage, raw(), tensor.raw());
    }

    Findings warnings() const noexcept {
        return Findings(maploc_warnings(raw()));
    }

    void move_to(Device target, const std::string &component = "", const Options &options = {}) {
        if (maploc_finish(raw(), nullptr) != MAPLOC_OK) wait(component);
        detail::RawOptions raw_options(options);
        detail::Call call;
        call.finish(maploc_move(raw(), component.c_str(), target, &raw_options, &call.error) ==
                    MAPLOC_OK);
    }

    std::vector<Tensor> component(const std::string &pattern) const {
        std::vector<std::size_t> positions(maploc_tensor_count(raw()));
        std::size_t count = 0;
        detail::checked(maploc_component_positions, raw(), pattern.c_str(), positions.data(),
                        positions.size(), &count);
        std::vector<Tensor> tensors;
        tensors.reserve(count);
        for (std::size_t i = 0; i < count; i++)
            tensors.emplace_back(maploc_tensor_at(raw(), positions[i]));
        return tensors;
    }

    Device device(const std::string &component = "") const {
        Device found;
        detail::checked(maploc_device_of, raw(), component.c_str(), &found);
        return found;
    }

    void check_input(Device input, const std::string &component = "") const {
        detail::checked(maploc_check_input, raw(), component.c_str(), input);
    }

    void check_pointer(const void *input, const std::string &component = "") const {
        detail::checked(maploc_check_pointer, raw(), component.c_str(), input);
    }

    Buffer copy_input(const void *input, std::size_t nbytes,
                      const std::string &component = "") const {
        return detail::make<maploc_buffer_free>(nullptr, maploc_copy_input, raw(),
                                                component.c_str(), input, nbytes);
    }

    /* For a started load: see <maploc/background.h>. If an exception from a callback has ended the
     * load, these throw it in place of the load's error, each time. */
    void wait(const std::string &component = "") const {
        maploc_error error;
        if (maploc_wait(raw(), component.c_str(), &error) != MAPLOC_OK) fail(error);
    }

    Tensor wait_tensor(const std::string &name) const {
        if (std::size_t end = name.find('\0'); end != std::string::npos) {
            Tensor found = (*this)[name];
            wait(name.substr(0, end) + '*');
            return found;
        }
        maploc_error error;
        const maploc_tensor *found = maploc_wait_tensor(raw(), name.c_str(), &error);
        if (!found) fail(error);
        return Tensor(found);
    }

    /* False if the time ran out. */
    bool wait_at_most(const std::string &component, std::chrono::milliseconds time) const {
        auto count =
            static_cast<std::uint32_t>(std::clamp<std::int64_t>(time.count(), 0, UINT32_MAX));
        bool arrived = false;
        maploc_error error;
        if (maploc_wait_at_most(raw(), component.c_str(), count, &arrived, &error) != MAPLOC_OK)
            fail(error);
        return arrived;
    }

    void finish() {
        maploc_error error;
        if (maploc_finish(raw(), &error) != MAPLOC_OK) fail(error);
    }

    void cancel() noexcept {
        maploc_cancel(raw());
    }

  private:
    friend class Plan;

    [[noreturn]] void fail(const maploc_error &error) const {
        if (auto cause = started_ ? started_->cause_of(error.code) : nullptr)
            std::rethrow_exception(cause);
        throw Error(error);
    }

    /* The load must end before its callables do. An exception of theirs that nobody has asked for
     * is taken, or the plan's next load would find it. */
    void end_started_load() noexcept {
        if (!started_) return;
        cancel();
        started_->cause_of(maploc_finish(raw(), nullptr));
    }

    std::unique_ptr<detail::Started> started_;
};

class Plan : public detail::Tensors<maploc_plan, maploc_plan_free, maploc_plan_tensor_count,
                                    maploc_plan_tensor_at, maploc_plan_find> {
  public:
    std::vector<Device> devices() const {
        std::vector<Device> found(maploc_plan_device_count(raw()));
        for (std::size_t i = 0; i < found.size(); i++) found[i] = maploc_plan_device_at(raw(), i);
        return found;
    }
    std::uint64_t bytes(Device device) const noexcept {
        return maploc_plan_bytes(raw(), device);
    }

    Findings warnings() const noexcept {
        return Findings(maploc_plan_warnings(raw()));
    }

    Checkpoint carry_out() const {
        return Checkpoint(detail::make<maploc_close>(reader_.get(), maploc_carry_out, raw()));
    }

    /* Loads in the background. The checkpoint keeps the callables, so the plan may go at once.
     * Loads of one plan that run at the same time share them, and so their exceptions. */
    Checkpoint start() const {
        auto started = std::make_unique<detail::Started>(callbacks_, reader_);
        Checkpoint model(detail::make<maploc_close>(reader_.get(), maploc_start, raw()));
        model.started_ = std::move(started);
        return model;
    }

    Report compare(const std::vector<Expected> &expected) const {
        std::vector<maploc_expected> list;
        list.reserve(expected.size());
        for (const auto &[name, dtype, shape] : expected)
            list.push_back({name.c_str(), dtype,
                            shape ? static_cast<std::int32_t>(shape->size()) : -1,
                            shape ? shape->data() : nullptr});
        return Report(detail::make<maploc_report_free>(nullptr, maploc_compare, raw(), list.data(),
                                                       list.size()));
    }

  private:
    friend class Cursor;
    friend class Index;
    friend struct Proof;
    Plan(detail::Owned<maploc_plan, maploc_plan_free> plan,
         std::shared_ptr<detail::Callbacks> callbacks, std::shared_ptr<detail::Reader> reader)
        : Tensors(std::move(plan)), callbacks_(std::move(callbacks)), reader_(std::move(reader)) {}

    std::shared_ptr<detail::Callbacks> callbacks_;
    std::shared_ptr<detail::Reader> reader_;
};

class Index : public detail::Tensors<maploc_index, maploc_index_close, maploc_index_tensor_count,
                                     maploc_index_tensor_at, maploc_index_find> {
  public:
    explicit Index(const std::filesystem::path &path, const Options &options = {})
        : Index(nullptr, options, maploc_open, path.c_str()) {}
    explicit Index(detail::Owned<maploc_index, maploc_index_close> index) noexcept
        : Tensors(std::move(index)) {}

    static Index from_fd(int descriptor, const Options &options = {}) {
        return Index(nullptr, options, maploc_open_fd, descriptor);
    }

    /* Borrows the memory, as maploc_open_memory does. */
    static Index from_memory(const void *data, std::size_t nbytes, const Options &options = {}) {
        return Index(nullptr, options, maploc_open_memory, data, nbytes);
    }

    /* `read(buffer, nbytes, offset)` returns the count, 0 at the end, or throws. Several threads
     * call it at once, unless the threads option is 1. */
    static Index from_reader(const std::string &name, std::uint64_t nbytes,
                             detail::Reader::Function read, const Options &options = {}) {
        auto reader = std::make_shared<detail::Reader>(std::move(read));
        maploc_reader raw_reader{};
        raw_reader.size = sizeof raw_reader;
        raw_reader.name = name.c_str();
        raw_reader.nbytes = nbytes;
        raw_reader.read = detail::Reader::on_read;
        raw_reader.user = reader.get();
        return Index(reader, options, maploc_open_reader, &raw_reader);
    }

    std::string_view format() const {
        return detail::text_or_empty(maploc_index_format(raw()));
    }
    Value metadata() const noexcept {
        return Value(maploc_index_metadata(raw()));
    }
    Value get(const std::string &path = "") const {
        return Value(maploc_index_get(raw(), path.c_str()));
    }

    std::optional<Tensor> tensor_of(Value value) const noexcept {
        return detail::if_found(maploc_index_value_tensor(raw(), value.raw()));
    }
    maploc_storage_info storage_of(Tensor tensor) const {
        return detail::storage_info(maploc_index_storage_of, raw(), tensor);
    }

    Plan plan(const Map &map = {}, const Options &options = {}) const {
        std::vector<maploc_map_entry> entries;
        detail::RawOptions raw_options(options);
        return {make<maploc_plan_free>(maploc_plan_new, map.raw(entries), &raw_options),
                raw_options.callbacks, reader_};
    }

    Checkpoint load(const Map &map = {}, const Options &options = {}) const {
        return plan(map, options).carry_out();
    }
    Checkpoint start(const Map &map = {}, const Options &options = {}) const {
        return plan(map, options).start();
    }

    Report find_devices(const Options &options = {}) const {
        detail::RawOptions raw_options(options);
        return Report(make<maploc_report_free>(maploc_find_devices, &raw_options));
    }

    Report check(const Map &map, Device input, const Options &options = {}) const {
        std::vector<maploc_map_entry> entries;
        detail::RawOptions raw_options(options);
        return Report(
            make<maploc_report_free>(maploc_check, map.raw(entries), input, &raw_options));
    }

    Report remap(const std::filesystem::path &out_path, const Map &map,
                 const Options &options = {}) const {
        std::vector<maploc_map_entry> entries;
        detail::RawOptions raw_options(options);
        return Report(make<maploc_report_free>(maploc_remap, out_path.c_str(), map.raw(entries),
                                               &raw_options));
    }

  private:
    friend struct detail::Writing;

    template <class Open, class... Arguments>
    Index(const std::shared_ptr<detail::Reader> &reader, const Options &options, Open open,
          const Arguments &...arguments)
        : Tensors([&] {
              detail::RawOptions raw_options(options);
              return detail::make<maploc_index_close>(reader.get(), open, arguments...,
                                                      &raw_options);
          }()),
          reader_(reader) {}

    template <auto Free, class Raw, class... Parameters, class... Arguments>
    detail::Owned<Raw, Free> make(Raw *(*function)(Parameters...),
                                  const Arguments &...arguments) const {
        return detail::make<Free>(reader_.get(), function, raw(), arguments...);
    }

    std::shared_ptr<detail::Reader> reader_;
};

inline Index open(const std::filesystem::path &path, const Options &options = {}) {
    return Index(path, options);
}

inline Checkpoint load(const std::filesystem::path &path, const Map &map = {},
                       const Options &options = {}) {
    return open(path, options).load(map, options);
}

/* As load, but in the background: use a tensor once Checkpoint::wait has handed it out. */
inline Checkpoint start(const std::filesystem::path &path, const Map &map = {},
                        const Options &options = {}) {
    return open(path, options).start(map, options);
}

} // namespace maploc

#endif
