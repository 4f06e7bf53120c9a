"""Have torch convert a graph to ONNX."""

import contextlib
import io
import logging
import traceback
import warnings
from collections.abc import Iterator

import onnx
import torch
from onnx import helper
from onnx_ir.passes.common import ClearMetadataAndDocStringPass

from tune_resume._rllib.export.graph import Graph, NotExportable, first_line
from tune_resume._rllib.export.internals import unchecked_distributions

_BATCH = "batch"
_OPSET = 18


@contextlib.contextmanager
def tracing() -> Iterator[None]:
    """Surround all work with a graph. It hides what torch says of things that the user has not chosen."""
    with contextlib.ExitStack() as exits:
        exits.enter_context(torch.no_grad())
        exits.enter_context(unchecked_distributions())
        exits.enter_context(warnings.catch_warnings())
        warnings.simplefilter("ignore")
        exits.enter_context(contextlib.redirect_stderr(io.StringIO()))
        exits.callback(logging.disable, logging.root.manager.disable)
        logging.disable(logging.ERROR)
        yield


def for_any_batch(graph: Graph) -> onnx.ModelProto:
    """Convert a graph so that each layer takes the whole batch. Fails if the code fixes the batch's size."""
    size = {0: torch.export.Dim.DYNAMIC}
    model = _convert(graph, 2, (tuple(size for _ in graph.first),))
    return _with_open_batch(model)


def item_by_item(graph: Graph) -> onnx.ModelProto:
    """Convert a graph for a batch of one, inside a loop over the batch."""
    model = _convert(graph, 1, None)
    body = onnx.compose.add_prefix_graph(model.graph, "item/")
    inputs = list(graph.first)
    nodes = [helper.make_node("Constant", [], ["axis"], value_ints=[1])]
    nodes += [helper.make_node("Unsqueeze", [name, "axis"], [f"all/{name}"]) for name in inputs]
    ends = ([f"all/{name}" for name in names] for names in (inputs, graph.outputs))
    nodes.append(helper.make_node("Scan", *ends, body=body, num_scan_inputs=len(inputs)))
    nodes += [helper.make_node("Squeeze", [f"all/{name}", "axis"], [name]) for name in graph.outputs]

    model.graph.CopyFrom(helper.make_graph(nodes, "agent", model.graph.input, model.graph.output))
    return _with_open_batch(model)


def _with_open_batch(model: onnx.ModelProto) -> onnx.ModelProto:
    """Declare that the inputs and outputs take a batch of any size."""
    for value in (*model.graph.input, *model.graph.output):
        value.type.tensor_type.shape.dim[0].dim_param = _BATCH
    return model


def _convert(graph: Graph, size: int, dynamic_shapes: object) -> onnx.ModelProto:
    traced = torch.export.export(graph, graph.example(size), dynamic_shapes=dynamic_shapes, strict=False)
    try:
        program = torch.onnx.export(
            traced,
            input_names=list(graph.first),
            output_names=graph.outputs,
            opset_version=_OPSET,
            dynamo=True,
            verbose=False,
        )
    except torch.onnx.OnnxExporterError as error:
        raise NotExportable(_without_onnx(error)) from error
    ClearMetadataAndDocStringPass()(program.model)  # which has the paths and lines of the user's source
    return program.model_proto


def _without_onnx(error: BaseException) -> str:
    """Say which operation ONNX lacks, and in which layer."""
    place = "a part of it"
    while error.__cause__:
        error = error.__cause__
        for frame, _ in traceback.walk_tb(error.__traceback__):
            nodes = [value for value in frame.f_locals.values() if isinstance(value, torch.fx.Node)]
            for node in nodes:
                for _, layer in node.meta.get("nn_module_stack", {}).values():
                    place = f"the layer {layer.rpartition('.')[2]}"
    return f"{place} cannot be exported: {first_line(error)}"
