/* Cursors and proofs. Part of <maploc/maploc.hpp>. */
#ifndef MAPLOC_CPP_CURSOR_HPP
#define MAPLOC_CPP_CURSOR_HPP

#include <maploc/cpp/checkpoint.hpp>

namespace maploc {

/* Iteration gives each `const maploc_part &` of the current window. The plan must outlive it.
 *
 *     for (maploc::Cursor cursor(plan); cursor.next();)
 *         for (const maploc_part &part : cursor) use(part.data, part.nbytes);
 */
class Cursor {
  public:
    using iterator = detail::Iterator<const maploc_part &, maploc_cursor, maploc_cursor_part_at>;

    explicit Cursor(const Plan &plan, std::size_t window_bytes = 0)
        : reader_(plan.reader_), cursor_(make(plan, nullptr, 0, window_bytes)) {}
    Cursor(const Plan &plan, const std::vector<Tensor> &tensors, std::size_t window_bytes = 0)
        : reader_(plan.reader_) {
        std::vector<const maploc_tensor *> list;
        list.reserve(tensors.size() + 1);
        for (Tensor tensor : tensors) list.push_back(tensor.raw());
        list.push_back(nullptr); /* so that an empty list is not NULL, which means all */
        cursor_ = make(plan, list.data(), tensors.size(), window_bytes);
    }
    explicit Cursor(const Plan &&, std::size_t = 0) = delete;
    Cursor(const Plan &&, const std::vector<Tensor> &, std::size_t = 0) = delete;

    maploc_cursor *raw() const noexcept {
        return cursor_.get();
    }

    /* False after the last window. */
    bool next() {
        detail::make<keep>(reader_.get(), advance, this);
        return count_ > 0;
    }
    iterator begin() const noexcept {
        return {raw(), 0};
    }
    iterator end() const noexcept {
        return {raw(), count_};
    }

  private:
    using Owned = detail::Owned<maploc_cursor, maploc_cursor_free>;

    static Owned make(const Plan &plan, const maploc_tensor *const *tensors, std::size_t count,
                      std::size_t window_bytes) {
        return detail::make<maploc_cursor_free>(plan.reader_.get(), maploc_cursor_new, plan.raw(),
                                                tensors, count, window_bytes);
    }

    /* In the form of detail::make, which throws again what a callback threw. */
    static Cursor *advance(Cursor *self, maploc_error *error) {
        return maploc_cursor_next(self->raw(), &self->count_, error) == MAPLOC_OK ? self : nullptr;
    }
    static void keep(Cursor *) noexcept {}

    std::shared_ptr<detail::Reader> reader_;
    Owned cursor_;
    std::size_t count_ = 0;
};

struct Proof : maploc_proof {
    explicit Proof(const Plan &plan, unsigned flags = MAPLOC_WHOLE_FILE)
        : maploc_proof{sizeof(maploc_proof), {}, {}, {}},
          damage(detail::make<maploc_report_free>(plan.reader_.get(), maploc_prove, plan.raw(),
                                                  flags, static_cast<maploc_proof *>(this))) {}

    Report damage;
};

} // namespace maploc

#endif
