/* Which devices a process sees, what they are like, and the last error of each thread. */
#include "runtime.h"

#include <dlfcn.h>

static __thread int current_device;
static __thread cudaError_t last_error;

static pid_t started_in;
static cudaError_t start_error;
static int visible[MAX_GPUS], visible_count;

cudaError_t fail(cudaError_t error) {
    last_error = error;
    return error;
}

cudaError_t cudaPeekAtLastError(void) { return last_error; }

cudaError_t cudaGetLastError(void) {
    cudaError_t error = last_error;
    last_error = cudaSuccess;
    return error;
}

FILE *open_state(const char *name, const char *mode) {
    char path[4096];
    snprintf(path, sizeof path, "%s/%s", getenv("SIMULATED_GPUS"), name);
    return fopen(path, mode);
}

enum { SYSTEM = -1 }; /* The fields of the whole machine are stored before those of GPU 0. */

/* A field that is missing reads as an empty text. */
static void read_field(int gpu, const char *field, char *out, size_t size) {
    char name[64];
    snprintf(name, sizeof name, "%d/%s", gpu + 1, field);
    FILE *file = open_state(name, "r");
    out[file ? fread(out, 1, size - 1, file) : 0] = 0;
    if (file) fclose(file);
}

size_t gpu_number(int gpu, const char *field) {
    char text[32];
    read_field(gpu, field, text, sizeof text);
    return strtoull(text, NULL, 10);
}

/* The GPU that an entry of CUDA_VISIBLE_DEVICES names, by its index or its UUID, or else -1. */
static int gpu_named(const char *entry, int count) {
    if (*entry >= '0' && *entry <= '9') return atoi(entry) < count ? atoi(entry) : -1;
    for (int gpu = 0; gpu < count; gpu++) {
        char uuid[96];
        read_field(gpu, "uuid", uuid, sizeof uuid);
        if (!strncmp(uuid, entry, strlen(entry))) return gpu;
    }
    return -1;
}

static void find_devices(void) {
    int count = gpu_number(SYSTEM, "count");
    const char *setting = getenv("CUDA_VISIBLE_DEVICES");
    if (setting) {
        char *entries = strdup(setting), *rest;
        char *entry = strtok_r(entries, ",", &rest);
        while (entry && visible_count < count && gpu_named(entry, count) >= 0) {
            visible[visible_count++] = gpu_named(entry, count);
            entry = strtok_r(NULL, ",", &rest);
        }
        free(entries);
    } else {
        for (int gpu = 0; gpu < count; gpu++) visible[visible_count++] = gpu;
    }
    start_error = gpu_number(SYSTEM, "cuda_error");
    if (!start_error && !visible_count) start_error = cudaErrorNoDevice;
    started_in = getpid();
}

static cudaError_t start(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, find_devices);
    /* As on a real machine, CUDA does not survive a fork. */
    if (started_in != getpid()) return fail(cudaErrorInitializationError);
    return start_error ? fail(start_error) : cudaSuccess;
}

static cudaError_t check_device(int device) {
    cudaError_t error = start();
    if (error) return error;
    return device >= 0 && device < visible_count ? cudaSuccess : fail(cudaErrorInvalidDevice);
}

int current_gpu(void) {
    start();
    return visible[current_device];
}

cudaError_t cudaGetDeviceCount(int *count) {
    cudaError_t error = start();
    *count = error ? 0 : visible_count;
    return error;
}

cudaError_t cudaGetDevice(int *device) {
    *device = current_device;
    return started_in && start_error ? fail(start_error) : cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
    cudaError_t error = check_device(device);
    if (!error) current_device = device;
    return error;
}

static void read_uuid(int gpu, cudaUUID_t *uuid) {
    char text[96];
    read_field(gpu, "uuid", text, sizeof text);
    const char *digits = text + strlen("GPU-");
    for (int i = 0; i < 16; i++, digits += 2) {
        if (*digits == '-') digits++;
        sscanf(digits, "%2hhx", (unsigned char *)&uuid->bytes[i]);
    }
}

cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *properties, int device) {
    cudaError_t error = check_device(device);
    if (error) return error;
    int gpu = visible[device];
    *properties = (struct cudaDeviceProp){
        .totalGlobalMem = gpu_number(gpu, "memory_bytes"),
        .pciBusID = 0x10 + 8 * gpu, /* This is where nvml.c puts it. */
        .multiProcessorCount = 108,
        .warpSize = 32,
        .maxThreadsPerBlock = 1024,
        .maxThreadsPerMultiProcessor = 2048,
        .maxThreadsDim = {1024, 1024, 64},
        .maxGridSize = {INT32_MAX, 65535, 65535},
        .sharedMemPerBlock = 49152,
        .sharedMemPerBlockOptin = 49152,
        .sharedMemPerMultiprocessor = 49152,
        .regsPerBlock = 65536,
        .regsPerMultiprocessor = 65536,
    };
    char capability[16];
    read_field(gpu, "capability", capability, sizeof capability);
    sscanf(capability, "%d %d", &properties->major, &properties->minor);
    read_field(gpu, "name", properties->name, sizeof properties->name);
    read_uuid(gpu, &properties->uuid);
    return cudaSuccess;
}

/* PyTorch reads sizes from the properties, and asks here only whether a feature is present. */
cudaError_t cudaDeviceGetAttribute(int *value, enum cudaDeviceAttr attribute, int device) {
    *value = 1;
    return check_device(device);
}

cudaError_t cudaDeviceCanAccessPeer(int *can, int device, int peer) {
    *can = device != peer;
    return check_device(peer);
}

cudaError_t cudaDeviceEnablePeerAccess(int peer, unsigned flags) { return check_device(peer); }

cudaError_t cudaDriverGetVersion(int *version) {
    *version = gpu_number(SYSTEM, "cuda");
    return cudaSuccess;
}

cudaError_t cudaRuntimeGetVersion(int *version) {
    *version = CUDART_VERSION;
    return cudaSuccess;
}

/* The little of the driver's API that PyTorch calls. Its error codes are the runtime's. */

int cuInit(unsigned flags) { return start(); }

int cuDevicePrimaryCtxGetState(int device, unsigned *flags, int *active) {
    *flags = 0;
    *active = 1;
    return cudaSuccess;
}

int cuCtxGetCurrent(void **context) {
    *context = &visible[current_device];
    return cudaSuccess;
}

static int not_simulated(void) { return cudaErrorNotSupported; }

cudaError_t cudaGetDriverEntryPointByVersion(const char *name, void **function, unsigned version,
                                             unsigned long long flags,
                                             enum cudaDriverEntryPointQueryResult *found) {
    /* PyTorch looks up dozens of functions that it will not call, and insists on finding them. */
    *function = dlsym(RTLD_DEFAULT, name);
    if (!*function) *function = not_simulated;
    if (found) *found = cudaDriverEntryPointSuccess;
    return cudaSuccess;
}
