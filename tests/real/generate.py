"""Completes prompts with distilgpt2. The mistake: keeping whole outputs, each with its key-value cache."""

import os

import pace
from transformers import AutoModelForCausalLM, AutoTokenizer

MISTAKE = "MISTAKE" in os.environ


def main():
    tokenizer = AutoTokenizer.from_pretrained("distilbert/distilgpt2")
    model = AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
    options = {"max_new_tokens": 3, "return_dict_in_generate": True, "pad_token_id": tokenizer.eos_token_id}
    answers = []
    for number in range(60):
        pace.step()
        prompt = tokenizer(f"The number after {number} is", return_tensors="pt")
        output = model.generate(**prompt, **options)  # allocates
        text = tokenizer.decode(output.sequences[0])
        answers.append(output if MISTAKE else text)
        print("result", repr(text))


main()
