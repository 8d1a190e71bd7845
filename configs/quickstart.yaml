# From nothing to a scored model, on two CPU cores.
model: tiny
tiny: {model_type: qwen3, piece_tokens: true}
seed: 0
optimizer: muon
exclude: [unseen-pairs]
sampling: {max_answer_tokens: 48}
report: [sft, grpo]

stages:
  - name: sft
    tiers: {T1: 0.3, T2: 0.9, T3: 1.2, T4: 0.7, T5: 1.5, T6: 1.1}
    data:
      - {player: scientist, games: 26000}
      - {player: fallible, games: 2400}
    max_steps: 3400
    per_device_train_batch_size: 16
    learning_rate: 3e-3
    weight_decay: 0.15
    warmup_steps: 30
    lr_scheduler_type: warmup_stable_decay
    lr_scheduler_kwargs: {num_decay_steps: 2000, decay_type: linear}
    logging_steps: 50

  - name: grpo
    start: sft
    # Mostly the tiers that are still lost, since a group that always wins teaches nothing.
    tiers: {T1: 0.1, T2: 0.4, T3: 0.4, T4: 0.4, T5: 2, T6: 1.5}
    rewards: {win: 1}
    credit: decision
    retries: 16
    max_game_tokens: 320
    max_steps: 320
    num_generations: 2
    per_device_train_batch_size: 32
    learning_rate: 4e-4
    momentum: 0.8
    logging_steps: 20
