# A tiny model, and the same one made to commit too soon: the players on which the checks are measured.
model: tiny
optimizer: muon
tiers: [T1, T2, T3, T4]
sampling: {max_answer_tokens: 48}

stages:
  - name: base
    kind: sft
    data: [{player: scientist, games: 19000}, {player: fallible, games: 2000}]
    max_steps: 1300
    per_device_train_batch_size: 16
    learning_rate: 3e-3
    warmup_steps: 30
    lr_scheduler_type: warmup_stable_decay
    lr_scheduler_kwargs: {num_decay_steps: 650, decay_type: linear}
    logging_steps: 50

  # Like a small pretrained model, it could experiment, but commits too soon.
  - name: hasty
    kind: sft
    start: base
    data: [{player: hasty, games: 2600, wrong_submissions: imitate}]
    max_steps: 160
    per_device_train_batch_size: 8
    gradient_accumulation_steps: 2
    learning_rate: 1e-3
