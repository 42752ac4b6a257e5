/* Moving a loaded model, reading it back, checking inputs against it, and lending it out. */
#include "gpu/cases/cases.h"

#ifdef HAVE_DLPACK
#include <dlpack/dlpack.h>
#endif
#include <zlib.h>

static void move(maploc_checkpoint *model, const char *component, maploc_device device) {
    maploc_error error;
    maploc_device found;
    maploc_options options = {sizeof options, .staging_bytes = 256 * KIB};
    assert_ok(maploc_move(model, component, device, &options, &error), error);
    assert_false(rig_sees_pending_copies());
    assert_ok(maploc_device_of(model, component, &found, &error), error);
    assert_device(found, device);
}

static void a_model_moves_there_and_back(void **state) {
    const maploc_device stops[] = {maploc_cuda(0), maploc_cuda(last_gpu()), maploc_cpu()};
    sample file = {SAMPLE_ZIP, .count = 3, .rows = 301, .columns = 1003, .transposed = true};
    sample_make(&file);
    maploc_checkpoint *large = load(file.path, maploc_map_none(), NULL);
    maploc_checkpoint *views = load("views.pt", maploc_map_none(), NULL);
    for (size_t i = 0; i < 3; i++) {
        move(large, NULL, stops[i]);
        assert_sample(&file, large, stops[i]);
        move(views, NULL, stops[i]);
        assert_as_pytorch_has_it(views, "views.pt");
        assert_ptr_equal(find(views, "row")->data, (float *)find(views, "base")->data + 16);
    }
    maploc_close(large);
    maploc_close(views);
    sample_close(&file);
}

static void a_component_moves_alone(void **state) {
    maploc_error error;
    maploc_device device;
    maploc_checkpoint *model = load_to("state-dict-cuda.pt", last_gpu(), NULL);
    move(model, "head", maploc_cpu());
    assert_device(find(model, "embed.weight")->device, maploc_cuda(last_gpu()));
    assert_as_pytorch_has_it(model, "state-dict-cuda.pt");
    maploc_device_of(model, NULL, &device, &error);
    assert_error(error, MAPLOC_ERROR_SPREAD, "cpu", "cuda:");
    maploc_close(model);
}

static void a_model_gathers_from_several_gpus(void **state) {
    skip_unless_gpus(2);
    maploc_checkpoint *model = load("devices.pt", maploc_map_none(), NULL);
    move(model, NULL, maploc_cuda(last_gpu()));
    assert_as_pytorch_has_it(model, "devices.pt");
    maploc_close(model);
}

static void scales_move_with_their_tensor(void **state) {
    maploc_checkpoint *model = load("quantized.pt", maploc_map_none(), NULL);
    const maploc_tensor *scales = find(model, "per_channel")->quantization->scales;
    void *before = read_values(scales);
    move(model, "per_channel", maploc_cuda(last_gpu()));
    assert_device(scales->device, maploc_cuda(last_gpu()));
    void *after = read_values(scales);
    assert_memory_equal(before, after, scales->nbytes);
    free(before);
    free(after);
    maploc_close(model);
}

static void check_read_back(const char *path) {
    maploc_error error;
    maploc_checkpoint *model = load_to(path, last_gpu(), NULL);
    for (size_t i = 0; i < maploc_tensor_count(model); i++) {
        const maploc_tensor *tensor = maploc_tensor_at(model, i);
        if (tensor->numel == 0) continue;
        uint32_t crc = 0;
        void *values = read_values(tensor), *copy = malloc(tensor->nbytes);
        assert_ok(maploc_copy_to_host(tensor, copy, tensor->nbytes, &error), error);
        assert_memory_equal(copy, values, tensor->nbytes);
        assert_ok(maploc_digest(tensor, &crc, &error), error);
        assert_int_equal(crc, crc32_z(0, values, tensor->nbytes));
        free(values);
        free(copy);
    }
    maploc_close(model);
}

static void copies_back_and_digests_are_row_major(void **state) {
    check_read_back("views.pt");
    for (int transposed = 0; transposed < 2; transposed++) {
        sample file = {SAMPLE_ZIP, 1, 1501, 1603, .transposed = transposed};
        sample_make(&file);
        check_read_back(file.path);
        sample_close(&file);
    }
}

