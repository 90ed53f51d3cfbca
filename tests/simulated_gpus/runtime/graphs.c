/* A graph is the list of what was launched during its capture, and replays in that order. */
#include "runtime.h"

typedef struct { Work work; void *arguments; } Node;

struct CUgraph_st {
    Node *nodes;
    size_t count;
};

cudaGraph_t new_graph(void) { return calloc(1, sizeof(struct CUgraph_st)); }

void add_node(cudaGraph_t graph, Work work, void *arguments, size_t size) {
    graph->nodes = realloc(graph->nodes, (graph->count + 1) * sizeof(Node));
    graph->nodes[graph->count++] = (Node){work, memcpy(malloc(size), arguments, size)};
}

cudaError_t cudaGraphGetNodes(cudaGraph_t graph, cudaGraphNode_t *nodes, size_t *count) {
    *count = graph->count;
    return nodes ? fail(cudaErrorNotSupported) : cudaSuccess;
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t *executable, cudaGraph_t graph,
                                          unsigned long long flags) {
    *executable = (cudaGraphExec_t)graph;
    return cudaSuccess;
}

static cudaError_t replay(void *arguments) {
    cudaGraph_t graph = *(cudaGraph_t *)arguments;
    for (size_t i = 0; i < graph->count; i++) {
        cudaError_t error = graph->nodes[i].work(graph->nodes[i].arguments);
        if (error) return fail(error);
    }
    return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream) {
    return launch(stream, replay, &executable, sizeof executable);
}

/* A graph, and whatever it retains, lives as long as its process does. */

cudaError_t cudaGraphDestroy(cudaGraph_t graph) { return cudaSuccess; }

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) { return cudaSuccess; }

cudaError_t cudaUserObjectCreate(cudaUserObject_t *object, void *data, cudaHostFn_t destroy,
                                 unsigned references, unsigned flags) {
    *object = data;
    return cudaSuccess;
}

cudaError_t cudaUserObjectRelease(cudaUserObject_t object, unsigned count) { return cudaSuccess; }

cudaError_t cudaGraphRetainUserObject(cudaGraph_t graph, cudaUserObject_t object, unsigned count,
                                      unsigned flags) {
    return cudaSuccess;
}
