/* libmaploc for C++17, header-only. maploc.h says what each call means; this says what differs.
 *
 *     auto model = maploc::load("model.pt", {{"cuda:0", "cpu"}});
 *     for (maploc::Tensor tensor : model) std::cout << tensor.name() << '\n';
 *     float first = model["fc.weight"].view<float>()(0, 0);
 *
 * The classes stand in the headers below; cpp/checkpoint.hpp has load, start and open.
 *
 * - A failure throws maploc::Error. An exception from a callback never crosses the C code: it
 *   stops the work, and is thrown again once the library has cleaned up. After start, the waits and
 *   finish throw it.
 * - Checkpoint, Plan, Index, Report and Buffer own what they hold, and can be moved.
 * - Tensor, View and Value are cheap to copy, and valid as long as the owner that gave them. So
 * give the owner a name: in `for (float x : load(path)["w"].view<float>())` it ends before the
 * loop.
 * - raw() gives the C object, and -> reaches the fields of a C struct.
 */
#ifndef MAPLOC_MAPLOC_HPP
#define MAPLOC_MAPLOC_HPP

#include <maploc/cpp/background.hpp>
#include <maploc/cpp/checkpoint.hpp>
#include <maploc/cpp/config.hpp>
#include <maploc/cpp/cursor.hpp>
#include <maploc/cpp/device.hpp>
#include <maploc/cpp/layout.hpp>
#include <maploc/cpp/map.hpp>
#include <maploc/cpp/options.hpp>
#include <maploc/cpp/report.hpp>
#include <maploc/cpp/store.hpp>
#include <maploc/cpp/tensor.hpp>
#include <maploc/cpp/value.hpp>
#include <maploc/cpp/workspace.hpp>
#include <maploc/cpp/write.hpp>

#endif
