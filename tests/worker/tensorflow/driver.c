/* As much of libcuda and NVML as TensorFlow asks before it lists a GPU. Nothing can run on
   the card. cuInit returns INIT_STATUS. */
#include <string.h>

enum { OUT_OF_MEMORY = 2, NO_DEVICE = 100, SYSTEM_NOT_READY = 802 };
enum { MULTIPROCESSORS = 16, CAPABILITY_MAJOR = 75, CAPABILITY_MINOR = 76 };

int nvmlInit_v2(void) { return 0; }
int cuInit(unsigned flags) { return INIT_STATUS; }
int cuDriverGetVersion(int *version) { *version = 12090; return 0; }
int cuDeviceGetCount(int *count) { *count = 1; return INIT_STATUS; }
int cuDeviceGet(int *device, int ordinal) { *device = ordinal; return 0; }
int cuDeviceTotalMem_v2(size_t *bytes, int device) { *bytes = 40UL << 30; return 0; }
int cuDeviceGetName(char *name, int size, int device) { strncpy(name, "A100", size); return 0; }
int cuDeviceGetPCIBusId(char *id, int size, int device) {
    strncpy(id, "0000:07:00.0", size);
    return 0;
}

int cuDeviceGetAttribute(int *value, int attribute, int device) {
    switch (attribute) {
    case MULTIPROCESSORS: *value = 108; break;
    case CAPABILITY_MAJOR: *value = 8; break;
    case CAPABILITY_MINOR: *value = 0; break;
    default: *value = 1024;
    }
    return 0;
}

int cuGetErrorString(int status, const char **text) {
    switch (status) {
    case OUT_OF_MEMORY: *text = "out of memory"; return 0;
    case NO_DEVICE: *text = "no CUDA-capable device is detected"; return 0;
    case SYSTEM_NOT_READY: *text = "system not yet initialized"; return 0;
    default: return 1;
    }
}
