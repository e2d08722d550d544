"""Fine-tunes the last block of distilgpt2. The mistake: keeping each step's logits for a later metric."""

import os
import tempfile

import pace
import torch
from transformers import AutoModelForCausalLM, Trainer, TrainingArguments, set_seed

MISTAKE = "MISTAKE" in os.environ


class ScoringTrainer(Trainer):
    def __init__(self, **options):
        super().__init__(**options)
        self.predictions = []

    def compute_loss(self, model, inputs, return_outputs=False, num_items_in_batch=None):
        pace.step()
        outputs = model(**inputs)  # allocates
        if MISTAKE:
            self.predictions.append(outputs.logits.detach())
        return (outputs.loss, outputs) if return_outputs else outputs.loss


def main():
    set_seed(0)
    model = AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
    model.requires_grad_(False)
    model.transformer.h[-1].requires_grad_(True)
    rows = [{"input_ids": ids, "labels": ids} for ids in torch.randint(1000, (60, 8))]
    with tempfile.TemporaryDirectory() as folder:
        arguments = TrainingArguments(
            folder,
            per_device_train_batch_size=1,
            num_train_epochs=1,
            logging_steps=10,
            save_strategy="no",
            report_to=[],
            use_cpu=True,
        )
        trainer = ScoringTrainer(model=model, args=arguments, train_dataset=rows)
        print("result", trainer.train().training_loss)


main()
