"""ONNX Runtime: MatMulNBits, MatMul and Gather."""

import importlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from .data import NUMPY_TYPES, Work, aligned
from .race import EXACT, ROUNDED, Array, Contender, python_loop

NAME = "ONNX Runtime"


class OnnxRuntime:
    def __init__(self) -> None:
        self.onnx = importlib.import_module("onnx")
        self.runtime = importlib.import_module("onnxruntime")
        self.version: str = self.runtime.__version__
        self.threads = 1

    def set_threads(self, threads: int) -> None:
        self.threads = threads

    def contenders(self, work: Work) -> Iterator[Contender]:
        case = work.case
        if case.operation == "gather" and case.format in ("f32", "f16"):
            yield self.gather(work)
        has_kernel = case.format in ("q4_0", "q8_0", "f32") and case.variant in ("", "exact")
        if case.operation == "gemv" and has_kernel:
            yield self.product(work)

    def session(self, nodes: list[Any], inputs: dict[str, Array], **constants: Array) -> Any:
        """Inputs keep their type and every axis but the first. Results named y* are outputs."""
        helper = self.onnx.helper
        declared = [
            helper.make_tensor_value_info(
                name, helper.np_dtype_to_tensor_dtype(array.dtype), (None, *array.shape[1:])
            )
            for name, array in inputs.items()
        ]
        outputs = [
            helper.make_tensor_value_info(node.output[0], self.onnx.TensorProto.FLOAT, None)
            for node in nodes
            if node.output[0].startswith("y")
        ]
        tensors = [self.onnx.numpy_helper.from_array(a, name) for name, a in constants.items()]
        model = helper.make_model(
            helper.make_graph(nodes, "peer", declared, outputs, tensors),
            opset_imports=[helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)],
            ir_version=10,
        )
        options = self.runtime.SessionOptions()
        options.intra_op_num_threads = self.threads
        return self.runtime.InferenceSession(
            model.SerializeToString(), options, providers=["CPUExecutionProvider"]
        )

    def loop(
        self, session: Any, turns: list[dict[str, Array]], work: Work, **options: Any
    ) -> Contender:
        """Binds every array beforehand, so that a run copies and allocates nothing."""
        outputs = {y.name: aligned(work.out_shape, np.float32) for y in session.get_outputs()}
        bindings = [session.io_binding() for _ in turns]
        for binding, inputs in zip(bindings, turns, strict=True):
            for bind, arrays in ((binding.bind_input, inputs), (binding.bind_output, outputs)):
                for name, array in arrays.items():
                    bind(name, "cpu", 0, array.dtype, array.shape, array.ctypes.data)
        call = session.run_with_iobinding
        contender = python_loop(NAME, NAME, "arrays", call, [(b,) for b in bindings], **options)

        def answer() -> Array:
            outputs["y0"].fill(np.nan)
            call(bindings[0])
            return outputs["y0"]

        contender.answer, contender.pool = answer, NAME
        return contender

    def gather(self, work: Work) -> Contender:
        node = self.onnx.helper.make_node
        table = work.data.stored.view(NUMPY_TYPES[work.case.format])
        nodes = [node("Gather", ["table", "ids"], ["y0" if table.dtype == "f4" else "rows"])]
        if table.dtype != "f4":
            nodes.append(node("Cast", ["rows"], ["y0"], to=self.onnx.TensorProto.FLOAT))
        turns = [{"table": table, "ids": ids.ravel()} for ids in work.ids]
        return self.loop(self.session(nodes, turns[0]), turns, work)

    def product(self, work: Work) -> Contender:
        """A session has its own threads, so one graph holds all the copies of a cold matrix."""
        data, exact = work.data, work.case.variant == "exact" or work.case.format == "f32"
        copies = data.copy_count(slow_to_pack=True)

        def make_session() -> Any:
            if data.format == "f32":
                operator, weights, attributes = "MatMul", [data.stored.view("f4").T.copy()], {}
            else:
                bits = 4 if data.format == "q4_0" else 8
                signed, scales = data.codes_and_scales()
                codes: Array = signed.view(np.uint8) + np.uint8(1 << (bits - 1))
                codes = codes[..., ::2] | codes[..., 1::2] << 4 if bits == 4 else codes
                operator, weights = "MatMulNBits", [codes, scales]
                attributes = {"K": data.width, "N": data.rows, "bits": bits, "block_size": 32}
                attributes["accuracy_level"] = 1 if exact else 4  # f32 or int8 vectors
            domain = "com.microsoft" if attributes else ""
            nodes = []
            constants: dict[str, Array] = {}
            for copy in range(copies):
                # The runtime keeps only one of the weights that are alike, which is then in cache.
                own = {f"w{copy}_{i}": np.roll(array, copy, 0) for i, array in enumerate(weights)}
                constants |= own
                nodes.append(
                    self.onnx.helper.make_node(
                        operator, ["x", *own], [f"y{copy}"], domain=domain, **attributes
                    )
                )
            return self.session(nodes, {"x": work.x}, **constants)

        session = data.once((NAME, self.threads, exact), make_session)
        tolerance = EXACT if exact else ROUNDED
        return self.loop(session, [{"x": work.x}], work, tolerance=tolerance, operations=copies)
