/* The steps of a layout, for Policy::layout. Part of <maploc/maploc.hpp>.
 *
 *     policy.layout(maploc::layout::join({"{m}.q", "{m}.k", "{m}.v"}, "{m}.qkv"))
 *         .layout(maploc::layout::rearrange("{m}.fc.weight", "i o -> o i"), MAPLOC_OPTIONAL);
 */
#ifndef MAPLOC_CPP_LAYOUT_HPP
#define MAPLOC_CPP_LAYOUT_HPP

#include <maploc/cpp/device.hpp>

#include <cstdint>
#include <functional>
#include <initializer_list>
#include <map>
#include <string>
#include <utility>
#include <vector>

namespace maploc::layout {

/* It owns its arguments, and can be added to any number of policies. */
using Step = std::function<maploc_status(maploc_policy *policy, unsigned flags)>;

/* Templates of names. */
struct Names : std::vector<std::string> {
    Names(std::initializer_list<std::string> names) : vector(names) {}
    Names(std::vector<std::string> names) : vector(std::move(names)) {}

    std::vector<const char *> raw() const {
        std::vector<const char *> texts;
        for (const std::string &name : *this) texts.push_back(name.c_str());
        return texts;
    }
};

inline Step rename(const std::string &from, const std::string &to) {
    return [=](maploc_policy *policy, unsigned flags) {
        return maploc_layout_rename(policy, from.c_str(), to.c_str(), flags);
    };
}

inline Step alias(const std::string &from, const std::string &to) {
    return [=](maploc_policy *policy, unsigned flags) {
        return maploc_layout_alias(policy, from.c_str(), to.c_str(), flags);
    };
}

/* Without `sizes`, into equal parts. */
inline Step split(const std::string &from, const Names &to, int dim = 0,
                  const std::vector<std::int64_t> &sizes = {}) {
    if (!sizes.empty() && sizes.size() != to.size())
        throw Error(MAPLOC_ERROR_ARGUMENT, "a split needs a size for each name, or none");
    return [=](maploc_policy *policy, unsigned flags) {
        return maploc_layout_split(policy, from.c_str(), to.raw().data(),
                                   sizes.empty() ? nullptr : sizes.data(), to.size(), dim, flags);
    };
}

inline Step join(const Names &from, const std::string &to, int dim = 0) {
    return [=](maploc_policy *policy, unsigned flags) {
        return maploc_layout_join(policy, from.raw().data(), from.size(), to.c_str(), dim, flags);
    };
}

inline Step stack(const std::string &from, const std::string &to) {
    return [=](maploc_policy *policy, unsigned flags) {
        return maploc_layout_stack(policy, from.c_str(), to.c_str(), flags);
    };
}

inline Step rearrange(const std::string &name, const std::string &notation,
                      const std::map<std::string, std::int64_t> &sizes = {}) {
    return [=](maploc_policy *policy, unsigned flags) {
        std::vector<maploc_axis_size> axes;
        axes.reserve(sizes.size());
        for (const auto &size : sizes) axes.push_back({size.first.c_str(), size.second});
        return maploc_layout_rearrange(policy, name.c_str(), notation.c_str(), axes.data(),
                                       axes.size(), flags);
    };
}

inline Step shard(const std::string &name, int dim = 0, std::int64_t unit = 0) {
    return [=](maploc_policy *policy, unsigned flags) {
        return maploc_layout_shard(policy, name.c_str(), dim, unit, flags);
    };
}

/* Without a `block`, the scale is broadcast. */
inline Step dequantize(const std::string &weight, const std::string &scale,
                       maploc_dtype dtype = MAPLOC_FLOAT32,
                       const std::vector<std::int64_t> &block = {}) {
    return [=](maploc_policy *policy, unsigned flags) {
        return maploc_layout_dequantize(policy, weight.c_str(), scale.c_str(), block.data(),
                                        block.size(), dtype, flags);
    };
}

} // namespace maploc::layout

#endif
