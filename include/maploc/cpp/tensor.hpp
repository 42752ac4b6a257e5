/* Tensors and typed views. Part of <maploc/maploc.hpp>. */
#ifndef MAPLOC_CPP_TENSOR_HPP
#define MAPLOC_CPP_TENSOR_HPP

#include <maploc/cpp/device.hpp>

#include <complex>
#include <cstddef>
#include <cstdint>
#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

namespace maploc {

/* The bits of the 16-bit floats, which C++17 has no types for. */
struct Float16 {
    std::uint16_t bits;
};
struct BFloat16 {
    std::uint16_t bits;
};

namespace detail {

template <class T> constexpr maploc_dtype integer_dtype() {
    if (!std::is_integral_v<T>) return MAPLOC_DTYPE_UNSET;
    switch (sizeof(T)) {
    case 1: return std::is_signed_v<T> ? MAPLOC_INT8 : MAPLOC_UINT8;
    case 2: return std::is_signed_v<T> ? MAPLOC_INT16 : MAPLOC_UINT16;
    case 4: return std::is_signed_v<T> ? MAPLOC_INT32 : MAPLOC_UINT32;
    case 8: return std::is_signed_v<T> ? MAPLOC_INT64 : MAPLOC_UINT64;
    default: return MAPLOC_DTYPE_UNSET;
    }
}

/* A quantized tensor is read as its integers. */
constexpr maploc_dtype unquantized(maploc_dtype dtype) {
    switch (dtype) {
    case MAPLOC_QINT8: return MAPLOC_INT8;
    case MAPLOC_QUINT8: return MAPLOC_UINT8;
    case MAPLOC_QINT32: return MAPLOC_INT32;
    default: return dtype;
    }
}

} // namespace detail

/* The dtype that a C++ type reads. Specialise it for types of your own, such as CUDA's __half. */
template <class T> inline constexpr maploc_dtype dtype_of = detail::integer_dtype<T>();
template <> inline constexpr maploc_dtype dtype_of<bool> = MAPLOC_BOOL;
template <> inline constexpr maploc_dtype dtype_of<float> = MAPLOC_FLOAT32;
template <> inline constexpr maploc_dtype dtype_of<double> = MAPLOC_FLOAT64;
template <> inline constexpr maploc_dtype dtype_of<Float16> = MAPLOC_FLOAT16;
template <> inline constexpr maploc_dtype dtype_of<BFloat16> = MAPLOC_BFLOAT16;
template <> inline constexpr maploc_dtype dtype_of<std::complex<float>> = MAPLOC_COMPLEX64;
template <> inline constexpr maploc_dtype dtype_of<std::complex<double>> = MAPLOC_COMPLEX128;

/* A shape, or strides. */
class Dims {
  public:
    Dims(const std::int64_t *first, std::size_t count) noexcept : first_(first), count_(count) {}

    std::size_t size() const noexcept {
        return count_;
    }
    std::int64_t operator[](std::size_t dim) const noexcept {
        return first_[dim];
    }
    const std::int64_t *begin() const noexcept {
        return first_;
    }
    const std::int64_t *end() const noexcept {
        return first_ + count_;
    }
    std::vector<std::int64_t> to_vector() const {
        return {begin(), end()};
    }

  private:
    const std::int64_t *first_;
    std::size_t count_;
};

/* A host tensor's elements, whatever its strides. Iteration is in row-major order. */
template <class T> class View {
    static T *element(const maploc_tensor *tensor, std::size_t position) noexcept {
        T *found = static_cast<T *>(tensor->data);
        if (tensor->contiguous) return found + position;
        for (std::size_t dim = tensor->ndim; dim--;) {
            auto length = static_cast<std::size_t>(tensor->shape[dim]);
            found += position % length * static_cast<std::size_t>(tensor->stride[dim]);
            position /= length;
        }
        return found;
    }

  public:
    using iterator = detail::Iterator<T &, maploc_tensor, &View::element>;

    std::size_t size() const noexcept {
        return tensor_->numel;
    }
    Dims shape() const noexcept {
        return {tensor_->shape, tensor_->ndim};
    }
    iterator begin() const noexcept {
        return {tensor_, 0};
    }
    iterator end() const noexcept {
        return {tensor_, size()};
    }

    /* By position in row-major order. Unchecked. */
    T &operator[](std::size_t position) const noexcept {
        return *element(tensor_, position);
    }

    /* By one index for each dimension. Unchecked. */
    template <class... Indices> T &operator()(Indices... indices) const noexcept {
        T *found = static_cast<T *>(tensor_->data);
        [[maybe_unused]] const std::int64_t *stride = tensor_->stride;
        ((found += static_cast<std::int64_t>(indices) * *stride++), ...);
        return *found;
    }

    /* The same, but throws std::out_of_range. */
    template <class... Indices> T &at(Indices... indices) const {
        [[maybe_unused]] const std::int64_t *length = tensor_->shape;
        if (sizeof...(indices) == tensor_->ndim &&
            ((static_cast<std::uint64_t>(indices) < static_cast<std::uint64_t>(*length++)) && ...))
            return (*this)(indices...);
        throw std::out_of_range("the indices do not fit the shape of '" +
                                std::string(tensor_->name) + "'");
    }

  private:
    friend class Tensor;
    explicit View(const maploc_tensor *tensor) noexcept : tensor_(tensor) {}
    const maploc_tensor *tensor_;
};

class Tensor {
  public:
    explicit Tensor(const maploc_tensor *tensor) noexcept : tensor_(tensor) {}
    const maploc_tensor *raw() const noexcept {
        return tensor_;
    }
    const maploc_tensor *operator->() const noexcept {
        return tensor_;
    }

