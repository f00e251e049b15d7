"""The coordinator as a gRPC service: streams, runs and their journals."""
