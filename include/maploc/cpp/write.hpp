/* Writing checkpoints. Part of <maploc/maploc.hpp>.
 *
 *     maploc::convert(maploc::open("model.ckpt"), "model.safetensors");
 *     maploc::save({{"bias", bias.data(), MAPLOC_FLOAT32, {10}}}, "bias.pt");
 */
#ifndef MAPLOC_CPP_WRITE_HPP
#define MAPLOC_CPP_WRITE_HPP

#include <maploc/cpp/checkpoint.hpp>

#include <cstdint>
#include <filesystem>
#include <string>
#include <utility>
#include <vector>

namespace maploc {

/* Where to write, and how. A path alone will do. */
struct Output {
    Output(std::filesystem::path out_path) : path(std::move(out_path)) {}
    Output(const std::string &out_path) : path(out_path) {}
    Output(const char *out_path) : path(out_path) {}

    std::filesystem::path path;
    maploc_output_format format = MAPLOC_OUTPUT_BY_NAME;
    std::uint64_t shard_bytes = 0;
    std::vector<std::pair<std::string, std::string>> metadata;
};

/* A tensor in the caller's memory. Without strides it is row-major. */
struct OwnTensor {
    OwnTensor(std::string tensor_name, const void *first, maploc_dtype tensor_dtype,
              std::vector<std::int64_t> lengths, Device on = cpu(),
              std::vector<std::int64_t> strides = {})
        : name(std::move(tensor_name)), data(first), dtype(tensor_dtype), shape(std::move(lengths)),
          device(on), stride(std::move(strides)) {}

    std::string name;
    const void *data;
    maploc_dtype dtype;
    std::vector<std::int64_t> shape;
    Device device;
    std::vector<std::int64_t> stride;
};

namespace detail {

struct Writing {
    static Reader *reader_of(const Index &index) noexcept {
        return index.reader_.get();
    }

    /* `what` are the arguments before the path. */
    template <class Function, class... What>
    static Report call(Reader *reader, Function function, const Output &output, const Map &map,
                       const Options &options, What... what) {
        std::vector<maploc_metadata_entry> metadata;
        for (const auto &[key, text] : output.metadata)
            metadata.push_back({key.c_str(), text.c_str()});
        const maploc_output raw_output{sizeof raw_output, output.format, output.shard_bytes,
                                       metadata.data(), metadata.size()};
        std::vector<maploc_map_entry> entries;
        RawOptions raw_options(options);
        return Report(make<maploc_report_free>(reader, function, what..., output.path.c_str(),
                                               map.raw(entries), &raw_output, &raw_options));
    }
};

} // namespace detail

inline Report convert(const Index &index, const Output &output, const Map &map = {},
                      const Options &options = {}) {
    return detail::Writing::call(detail::Writing::reader_of(index), maploc_convert, output, map,
                                 options, index.raw());
}

inline Report save(const Checkpoint &model, const Output &output, const Map &map = {},
                   const Options &options = {}) {
    model.wait(); /* which throws what a callback of a started load threw */
    return detail::Writing::call(nullptr, maploc_save, output, map, options, model.raw());
}

inline Report save(const std::vector<OwnTensor> &tensors, const Output &output, const Map &map = {},
                   const Options &options = {}) {
    std::vector<maploc_own_tensor> list;
    list.reserve(tensors.size());
    for (const auto &[name, data, dtype, shape, device, stride] : tensors) {
        if (!stride.empty() && stride.size() != shape.size())
            throw Error(MAPLOC_ERROR_ARGUMENT,
                        "tensor '" + name + "' needs a stride for each dimension, or none");
        list.push_back({sizeof(maploc_own_tensor), name.c_str(), data, dtype, device, shape.size(),
                        shape.data(), stride.empty() ? nullptr : stride.data()});
    }
    return detail::Writing::call(nullptr, maploc_save_tensors, output, map, options, list.data(),
                                 list.size());
}

} // namespace maploc

#endif
