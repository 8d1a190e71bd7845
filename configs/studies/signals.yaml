# What does the stop reward add to the win, from a rash, a hasty and a dawdling start? Tiny model, T2.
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

    # The three starts
    - &spoil
      name: hasty
      kind: sft
      start: base
      data: [{player: hasty, games: 2600, wrong_submissions: imitate}]
      max_steps: 160
      per_device_train_batch_size: 16
      learning_rate: 1e-3
    - name: rash
      kind: grpo
      start: hasty
      rewards: {per-experiment: -1}
      max_steps: 8
      num_generations: 8
      per_device_train_batch_size: 24
      gradient_accumulation_steps: 4
      learning_rate: 5e-4
      lr_scheduler_type: constant
    - {<<: *spoil, name: dawdling, data: [{player: dawdling, games: 4000}], max_steps: 250}

    # Each arm has the better of two learning rates, on training classes, with seed 0.
    - &arm
      name: hasty-win
      kind: grpo
      start: hasty
      rewards: {win: 1}
      credit: decision
      temperature: 0.7
      max_steps: 3000  # the budget ends it sooner
      num_generations: 4
      per_device_train_batch_size: 32
      momentum: 0.8  # the policy changes within a few steps, and older gradients make it overshoot
      learning_rate: 5e-4
      logging_steps: 1
    - {<<: *arm, name: hasty-win-stop, rewards: {win: 1, stop: 0.2}}
    - {<<: *arm, name: rash-win, start: rash}
    - {<<: *arm, name: rash-win-flat, start: rash, rewards: {win: 1, per-experiment: 0.02}}
    - {<<: *arm, name: rash-win-stop, start: rash, rewards: {win: 1, stop: 0.2}}
    - {<<: *arm, name: dawdling-win, start: dawdling}
    - <<: *arm
      name: dawdling-win-stop
      start: dawdling
      rewards: {win: 1, stop: {experiment_cost: 0.05, waiting_weight: 20}}

arms: [rash-win, rash-win-flat, rash-win-stop, hasty-win, hasty-win-stop, dawdling-win, dawdling-win-stop]
flops: 1.5e+11
primary: [rash-win, rash-win-stop]
exploratory:
  - [rash-win-flat, rash-win-stop]
  - [hasty-win, hasty-win-stop]
  - [dawdling-win, dawdling-win-stop]
seeds: [1, 2, 3]
tiers: [T2]
games_per_class: 6
class_deviation: 0.15
seed_deviation: 0.05
