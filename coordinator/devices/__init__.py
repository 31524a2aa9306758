"""The gRPC service that devices call."""
