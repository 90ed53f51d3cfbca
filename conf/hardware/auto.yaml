name: auto # cuda where there are GPUs, and always with cluster=ray; otherwise cpu
