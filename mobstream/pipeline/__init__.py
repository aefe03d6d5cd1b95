"""The dataflow, and the threads and the worker process of a running site."""
