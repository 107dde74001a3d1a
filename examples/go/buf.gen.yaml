# `buf generate`, in this folder, writes kubetide/v1 again from the protos.
version: v2
inputs:
  - directory: ../../protos
    paths: [../../protos/kubetide/v1]
plugins:
  - local: [go, tool, protoc-gen-go]
    out: .
    opt: paths=source_relative
  - local: [go, tool, protoc-gen-go-grpc]
    out: .
    opt: paths=source_relative
