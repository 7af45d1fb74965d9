"""Ready-made workloads, each built on the public builder."""
