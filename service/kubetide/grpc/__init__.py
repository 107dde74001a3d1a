"""The gRPC front end, on grpclib."""
