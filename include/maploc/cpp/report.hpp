/* Reports. Part of <maploc/maploc.hpp>. */
#ifndef MAPLOC_CPP_REPORT_HPP
#define MAPLOC_CPP_REPORT_HPP

#include <maploc/cpp/device.hpp>

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace maploc {

/* A report that something else owns. Iteration gives each `const maploc_finding &`. */
class Findings {
  public:
    using iterator = detail::Iterator<const maploc_finding &, maploc_report, maploc_report_at>;

    explicit Findings(const maploc_report *report) noexcept : report_(report) {}
    const maploc_report *raw() const noexcept {
        return report_;
    }

    bool ok() const noexcept {
        return maploc_report_ok(raw());
    }
    std::size_t size() const noexcept {
        return maploc_report_count(raw());
    }
    iterator begin() const noexcept {
        return {raw(), 0};
    }
    iterator end() const noexcept {
        return {raw(), size()};
    }

  private:
    const maploc_report *report_;
};

class Report {
  public:
    using iterator = Findings::iterator;

    explicit Report(detail::Owned<maploc_report, maploc_report_free> report) noexcept
        : report_(std::move(report)) {}
    const maploc_report *raw() const noexcept {
        return report_.get();
    }

    bool ok() const noexcept {
        return Findings(raw()).ok();
    }
    std::size_t size() const noexcept {
        return Findings(raw()).size();
    }
    iterator begin() const noexcept {
        return Findings(raw()).begin();
    }
    iterator end() const noexcept {
        return Findings(raw()).end();
    }

  private:
    detail::Owned<maploc_report, maploc_report_free> report_;
};

/* For Plan::compare: {"fc.weight", MAPLOC_FLOAT32, {10, -1}}. What is left out takes anything. */
struct Expected {
    Expected(std::string tensor_name, maploc_dtype tensor_dtype = MAPLOC_DTYPE_UNSET)
        : name(std::move(tensor_name)), dtype(tensor_dtype) {}
    Expected(std::string tensor_name, maploc_dtype tensor_dtype, std::vector<std::int64_t> lengths)
        : name(std::move(tensor_name)), dtype(tensor_dtype), shape(std::move(lengths)) {}

    std::string name;
    maploc_dtype dtype;
    std::optional<std::vector<std::int64_t>> shape;
};

} // namespace maploc

#endif
