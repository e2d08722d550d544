"""Prints, from an interpreter's own tables, its row of shim/src/cpython/opcodes.rs."""

import dis
import opcode
import sys
import textwrap

codes = getattr(dis, "_all_opmap", opcode.opmap)
plain = getattr(dis, "deoptmap", {})
names = {code: plain.get(name, name).replace("INSTRUMENTED_", "") for name, code in codes.items() if code < 256}
entries = getattr(opcode, "_inline_cache_entries", {})
if isinstance(entries, list):
    entries = {name: entries[code] for name, code in opcode.opmap.items() if code < 256}


def meaning(name):
    code = opcode.opmap.get(name)
    if name == "EXTENDED_ARG":
        return "e"
    if name == "FOR_ITER":
        return "i"
    if name in ("LIST_APPEND", "SET_ADD", "MAP_ADD"):
        return "c"
    if name in ("PUSH_EXC_INFO", "CLEANUP_THROW") and sys.version_info >= (3, 12):
        return "x"
    if "JUMP" not in name or code is None:
        return "."
    if "BACKWARD" in name:
        return "r" if name.endswith("NO_INTERRUPT") else "b"
    return "a" if code in opcode.hasjabs else "f"


def show(field, characters):
    print(f'{field}: "' + "\\\n        ".join(textwrap.wrap("".join(characters), 86)) + '",')


show("meanings", "".join(meaning(names.get(code, "")) for code in range(256)).rstrip("."))
show("caches", "".join(format(entries.get(names.get(code), 0), "x") for code in range(256)).rstrip("0"))
