"""gRPC for devices, and HTTP for owners."""
