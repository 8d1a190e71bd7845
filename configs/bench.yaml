# The model that scripts/bench.py times. It plays in the compact dialect, as pretrained models do.
model: tiny
tiny: {model_type: qwen3}
seed: 0
optimizer: muon
exclude: [unseen-pairs]
sampling: {max_answer_tokens: 48}

stages:
  - name: sft
    tiers: {T1: 0.3, T2: 0.9, T3: 1.2, T4: 0.7, T5: 1.5, T6: 1.1}
    data:
      - {player: scientist, games: 22000}
      - {player: fallible, games: 2000}
    max_steps: 2800
    per_device_train_batch_size: 16
    learning_rate: 3e-3
    weight_decay: 0.15
    warmup_steps: 30
    lr_scheduler_type: warmup_stable_decay
    lr_scheduler_kwargs: {num_decay_steps: 1600, decay_type: linear}
    logging_steps: 50