static void an_input_is_checked_by_its_pointer(void **state) {
    maploc_error error;
    void *pinned = NULL, *on_gpu = gpu_memory(last_gpu(), 64, 1);
    assert_cuda(cudaHostAlloc(&pinned, 64, cudaHostAllocDefault));
    maploc_device_text gpu = maploc_device_name(maploc_cuda(last_gpu()));
    maploc_checkpoint *model = load_to("linear.pt", last_gpu(), NULL);
    assert_ok(maploc_check_pointer(model, NULL, (char *)on_gpu + 8, &error), error);
    maploc_check_pointer(model, NULL, &error, &error);
    assert_error(error, MAPLOC_ERROR_MISMATCH, gpu.text, "cpu", "fc.weight");
    maploc_check_pointer(model, NULL, pinned, &error);
    assert_error(error, MAPLOC_ERROR_MISMATCH, gpu.text, "cpu");

    move(model, NULL, maploc_cpu());
    assert_ok(maploc_check_pointer(model, NULL, pinned, &error), error);
    maploc_check_pointer(model, NULL, on_gpu, &error);
    assert_error(error, MAPLOC_ERROR_MISMATCH, gpu.text, "cpu");
    maploc_close(model);
    assert_cuda(cudaFree(on_gpu));
    assert_cuda(cudaFreeHost(pinned));
    assert_int_equal(rig_has_context(0), last_gpu() == 0);
}

static void an_input_is_copied_from_anywhere_to_anywhere(void **state) {
    const maploc_device devices[] = {maploc_cpu(), maploc_cuda(0), maploc_cuda(last_gpu())};
    for (size_t i = 0; i < 9; i++) {
        maploc_error error;
        maploc_checkpoint *holder = load("linear.pt", maploc_map_device(devices[i / 3]), NULL);
        maploc_checkpoint *model = load("linear.pt", maploc_map_device(devices[i % 3]), NULL);
        const maploc_tensor *input = find(holder, "fc.weight");
        maploc_buffer *copy = maploc_copy_input(model, NULL, input->data, input->nbytes, &error);
        assert_made(copy, error);
        assert_device(copy->device, devices[i % 3]);
        void *wanted = read_values(input);
        void *got = read_bytes(copy->data, copy->device, copy->nbytes);
        assert_memory_equal(got, wanted, input->nbytes);
        free(wanted);
        free(got);
        maploc_close(holder);
        maploc_close(model);
        maploc_buffer_free(copy);
    }
}

static void a_lent_tensor_outlives_the_model(void **state) {
#ifdef HAVE_DLPACK
    maploc_error error;
    maploc_checkpoint *model = load_to("linear.pt", last_gpu(), NULL);
    const maploc_tensor *tensor = find(model, "fc.weight");
    size_t nbytes = tensor->nbytes;
    void *before = read_values(tensor);
    DLManagedTensor *lent = maploc_to_dlpack(tensor, &error);
    assert_made(lent, error);
    move(model, NULL, maploc_cpu());
    maploc_close(model);
    const DLTensor *view = &lent->dl_tensor;
    assert_int_equal(view->device.device_type, kDLCUDA);
    void *after = read_bytes((char *)view->data + view->byte_offset,
                             maploc_cuda(view->device.device_id), nbytes);
    assert_memory_equal(before, after, nbytes);
    free(before);
    free(after);
    lent->deleter(lent);
#else
    skip();
#endif
}

static void separate_storages_move_and_are_kept(void **state) {
    maploc_error error;
    const maploc_options options = {sizeof options, .separate_storages = true};
    maploc_checkpoint *model = load_to("state-dict-cuda.pt", 0, &options);
    assert_ok(maploc_move(model, NULL, maploc_cuda(last_gpu()), &options, &error), error);
    assert_as_pytorch_has_it(model, "state-dict-cuda.pt");
    const maploc_tensor *tensor = find(model, "embed.weight");
    void *before = read_values(tensor);
    maploc_buffer *kept = maploc_keep_storage(model, tensor, &error);
    assert_made(kept, error);
    assert_int_equal(kept->nbytes, tensor->nbytes);
    maploc_close(model);
    void *after = read_bytes(kept->data, kept->device, kept->nbytes);
    assert_memory_equal(before, after, kept->nbytes);
    free(before);
    free(after);
    maploc_buffer_free(kept);
}

int run_after_load_cases(void) {
    const struct CMUnitTest after_load_cases[] = {
        gpu_case(a_model_moves_there_and_back),
        gpu_case(a_component_moves_alone),
        gpu_case(a_model_gathers_from_several_gpus),
        gpu_case(scales_move_with_their_tensor),
        gpu_case(copies_back_and_digests_are_row_major),
        gpu_case(an_input_is_checked_by_its_pointer),
        gpu_case(an_input_is_copied_from_anywhere_to_anywhere),
        gpu_case(a_lent_tensor_outlives_the_model),
        gpu_case(separate_storages_move_and_are_kept),
    };
    return cmocka_run_group_tests(after_load_cases, NULL, NULL);
}
