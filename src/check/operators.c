/* The facts are from PyTorch's schemas, and from the back ends that native_functions.yaml lists for
 * each operator. */
#include "check/operators.h"

#include "base/checked.h"

#include <string.h>

#define ARGUMENT(position) (1u << (position))

/* In both tables, the first row that has a name counts. */
static const ml_operator operators[] = {
    {"size ops.prim.shape ops.prim.tolist tolist ", .kind = ML_OPERATOR_SIZE},
    {"dim numel len item int float bool complex str stride element_size storage_offset is_* "
     "__is__ __isnot__ __contains__ isinstance hasattr format print warn ops.prim.dtype "
     "ops.prim.layout ops.prim.is_* ops.prim.requires_grad ops.prim.type ops.prim.RaiseException "
     "q_scale q_zero_point get_device uninitialized ",
     .kind = ML_OPERATOR_QUERY},
    {"add slice list mul copy sorted ", .kind = ML_OPERATOR_LISTWISE},
    {"expand_as view_as reshape_as resize_as_ ", .kind = ML_OPERATOR_SHAPE,
     .anywhere = ARGUMENT(1)},
    {"new_* *_like ", .kind = ML_OPERATOR_MOVE},
    {"unsqueeze* unflatten expand view reshape repeat tile flatten broadcast_to atleast_* diag "
     "diag_embed diagflat ravel one_hot vander ",
     .kind = ML_OPERATOR_SHAPE},
    {"sum mean prod max min norm any all argmax argmin std var ", .kind = ML_OPERATOR_REDUCE},
    {"select unbind ", .kind = ML_OPERATOR_SELECT},
    {"cat concat concatenate stack hstack vstack dstack column_stack einsum meshgrid block_diag "
     "cartesian_prod linalg_multi_dot pad_sequence row_stack chain_matmul outer ger "
     "repeat_interleave ",
     .kind = ML_OPERATOR_JOIN},
    {"append insert extend update _set_item ", .kind = ML_OPERATOR_STORE},
    {"pop get values __getitem__ ", .kind = ML_OPERATOR_FETCH},
    {"to type_as _to_copy ", .kind = ML_OPERATOR_MOVE},
    {"cpu ", .kind = ML_OPERATOR_TO_HOST},
    {"cuda ", .kind = ML_OPERATOR_TO_GPU},
    {"device ", .kind = ML_OPERATOR_DEVICE},
    {"ops.prim.device ", .kind = ML_OPERATOR_DEVICE_OF},
    {"index index_put index_put_ _index_put_impl_ copy_ ", .anywhere = ARGUMENT(1)},
    {"embedding masked_fill* masked_scatter* masked_select take cross_entropy* "
     "nll_loss* ",
     .no_host_scalar = ARGUMENT(0) | ARGUMENT(1)},
    {"index_select gather scatter* index_add* index_copy* index_fill* ",
     .no_host_scalar = ARGUMENT(2)},
    {"ctc_loss _ctc_loss ", .anywhere = ARGUMENT(1) | ARGUMENT(2) | ARGUMENT(3)},
    {"_pack_padded_sequence ", .kind = ML_OPERATOR_PACKING, .on_host = ARGUMENT(1)},
    {"_pad_packed_sequence ", .kind = ML_OPERATOR_PACKING, .anywhere = ARGUMENT(1)},
    {"tensor_split ", .on_host = ARGUMENT(1)},
    {"numpy ", .kind = ML_OPERATOR_QUERY, .on_host = ARGUMENT(0)},
    {"zeros ones empty full rand randn empty_strided empty_permuted _efficientzerotensor ",
     .kind = ML_OPERATOR_MAKE_SHAPED},
    {"tensor scalar_tensor ", .kind = ML_OPERATOR_MAKE_OF_DATA},
    {"as_tensor ", .kind = ML_OPERATOR_MAKE_OF_DATA, .followed = ARGUMENT(0)},
    {"arange range linspace logspace randperm *_window fft_fftfreq fft_rfftfreq from_file ",
     .kind = ML_OPERATOR_MAKE_ROW},
    {"eye randint tril_indices triu_indices _empty_affine_quantized ", .kind = ML_OPERATOR_MAKE},
    {"normal sparse_coo_tensor ", .kind = ML_OPERATOR_MAKE, .followed = ARGUMENT(0) | ARGUMENT(1)},
};

