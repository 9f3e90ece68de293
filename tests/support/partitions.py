"""Random graphs in which `Softsign` is what a target refuses, and checks of their partitions."""

import graphlib
import random

from support.models import load


def random_graph(seed, size=12, refused=("Softsign",), scalars=False):
    generator, tensors, lines = random.Random(seed), ["x"], []
    for at in range(size):
        a, b = (generator.choice(tensors[-4:] + tensors) for _ in range(2))
        forms = [f"Relu({a})", f"Sigmoid({a})", f"Add({a}, {b})", f"Mul({a}, {b})"]
        forms += [f"{op}({a})" for op in refused * 2]
        forms += [f"ReduceSum<keepdims = 0>({a})", f"Flatten<axis = 0>({a})"] * scalars
        lines.append(f"[n{at}] t{at} = {generator.choice(forms)}")
        tensors.append(f"t{at}")
    ends = [t for t in tensors[1:] if not any(f"{t})" in line or f"{t}," in line for line in lines)]
    outputs = ", ".join(("" if scalars else "float[1,8] ") + name for name in ends)
    return load(f"g (float[1,8] x) => ({outputs}) {{ {' '.join(lines)} }}")


def partition(offload):
    return {frozenset(node.name for node in group) for group in offload.subgraphs}


def assert_contracts_without_a_cycle(model, offload):
    place = {node.name: node.name for node in model.nodes}
    place |= {node.name: at for at, group in enumerate(offload.subgraphs) for node in group}
    assert offload.total == len(place)
    maker = {tensor: place[node.name] for node in model.nodes for tensor in node.outputs}
    sorter = graphlib.TopologicalSorter()
    for node in model.nodes:
        sorter.add(
            place[node.name], *{maker.get(t, "input") for t in node.inputs} - {place[node.name]}
        )
    sorter.prepare()
