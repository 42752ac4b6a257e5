/* What a checkpoint keeps for a load that runs in the background: see <maploc/background.h> and
 * Plan::start. Part of <maploc/maploc.hpp>. */
#ifndef MAPLOC_CPP_BACKGROUND_HPP
#define MAPLOC_CPP_BACKGROUND_HPP

#include <maploc/cpp/options.hpp>

#include <exception>
#include <memory>
#include <mutex>
#include <utility>

namespace maploc::detail {

/* The callables that the load's threads use, and the exception with which one of them ended it. */
class Started {
  public:
    Started(std::shared_ptr<Callbacks> callbacks, std::shared_ptr<Reader> reader) noexcept
        : callbacks_(std::move(callbacks)), reader_(std::move(reader)) {}

    /* The exception behind a failure with this code, or null. It is taken from the callables, which
     * later loads of the plan use too, and kept here for each further wait. */
    std::exception_ptr cause_of(maploc_status code) {
        if (code != MAPLOC_ERROR_CANCELLED && code != MAPLOC_ERROR_IO) return nullptr;
        std::lock_guard<std::mutex> lock(mutex_);
        if (!cause_ && code == MAPLOC_ERROR_CANCELLED) cause_ = callbacks_->take_thrown();
        if (!cause_ && code == MAPLOC_ERROR_IO && reader_) cause_ = reader_->take_thrown();
        return cause_;
    }

  private:
    std::shared_ptr<Callbacks> callbacks_;
    std::shared_ptr<Reader> reader_;
    std::mutex mutex_;
    std::exception_ptr cause_;
};

} // namespace maploc::detail

#endif