static const struct {
    const char *names;
    ml_code_use use;
    ml_tag device;
} calls[] = {
    {"cuda ", ML_CODE_CALL, {"cuda"}},
    {"cpu ", ML_CODE_CALL, {"cpu"}},
    {"pin_memory ops.cuda.* __torch__.torch.classes.cuda.* ", ML_CODE_SERVICE, {"cuda"}},
    {"ops.prim.ConstantMKLDNNTensor ops.prim.TensorExprGroup* ops.prim.FusionGroup* "
     "ops.prim.CudaFusionGroup* ops.prim.oneDNNFusionGroup* ops.prim.DifferentiableGraph* ",
     ML_CODE_LOST,
     {""}},
    {"cudnn_convolution* cudnn_batch_norm cudnn_grid_sampler cudnn_affine_grid_generator _cudnn_* "
     "miopen_* _cslt_* _sparse_semi_structured_* _to_sparse_semi_structured _thnn_fused_* "
     "_fused_dropout _masked_scale _conv_depthwise2d conv_depthwise3d _mixed_dtypes_linear "
     "_scaled_dot_product_flash_attention _scaled_dot_product_efficient_attention "
     "_scaled_dot_product_cudnn_attention _flash_attention_forward* _efficient_attention_forward "
     "_triton_* _weight_int4pack_mm _convert_weight_to_int4pack _scaled_grouped_mm* "
     "_scaled_addmm _spsolve "
     "batch_norm_stats batch_norm_elemt batch_norm_gather_stats* record_stream ops.tensorrt.* "
     "ops.higher_order.triton_kernel_wrapper* ",
     ML_CODE_OPERATOR,
     {"cuda"}},
    {"ops.quantized.* ops._quantized.* ops.sparse.qlinear* ops.prepacked.* ops.mkldnn.* "
     "ops.mkldnn_prepacked.* ops.mkl.* ops.onednn.* ops.prim.MKLDNN* ops.prim.mkldnn_* "
     "ops.prim.BroadcastMKLDNNTensors to_mkldnn mkldnn_* _mkldnn_* fbgemm_* quantized_lstm* "
     "quantized_gru* quantized_rnn_* quantized_batch_norm quantized_max_pool1d "
     "quantized_max_pool3d _nnpack_spatial_convolution _add_relu _add_relu_ *_for_cpu _dyn_quant_* "
     "histogram histogramdd _histogramdd_* slow_conv3d slow_conv3d_forward _spdiags "
     "_sparse_mm_reduce_impl ",
     ML_CODE_OPERATOR,
     {"cpu"}},
    {"_mps_* _lstm_mps *_for_mps ", ML_CODE_OPERATOR, {"mps"}},
    {"ops.vulkan_prepack.* ", ML_CODE_OPERATOR, {"vulkan"}},
    {"ops.metal_prepack.* ", ML_CODE_OPERATOR, {"metal"}},
};

/* Quantized operators that a GPU has too. */
static const char portable[] = "*_rowwise_offsets ";

static bool matches(ml_span name, const char *pattern, size_t length) {
    bool any_start = pattern[0] == '*', any_end = pattern[length - 1] == '*';
    if (!any_start && !any_end)
        return name.length == length && memcmp(name.start, pattern, length) == 0;
    length--;
    return name.length >= length && memcmp(name.start + (any_start ? name.length - length : 0),
                                           pattern + any_start, length) == 0;
}

static bool is_among(ml_span name, const char *names) {
    for (const char *end; (end = strchr(names, ' ')); names = end + 1)
        if (matches(name, names, (size_t)(end - names))) return true;
    return false;
}

static ml_span without_namespace(ml_span name) {
    static const char *const spaces[] = {"torch.", "ops.aten."};
    for (size_t i = 0; i < ML_COUNT_OF(spaces); i++)
        if (ml_span_starts_with(name, spaces[i])) return ml_span_after(name, strlen(spaces[i]));
    return name;
}

const ml_operator *ml_operator_find(ml_span name) {
    static const ml_operator plain = {.kind = ML_OPERATOR_PLAIN};
    /* Python's range, as against torch.range. */
    if (ml_span_is(name, "range")) return &plain;
    name = without_namespace(name);
    for (size_t i = 0; i < ML_COUNT_OF(operators); i++)
        if (is_among(name, operators[i].names)) return &operators[i];
    return &plain;
}

bool ml_operator_site(ml_span name, ml_code_site *site) {
    ml_span bare = without_namespace(name);
    bool is_operator = bare.length < name.length || ml_span_starts_with(name, "ops.") ||
                       ml_span_starts_with(name, "__torch__.torch.classes.");
    for (size_t i = 0; is_operator && i < ML_COUNT_OF(calls); i++) {
        if (!is_among(bare, calls[i].names) || is_among(bare, portable)) continue;
        site->use = calls[i].use;
        site->device = calls[i].device;
        return true;
    }
    return false;
}
