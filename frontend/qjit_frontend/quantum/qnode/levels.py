"""The levels of a QNode, which are the points between its transforms, numbered as in Catalyst."""

import copy
from collections import Counter
from typing import Any

import pennylane as qml

from qjit_frontend.quantum.inspection.outline import Outline
from qjit_frontend.quantum.qnode.devices import kind_of
from qjit_frontend.quantum.qnode.passes import DEFAULT_PASSES, count_tape_transforms
from qjit_frontend.quantum.qnode.routes import backend_of
from qjit_frontend.tracing.functions import name_of

BEFORE_PASSES = "Before MLIR Passes"


def level_names(pipeline: Any) -> list[str]:
    """After transforms of tapes, the first level of the passes repeats the last of those."""
    transforms = list(pipeline)
    count = count_tape_transforms(transforms)
    on_tapes = [name_of(t.tape_transform or t.pass_name) for t in transforms[:count]]
    names = ["Before Tape Transforms", *on_tapes] * bool(count) + [BEFORE_PASSES]
    names += [t.pass_name for t in transforms[count:]]
    seen: Counter[str] = Counter()
    for k, name in enumerate(names):
        seen[name] += 1
        names[k] += f"-{seen[name]}" * (seen[name] > 1)
    return names


def marked_levels(pipeline: Any) -> dict[str, int]:
    """By the label of each `qml.marker`."""
    count = count_tape_transforms(pipeline)
    places = {label: pipeline.get_marker_level(label) for label in pipeline.markers}
    return {label: place + (0 < count < place) for label, place in places.items()}


def at_level(qnode: qml.QNode, outline: Outline) -> qml.QNode:
    """The QNode to capture in place of one. The default passes become its own."""
    whole = copy.copy(qnode)
    for each in DEFAULT_PASSES.get():
        whole.compile_pipeline.append(each)
    outline.qnodes.append(whole)
    qnode, transforms = copy.copy(whole), list(whole.compile_pipeline)
    if (level := outline.level) is not None:
        while len(qnode.compile_pipeline) > level - (0 < count_tape_transforms(transforms) < level):
            qnode.compile_pipeline.pop()
    kind = kind_of(qnode.device)
    if kind is None or kind.falls_back or not backend_of(qnode.device):
        qnode.device = qml.device("qjit.qubit", wires=qnode.device.wires)
    return qnode
