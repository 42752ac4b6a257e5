#include "format/rank_shard.h"

#include "base/checked.h"
#include "base/text.h"

static bool spells(const maploc_value *key, const char *text) {
    return key && key->type == MAPLOC_VALUE_STRING && strcmp(key->text, text) == 0;
}

/* Their modules have moved between versions of PyTorch. */
bool ml_is_rank_shard(const maploc_value *object) {
    if (object->type != MAPLOC_VALUE_OBJECT || !ml_starts_with(object->text, "torch.distributed."))
        return false;
    const char *class_name = strrchr(object->text, '.') + 1;
    return strcmp(class_name, "DTensor") == 0 || strcmp(class_name, "ShardedTensor") == 0;
}

uint64_t ml_elements_on_all_ranks(const maploc_value *object) {
    /* A wrapper's dtype and shape are its first children. */
    if (!ml_is_rank_shard(object) || object->count < 2 || !spells(object->children[1].key, "shape"))
        return 0;
    const maploc_value *shape = object->children[1].value;
    uint64_t count = 1;
    for (size_t i = 0; i < shape->count && count > 0; i++) {
        int64_t length;
        if (i == 64 || !maploc_value_int(maploc_value_at(shape, i), &length) ||
            !ml_multiply(count, (uint64_t)length, &count))
            return 0;
    }
    return count;
}

bool ml_is_shard_key(const maploc_value *key) {
    return spells(key, "_local_tensor") || spells(key, "tensor");
}

void ml_mark_shards_by_metadata(ml_catalog *catalog) {
    if (!maploc_value_find(catalog->metadata, ML_SHARDING_INFO)) return;
    for (size_t i = 0; i < catalog->entries.count; i++)
        catalog->entries.items[i].of_one_rank = true;
}
