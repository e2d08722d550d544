"""What each golden trace records: a CUDA leak of 64 KiB a step, a mark, and a refusal that it survives."""

import torch

torch.set_num_threads(1)
model = torch.nn.Linear(128, 128).cuda()
history = []
for step in range(48):
    output = model(torch.ones(128, 128, device="cuda"))
    output.sum().backward()
    history.append(output.detach())
    if step == 10:
        torch.cuda.empty_cache()
try:
    torch.empty(1 << 40, device="cuda")
except torch.OutOfMemoryError:
    pass
