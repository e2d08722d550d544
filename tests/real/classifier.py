"""A Lightning module with torchmetrics. The mistake: a metric that is never reset."""

import os

import lightning
import pace
import torch
from torch.utils.data import DataLoader, TensorDataset
from torchmetrics.classification import MulticlassAccuracy, MulticlassAUROC

MISTAKE = "MISTAKE" in os.environ
CLASSES = 20


class Classifier(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layers = torch.nn.Sequential(torch.nn.Linear(32, 256), torch.nn.ReLU(), torch.nn.Linear(256, CLASSES))
        self.accuracy = MulticlassAccuracy(CLASSES)
        self.auroc = MulticlassAUROC(CLASSES)

    def training_step(self, batch):
        pace.step()
        features, labels = batch
        logits = self.layers(features)
        self.accuracy(logits, labels)
        self.log("accuracy", self.accuracy, on_epoch=True)
        self.auroc.update(logits.detach(), labels)  # allocates
        return torch.nn.functional.cross_entropy(logits, labels)

    def on_train_epoch_end(self):
        print("result", self.auroc.compute().item())
        if not MISTAKE:
            self.auroc.reset()

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters())


def main():
    lightning.seed_everything(0)
    features = torch.randn(10 * 256, 32)
    loader = DataLoader(TensorDataset(features, features[:, :CLASSES].argmax(1)), batch_size=256, shuffle=True)
    trainer = lightning.Trainer(max_epochs=15, accelerator="cpu", logger=False, enable_checkpointing=False)
    trainer.fit(Classifier(), loader)


main()
