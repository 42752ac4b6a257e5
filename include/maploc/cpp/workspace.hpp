/* Workspaces. Part of <maploc/maploc.hpp>. */
#ifndef MAPLOC_CPP_WORKSPACE_HPP
#define MAPLOC_CPP_WORKSPACE_HPP

#include <maploc/cpp/options.hpp>

namespace maploc {

/* Options borrow it:
 *
 *     maploc::Workspace workspace;
 *     options.workspace = workspace.raw();
 */
class Workspace {
  public:
    explicit Workspace(const Options &options = {})
        : workspace_(detail::make<maploc_workspace_free>(nullptr, maploc_workspace_new, &options)) {
    }
    maploc_workspace *raw() const noexcept {
        return workspace_.get();
    }

  private:
    detail::Owned<maploc_workspace, maploc_workspace_free> workspace_;
};

} // namespace maploc

#endif
