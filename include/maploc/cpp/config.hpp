/* A model's config.json. Part of <maploc/maploc.hpp>. */
#ifndef MAPLOC_CPP_CONFIG_HPP
#define MAPLOC_CPP_CONFIG_HPP

#include <maploc/cpp/checkpoint.hpp>

#include <string>

namespace maploc {

/* auto heads = maploc::Config(index)["num_attention_heads"].to_int(); */
class Config {
  public:
    explicit Config(const Index &index, const std::string &name = "config.json",
                    const Options &options = {})
        : config_(detail::make<maploc_config_free>(nullptr, maploc_config_read, index.raw(),
                                                   name.c_str(), &options)) {}
    const maploc_config *raw() const noexcept {
        return config_.get();
    }

    Value get(const std::string &path = "") const {
        return Value(maploc_config_get(raw(), path.c_str()));
    }
    Value operator[](const std::string &path) const {
        return get(path);
    }

  private:
    detail::Owned<maploc_config, maploc_config_free> config_;
};

} // namespace maploc

#endif
