"""Perfetto's protobuf traces: our own export, and the track events of any other writer."""
