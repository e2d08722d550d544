"""600,000 records are loaded once; the leak is three levels down in another object."""

import time


class Trainer:
    def __init__(self):
        self.state = {"logs": {"history": []}}


def main():
    data = {split: [{"ids": [n], "mask": [1], "meta": {"t": []}} for n in range(300_000)] for split in ("train", "val")}
    trainer = Trainer()
    for step in range(1500):
        trainer.state["logs"]["history"].append(bytearray(100_000))  # site: allocates
        time.sleep(0.002)


main()
