/* Writes TorchScript code again with other devices in its literals, and warns of the rest. */
#include "remap/job.h"

#include <assert.h>

maploc_status ml_rewrite_code(ml_remap_job *job, size_t entry, ml_bytes *out, maploc_error *error) {
    const ml_script_file *file = ml_script_file_of(&job->script, entry);
    if (!file) return ml_fail_changed(error);
    const char *copied = file->code;
    for (size_t i = 0; i < file->sites.count; i++) {
        const ml_code_site *site = &file->sites.items[i];
        if (site->use == ML_CODE_SETTLED || site->text.start < copied) continue;
        ml_use use;
        ml_tag target;
        ml_use_in_code(file, site, &use);
        ML_TRY(ml_settle_use(job, &use, &target, error));
        if (!target.text[0]) continue;
        if (!ml_bytes_append(out, copied, (size_t)(site->text.start - copied)) ||
            !ml_bytes_append(out, "\"", 1) ||
            !ml_bytes_append(out, target.text, strlen(target.text)) ||
            !ml_bytes_append(out, "\"", 1))
            return ml_fail_memory(error);
        copied = site->text.start + site->text.length;
        assert(copied <= file->code + file->length);
    }
    size_t rest = out->count ? (size_t)(file->code + file->length - copied) : 0;
    return ml_bytes_append(out, copied, rest) ? MAPLOC_OK : ml_fail_memory(error);
}
