"""roles.py LEAKLINE: sets leakline's roles beside torch's own counts and MemTracker's, in MiB, before a backward().

It needs the environment of scripts/real-software. Exit 1 if leakline is more than 2% off torch's count.
"""

import ctypes
import json
import subprocess
import sys
import tempfile

ROLES = {"parameters": "Parameter", "optimizer": "Optstate", "activations": "Activation"}


def size(tensors, unless=()):
    lengths = {tensor.untyped_storage().data_ptr(): tensor.untyped_storage().nbytes() for tensor in tensors}
    others = {tensor.untyped_storage().data_ptr() for tensor in unless}
    return sum(length for address, length in lengths.items() if address not in others)


def train(kind, observer):
    import torch
    import transformers
    from torch.distributed._tools.mem_tracker import MemTracker

    tracker, steps = MemTracker(), []

    def observed(forward):
        steps.append(None)
        if len(steps) == 4 and observer == "torch":
            saved = []
            with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t.detach()), lambda _: None):
                forward()
            state = [value for each in optimizer.state.values() for value in each.values()]
            counts = size(model.parameters()), size(state), size(saved, [*model.parameters(), *model.buffers()])
            print(json.dumps(dict(zip(ROLES, counts))))
        if len(steps) == 4 and observer == "MemTracker":
            tracker.track_external(model, optimizer)
            with tracker:
                loss = forward()
                counts = tracker.get_tracker_snapshot()[torch.device("cpu")]
            print(json.dumps({role: counts[name] for role, name in ROLES.items()}))
            return loss
        loss = forward()
        if len(steps) == 4 and observer == "leakline":
            ctypes.PyDLL(None).leakline_mark(b"saved")
        return loss

    if kind == "ResNet-50":
        model = __import__("torchvision").models.resnet50()
        optimizer = torch.optim.AdamW(model.parameters())
        for _ in range(4):
            optimizer.zero_grad()
            observed(lambda: model(torch.zeros(4, 3, 128, 128)).square().mean()).backward()
            optimizer.step()
        return

    class Observed(transformers.Trainer):
        def compute_loss(self, model, inputs, **_):
            return observed(lambda: model(**inputs).loss)

    model = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
    if kind == "LoRA":
        peft = __import__("peft")
        model = peft.get_peft_model(model, peft.LoraConfig(task_type="CAUSAL_LM"))
    optimizer = torch.optim.AdamW(weight for weight in model.parameters() if weight.requires_grad)
    rows = [{"input_ids": ids, "labels": ids} for ids in torch.randint(1000, (8, 64))]
    with tempfile.TemporaryDirectory() as folder:
        options = {"per_device_train_batch_size": 2, "max_steps": 4, "save_strategy": "no", "use_cpu": True}
        arguments = transformers.TrainingArguments(folder, report_to=[], **options)
        Observed(model=model, args=arguments, train_dataset=rows, optimizers=(optimizer, None)).train()


def output(*command):
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def counted(kind, observer, leakline):
    command = [sys.executable, __file__, kind, observer]
    if observer != "leakline":
        printed = subprocess.run(command, check=observer == "torch", capture_output=True, text=True).stdout
        # MemTracker raises on frozen weights.
        return next((json.loads(line) for line in printed.splitlines() if line.startswith('{"')), None)
    with tempfile.TemporaryDirectory() as trace:
        output(leakline, "run", "--quiet", "-o", trace, "--", *command)
        processes = json.loads(output(leakline, "peak", trace, "--at", "saved", "--json"))["processes"]
    return next(space["roles"] for process in processes for space in process["spaces"] if space["name"] == "cpu")


def compare(leakline):
    agrees = True
    print("| Run | Role | torch | leakline | MemTracker |\n|---|---|---|---|---|")
    for kind in ("ResNet-50", "Trainer", "LoRA"):
        counts = [counted(kind, observer, leakline) for observer in ("torch", "leakline", "MemTracker")]
        for role in ROLES:
            agrees &= abs(counts[1][role] - counts[0][role]) <= counts[0][role] / 50
            cells = [f"{each[role] / 2**20:.1f}" if each else "fails" for each in counts]
            print(f"| {kind} | {role} | {' | '.join(cells)} |", flush=True)
    return agrees


if len(sys.argv) == 3:
    train(*sys.argv[1:])
else:
    sys.exit(not compare(sys.argv[1]))
