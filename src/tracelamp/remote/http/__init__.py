"""Captures from a server over HTTP: stock SGLang, stock vLLM, or our own control app."""
