"""The files of rocprofv3, AMD's profiler."""
