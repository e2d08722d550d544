#!/usr/bin/env python3
"""Drops the holder that leakline names in each leak of CUDA tensors, and compares the bytes freed with its figure.

../gpu/run.sh OUT drop.py LEAKLINE PYTHON CORPUS [CASE...]
"""

import json
import re
import subprocess
import sys
from pathlib import Path

import score

# Runs the program untraced. As the keeper's function or module ends, it empties the keeper or sets it to None.
DROPPER = """
import gc, json, re, runpy, sys, torch
program, function, path, method = sys.argv[1:]
freed = [None]

def drop(frame):
    names = frame.f_locals
    gc.collect()
    before = torch.cuda.memory_allocated()
    outer, _, inner = path.rpartition("[*]")
    action = f"item{inner}.{method}()" if method else f"item{inner} = None"
    code = f"for item in getattr({outer}, 'values', lambda: {outer})(): {action}" if outer else action[4:]
    exec(code, frame.f_globals, names)
    return before

def watch(frame, event, _):
    if event == "return":
        before = drop(frame)
        # A function's variables are written back only as this returns.
        __import__("ctypes").pythonapi.PyFrame_LocalsToFast(__import__("ctypes").py_object(frame), 0)
        gc.collect()
        freed[0] = before - torch.cuda.memory_allocated()
    return watch

def enter(frame, *_):
    is_its = frame.f_code.co_filename == program and frame.f_code.co_qualname == function
    frame.f_trace_lines = False
    return watch if is_its else None

sys.argv = [program, "cuda"]
sys.settrace(enter)
runpy.run_path(program, run_name="__main__")
print(json.dumps(freed[0]))
"""


def main() -> int:
    leakline, python, corpus, *chosen = sys.argv[1:]
    truths, shares = json.loads(Path(corpus, "truth.json").read_text()), []
    for name in chosen or truths:
        truth, program = truths[name], Path(corpus, "cases", f"{name}.py").resolve()
        if truth["verdict"] != "leak" or truth["memory"] != "tensor" or "cuda" not in truth["devices"]:
            continue
        if truth["process"] != "main":
            print(f"{name:24} its holder is in a {truth['process']}, out of this script's reach", flush=True)
            continue
        holders = score.diagnose(leakline, python, program, "cuda")["groups"][0]["holders"]
        place = holders and re.fullmatch(r"(?:__main__|([\w.]+)\(\))\.([^<]*)", holders[0]["keeper"] or "")
        if not place or holders[0]["frees_bytes"] is None:
            print(f"{name:24} no expression reaches {holders[0]['path'] if holders else 'a holder'}", flush=True)
            continue
        method = {None: "", "lru_cache": "cache_clear"}.get((holders[0]["container"] or {}).get("kind"), "clear")
        arguments = [str(program), place[1] or "<module>", place[2], method]
        done = subprocess.run([python, "-c", DROPPER, *arguments], capture_output=True, text=True, check=True)
        said, freed = holders[0]["frees_bytes"], json.loads(done.stdout.splitlines()[-1])
        shares.append(abs(said - freed) / max(freed, said, 1))
        print(f"{name:24} {holders[0]['keeper']}: said {said}, freed {freed}", flush=True)
    print(f"within 10%: {sum(share <= 0.1 for share in shares)}/{len(shares)}")
    return int(not shares or max(shares) > 0.1)


if __name__ == "__main__":
    sys.exit(main())
