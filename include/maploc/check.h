/* Questions to ask before a model runs: is it the one that I expect, and will its weights, its code
 * and its input be on one device? maploc_remap mends a file in which they will not.
 *
 *     maploc_index *index = maploc_open("traced.pt", NULL, &error);
 *     maploc_map map = maploc_map_string("cpu");
 *     maploc_report *report = maploc_check(index, map, maploc_cpu(), NULL, &error);
 *     if (report && !maploc_report_ok(report)) ...
 *     maploc_report_free(report);
 *
 * Each call returns a report: see report.h.
 */
#ifndef MAPLOC_CHECK_H
#define MAPLOC_CHECK_H

#include <maploc/maploc.h>

#ifdef __cplusplus
extern "C" {
#endif

/* A tensor that the model should have. */
typedef struct maploc_expected {
    const char *name;
    maploc_dtype dtype;   /* unset takes any */
    int32_t ndim;         /* -1 takes any shape */
    const int64_t *shape; /* -1 takes any length */
} maploc_expected;

/* Is it the model I expect? Reports each missing, unexpected and mismatched tensor of the plan as
 * a problem, as load_state_dict does. */
MAPLOC_API maploc_report *maploc_compare(const maploc_plan *plan, const maploc_expected *expected,
                                         size_t count, maploc_error *error);

/* Lists, as notes, the devices that are written into a .pt2 archive or into TorchScript's code and
 * attributes. No map_location changes those. Empty for other formats. */
MAPLOC_API maploc_report *maploc_find_devices(const maploc_index *index,
                                              const maploc_options *options, maploc_error *error);

/* Will inference work with this placement and an input on that device? Of the weights it reads only
 * the start of one-dimensional uint8 tensors, which may hold a checkpoint. An absent device is a
 * finding, not an error. A warning is what may fail: deploy on a report that has at most notes. */
MAPLOC_API maploc_report *maploc_check(const maploc_index *index, maploc_map map,
                                       maploc_device input, const maploc_options *options,
                                       maploc_error *error);

/* Writes the checkpoint to `out_path` with other devices, so that PyTorch needs no map_location.
 * The devices need not be here, and may be any of PyTorch's, such as "mps". A dict rewrites exactly
 * those that it names; a single device rewrites every storage tag, and every other device but
 * "cpu". In a .pt2 model, "cpu" moves only where it is the sole device, and compiled code keeps its
 * type of device. Other maps, a policy's rules, and formats but "zip", "pt2", "torchscript" and
 * "legacy" are refused. The output appears whole or not at all, and may replace the file that was
 * opened. The report warns of what was left, such as a "cpu" that PyTorch needs for lengths. */
MAPLOC_API maploc_report *maploc_remap(const maploc_index *index, const char *out_path,
                                       maploc_map map, const maploc_options *options,
                                       maploc_error *error);

#ifdef __cplusplus
}
#endif

#endif
