/* What a stream can run: functions of the host, but no GPU code. */
#include "runtime.h"

/* operators.py hands a captured operator over as a Python function, which may fail. */
cudaError_t simulatedLaunchOperator(cudaStream_t stream, Work operator) {
    char no_arguments = 0;
    return launch(stream, operator, &no_arguments, sizeof no_arguments);
}

typedef struct { cudaHostFn_t function; void *data; } HostCall;

static cudaError_t run_host_call(void *arguments) {
    HostCall *call = arguments;
    call->function(call->data);
    return cudaSuccess;
}

cudaError_t cudaLaunchHostFunc(cudaStream_t stream, cudaHostFn_t function, void *data) {
    return launch(stream, run_host_call, &(HostCall){function, data}, sizeof(HostCall));
}

/* A real kernel means that an operator was not sent to the CPU, so its result would be wrong. */

cudaError_t cudaLaunchKernel(const void *kernel, dim3 grid, dim3 block, void **arguments,
                             size_t shared_bytes, cudaStream_t stream) {
    return fail(cudaErrorInvalidDeviceFunction);
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t *config, const void *kernel,
                                void **arguments) {
    return fail(cudaErrorInvalidDeviceFunction);
}

cudaError_t __cudaLaunchKernel(void) { return fail(cudaErrorInvalidDeviceFunction); }
