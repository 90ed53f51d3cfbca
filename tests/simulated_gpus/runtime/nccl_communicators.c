/* How NCCL's ranks find each other: in a file that has no name, and so is never left behind. */
#include "nccl.h"

#include <fcntl.h>
#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/syscall.h>

/* A rank that is early sleeps in the kernel, so that eight ranks can share two cores. */
void barrier(Communicator *communicator) {
    Meeting *meeting = communicator->meeting;
    int round = meeting->round;
    if (++meeting->arrived == communicator->size) {
        meeting->arrived = 0;
        meeting->round++;
        syscall(SYS_futex, &meeting->round, FUTEX_WAKE, INT32_MAX, NULL, NULL, 0);
    }
    while (meeting->round == round)
        syscall(SYS_futex, &meeting->round, FUTEX_WAIT, round, NULL, NULL, 0);
}

Result ncclGetUniqueId(UniqueId *id) {
    int file = memfd_create("simulated-nccl", MFD_CLOEXEC);
    if (file < 0 || ftruncate(file, sizeof(Meeting))) return ncclSystemError;
    *id = (UniqueId){0};
    snprintf(id->path, sizeof id->path, "/proc/%d/fd/%d", getpid(), file);
    return ncclSuccess;
}

Result ncclCommInitRank(Communicator **out, int size, UniqueId id, int rank) {
    if (size > MAX_GPUS || rank < 0 || rank >= size) return ncclInvalidArgument;
    int file = open(id.path, O_RDWR);
    if (file < 0) return ncclSystemError;
    Meeting *meeting = mmap(NULL, sizeof *meeting, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    close(file);
    if (meeting == MAP_FAILED) return ncclSystemError;
    *out = malloc(sizeof **out);
    **out = (Communicator){rank, size, meeting};
    barrier(*out);
    return ncclSuccess;
}

Result ncclCommInitRankConfig(Communicator **out, int size, UniqueId id, int rank, void *config) {
    return ncclCommInitRank(out, size, id, rank);
}

typedef struct { int colour, key; UniqueId id; } Wish;

/* Ranks of one colour meet in the file of the first of them. A negative colour joins nothing. */
Result ncclCommSplit(Communicator *parent, int colour, int key, Communicator **out, void *config) {
    Wish *mine = (Wish *)parent->meeting->slots[parent->rank];
    *mine = (Wish){colour, key};
    Result result = ncclGetUniqueId(&mine->id);
    barrier(parent);
    int size = 0, rank = 0;
    UniqueId id = {0};
    for (int other = 0; other < parent->size; other++) {
        Wish *wish = (Wish *)parent->meeting->slots[other];
        if (wish->colour != colour) continue;
        if (!size) id = wish->id;
        size++;
        if (wish->key < key || (wish->key == key && other < parent->rank)) rank++;
    }
    barrier(parent);
    *out = NULL;
    return result || colour < 0 ? result : ncclCommInitRank(out, size, id, rank);
}

Result ncclCommCount(Communicator *communicator, int *size) {
    *size = communicator->size;
    return ncclSuccess;
}

Result ncclCommUserRank(Communicator *communicator, int *rank) {
    *rank = communicator->rank;
    return ncclSuccess;
}

/* Every error is reported by the call that meets it. */
Result ncclCommGetAsyncError(Communicator *communicator, Result *error) {
    *error = ncclSuccess;
    return ncclSuccess;
}

/* A communicator lives as long as its process does, and needs no buffer to be registered. */
Result ncclCommFinalize(Communicator *communicator) { return ncclSuccess; }
Result ncclCommDestroy(Communicator *communicator) { return ncclSuccess; }
Result ncclCommAbort(Communicator *communicator) { return ncclSuccess; }
Result ncclCommRegister(Communicator *communicator) { return ncclSuccess; }
Result ncclCommDeregister(Communicator *communicator) { return ncclSuccess; }
