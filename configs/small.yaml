# A model to try things on, in about two minutes of one core. It learns T2 alone, and only in part.
model: tiny
optimizer: muon
tiers: [T2]
wandb: false
sampling: {max_answer_tokens: 48}

stages:
  - name: sft
    data: [{player: scientist, games: 8000}, {player: fallible, games: 400}]
    max_steps: 600
    per_device_train_batch_size: 16
    learning_rate: 3e-3
    warmup_steps: 20
