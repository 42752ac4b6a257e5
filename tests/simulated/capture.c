/* Graph capture, as far as it binds other code: see cudaThreadExchangeStreamCaptureMode in the
 * runtime's header. There is one capture at a time, in global mode, and it records nothing. */
#include "simulated/machine.h"

static cudaStream_t capturing;
static bool spoilt;
static _Thread_local enum cudaStreamCaptureMode thread_mode = cudaStreamCaptureModeGlobal;

void sim_forget_capture(void) {
    capturing = NULL;
}

cudaError_t sim_begin_unsafe(const char *name) {
    cudaError_t result = sim_begin_in_context(name);
    if (!capturing || thread_mode == cudaStreamCaptureModeRelaxed) return result;
    spoilt = true;
    return cudaErrorStreamCaptureUnsupported;
}

cudaError_t cudaThreadExchangeStreamCaptureMode(enum cudaStreamCaptureMode *mode) {
    cudaError_t result = sim_begin_in_context("cudaThreadExchangeStreamCaptureMode");
    if (result != cudaSuccess) return sim_end(result);
    enum cudaStreamCaptureMode before = thread_mode;
    thread_mode = *mode;
    *mode = before;
    return sim_end(cudaSuccess);
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, enum cudaStreamCaptureMode mode) {
    cudaError_t result = sim_begin_in_context("cudaStreamBeginCapture");
    if (capturing || mode != cudaStreamCaptureModeGlobal)
        return sim_end(sim_misuse(cudaErrorNotSupported, "not simulated"));
    capturing = stream;
    spoilt = false;
    return sim_end(result);
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *graph) {
    cudaError_t result = sim_begin_in_context("cudaStreamEndCapture");
    if (stream != capturing) return sim_end(sim_misuse(cudaErrorIllegalState, "not capturing"));
    capturing = NULL;
    *graph = NULL;
    return sim_end(spoilt ? cudaErrorStreamCaptureInvalidated : result);
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
    return sim_end(sim_begin_in_context("cudaGraphDestroy"));
}
