"""A test that keeps a leak from coming back: 3,000 calls of MaxPool2d must not grow by 16 bytes a call.

leakline check --exact --max-growth 16 -- python examples/pooling_regression.py --threads 4
leakline check --exact --max-growth 16 -- python examples/pooling_regression.py --leak 64
"""

import argparse
import ctypes

import torch


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--leak", type=int, default=0, metavar="BYTES", help="lose this much on each call")
    args = parser.parse_args()

    torch.set_num_threads(args.threads)
    malloc = ctypes.CDLL(None).malloc
    pool = torch.nn.MaxPool2d(3, stride=2)
    images = torch.randn(2, 4, 32, 32)
    for _ in range(3000):
        pool(images)
        if args.leak:
            malloc(args.leak)


if __name__ == "__main__":
    main()
