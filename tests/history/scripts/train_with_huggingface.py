"""Trains for 8 steps, with a checkpoint every 4. `crash` stops at step 6, and `resume` goes on."""

import json
import sys

import torch
import transformers

from tracker.huggingface import TrackerCallback


class Crash(transformers.TrainerCallback):
    def on_step_begin(self, args, state, control, **_):
        if sys.argv[1] == "crash" and state.global_step == 6:
            raise RuntimeError("CUDA out of memory")


torch.manual_seed(0)
rows = [{"input_ids": ids, "labels": ids} for ids in torch.randint(16, (16, 5))]
config = transformers.GPT2Config(vocab_size=16, n_positions=8, n_embd=8, n_layer=1, n_head=1)
arguments = transformers.TrainingArguments(
    "tiny",
    per_device_train_batch_size=4,
    num_train_epochs=2,
    logging_steps=2,
    save_steps=4,
    report_to="none",
    disable_tqdm=True,
    use_cpu=True,
)
trainer = transformers.Trainer(
    transformers.GPT2LMHeadModel(config),
    arguments,
    train_dataset=rows,
    callbacks=[TrackerCallback("llm"), Crash()],
)
trainer.train(resume_from_checkpoint=sys.argv[1] == "resume")
trainer.evaluate(rows)
print(json.dumps(trainer.state.log_history))
