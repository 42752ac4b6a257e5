/* Values: all that is not a tensor. Part of <maploc/maploc.hpp>. */
#ifndef MAPLOC_CPP_VALUE_HPP
#define MAPLOC_CPP_VALUE_HPP

#include <maploc/cpp/tensor.hpp>

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace maploc {

/* One that is not there is false, and so is all below it: model.get("epoch").to_int().value_or(0).
 * Iteration gives its children. */
class Value {
  public:
    using iterator = detail::Iterator<Value, maploc_value, maploc_value_at>;

    explicit Value(const maploc_value *value = nullptr) noexcept : value_(value) {}
    const maploc_value *raw() const noexcept {
        return value_;
    }
    explicit operator bool() const noexcept {
        return value_ != nullptr;
    }
    maploc_value_type type() const noexcept {
        return maploc_value_type_of(value_);
    }

    bool is_storage() const noexcept {
        return maploc_value_is_storage(value_);
    }

    /* Empty for another type. */
    std::optional<bool> to_bool() const noexcept {
        return read(maploc_value_bool);
    }
    std::optional<std::int64_t> to_int() const noexcept {
        return read(maploc_value_int);
    }
    std::optional<double> to_float() const noexcept {
        return read(maploc_value_float);
    }
    std::optional<std::string_view> text() const noexcept {
        std::size_t length = 0;
        const char *found = maploc_value_text(value_, &length);
        return found ? std::optional(std::string_view(found, length)) : std::nullopt;
    }
    std::optional<Tensor> array() const noexcept {
        const maploc_tensor *found = maploc_value_array(value_);
        return found ? std::optional(Tensor(found)) : std::nullopt;
    }

    std::size_t size() const noexcept {
        return maploc_value_count(value_);
    }
    iterator begin() const noexcept {
        return {value_, 0};
    }
    iterator end() const noexcept {
        return {value_, size()};
    }
    Value key(std::size_t position) const {
        return Value(maploc_value_key(value_, position));
    }
    Value operator[](std::size_t position) const {
        return *iterator(value_, position);
    }
    Value operator[](const std::string &path) const {
        return Value(maploc_value_find(value_, path.c_str()));
    }

  private:
    template <class T> std::optional<T> read(bool (*get)(const maploc_value *, T *)) const {
        T result{};
        return get(value_, &result) ? std::optional(result) : std::nullopt;
    }

    const maploc_value *value_;
};

} // namespace maploc

#endif
