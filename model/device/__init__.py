"""What keeps a GPU busy: its copy of the topology, single transfers, and CUDA graphs."""
