"""A training loop with a planted leak: it keeps every batch's output, to compute the accuracy afterwards.

leakline run -- python examples/leaky_training.py
leakline run -- python examples/leaky_training.py --fixed
"""

import argparse

import torch
from torch import nn

BATCH, FEATURES, CLASSES = 128, 64, 512


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--fixed", action="store_true", help="count the right answers as they come")
    parser.add_argument("--steps", type=int, default=300)
    args = parser.parse_args()

    device = "cuda" if torch.cuda.is_available() else "cpu"
    torch.manual_seed(0)
    centres = torch.randn(CLASSES, FEATURES, device=device)
    model = nn.Sequential(nn.Linear(FEATURES, 256), nn.ReLU(), nn.Linear(256, CLASSES)).to(device)
    optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)
    history = []
    correct = 0

    for step in range(args.steps):
        labels = torch.randint(CLASSES, (BATCH,), device=device)
        inputs = centres[labels] + torch.randn(BATCH, FEATURES, device=device)
        logits = model(inputs)
        loss = nn.functional.cross_entropy(logits, labels)
        optimizer.zero_grad()
        torch.autograd.backward(loss)
        optimizer.step()
        if args.fixed:
            correct += int((logits.argmax(1) == labels).sum())
        else:
            history.append((logits.detach(), labels))
        if step % 100 == 0:
            print(f"step {step:3}  loss {loss.item():.3f}")

    correct += sum(int((logits.argmax(1) == labels).sum()) for logits, labels in history)
    print(f"accuracy {correct / (args.steps * BATCH):.1%} on {device}")


if __name__ == "__main__":
    main()
