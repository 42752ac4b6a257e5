/* The objects in which one rank of a distributed run saves its part of a tensor. */
#ifndef ML_FORMAT_RANK_SHARD_H
#define ML_FORMAT_RANK_SHARD_H

#include "catalog/catalog.h"
#include "catalog/value.h"

#define ML_SHARDING_INFO "DCP_SHARDING_INFO"

/* Whether the value is a DTensor or a ShardedTensor. */
bool ml_is_rank_shard(const maploc_value *object);

/* For such a value: the number of elements on all ranks together. Else 0. */
uint64_t ml_elements_on_all_ranks(const maploc_value *object);

/* Whether a tensor under this key, somewhere in such an object, holds the rank's elements. */
bool ml_is_shard_key(const maploc_value *key);

/* Marks every tensor as one rank's part if the metadata has ML_SHARDING_INFO. PyTorch's distributed
 * writer of safetensors files leaves no other sign, since it records no whole shape. */
void ml_mark_shards_by_metadata(ml_catalog *catalog);

#endif
