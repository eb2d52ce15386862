"""Turns the thresholds that an Ultralytics `nms=True` export stores as constants into inputs of its graph."""

from pathlib import Path
from typing import Any

from weatherbench.errors import UserError, import_extra

SCORE_INPUT = "weatherbench_score_threshold"
IOU_INPUT = "weatherbench_iou_threshold"
VALUE_PRESERVING_OPERATORS = ("Cast", "Identity", "Unsqueeze")


def parameterize_nms(path: Path) -> tuple[bytes, float]:
    """Return the model at `path`, serialized, and the IoU threshold that it was exported with.

    The returned model has two more float32 inputs of shape (1,), `SCORE_INPUT` and `IOU_INPUT`. The export's metadata
    records neither threshold. Its graph has one Greater and one NonMaxSuppression node for each image of the batch.

    Raises:
        UserError: The graph has another structure, so the thresholds that it applies are unknown.
    """
    onnx = import_extra("onnx", "onnx")
    model = onnx.load(path)
    graph = model.graph
    producers = {output: node for node in graph.node for output in node.output}
    constants = {tensor.name: tensor for tensor in graph.initializer}
    constants |= {node.output[0]: node.attribute[0].t for node in graph.node if node.op_type == "Constant"}

    def get_constant_input(node: Any, index: int) -> float | None:
        name = node.input[index] if index < len(node.input) else ""
        while name in producers and producers[name].op_type in VALUE_PRESERVING_OPERATORS:
            name = producers[name].input[0]
        return float(onnx.numpy_helper.to_array(constants[name]).flat[0]) if name in constants else None

    score_filters = [
        node for node in graph.node if node.op_type == "Greater" and get_constant_input(node, 1) is not None
    ]
    nms_nodes = [node for node in graph.node if node.op_type == "NonMaxSuppression"]
    iou_threshold = get_constant_input(nms_nodes[0], 3) if nms_nodes else None
    if iou_threshold is None or len(score_filters) != len(nms_nodes):
        raise UserError(
            f"{path} was exported with nms=True, but its score and IoU thresholds were not found in its graph. "
            "Export it again without nms=True."
        )
    for node in nms_nodes:
        node.input[3] = IOU_INPUT
        del node.input[4:]  # the operator's optional score threshold
    for node in score_filters:
        scores = f"{node.output[0]}_float32_scores"  # they are float16 in a half-precision export
        cast = onnx.helper.make_node("Cast", [node.input[0]], [scores], to=onnx.TensorProto.FLOAT)
        graph.node.insert(list(graph.node).index(node), cast)
        node.input[:] = [scores, SCORE_INPUT]
    for name in (SCORE_INPUT, IOU_INPUT):
        graph.input.append(onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [1]))
    return model.SerializeToString(), round(iou_threshold, 3)  # float16 stores 0.7 as 0.7002
