"""The first five minutes on a GPU: the main job, the GPU tests and timings, the most valuable first."""
