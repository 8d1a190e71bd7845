# With a budget too tight for the teacher's procedure, does RL beat more SFT? Tiny model, T2.
recipe:
  model: tiny
  tiny: {model_type: qwen3, piece_tokens: true}
  dialect: terse
  optimizer: muon
  tiers: [T2]
  sampling: {max_answer_tokens: 20}
  max_game_tokens: 224
  wandb: false
  stages:
    - name: base
      kind: sft
      data: [{player: scientist, games: 7000}, {player: fallible, games: 700}]
      max_steps: 700
      per_device_train_batch_size: 16
      learning_rate: 3e-3
      weight_decay: 0.15
      warmup_steps: 30
    - name: taught
      kind: sft
      start: base
      budget: 16
      data: [{player: scientist, games: 2200}, {player: fallible, games: 200}]
      max_steps: 150
      per_device_train_batch_size: 16
      learning_rate: 1e-3

    # Each arm has the better of two learning rates, on training classes, with seed 0.
    - name: more-sft
      kind: sft
      start: taught
      budget: 16
      data: [{player: scientist, games: 2200}, {player: fallible, games: 200}]
      per_device_train_batch_size: 16
      learning_rate: 6e-4
    - &grpo
      name: grpo
      kind: grpo
      start: taught
      budget: 16
      rewards: {win: 1}
      credit: decision
      temperature: 0.7
      max_steps: 3000  # the budget ends it sooner
      num_generations: 4
      per_device_train_batch_size: 32
      momentum: 0.8  # the policy changes within a few steps, and older gradients make it overshoot
      learning_rate: 2e-4
      logging_steps: 1
    - {<<: *grpo, name: plain-grpo, credit: game}
    - {<<: *grpo, name: informed-grpo, rewards: {win: 1, information: 1}, learning_rate: 5e-4}

arms: [more-sft, grpo, plain-grpo, informed-grpo]
flops: 1.5e+11
primary: [more-sft, grpo]
exploratory: [[plain-grpo, grpo], [more-sft, informed-grpo]]
seeds: [1, 2, 3]
tiers: [T2]
games_per_class: 6
class_deviation: 0.15
seed_deviation: 0.05
