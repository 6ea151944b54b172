"""Running a model on a GPU: choosing the device, its copy of the topology, batched transfers, and CUDA graphs."""
