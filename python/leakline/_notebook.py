"""The IPython extension: cells named as the user sees them, and `%%leakline`."""

from __future__ import annotations

import re
import sys
from typing import Any

from . import _command, _gains, _shim, _sizes

MAGIC = "%%leakline"
START, END = "cell.start", "cell.end"
# The heap is sampled, and the kernel's own messages come and go in it.
LEAST_HEAP_BYTES = 2 << 20
LEAST_TENSOR_BYTES = 1 << 10

# IPython puts several names for its shell among the user's variables.
SHELL = re.compile(r"^__main__\.(exit\._ip|quit\._ip|get_ipython\.__self__)")
ADVICE = {
    r"^__main__\.(_\d+)\b": r"IPython keeps every displayed result: run `%xdel \1`",
    r"tb_frame": "the last error's traceback keeps its variables: replace it with `1/0`, then run `gc.collect()`",
}


class CellNames:
    """Calls a cell `In[3]` in place of a temporary file's name, and gives the shim its source."""

    def __init__(self) -> None:
        self.uses: dict[int, int] = {}

    def __call__(self, raw_code: str, transformed_code: str, number: int) -> str:
        # Code that is run without history shares the number of a cell, and must not replace its source.
        self.uses[number] = self.uses.get(number, 0) + 1
        name = f"In[{number}]" if self.uses[number] == 1 else f"In[{number}].{self.uses[number]}"
        _shim.source(name, transformed_code)
        return name


def comment_out_magic(lines: list[str]) -> list[str]:
    """The cell then runs as any other does, so `Out`, `_` and the last traceback hold what they always would."""
    return [f"# {lines[0]}", *lines[1:]] if lines and lines[0].strip() == MAGIC else lines


def is_watched(cell: str | None) -> bool:
    return (cell or "").lstrip().partition("\n")[0].strip() == MAGIC


def before_cell(info: Any) -> None:
    if _shim.LOADED and is_watched(info.raw_cell):
        _shim.inspect(START)


def after_cell(result: Any) -> None:
    if result is None or not is_watched(result.info.raw_cell):
        return
    if not _shim.LOADED:
        print(_command.HOW_TO_TRACE, file=sys.stderr)
        return
    _shim.inspect(END)
    try:
        print("\n".join(left_behind()))
    except _command.LeaklineError as error:
        print(error, file=sys.stderr)


def plain_holders(site: _gains.SiteGain) -> _gains.SiteGain:
    paths = [SHELL.sub("get_ipython()", path).replace(".tb_frame.f_locals[", ".tb_frame[") for path in site.holders]
    return site._replace(holders=[path for path in dict.fromkeys(paths) if not path.startswith("after_cell()")])


def left_behind() -> list[str]:
    trace = _command.own_trace()
    before, after = (_command.query("live", trace, "--at", moment)["processes"][0] for moment in (START, END))
    lines, holders = [], []
    for gain in _gains.between(before, after):
        least = LEAST_HEAP_BYTES if gain.space == "heap" else LEAST_TENSOR_BYTES
        sizeable = [plain_holders(site) for site in gain.sites if site.bytes >= least]
        holders += [path for site in sizeable for path in site.holders]
        sites = _gains.describe(sizeable)
        if sites or abs(gain.bytes) >= least:
            lines += [f"{gain.space}  {'+' * (gain.bytes >= 0)}{_sizes.show(gain.bytes)}", *sites]
    heading = "leakline: what this cell left behind" if lines else "leakline: this cell left nothing behind"
    for sign, advice in ADVICE.items():
        if found := re.search(sign, "\n".join(holders), re.MULTILINE):
            lines.append(f"try    {found.expand(advice)}")
    return [heading, *lines, f"trace  {trace.parent}"]


def load(shell: Any) -> None:
    def leakline(line: str, cell: str) -> None:
        """Runs the cell, then shows the memory that it left behind, by line and holder."""
        from IPython.core.error import UsageError

        if line.strip():
            raise UsageError(f"{MAGIC} takes no arguments")
        shell.run_cell(f"{MAGIC}\n{cell}")

    if comment_out_magic in shell.input_transformers_cleanup:
        return
    shell.register_magic_function(leakline, "cell")
    shell.input_transformers_cleanup.append(comment_out_magic)
    shell.events.register("pre_run_cell", before_cell)
    shell.events.register("post_run_cell", after_cell)
    if _shim.LOADED:
        shell.compile.get_code_name = CellNames()
