/* Device memory, pinned memory and copies. Each process has a card's free memory to itself. */
#include "runtime.h"

#include <sys/mman.h>

typedef struct Block {
    char *start;
    size_t size;
    enum cudaMemoryType type;
    int gpu, device;
    struct Block *next;
} Block;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static Block *blocks;
static _Atomic size_t allocated[MAX_GPUS];

static void remember(void *start, size_t size, enum cudaMemoryType type) {
    Block *block = malloc(sizeof *block);
    *block = (Block){start, size, type, current_gpu()};
    cudaGetDevice(&block->device);
    pthread_mutex_lock(&lock);
    block->next = blocks;
    blocks = block;
    pthread_mutex_unlock(&lock);
}

/* A copy of the block that overlaps this range. If there is none, its type is "unregistered". */
static Block find(const void *start, size_t size) {
    Block found = {.type = cudaMemoryTypeUnregistered};
    const char *first = start;
    pthread_mutex_lock(&lock);
    for (Block *block = blocks; block; block = block->next)
        if (first < block->start + block->size && block->start < first + size) found = *block;
    pthread_mutex_unlock(&lock);
    return found;
}

/* Removes the block that begins at `start`, and returns it as `find` does. */
static Block forget(void *start) {
    Block found = {.type = cudaMemoryTypeUnregistered};
    pthread_mutex_lock(&lock);
    Block **link = &blocks;
    while (*link && (*link)->start != start) link = &(*link)->next;
    if (*link) {
        found = **link;
        free(*link);
        *link = found.next;
    }
    pthread_mutex_unlock(&lock);
    return found;
}

static cudaError_t allocate(void **start, size_t size, enum cudaMemoryType type) {
    *start = NULL;
    if (!size) return cudaSuccess;
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, flags, -1, 0);
    if (memory == MAP_FAILED) return fail(cudaErrorMemoryAllocation);
    remember(memory, size, type);
    *start = memory;
    return cudaSuccess;
}

/* Tests read this file to learn which process touched which card. */
static void note_first_allocation(int gpu) {
    static bool noted[MAX_GPUS];
    if (noted[gpu]) return;
    noted[gpu] = true;
    FILE *file = open_state("allocations", "a");
    fprintf(file, "%d %d\n", getpid(), gpu);
    fclose(file);
}

cudaError_t cudaMemGetInfo(size_t *available, size_t *total) {
    int gpu = current_gpu();
    size_t used = gpu_number(gpu, "used_bytes") + allocated[gpu];
    *total = gpu_number(gpu, "memory_bytes");
    *available = used < *total ? *total - used : 0;
    return cudaSuccess;
}

cudaError_t cudaMalloc(void **start, size_t size) {
    size_t available, total;
    cudaMemGetInfo(&available, &total);
    if (size > available) return fail(cudaErrorMemoryAllocation);
    cudaError_t error = allocate(start, size, cudaMemoryTypeDevice);
    if (error) return error;
    allocated[current_gpu()] += size;
    note_first_allocation(current_gpu());
    return cudaSuccess;
}

cudaError_t cudaHostAlloc(void **start, size_t size, unsigned flags) {
    return allocate(start, size, cudaMemoryTypeHost);
}

cudaError_t cudaFree(void *start) {
    if (!start) return cudaSuccess;
    Block block = forget(start);
    if (block.type == cudaMemoryTypeUnregistered) return fail(cudaErrorInvalidValue);
    if (block.type == cudaMemoryTypeDevice) allocated[block.gpu] -= block.size;
    munmap(start, block.size);
    return cudaSuccess;
}

cudaError_t cudaFreeHost(void *start) { return cudaFree(start); }

cudaError_t cudaHostRegister(void *start, size_t size, unsigned flags) {
    if (!size) return fail(cudaErrorInvalidValue);
    if (find(start, size).type != cudaMemoryTypeUnregistered)
        return fail(cudaErrorHostMemoryAlreadyRegistered);
    remember(start, size, cudaMemoryTypeHost);
    return cudaSuccess;
}

cudaError_t cudaHostUnregister(void *start) {
    bool known = forget(start).type != cudaMemoryTypeUnregistered;
    return known ? cudaSuccess : fail(cudaErrorHostMemoryNotRegistered);
}

cudaError_t cudaPointerGetAttributes(struct cudaPointerAttributes *attributes, const void *at) {
    Block block = find(at, 1);
    *attributes = (struct cudaPointerAttributes){.type = block.type, .device = block.device};
    return cudaSuccess;
}

typedef struct { void *to; const void *from; size_t size; } Copy;
typedef struct { void *to; int value; size_t size; } Fill;

static cudaError_t run_copy(void *arguments) {
    Copy *copy = arguments;
    memmove(copy->to, copy->from, copy->size);
    return cudaSuccess;
}

static cudaError_t run_fill(void *arguments) {
    Fill *fill = arguments;
    memset(fill->to, fill->value, fill->size);
    return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t size, enum cudaMemcpyKind kind,
                            cudaStream_t stream) {
    return launch(stream, run_copy, &(Copy){to, from, size}, sizeof(Copy));
}

cudaError_t cudaMemsetAsync(void *to, int value, size_t size, cudaStream_t stream) {
    return launch(stream, run_fill, &(Fill){to, value, size}, sizeof(Fill));
}

cudaError_t cudaMemcpy(void *to, const void *from, size_t size, enum cudaMemcpyKind kind) {
    cudaError_t error = refuse_during_capture();
    return error ? error : cudaMemcpyAsync(to, from, size, kind, NULL);
}

cudaError_t cudaMemset(void *to, int value, size_t size) {
    return cudaMemsetAsync(to, value, size, NULL);
}
