"""Writes the Numba source for one vector of a scan: its loads, its step and its stores."""

from collections.abc import Iterator
from contextlib import contextmanager

from rra_kernels.graph import Node
from rra_kernels.launch import ITEM_SIZES, Launch, placeholders
from rra_kernels.scan import FIRST, states
from rra_kernels.source import Writer, named


class RowWriter(Writer):
    """Writes lines that work on `count` elements from `row` and `lane`, which a schedule sets."""

    def __init__(self, launch: Launch, width: int) -> None:
        super().__init__(lambda text: f"splat({text}, {width})")
        self.launch, self.width = launch, width
        self.states = states(len(launch.scan.step))

    def initial_state(self, prefix: str) -> list[str]:
        """Assigns the state that a chunk starts from, and returns its variables."""
        size = len(self.states)
        if not self.launch.has_start:
            initial = enumerate(self.launch.scan.initial)
            return self.assign(prefix, [self.number(x, index) for index, x in initial])
        address = f"start + (chunk * lanes + lane) * {8 * size}"
        self.line(f'given = load({address}, count, "float64", {self.width}, {size})')
        return self.assign(prefix, [f"given[{index}]" for index in range(size)])

    @contextmanager
    def each_row(self) -> Iterator[None]:
        """Opens a loop over the task's rows, in the scan's direction."""
        with self.block("for step in range(begin, end)"):
            self.line("row = rows - 1 - step" if self.launch.scan.reverse else "row = step")
            self.line(f"first = lanes_between(0, {self.width} * (step == 0), {self.width})")
            yield

    def load_inputs(self) -> dict[Node, str]:
        """Loads each column and flag that the scan reads, and returns the variable of each."""
        names, width = {}, self.width
        for name, nodes in self.launch.loads().items():
            layout = self.launch.inputs[name]
            dense = layout.dense or (width == 1 and layout.components == 1)
            stride = layout.lane_stride if layout.dense else f"{name}_lane"
            address = f"{name} + row * {name}_row + lane * {stride}"
            as_mask = dense and layout.dtype == "bool" and all(x.op == "flag" for x in nodes)
            if dense and nodes and not as_mask:
                form = f'"{layout.dtype}", {width}, {layout.components}'
                self.line(f"{name}_all = load({address}, count, {form})")
            for node in nodes:
                index = node.label[1]
                if as_mask:
                    value = f"load_flags({address}, count, {width})"
                elif dense:
                    value = f"{name}_all[{index}]"
                else:
                    component = f"{address} + {index} * {name}_component"
                    value = f'gather({component}, {stride}, count, "{layout.dtype}", {width})'
                if node.op == "flag" and not as_mask:
                    value += f" != splat(0.0, {width})"
                names[node] = f"{name}_{index}"
                self.line(f"{names[node]} = {value}")
        return names

    def store_outputs(self, row: str, names: dict[Node, str], may_stream: bool = False) -> None:
        """Computes the outputs from the variables `names`, and stores them in `row`."""
        dtype, outputs = self.launch.output_dtype, self.launch.outputs_after_step()
        values = iter(self.express([node for output in outputs for node in output], names))
        for index, output in enumerate(outputs):
            address = f"out{index} + ({row} * lanes + lane) * {len(output) * ITEM_SIZES[dtype]}"
            components = ", ".join(next(values) for _ in output)
            self.line(f"result{index} = ({components},)")
            store = f'store({address}, count, "{dtype}", result{index})'
            if may_stream:
                with self.block("if streaming"):
                    self.line(f'stream({address}, "{dtype}", result{index})')
                with self.block("else"):
                    self.line(store)
            else:
                self.line(store)

    def step(self, before: list[str], may_stream: bool = False) -> list[str]:
        """Takes one row from the state `before`, stores its outputs, and returns the new state."""
        names = self.load_inputs() | named(self.states, before) | {FIRST: "first"}
        after = self.assign("after", self.express(self.launch.scan.step, names))
        names |= named(placeholders("after", len(after)), after)
        if self.launch.last_only:
            with self.block("if step == end - 1"):
                self.store_outputs("chunk", names)
        else:
            self.store_outputs("row", names, may_stream)
        return after