    std::string_view name() const noexcept {
        return {tensor_->name, tensor_->name_length};
    }
    maploc_dtype dtype() const noexcept {
        return tensor_->dtype;
    }
    std::string_view dtype_name() const noexcept {
        return maploc_dtype_name(dtype());
    }
    Device device() const noexcept {
        return tensor_->device;
    }
    Dims shape() const noexcept {
        return {tensor_->shape, tensor_->ndim};
    }
    Dims stride() const noexcept {
        return {tensor_->stride, tensor_->ndim};
    }
    std::size_t numel() const noexcept {
        return tensor_->numel;
    }
    std::size_t nbytes() const noexcept {
        return tensor_->nbytes;
    }

    /* Empty where the C field is NULL. */
    std::string_view saved() const noexcept {
        return detail::text_or_empty(tensor_->saved);
    }
    std::string_view rule() const noexcept {
        return detail::text_or_empty(tensor_->rule);
    }
    std::string_view layer_class() const noexcept {
        return detail::text_or_empty(tensor_->layer_class);
    }

    /* The names of the saved tensors that it is read from. */
    std::vector<std::string_view> sources() const {
        return {tensor_->sources, tensor_->sources + tensor_->source_count};
    }

    /* Throws MAPLOC_ERROR_MISMATCH unless the tensor is loaded, holds T and is on the CPU. */
    template <class T> View<T> view() const {
        require_dtype<T>();
        require_data_on(cpu());
        return View<T>(tensor_);
    }

    /* A plain array for BLAS or a kernel: likewise, on `where`, and it must be row-major. */
    template <class T> T *data(Device where = cpu()) const {
        require_dtype<T>();
        require_data_on(where == cuda() ? cuda(cuda_current_device()) : where);
        if (!tensor_->contiguous)
            refuse("is not row-major; use view(), or load it with Policy::contiguous");
        return static_cast<T *>(tensor_->data);
    }

    /* A row-major copy, from any device. */
    template <class T> std::vector<T> to_vector() const {
        require_dtype<T>();
        constexpr bool is_bool = std::is_same_v<T, bool>;
        std::vector<std::conditional_t<is_bool, std::uint8_t, T>> values(numel());
        if (!values.empty()) copy_to_host(values.data(), values.size() * sizeof values[0]);
        if constexpr (is_bool)
            return {values.begin(), values.end()};
        else
            return values;
    }

    void copy_to_host(void *buffer, std::size_t capacity) const {
        detail::checked(maploc_copy_to_host, tensor_, buffer, capacity);
    }

    std::uint32_t digest() const {
        std::uint32_t crc32 = 0;
        detail::checked(maploc_digest, tensor_, &crc32);
        return crc32;
    }

    /* Whoever takes the result calls its deleter. */
    [[nodiscard]] DLManagedTensor *to_dlpack() const {
        maploc_error error;
        if (DLManagedTensor *lent = maploc_to_dlpack(tensor_, &error)) return lent;
        throw Error(error);
    }
    [[nodiscard]] DLManagedTensorVersioned *to_dlpack_versioned() const {
        maploc_error error;
        if (auto *lent = maploc_to_dlpack_versioned(tensor_, &error)) return lent;
        throw Error(error);
    }

  private:
    [[noreturn]] void refuse(const std::string &why) const {
        throw Error(MAPLOC_ERROR_MISMATCH, "tensor '" + std::string(tensor_->name) + "' " + why);
    }

    template <class T> void require_dtype() const {
        constexpr maploc_dtype wanted = dtype_of<std::remove_cv_t<T>>;
        static_assert(wanted != MAPLOC_DTYPE_UNSET, "specialise maploc::dtype_of for this type");
        if (dtype() != wanted && detail::unquantized(dtype()) != wanted)
            refuse("is " + std::string(dtype_name()) + ", not " + maploc_dtype_name(wanted));
    }

    void require_data_on(Device where) const {
        if (device() != Device() && device() != where)
            refuse("is on " + device().name() + ", not on " + where.name());
        if (!tensor_->data && numel())
            refuse("has no data: it is not loaded, or not yet waited for");
    }

    const maploc_tensor *tensor_;
};

} // namespace maploc

#endif
