# The best tiny model that we know how to train in under an hour on two CPU cores.
model: tiny
tiny: {model_type: qwen3}
optimizer: muon
tiers: {T1: 0.15, T2: 0.7, T3: 1, T4: 0.55, T5: 2.3, T6: 1.4}
sampling: {max_answer_tokens: 48}
max_game_tokens: 448
per_device_train_batch_size: 16

stages:
  - name: sft
    data: [{player: padded, games: 72000}]
    max_steps: 9000
    learning_rate: 3e-3
    weight_decay: 0.15
    warmup_steps: 50
    lr_scheduler_type: warmup_stable_decay
    lr_scheduler_kwargs: {num_decay_steps: 5400, decay_type: linear}
    logging_steps: 100

  # Two ways to spend the same further compute.
  - name: more-sft
    kind: sft
    start: sft
    data: [{player: padded, games: 2500}]
    flops: 4.0e+11
    learning_rate: 5e-5

  - name: grpo
    start: sft
    rewards: {win: 1}
    flops: 4.0e+11
    num_generations: 8
    per_device_train_batch_size: 32
    gradient_accumulation_steps: 8
    learning_rate: 5e-5
    lr_scheduler_type: constant
    logging_steps: 2
