# The inducer's recipe in small, less one ingredient at a time. Each stage starts from nothing.
model: tiny
tiny: &tiny
  model_type: qwen3
  piece_tokens: true
  hidden_size: 64
  intermediate_size: 128
  num_hidden_layers: 4
  num_attention_heads: 4
  num_key_value_heads: 2
  initializer_range: 0.06
optimizer: muon
dialect: terse
tiers: [T2, T3, T4]
sampling: {temperature: 0.8, max_answer_tokens: 32, guesses: 16}
distil: &distil
  games: {student: 128, random: 2, bayes: 6}
  variants: 4
  checks: 2
max_steps: 800
per_device_train_batch_size: 15
learning_rate: 8e-3
weight_decay: 0.1
warmup_steps: 50
lr_scheduler_type: linear
logging_steps: 100
wandb: false

stages:
  - {name: whole, kind: sft}
  - {name: hard-targets, kind: sft, distil: {<<: *distil, soft: false}}
  - {name: no-dense-signal, kind: sft, distil: {<<: *distil, dense: 0}}
  - {name: teachers-games, kind: sft, distil: {<<: *distil, games: {bayes: 134, random: 2}}}
  - {name: no-shuffling, kind: sft, distil: {<<: *distil, shuffled: 0}}
  # As many games played.
  - {name: no-variants, kind: sft, distil: {<<: *distil, variants: 0}, max_steps: 160}
  # As many tokens trained on.
  - name: no-piece-tokens
    kind: sft
    tiny: {<<: *tiny, piece_tokens: false}
    distil: {<<: *distil, row_tokens: 528}
    per_device_train_batch_size: 5
