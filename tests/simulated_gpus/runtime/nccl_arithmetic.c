/* Reductions in each of NCCL's types. As in NCCL, every partial result is rounded to the type. */
#include "nccl.h"

size_t width(Type type) {
    static const size_t bytes[TYPES] = {1, 1, 4, 4, 8, 8, 2, 4, 8, 2};
    return bytes[type];
}

/* A bfloat16 is the upper half of a float. */
typedef union { float value; uint32_t bits; } Float;

static float from_bfloat(uint16_t bits) { return (Float){.bits = (uint32_t)bits << 16}.value; }

static uint16_t to_bfloat(float value) {
    uint32_t bits = (Float){.value = value}.bits;
    if (value != value) return 0x7fc0;
    return (bits + 0x7fff + (bits >> 16 & 1)) >> 16; /* A tie goes to the even neighbour. */
}

#define UNCHANGED(value) (value)

#define EACH(STORE, expression) \
    for (size_t i = 0; i < count; i++) total[i] = STORE(expression)

/* Defines a function that folds one rank into the total, and then divides that by `divisor`. */
#define DEFINE_FOLD(name, Element, LOAD, STORE)                                                  \
    static void name(void *into, void *from, size_t count, Operation operation, int divisor) {   \
        Element *total = into, *next = from;                                                     \
        if (operation == PRODUCT)                                                                \
            EACH(STORE, LOAD(total[i]) * LOAD(next[i]));                                         \
        else if (operation == MAXIMUM)                                                           \
            EACH(STORE, LOAD(LOAD(next[i]) > LOAD(total[i]) ? next[i] : total[i]));              \
        else if (operation == MINIMUM)                                                           \
            EACH(STORE, LOAD(LOAD(next[i]) < LOAD(total[i]) ? next[i] : total[i]));              \
        else if (divisor > 1)                                                                    \
            EACH(STORE, (LOAD(total[i]) + LOAD(next[i])) / divisor);                             \
        else                                                                                     \
            EACH(STORE, LOAD(total[i]) + LOAD(next[i]));                                         \
    }

DEFINE_FOLD(fold_int8, int8_t, UNCHANGED, UNCHANGED)
DEFINE_FOLD(fold_uint8, uint8_t, UNCHANGED, UNCHANGED)
DEFINE_FOLD(fold_int32, int32_t, UNCHANGED, UNCHANGED)
DEFINE_FOLD(fold_uint32, uint32_t, UNCHANGED, UNCHANGED)
DEFINE_FOLD(fold_int64, int64_t, UNCHANGED, UNCHANGED)
DEFINE_FOLD(fold_uint64, uint64_t, UNCHANGED, UNCHANGED)
DEFINE_FOLD(fold_half, _Float16, UNCHANGED, UNCHANGED)
DEFINE_FOLD(fold_float, float, UNCHANGED, UNCHANGED)
DEFINE_FOLD(fold_double, double, UNCHANGED, UNCHANGED)
DEFINE_FOLD(fold_bfloat, uint16_t, from_bfloat, to_bfloat)

void combine(Communicator *communicator, void *out, size_t count, Type type, Operation operation) {
    static void (*const folds[TYPES])(void *, void *, size_t, Operation, int) = {
        fold_int8,   fold_uint8, fold_int32, fold_uint32, fold_int64,
        fold_uint64, fold_half,  fold_float, fold_double, fold_bfloat,
    };
    int size = communicator->size;
    memcpy(out, communicator->meeting->slots[0], count * width(type));
    for (int rank = 1; rank < size; rank++) {
        int divisor = operation == MEAN && rank == size - 1 ? size : 1;
        folds[type](out, communicator->meeting->slots[rank], count, operation, divisor);
    }
}
