apiVersion: v2
name: kubetide
description: Keeps Kubernetes Events and serves them as resumable gRPC streams and Prometheus metrics
type: application
version: 0.3.0
appVersion: 0.3.0
kubeVersion: ">=1.21.0-0"
keywords: [events, grpc, prometheus]
