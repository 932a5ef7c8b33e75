"""Profiling over HTTP, in SGLang's terms. It reaches the job through its control sockets."""
