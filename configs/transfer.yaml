# The record's recipe in small, for tuning how well it carries over to families that it never saw.
model: tiny
tiny: {model_type: qwen3}
optimizer: muon
exclude: [withheld-tuning]
tiers: {T1: 0.2, T2: 0.8, T3: 1.2, T4: 0.7}
sampling: {max_answer_tokens: 48}

stages:
  - name: sft
    data: [{player: padded, games: 20000}]
    max_steps: 1300
    per_device_train_batch_size: 16
    learning_rate: 3e-3
    weight_decay: 1.0
    warmup_steps: 30
    lr_scheduler_type: warmup_stable_decay
    lr_scheduler_kwargs: {num_decay_steps: 650, decay_type: linear}
    logging_steps: 100
