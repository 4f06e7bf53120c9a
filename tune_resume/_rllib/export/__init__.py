"""Write an agent as one ONNX file.

RLlib's connectors and gymnasium's wrappers work on numpy arrays and keep their past in Python objects, so no
exporter can trace them. `internals` and `wrappers` repeat each in torch, and `graph` joins those and the
policy into one module whose past is an input. `conversion` has torch convert that module. `proof` then runs
the result beside the agent itself, which is what makes the repetition safe.
"""
